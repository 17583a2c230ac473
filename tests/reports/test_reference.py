"""A biopsy result is repeated in each reader's row of a nodule table."""

import pandas as pd
import pytest

from dcmm_monai.cohorts.cohort import MIXED
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.workflows.reference import read_against_reference

LIDC = "lidc_hiervit"


@pytest.fixture
def readings(demo_data):
    table = pd.read_csv(demo_data(LIDC) / "annotations.csv")
    table = table.assign(**{name: f"{demo_data(LIDC)}/" + table[name] for name in ("image", "mask")})
    malignant = table.groupby("nodule_id")["malignancy"].transform("mean") > 3
    return table.assign(biopsy=malignant.map({True: "malignant", False: "benign"}))


def test_no_reader_is_invented_and_no_recorded_value_is_lost(dcmm_monai, tiny_run, readings, tmp_path):
    later = readings.duplicated("nodule_id")
    readings = readings.assign(quality=later.map({True: "poor", False: "good"}), smoker=later.map({False: "yes"}))
    readings.to_csv("t.csv", index=False)
    options = ("--output-dir=out", "--reference=biopsy", "--finding=malignant")
    assert "readers" not in dcmm_monai("evaluate", tiny_run(LIDC), "t.csv", *options)
    assert "readers" not in read_json(tmp_path / "out/metrics.json")["per_case"]["biopsy"]["accuracy"]["baselines"]
    page, scored = (tmp_path / "out/report.html").read_text(), pd.read_csv("out/predictions.csv", index_col="case_id")
    assert "One reader" not in page and "Not recorded" not in page and (tmp_path / "out/figures/roc.svg").exists()
    assert not {"biopsy_votes", "group_malignancy", "group_spiculation"} & set(scored)
    several = readings["nodule_id"].value_counts()[scored.index] > 1
    assert several.any() and list(scored["group_quality"]) == [MIXED if own else "good" for own in several]
    assert set(scored["group_smoker"]) == {"yes"}


def test_an_outcome_that_contradicts_itself_is_refused(readings, tmp_path):
    row = readings.duplicated("nodule_id").idxmax()
    readings.loc[row, "biopsy"] = "benign" if readings["biopsy"][row] == "malignant" else "malignant"
    readings.to_csv("t.csv", index=False)
    bundle, config = Bundle.open(LIDC), {"reference": "biopsy", "finding": "malignant", "reference_is_outcome": True}
    with pytest.raises(UserError, match=f"{readings['nodule_id'][row]} has one outcome"):
        read_against_reference(bundle.build("cohort"), tmp_path / "t.csv", bundle.task, config)
