import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from pydicom.uid import CTImageStorage

from dcmm_monai import Model
from dcmm_monai.cohorts.demos.drawing import save_dicom, save_picture
from dcmm_monai.files import read_json
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.shipped import SHIPPED
from dcmm_monai.task import Task


def task_in(folder):
    return Task.load(folder / "configs" / "task.json")


@pytest.fixture
def sheet(demo_data, tmp_path):
    """A function that saves a table of 24 generated radiographs. A column is a list to repeat, or None to drop."""
    images = sorted(demo_data("chestxray_dcmm").rglob("*.jpeg"))[:24]

    def save(name="sheet.csv", **columns):
        columns = {"File": images, "Subject": [f"{n:03}" for n in range(12)], "label": ["normal", "sick"]} | columns
        table = pd.DataFrame({key: (values * 24)[:24] for key, values in columns.items() if values})
        table.to_excel(tmp_path / name, index=False) if name.endswith("xlsx") else table.to_csv(
            tmp_path / name, index=False
        )
        return tmp_path / name

    return save


def test_a_shipped_bundle_is_copied_and_never_overwritten(dcmm_monai, tmp_path):
    dcmm_monai("new", "lidc_hiervit", "copy")
    for file in (SHIPPED / "lidc_hiervit/configs").iterdir():
        assert (tmp_path / "copy/configs" / file.name).read_bytes() == file.read_bytes()
    assert "already exists" in dcmm_monai("new", "siim_dcmm", "copy", status=2)
    assert "lidc_hiervit" in dcmm_monai("new", "lidc", "other", status=2)
    assert "--data" in dcmm_monai("new", "lidc_hiervit", "other", "--label", "biopsy", status=2)


def test_the_copy_of_a_run_is_no_run(dcmm_monai, tiny_run, demo_data, tmp_path):
    dcmm_monai("new", tiny_run("chestxray_dcmm"), "copy")
    assert {path.name for path in (tmp_path / "copy").iterdir()} == {"configs", "LICENSE"}
    assert Bundle.open("copy").metadata.keys() == Bundle.open("chestxray_dcmm").metadata.keys()
    assert Bundle.open("copy").config["network_def"]["dim"] == 32
    assert "not a run" in dcmm_monai("evaluate", "copy", demo_data("chestxray_dcmm"), "--output-dir=out", status=2)


def test_a_table_gives_dcmm_and_inherits_nothing_about_other_data(dcmm_monai, sheet, tmp_path):
    printed = dcmm_monai("new", "ward", "ward", "--data", sheet())
    task, bundle = task_in(tmp_path / "ward"), Bundle.open("ward")
    assert (task.target.classes, task.target.finding) == (("normal", "sick"), "sick")
    assert task.columns == {"image": "File", "patient_id": "Subject"}
    assert "DCMMTransformer for grey pictures" in printed and "dcmm-monai check ward" in printed
    dcmm_monai("new", "chestxray_dcmm", "chest", "--data", sheet())
    assert Bundle.open("chest").config["augmentation"] == Bundle.open("chestxray_dcmm").config["augmentation"]
    for folder in ("ward", "chest"):
        assert task_in(tmp_path / folder) == task
        text = "".join(file.read_text(encoding="utf-8") for file in (tmp_path / folder).rglob("*.*")).lower()
        assert not any(word in text for word in ("pneumonia", "child", "kermany", "radiograph"))
    assert bundle.metadata["name"] == "ward"


def test_users_text_is_only_in_the_task(dcmm_monai, sheet, tmp_path):
    data = sheet(**{"$print('Ærø')": ["@device#x", "%other"], "label": None})
    options = "--label", "$PRINT('ærø')", "--finding", "@DEVICE#X", "--reference-standard", "$exit()"
    dcmm_monai("new", "odd", "odd", "--data", data, *options)
    assert task_in(tmp_path / "odd").target.finding == "@device#x"
    for name in ("train", "metadata", "evaluate", "inference"):
        text = str(read_json(tmp_path / f"odd/configs/{name}.json")).casefold()
        assert not any(word in text for word in ("ærø", "@device#x", "%other", "exit"))


def test_attributes_give_hiervit_and_numbers_must_be_explained(dcmm_monai, sheet, tmp_path):
    data = sheet(**{"Edge grade": [1, 2, "", 4], "Lobe": [1, 2, 3], "Air": ["yes", "No", "no"]})
    words = "new", "ward", "ward", "--data", data, "--attributes", "edge_grade", "lobe", "air"
    refusal = dcmm_monai(*words, status=2)
    assert "'Edge grade' holds numbers" in refusal and "'Lobe' holds numbers" in refusal
    assert "HierViT" in dcmm_monai(*words, "--scale", "Edge Grade=0:5", "--classes", "lobe")
    assert [(label.name, label.values) for label in task_in(tmp_path / "ward").attributes] == [
        ("edge_grade", tuple("012345")),
        ("lobe", tuple("123")),
        ("air", ("No", "yes")),
    ]


