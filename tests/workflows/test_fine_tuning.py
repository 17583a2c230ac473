"""A hospital evaluates a nodule model against its biopsies, then fine-tunes it on them."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from dcmm_monai import Model, train
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import load_weights
from tests.runs import kept_inputs

LIDC = "lidc_hiervit"


@pytest.fixture(scope="module")
def biopsies(demo_nodules, tmp_path_factory):
    """The generated nodules with one reader, a biopsy and no ratings. The parent run knows most of the patients."""
    path, table = tmp_path_factory.mktemp("hospital") / "biopsies.csv", demo_nodules[:80]
    biopsy = {"% Biopsy": np.where(table.malignancy >= 3, "Malignant", "benign")}
    table[["patient_id", "nodule_id", "image", "mask"]].assign(**biopsy).to_csv(path, index=False)
    return path


@pytest.fixture
def fine_tune(dcmm_monai, tiny, tiny_run, tmp_path):
    def run(name, data, *options, **changes):
        dcmm_monai("new", "tuned", "tuned", "--data", data, "--parent", tiny_run(name), *options)
        places = {"dataset_dir": str(data), "output_dir": str(tmp_path / "run")}
        return train("tuned", **tiny(name) | places | changes).bundle.root

    return run


def learned_from(run):
    splits = pd.read_csv(run / "splits.csv")
    return set(splits[splits.split != "test"].patient_id)


def test_evaluation_against_biopsy(dcmm_monai, tiny_run, biopsies, tmp_path):
    run, options = tiny_run(LIDC), ("--output-dir=out", "--reference", "% biopsy")
    assert "benign, Malignant" in dcmm_monai("evaluate", run, biopsies, *options, status=2)
    dcmm_monai("evaluate", run, biopsies, *options, "--finding", "malignant", "--reference-is-outcome")
    scored = pd.read_csv(tmp_path / "out/predictions.csv").set_index("case_id")
    assert not set(scored.patient_id) & learned_from(run)
    scored = scored.dropna(subset="malignancy_prob_suspicious")  # a tiny model may outline nothing
    truth = pd.read_csv(biopsies).set_index("nodule_id")["% Biopsy"][scored.index] == "Malignant"
    (figures,) = read_json(tmp_path / "out/metrics.json")["per_case"].values()
    assert figures["auc"]["value"] == pytest.approx(roc_auc_score(truth, scored.malignancy_prob_suspicious))
    assert read_json(tmp_path / "out/task.json")["reference_is_outcome"] is True
    assert all(set(entry["baselines"]).isdisjoint({"reader", "one_reader"}) for entry in figures.values())


def test_no_other_labels_stand_in_for_a_missing_reference(dcmm_monai, tiny_run, demo_data):
    data, options = demo_data("chestxray_dcmm"), ("--output-dir=out", "--reference=biopsy", "--finding=PNEUMONIA")
    assert "holds no table" in dcmm_monai("evaluate", tiny_run("chestxray_dcmm"), data, *options, status=2)
    pd.DataFrame({"image": sorted(data.rglob("*.jpeg"))[:2], "label": ["NORMAL", "PNEUMONIA"]}).to_csv("t.csv")
    assert "no column 'biopsy'" in dcmm_monai("evaluate", tiny_run("chestxray_dcmm"), "t.csv", *options, status=2)


def test_without_ratings_the_attributes_stay_the_parents(fine_tune, tiny_run, biopsies, capsys):
    parent, run = tiny_run(LIDC), fine_tune(LIDC, biopsies, "--label", "% biopsy", split_seed=1)
    printed = capsys.readouterr().out
    assert "Kept from the parent run: " in printed and "curves" in printed.partition("Replaced: ")[2].splitlines()[0]
    assert not set(pd.read_csv(run / "predictions.csv").patient_id) & learned_from(parent)
    sources = read_json(run / "lineage.json")["sources"]
    assert len(sources) == 2 and sources[0] == read_json(parent / "lineage.json")["sources"][0]
    assert load_weights(run)["curves.values"].std() > 0

    for by_prototypes in (False, True):
        models = [Model.load(each, prototype_inference=by_prototypes) for each in (parent, run)]
        cases = models[0].read(biopsies).cases[:6]
        before, after = (model.predict(cases, insist=True) for model in models)
        columns = [name for name in before if name.startswith(tuple(a.name for a in models[0].task.attributes))]
        assert len(columns) > 16 and "biopsy_prob_Malignant" in after
        pd.testing.assert_frame_equal(before[columns], after[columns], check_exact=True)


def test_unrated_attributes_need_the_parents_inputs(fine_tune, biopsies):
    with pytest.raises(UserError, match="only with its own preprocessing"):
        fine_tune(LIDC, biopsies, "--label", "% biopsy", **{"network_def#windows#0": [-1000, 0]})


def test_dcmm_onto_other_classes(fine_tune, tiny_run, demo_data, tmp_path, capsys):
    images = sorted(demo_data("eyedisease_dcmm").rglob("*.jp*g"))[:45]
    pd.DataFrame({"image": images, "label": list("abc") * 15}).to_csv(table := tmp_path / "t.csv", index=False)
    run = fine_tune("chestxray_dcmm", table, "--one-image-per-patient", epochs=1, **{"optimizer#lr": 1e-7})
    assert "Kept from the parent run: encoder\nReplaced: target_head\n" in capsys.readouterr().out
    before, after = load_weights(tiny_run("chestxray_dcmm")), load_weights(run)
    assert all(torch.allclose(before[key], after[key], atol=1e-3) for key in before if key.startswith("encoder"))
    assert {"label_prob_a", "label_prob_b", "label_prob_c"} < set(pd.read_csv(run / "predictions.csv"))


def test_a_demos_child_is_a_demo_and_gets_all_its_data(dcmm_monai, tiny, tiny_run, demo_data, tmp_path, capsys):
    name = "eyedisease_dcmm"
    configs = shutil.copytree(tiny_run(name), tmp_path / "parent") / "configs"
    thinning = {"_target_": "dcmm_monai.cohorts.Thinning", "patients": 0.5}
    for file, entries in {"metadata.json": {"demo": True}, "train.json": {"thinning": thinning}}.items():
        write_json(configs / file, read_json(configs / file) | entries)
    images = sorted(demo_data("chestxray_dcmm").rglob("*.jpeg"))[:30]
    pd.DataFrame({"image": images, "label": list("abc") * 10}).to_csv("t.csv", index=False)
    dcmm_monai("new", "tuned", "tuned", "--data", "t.csv", "--parent", "parent", "--one-image-per-patient")
    run = train("tuned", **tiny(name) | {"dataset_dir": "t.csv", "epochs": 1}).bundle.root
    assert run.name.startswith("tuned-demo-") and Bundle.open(run).metadata["demo"]
    assert "DEMO run" in capsys.readouterr().out
    assert len(pd.read_csv(run / "splits.csv")) == 30


@pytest.fixture
def returning(tiny_run, tmp_path):
    """New films of 40 patients, of whom the first 20 have the identifiers of the parent's."""
    table = pd.read_csv(kept_inputs.films(tmp_path / "films", 2, 40))
    table.loc[:19, "patient_id"] = sorted(learned_from(tiny_run("chestxray_dcmm")))[:20]
    table.to_csv(path := tmp_path / "films" / "cases.csv", index=False)
    return path, set(table.patient_id[:20])


