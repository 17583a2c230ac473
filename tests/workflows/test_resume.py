"""Whatever befalls a training, repeating its command ends where an unbroken run does."""

import random
import re
import shutil
import signal
import sys
from functools import partial

import pytest
import torch
from filelock import FileLock
from mlflow import MlflowClient

from dcmm_monai.cohorts.demos.nodules import write_demo_nodules
from dcmm_monai.engines import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json
from dcmm_monai.runs.bundle import Bundle
from tests.commands import Child

if sys.platform == "win32":
    pytest.skip("needs signals", allow_module_level=True)

from tests.mishaps import fill_disk_at, list_moments, signal_at


@pytest.fixture(scope="module")
def arguments(training, tmp_path_factory):
    """HierViT on a few nodules, for four epochs of five steps, with a running mean of its weights."""
    data = tmp_path_factory.mktemp("nodules")
    write_demo_nodules(data, Bundle.open("lidc_hiervit").task, patients=16)
    short = {"epochs": 4, "batch_size": 8, "sampler#max_samples": 40, "average": 0.3}
    return partial(training, "lidc_hiervit", dataset_dir=data, checkpoint_seconds=0, resume="true", **short)


@pytest.fixture(scope="module")
def unbroken(arguments, tmp_path_factory):
    """The run, and its moments in order."""
    run = tmp_path_factory.mktemp("unbroken") / "run"
    output = Child(run.with_name("log"), partial(list_moments, run), **arguments(run)).ends_with(0)
    return run, re.findall("^MOMENT (.*)", output, re.MULTILINE)


@pytest.fixture(scope="module")
def stopped(arguments, tmp_path_factory):
    run = tmp_path_factory.mktemp("stopped") / "run"
    Child(run.with_name("log"), partial(signal_at, run, "step 8", signal.SIGKILL), **arguments(run)).ends_with(-9)
    return run


def content(run):
    return {path.relative_to(run): path.read_bytes() for path in run.rglob("*") if path.is_file()}


def assert_same(run, other):
    ours, theirs = content(run), content(other)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name] and name.suffix != ".html"] == []


def records(arguments, run):
    client = MlflowClient(arguments(run)["tracking_uri"])
    experiment = client.get_experiment_by_name("lidc_hiervit").experiment_id
    return client.search_runs([experiment], f"attributes.run_name = '{run.name}'")


def test_killed_at_twenty_moments(arguments, unbroken, tmp_path):
    run, (reference, moments) = tmp_path / "killed", unbroken
    model = moments.index("models/model.pt")
    for index in sorted([*random.Random(0).sample(range(model), 17), *range(model, len(moments))]):
        Child(tmp_path / "log", partial(signal_at, run, moments[index], signal.SIGKILL), **arguments(run)).ends_with(-9)
        if index <= model:
            with pytest.raises(UserError, match="unfinished"):
                Predictor.load(run)
    Child(tmp_path / "log", None, **arguments(run)).ends_with(0)
    assert_same(run, reference)
    (record,) = [record for record in records(arguments, run) if record.info.status == "FINISHED"]
    assert "test/per_case/malignancy/mae" in record.data.metrics


def test_a_kill_between_pushes_and_during_the_patience_of_an_early_stop(arguments, tmp_path):
    """No epoch counts as better than the first, so the training ends after the third."""
    stop = {"_target_": "EarlyStopHandler", "patience": 2, "score_function": "$lambda engine: 1.0"}
    config = arguments(None)["config"]
    paper = {"config": [config, config.with_name("paper.json")], "network_def#decoder_depth": 1}
    own, run = partial(arguments, handlers=[stop], **paper, **{"push#warmup_epochs": 1}), tmp_path / "killed"
    Child(tmp_path / "log", None, **own(tmp_path / "whole")).ends_with(0)
    Child(tmp_path / "log", partial(signal_at, run, "step 12", signal.SIGKILL), **own(run)).ends_with(-9)
    assert "Resuming after epoch 2" in Child(tmp_path / "log", None, **own(run)).ends_with(0)
    assert len(read_json(run / "metrics.json")["epochs"]) == 3
    assert_same(run, tmp_path / "whole")