def test_a_dash_beside_a_plus_is_a_class(dcmm_monai, sheet, tmp_path):
    dcmm_monai("new", "ward", "ward", "--data", sheet(label=["-", "+", "++"]))
    assert task_in(tmp_path / "ward").target.classes == ("+", "++", "-")


def test_a_scale_as_the_target_from_a_workbook(dcmm_monai, sheet, tmp_path):
    data = sheet("sheet.xlsx", label=[0, 1.5, 3])
    dcmm_monai("new", "w", "w", "--data", data, "--scale", "label", "--cutoff", 1, "--finding", "severe")
    target = task_in(tmp_path / "w").target
    assert (target.scale, target.cutoff, target.finding) == ((0, 3), 1, "severe")


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"Subject": None}, [], "--one-image-per-patient"),
        ({"label": ["left", "right"]}, [], "--finding"),
        ({"label": ["abnormal", "normal"]}, ["--finding", "ill"], "not one of abnormal, normal"),
        ({"label": None}, [], "--label"),
        ({}, ["--patient-column", "MRN"], "no column 'MRN'"),
        ({}, ["--attributes", "size"], "no column 'size'"),
        ({}, ["--attributes", "label"], "named twice"),
        ({}, ["--scale", "label"], "cannot be a scale"),
        ({}, ["--cutoff", "1"], "for a scale"),
        ({"label": [1, 2, 7]}, ["--scale", "label=1:5"], "row 4"),
    ],
)
def test_nothing_is_guessed(dcmm_monai, sheet, tmp_path, columns, options, cause):
    assert cause in dcmm_monai("new", "ward", "ward", "--data", sheet(**columns), *options, status=2)
    assert not (tmp_path / "ward").exists()