@pytest.mark.parametrize("other_numbering", [False, True])
def test_a_patient_with_a_parents_identifier_is_no_test_case(fine_tune, returning, capsys, other_numbering):
    run = fine_tune("chestxray_dcmm", returning[0], epochs=1, other_numbering=other_numbering)
    assert bool(set(pd.read_csv(run / "predictions.csv").patient_id) & returning[1]) == other_numbering
    assert ("20 patients have the identifier of one of the parent" in capsys.readouterr().out) != other_numbering


def test_nor_is_one_evaluated_unless_the_numbering_is_another(dcmm_monai, tiny_run, returning):
    words = ("evaluate", tiny_run("chestxray_dcmm"), returning[0])
    assert "20 of them only share an identifier" in dcmm_monai(*words, "--output-dir=own")
    assert not set(pd.read_csv("own/predictions.csv").patient_id) & returning[1]
    dcmm_monai(*words, "--output-dir=other", "--other-numbering")
    assert len(pd.read_csv("other/predictions.csv")) == 40


def test_a_model_without_its_lineage_says_that_overlap_is_unchecked(dcmm_monai, tiny_run, returning, tmp_path):
    (shutil.copytree(tiny_run("chestxray_dcmm"), tmp_path / "run") / "lineage.json").unlink()
    assert "could not be checked" in dcmm_monai("evaluate", "run", returning[0], "--output-dir=out")
    assert "could not be checked" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