def test_ctrl_c_a_scheduler_and_a_full_disk(arguments, unbroken, tmp_path):
    run = tmp_path / "interrupted"
    for mishap, status, cause in (
        (partial(signal_at, run, "step 3", signal.SIGINT), 130, "Interrupted"),
        (partial(signal_at, run, "step 8", signal.SIGTERM), 130, "Interrupted"),
        (partial(fill_disk_at, run, "step 12"), 2, "File too large"),
        (partial(fill_disk_at, run, "checkpoint after 20"), 2, "File too large"),
    ):
        output = Child(tmp_path / "log", mishap, **arguments(run)).ends_with(status)
        assert cause in output
        assert "To go on" in output
        assert "Traceback" not in output
        assert not list(run.rglob(".draft*"))
        if status == 130:
            assert [record.info.status for record in records(arguments, run)] == ["KILLED"]
    assert "Resuming after epoch 4" in Child(tmp_path / "log", None, **arguments(run)).ends_with(0)
    assert_same(run, unbroken[0])
    (record,) = records(arguments, run)
    assert record.info.status == "FINISHED"


def test_two_runs_at_once_share_a_new_cache_and_store_and_a_seed_repeats(arguments, unbroken, tmp_path):
    fresh = {"cache_dir": None, "tracking_uri": None}
    children = [Child(tmp_path / f"{n}.log", None, **arguments(tmp_path / f"seed{n}", seed=n, **fresh)) for n in (0, 1)]
    assert ["goes on without it" in child.ends_with(0) for child in children] == [False, False]
    assert_same(tmp_path / "seed0", unbroken[0])
    for name, same in (("splits.csv", True), ("predictions.csv", False)):
        assert ((tmp_path / "seed0" / name).read_bytes() == (tmp_path / "seed1" / name).read_bytes()) == same
    client = MlflowClient(f"sqlite:///{tmp_path}/runs/mlflow.db")
    found = client.search_runs([client.get_experiment_by_name("lidc_hiervit").experiment_id])
    assert {(r.info.run_name, r.info.status) for r in found} == {("seed0", "FINISHED"), ("seed1", "FINISHED")}


def test_other_settings_or_data_are_refused(arguments, stopped, unbroken, monai_run, tmp_path):
    relabelled = shutil.copytree(arguments(stopped)["dataset_dir"], tmp_path / "data")
    rows = (relabelled / "annotations.csv").read_text(encoding="utf-8").splitlines()
    (relabelled / "annotations.csv").write_text("\n".join(rows[:-1]), encoding="utf-8")
    for run in (stopped, unbroken[0]):
        before = content(run)
        assert "other optimizer, seed" in monai_run(status=2, **arguments(run, seed=1, **{"optimizer#lr": 0.1}))
        assert "other data" in monai_run(status=2, **arguments(run, dataset_dir=relabelled))
        assert "run" in monai_run(status=2, **arguments(run, resume="false")).partition("holds")[2]
        assert content(run) == before
    with FileLock(stopped / "unfinished" / "lock"):
        assert "another process" in monai_run(status=2, **arguments(stopped))
    assert "Already finished" in monai_run(**arguments(unbroken[0]))


def test_a_damaged_or_foreign_checkpoint_is_an_error(arguments, stopped, monai_run, tmp_path):
    checkpoint = shutil.copytree(stopped, tmp_path / "run") / "unfinished" / "checkpoint.pt"
    whole, state = checkpoint.read_bytes(), torch.load(checkpoint)
    weights = state["network"]["encoder.pos_embed"].numpy().tobytes()
    for damaged in (b"", whole[:-500], whole.replace(weights, weights[::-1])):
        checkpoint.write_bytes(damaged)
        assert "checkpoint.pt: damaged" in monai_run(status=2, **arguments(tmp_path / "run"))
    torch.save(state | {"network": {}}, checkpoint)
    assert "not a checkpoint of this run" in monai_run(status=2, **arguments(tmp_path / "run"))