def test_class_folders_in_colour(dcmm_monai, demo_data, tmp_path):
    for index, image in enumerate(sorted(demo_data("eyedisease_dcmm").rglob("*.jp*g"))[:6]):
        (folder := tmp_path / "photos" / ("abnormal", "normal")[index % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder)
    assert "--one-image-per-patient" in dcmm_monai("new", "eyes", "eyes", "--data", "photos", status=2)
    assert "colour pictures" in dcmm_monai("new", "eyes", "eyes", "--data", "photos", "--one-image-per-patient")
    assert task_in(tmp_path / "eyes").target.finding == "abnormal"


def test_modality_and_patients_come_from_dicom_headers(dcmm_monai, shared_data, tmp_path):
    files = sorted(file for file in (shared_data / "dicom-samples").rglob("RG[13]*") if file.is_file())
    pd.DataFrame({"image": files, "label": [0, 1]}).to_csv("films.csv", index=False)
    assert "from the DICOM headers" in dcmm_monai("new", "films", "films", "--data", "films.csv")
    assert task_in(tmp_path / "films").intended_use.modalities == ("CR",)


def test_nodules_and_matrices_get_their_own_recipes(dcmm_monai, demo_data, demo_nodules, tmp_path):
    nodules, lidc = demo_data("lidc_hiervit"), Bundle.open("lidc_hiervit").task
    assert "HierViT for nodules" in dcmm_monai("new", "ct", "ct", "--data", nodules)
    task = task_in(tmp_path / "ct")
    assert (task.labels, task.reference_standard, task.intended_use.ages) == (lidc.labels, "not stated", None)

    table = demo_nodules.drop(columns=["nodule_id", "reader"])
    table.assign(malignancy=1 + (table.malignancy > 3)).to_csv("coded.csv", index=False)
    dcmm_monai("new", "coded", "coded", "--data", "coded.csv", "--finding", "2")
    assert task_in(tmp_path / "coded").target.classes == ("1", "2")
    assert "is for pictures" in dcmm_monai("new", "siim_dcmm", "wrong", "--data", nodules, status=2)
    assert "for matrices" in dcmm_monai("new", "b", "b", "--data", demo_data("adni_dcmm"), "--label", "diagnosis")


def test_each_of_several_labels_has_its_finding(dcmm_monai, sheet, tmp_path):
    data = sheet(Effusion=[0, 1, ""], side=["left", "right"], grade=[1, 2, 3, 4])
    words = "new", "w", "w", "--data", data, "--label", "effusion", "side", "--label", "grade", "--scale", "grade"
    assert "--finding side=CLASS" in dcmm_monai(*words, status=2)
    assert "Empty cell unrated" in dcmm_monai(*words, "--finding", "side=LEFT", "grade=severe", "--cutoff", "grade=2")
    targets = task_in(tmp_path / "w").targets
    assert [(x.finding, x.cutoff) for x in targets] == [("1", None), ("left", None), ("severe", 2)]
    assert targets[0].words == ("No effusion", "Effusion")


@pytest.mark.parametrize(
    ("columns", "options", "names", "empty"),
    [
        ({"label": ["mass", "Mass|air leak", "normal", ""]}, [], ["mass", "air_leak"], ""),
        ({"label": ["mass", "Mass|air leak", ""]}, [], ["mass", "air_leak"], "no-finding"),
        ({"label": ["mass", "Mass|air leak", ""]}, ["--empty-cells=unrated", "--finding=Air leak"], ["air_leak"], ""),
        ({"label": ["ER+", "ER+|ER-", "none", ""]}, [], ["er", "er_2"], ""),
        ({"mass": ["x", ""], "air": ["", "", "1"]}, ["--label", "mass", "air"], ["mass", "air"], "no-finding"),
    ],
)
def test_what_an_empty_cell_means_is_decided_and_printed(dcmm_monai, sheet, tmp_path, columns, options, names, empty):
    printed = dcmm_monai("new", "w", "w", "--data", sheet(**columns), *options)
    task = task_in(tmp_path / "w")
    assert ([label.name for label in task.targets], task.empty_cells) == (names, empty)
    assert f"Empty cell {'no finding' if empty else 'unrated'}" in printed


def test_a_numbers_range_leaves_an_outlier_out(dcmm_monai, sheet, tmp_path):
    data = sheet(Weight=[*range(60, 83), 7100], age=[20, 21, "90+", 50, ""], ward=[1, 2, 3])
    options = "--number", "weight=kg", "age=years", "--covariates", "age", "ward", "--classes", "ward"
    dcmm_monai("new", "w", "w", "--data", data, *options)
    (weight,), (age, ward) = (task := task_in(tmp_path / "w")).targets, task.covariates
    assert (weight.number, weight.unit, age.number, ward.classes) == ((61, 82), "kg", (20, 90), ("1", "2", "3"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--covariates label", "named twice"),
        ("--number air", "cannot be a number"),
        ("--number dose --finding high", "is a number"),
        ("--label label air --finding ill", "fits none"),
        ("--case-column visit", "no column 'visit'"),
        ("--case-column air", "different patients"),
        ("--case-column subject --mask-column air", "has no mask"),
        ("--attributes air --order air=no,maybe", "'maybe', which is not one of"),
        ("--order dose=1,2", "give an attribute's column"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(dcmm_monai, sheet, options, cause):
    data = sheet(air=["no", "yes"], dose=[1, 2, 3])
    assert cause in dcmm_monai("new", "w", "w", "--data", data, *options.split(), status=2)


def test_an_order_reaches_the_network(dcmm_monai, sheet):
    data = sheet(edge=["sharp", "blurred", "ragged"])
    dcmm_monai("new", "w", "w", "--data", data, "--attributes", "edge", "--order", "Edge=sharp, blurred,Ragged")
    assert Bundle.open("w").config["network_def"]["orders"] == [[2, 0, 1]]


def test_the_masks_kind_says_whether_a_ct_slice_is_a_picture(dcmm_monai, tmp_path):
    (tmp_path / "ct").mkdir()
    shared = {"SeriesInstanceUID": "1.2.3", "Modality": "CT", "PixelSpacing": [1, 1], "PatientID": "p"}
    for z in range(4):
        place = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        save_dicom(tmp_path / f"ct/{z}.dcm", np.eye(8), CTImageStorage, jpeg=False, **shared | place)
    save_picture(tmp_path / "m.png", np.eye(8))
    nibabel.Nifti1Image(np.ones((8, 8, 4), np.uint8), np.eye(4)).to_filename("m.nii.gz")
    for mask, kind in (("m.png", "grey pictures"), ("m.nii.gz", "nodules")):
        rows = {"image": ["ct/0.dcm", "ct/2.dcm"], "patient_id": "p", "ROI": mask, "label": [0, 1]}
        pd.DataFrame(rows).to_csv("t.csv", index=False)
        assert f"for {kind}" in dcmm_monai("new", "w", mask + "-bundle", "--data", "t.csv", "--mask-column", "roi")


def test_a_centre_alone_cannot_be_trained_on(dcmm_monai, demo_nodules, tiny_options):
    table = demo_nodules[:2].assign(centre_x=0, centre_y=0, centre_z=0)
    table.loc[1, "mask"] = ""
    table.to_csv("t.csv", index=False)
    printed = dcmm_monai("check", "lidc_hiervit", "t.csv", *tiny_options("lidc_hiervit"), status=2)
    assert "row 3: a centre alone can be scored, but not trained on" in printed


@pytest.mark.parametrize("way", ["recipe", "parent"])
@pytest.mark.parametrize("kept", ["dcmm_pictures", "hiervit_pictures"])
def test_a_run_of_the_first_release_gives_a_bundle_that_trains(dcmm_monai, monai_run, sheet, tiny, kept, way):
    run, data = Path(__file__).parents[1] / "runs/kept/format-1" / kept / "run", sheet(age=[30, 40, 50, 60, 70])
    start = [run, "w"] if way == "recipe" else ["w", "w", "--parent", run]
    dcmm_monai("new", *start, "--data", data, "--covariates", "age")
    places = {key: tiny("chestxray_dcmm")[key] for key in ("cache_dir", "tracking_uri", "map_cases")}
    monai_run(Path("w/configs/train.json"), dataset_dir=data, output_dir="run", epochs=1, **places)
    assert "age" in Model.load("run").explain(pd.read_csv(data).File[0], covariates={"age": 35}, insist=True).terms
