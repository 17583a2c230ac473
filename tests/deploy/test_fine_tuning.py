import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from dcmm_monai.deploy import export
from dcmm_monai.deploy.label.fine_tuning import PATIENTS, fine_tune, submitted_table
from dcmm_monai.errors import UserError
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.task import Classes, Task
from tests import ct_files

CLASSES = [{"name": "NORMAL", "idx": 1}, {"name": "PNEUMONIA", "idx": 2}]


def table(tmp_path, values, info, one_each=False, bundle="chestxray_dcmm", **fields):
    label, image = tmp_path / "label.seg.nrrd", sitk.GetImageFromArray(np.asarray(values, np.uint8))
    for key, text in fields.items():
        image.SetMetaData(key, text)
    sitk.WriteImage(image, label)
    submission = {"id": "a", "image": str(tmp_path / "a.png"), "label": str(label), "info": info}
    opened = Bundle.open(bundle)
    return submitted_table([submission], opened.task, opened.input.marked, tmp_path, one_each)


def test_patients_are_never_guessed(tmp_path):
    painted = [[[0, 2], [0, 0]]], {"label_info": CLASSES}
    with pytest.raises(UserError, match="a: its patient is not known"):
        table(tmp_path, *painted)
    assert table(tmp_path, *painted, one_each=True).patient_id.tolist() == ["a"]
    PATIENTS.parent.mkdir()
    PATIENTS.write_text("Image;Patient ID\na.png;007\n")
    assert table(tmp_path, *painted)[["patient_id", "diagnosis"]].values.tolist() == [["007", "PNEUMONIA"]]


@pytest.mark.parametrize(
    ("values", "info", "cause"),
    [
        ([1, 2], {"label_info": CLASSES}, "both NORMAL and PNEUMONIA"),
        ([0, 3], {"label_info": CLASSES}, "value 3 has no name"),
        ([0, 0], {"label_info": CLASSES}, "No submitted label gives diagnosis"),
        ([0, 1], {"diagnosis": "flu"}, "not one of NORMAL, PNEUMONIA"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, values, info, cause):
    with pytest.raises(UserError, match=cause):
        table(tmp_path, [[values, [0, 0]]], info | {"patient_id": "p"})


def test_ratings_come_from_segments_names_and_never_from_the_models_remark(tmp_path):
    values = np.zeros((3, 60, 60))
    values[1, 2, 2], values[1, 50, 50], values[1, 2, 50] = 1, 1, 5
    names = {
        "Segment0_Name": "Malignancy = 3,5, internal structure=1 (model: texture=5)",
        "Segment0_LabelValue": "1",
        "Segment1_Name": "nodule (model: Malignancy 4.1 of 5; malignancy=4)",
        "Segment1_LabelValue": "5",
    }
    rows = table(tmp_path, values, {"patient_id": "p"}, bundle="lidc_hiervit", **names).fillna("")
    answers = rows.drop(columns=["image", "patient_id", "nodule_id", "mask"]).to_dict("list")
    assert answers == {"malignancy": ["3,5", "3,5", ""], "internal_structure": ["1", "1", ""]}


def test_every_listed_finding_needs_an_answer(tmp_path):
    findings = tuple(Classes(name, classes=("absent", "present")) for name in ("effusion", "mass"))

    def submitted(**answers):
        (label := tmp_path / "label.json").write_text(json.dumps(answers))
        submission = {"id": "a", "image": "a.png", "label": str(label), "info": {"patient_id": "p"}}
        return submitted_table([submission], Task(findings, findings_column="found"), False, tmp_path, False)

    assert submitted(effusion="absent", mass="present").found.tolist() == ["mass"]
    with pytest.raises(UserError, match="gives no effusion"):
        submitted(mass="present")


def test_outlined_and_rated_nodules_train_a_child_of_the_run(tiny_run, tmp_path):
    submissions, label = [], ct_files.write_nifti(tmp_path / "label.nii.gz", ct_files.MASK, flipped=(0,))
    for number in range(15):
        noise = np.random.default_rng(number).integers(-99, 99, ct_files.SHAPE, np.int16)
        image = ct_files.write_nifti(tmp_path / f"{number}.nii", ct_files.HU + noise)
        info = {"patient_id": f"p{number}", "label_info": [{"name": f"malignancy={2 + number % 2 * 2}", "idx": 1}]}
        submissions.append({"id": image.stem, "image": str(image), "label": str(label), "info": info})
    served = export(tiny_run("lidc_hiervit"), "label", tmp_path / "first") / "app" / "run"
    child = tmp_path / fine_tune(served, submissions, 1, False)["run"]
    files = [path for path in (export(child, "label", tmp_path / "next") / "app" / "run").rglob("*") if path.is_file()]
    assert not [path for path in files if tmp_path.name.encode() in path.read_bytes()]
    tested = pd.read_csv(child / "predictions.csv")
    assert tested.malignancy_true.tolist() == [2 + int(patient[1:]) % 2 * 2 for patient in tested.patient_id]
    assert len(json.loads((child / "lineage.json").read_bytes())["sources"]) == 2
