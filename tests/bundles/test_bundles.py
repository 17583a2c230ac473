"""What holds for every shipped bundle, through MONAI's own commands."""

import shutil
from pathlib import Path

import monai.bundle
import pandas as pd
import pytest
import torch

from dcmm_monai.engines import Predictor
from dcmm_monai.files import read_json
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.hub import check_harmless
from dcmm_monai.runs.shipped import SHIPPED, shipped_names
from tests.commands import run_monai

pytestmark = pytest.mark.parametrize("name", shipped_names())
COMMON_KEYS = {
    *("dataset_dir", "output_dir", "epochs", "batch_size", "seed", "split_seed", "fold", "folds", "score_test"),
    *("device", "pretrained", "resume", "tracking_uri", "bundle_root", "network_def", "preprocessing"),
    *("postprocessing", "inferer", "run"),
}


def predictions(folder):
    table = pd.read_csv(Path(folder, "predictions.csv"), dtype={"case_id": str}).set_index("case_id").sort_index()
    return table.filter(regex="_pred$|_prob_")


def test_monai_verifies_the_bundle_and_its_run(name, tiny_run):
    assert read_json(SHIPPED / name / "configs" / "train.json").keys() >= COMMON_KEYS
    for root, config in ((SHIPPED / name, "train.json"), (tiny_run(name), "inference.json")):
        metadata = ["--meta_file", str(root / "configs" / "metadata.json")]
        schema = ["--filepath", str(Path(__file__).with_name("metadata_schema.json"))]
        assert run_monai(["verify_metadata", *metadata, *schema]) == 0
        network = ["network_def", "--config_file", str(root / "configs" / config), "--device", "cpu"]
        assert run_monai(["verify_net_in_out", *network, *metadata]) == 0


def test_bundle_load_gives_the_trained_network(name, tiny_run):
    run = tiny_run(name)
    loaded = monai.bundle.load(run.name, bundle_dir=run.parent, device="cpu")
    torch.testing.assert_close(loaded.state_dict(), Predictor.load(run).network.state_dict(), rtol=0, atol=0)


def test_a_zipped_and_moved_run_evaluates_and_infers_as_it_was_tested(name, tiny_run, demo_data, monai_run, tmp_path):
    run, moved, data = tiny_run(name), tmp_path / "another place", demo_data(name)
    shutil.unpack_archive(shutil.make_archive("run", "zip", run), moved)
    assert not any(str(run.parents[1]) in path.read_text(encoding="utf-8") for path in moved.glob("configs/*"))
    tested = predictions(run)

    monai_run(moved / "configs" / "evaluate.json", dataset_dir=data, output_dir="evaluated")
    pd.testing.assert_frame_equal(predictions("evaluated"), tested, atol=1e-4)  # training patients are left out
    assert read_json(tmp_path / "evaluated" / "metrics.json")["demo"] is False

    monai_run(moved / "configs" / "inference.json", dataset_dir=data, output_dir="inferred")
    bundle = Bundle.open(run)  # without labels, pictures are named by their paths
    reader = bundle.build("cohort")
    names = {case.image: case.case_id for case in reader.read(data, bundle.task).cases}
    names = {case.case_id: names.get(case.image) for case in reader.read_unlabelled(data, bundle.task).cases}
    inferred = predictions("inferred").rename(names).loc[tested.index]  # without the columns of any baseline
    pd.testing.assert_frame_equal(inferred, tested[inferred.columns], atol=1e-4)


def test_the_papers_recipe_takes_real_steps(name, tiny_run):
    run = tiny_run(name, paper=True)
    paper, baked = read_json(SHIPPED / name / "configs/paper.json"), read_json(run / "configs/train.json")
    assert baked["optimizer"] == paper["optimizer"]
    for key in paper["network_def"].keys() - {"img_size", "num_values", "ordinal", "patch_size", "decoder_depth"}:
        assert baked["network_def"][key] == paper["network_def"][key]
    torch.manual_seed(0)
    trained = Predictor.load(run)
    start = trained.bundle.build("network_def")
    assert 0 < (trained.network.encoder.pos_embed - start.encoder.pos_embed).abs().max() < 0.01


def test_its_wiring_is_in_step_with_the_shared_one(name):
    config = read_json(SHIPPED / name / "configs" / "train.json")
    assert config.items() >= read_json(SHIPPED / "wiring.json").items(), "run scripts/wire_bundles.py"


def test_the_bundle_and_its_run_have_a_licence(name, tiny_run):
    assert (tiny_run(name) / "LICENSE").read_bytes() == (SHIPPED / name / "LICENSE").read_bytes()
    assert "Apache License" in (SHIPPED / name / "LICENSE").read_text(encoding="utf-8")


def test_its_runs_may_come_from_the_hub(name, tiny_run):
    for paper in (False, True):
        check_harmless(tiny_run(name, paper), name)
