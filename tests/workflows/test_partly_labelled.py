from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai import Nodule, UserError, train
from dcmm_monai.cohorts import Thinning
from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.engines.datasets import truth_of
from dcmm_monai.files import read_json
from dcmm_monai.images.markings import locate
from dcmm_monai.images.regions import MaskFile
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.networks import Loss, Output
from dcmm_monai.runs.bundle import Bundle


def cohort_of(task, count):
    votes = [{"malignancy": (1.0 + n // 2 % 5,), "spiculation": (2.0,), "calcification": (3.0,)} for n in range(count)]
    splits = ["train", "train", "val", "test"]
    return Cohort(task, tuple(Case(str(n), f"p{n // 2}", (), votes[n], split=splits[n // 2 % 4]) for n in range(count)))


def test_what_is_unlabelled_has_no_part_in_the_loss(task_kinds):
    task = task_kinds["nodules"]
    rated = cohort_of(task, 4).cases
    truth = truth_of([*rated, Case("bare", "p", (), {"malignancy": (2.0,)})], task)
    torch.manual_seed(0)
    scores, logits = torch.randn(5, 8, requires_grad=True), torch.randn(5, 1, 8, 8, requires_grad=True)
    masks, outlined, loss = (torch.rand(5, 1, 8, 8) > 0.5).float(), torch.arange(5) < 4, Loss(mask_loss="dice")
    loss.bind(task, truth)
    whole = loss(Output(scores, scores, mask=logits), truth, masks, outlined)
    part = loss(Output(scores[:4], scores, mask=logits[:4]), truth_of(rated, task), masks[:4], outlined[:4])
    assert torch.allclose(whole["attributes"], part["attributes"]) and torch.allclose(whole["mask"], part["mask"])
    sum(whole.values()).backward()
    assert scores.grad[4, 0] != 0 and not scores.grad[4, 1:].any() and not logits.grad[4].any()


def train_with_measurements(table, every, overrides):
    """Train with a centre and a diameter in place of the mask in some rows, which are changed in `table` too."""
    for index, row in table[::every].iterrows():
        marking = locate(MaskFile(Path(row["mask"])), volume := open_volume(Path(row.image)))
        place = [*volume.to_patient(marking.centre), marking.diameter]
        table.loc[index, ["centre_x", "centre_y", "centre_z", "diameter_mm", "mask"]] = [*place, ""]
    table.to_csv("table.csv", index=False)
    return train("lidc_hiervit", **overrides | {"dataset_dir": "table.csv", "epochs": 1})


def test_a_model_that_saw_no_mask_draws_no_outline(demo_nodules, tiny):
    model = train_with_measurements(demo_nodules[:40].copy(), 1, tiny("lidc_hiervit"))
    why = model.explain(case := model.read("table.csv").cases[0])
    assert why.has_result and why.outline is None and why.measurements == {}
    with pytest.raises(UserError, match="give a diameter too"):
        model.explain(Nodule(case.image, centre=case.regions[0].centre))


def test_missing_ratings_and_masks_drop_out_of_the_metrics(demo_nodules, tiny):
    task, table = Bundle.open("lidc_hiervit").task, demo_nodules[:60].assign(internal_structure=np.nan)
    table.loc[::2, [label.name for label in task.attributes]] = np.nan
    run = train_with_measurements(table, 3, tiny("lidc_hiervit")).bundle.root

    scored = pd.read_csv(run / "predictions.csv").merge(table, left_on="case_id", right_on="nodule_id")
    metrics, rated = read_json(run / "metrics.json"), scored.dropna(subset="margin")
    assert 0 < metrics["per_case"]["margin"]["mae"]["n"] == len(rated) < len(scored)
    assert metrics["per_case"]["margin"]["mae"]["value"] == pytest.approx(
        (rated.margin - rated.margin_pred).abs().mean()
    )
    assert "internal_structure_pred" not in scored
    slices = pd.read_csv(run / "slices.csv")
    drawn = slices.case_id.isin(table.nodule_id[table["mask"] != ""])
    assert not drawn.all() and slices.dice[~drawn].isna().all()
    assert metrics["per_slice"]["mask"]["dice"]["value"] == pytest.approx(slices.dice[drawn].mean())


@given(st.floats(0.01, 1), st.floats(0.01, 1), st.integers(0, 9))
def test_thinning_is_by_patient_nested_and_spares_the_test(task_kinds, patients, attributes, seed):
    cohort = cohort_of(task_kinds["nodules"], 160)
    fewer, half = Thinning(patients, seed=seed)(cohort), Thinning(patients / 2, seed=seed)(cohort)
    assert len(fewer.part("train")) == 2 * 5 * np.ceil(8 * patients) and fewer.part("val") == cohort.part("val")
    assert {case.case_id for case in half.cases} <= {case.case_id for case in fewer.cases}
    blanked = Thinning(attributes=attributes, seed=seed)(cohort)
    assert sum("spiculation" in case.votes for case in blanked.part("train")) == 2 * np.ceil(40 * attributes)
    assert all("malignancy" in case.votes for case in blanked.cases)
    assert fewer.part("test") == blanked.part("test") == cohort.part("test")
