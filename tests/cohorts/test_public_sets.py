import shutil
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from PIL import Image

from dcmm_monai import cohorts
from dcmm_monai.errors import UserError
from dcmm_monai.images.masks import decode_run_lengths
from dcmm_monai.images.matrix import load_matrix
from dcmm_monai.images.picture import load_picture
from dcmm_monai.task import Task

READERS = {
    "chestxray_dcmm": cohorts.ChestXrayReader(),
    "siim_dcmm": cohorts.SiimReader(),
    "inbreast_dcmm": cohorts.InbreastReader(),
    "adni_dcmm": cohorts.AdniReader(),
    "eyedisease_dcmm": cohorts.EyeDiseaseReader(),
    "derm7pt_hiervit": cohorts.Derm7ptReader(),
}


def task_of(bundle):
    return Task.load(Path(__file__).parents[2] / "bundles" / bundle / "configs" / "task.json")


def read(bundle, path):
    return READERS[bundle].read(path, task_of(bundle))


def classes(cohort, label=None):
    label = label or cohort.task.target
    return {case.case_id: label.classes[int(case.consensus(label))] for case in cohort.cases}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    @cache
    def written(bundle):
        folder = tmp_path_factory.mktemp(bundle) / "download"
        READERS[bundle].write_demo(folder, task_of(bundle))
        return folder

    return written


@pytest.fixture
def copy(demo, tmp_path):
    return lambda bundle: shutil.copytree(demo(bundle), tmp_path / "copy")


@pytest.mark.parametrize(
    ("bundle", "cases", "patients", "linked"),
    [
        ("chestxray_dcmm", 140, 120, 0),
        ("siim_dcmm", 130, 120, 0),
        ("inbreast_dcmm", 132, 66, 0),
        ("eyedisease_dcmm", 140, 68, 12),
        ("derm7pt_hiervit", 140, 140, 0),
    ],
)
def test_demos_open_from_a_parent_folder_and_split(demo, bundle, cases, patients, linked):
    cohort = read(bundle, demo(bundle).parent)
    assert cohort == read(bundle, demo(bundle)) and cohort.register
    assert len(classes(cohort)) == cases
    assert len({case.patient_id for case in cohort.cases} - {""}) == patients
    greys = {case.case_id: Image.fromarray(255 * load_picture(case.image).pixels.mean(0)) for case in cohort.cases}
    thumbnails = {name: np.uint8(grey.resize((32, 32), Image.Resampling.BOX)) for name, grey in greys.items()}
    split = cohorts.split_cohort(cohorts.link_duplicates(cohort, {}, thumbnails), 0, 5, 0)
    assert sum(bool(case.group) for case in split.cases) == linked
    assert len({(case.split, case.consensus(cohort.task.target)) for case in split.cases}) == 3 * len(
        cohort.task.target.classes
    )


@pytest.mark.parametrize("bundle", READERS)
def test_a_wrong_or_empty_folder_names_the_layout(tmp_path, bundle):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(UserError) as error:
            read(bundle, path)
        assert READERS[bundle].layout in str(error.value)


def test_chest_xray_reads_a_nested_copy_once_and_validates_on_train(copy):
    folder = copy("chestxray_dcmm")
    first = read("chestxray_dcmm", folder)
    assert {case.split for case in first.cases if case.case_id.startswith("val/")} == {"train"}
    assert {"person9001_bacteria", "person9002_virus", "NORMAL2-IM-9004", "IM-9005"} < {
        c.patient_id for c in first.cases
    }
    for name in ("chest_xray", "__MACOSX"):
        shutil.copytree(folder / "chest_xray" / "train", folder / "chest_xray" / name / "train")
    assert read("chestxray_dcmm", folder).cases == first.cases
    assert read("chestxray_dcmm", folder / "chest_xray" / "test").cases == first.part("test")


def test_siim_masks_lie_on_the_air_with_or_without_a_header(copy):
    table = copy("siim_dcmm") / "train-rle.csv"
    cohort = read("siim_dcmm", table)
    assert len(cohort.exclusions) == 2
    assert Counter(len(case.regions[0].codes) for case in cohort.cases if case.regions) == {1: 39, 2: 13}
    assert all(bool(case.regions) == (classes(cohort)[case.case_id] == "pneumothorax") for case in cohort.cases)
    case = next(case for case in cohort.cases if case.regions)
    assert load_picture(case.image).pixels[0][decode_run_lengths(case.regions[0].codes, (128, 128))].mean() < 0.15
    rows = table.read_text().split("\n", 1)[1]
    table.write_text("\ufeff" + rows.replace(", ", ","), encoding="utf-8")
    assert classes(read("siim_dcmm", table.parent)) == classes(cohort)
    table.write_text(f"{rows}{case.case_id},-1\n1.2.3,-1\n")
    with pytest.raises(UserError, match=r"(?s)another row outlines one.*1\.2\.3\.dcm was not found"):
        read("siim_dcmm", table.parent)


def test_inbreast_groups_categories_from_its_csv_and_its_workbook(copy):
    folder = copy("inbreast_dcmm")
    rows = pd.read_csv(folder / "INbreast.csv", sep=";")
    names = {"1": "normal", "2": "benign", "3": "benign"}
    expected = {str(name): names.get(value, "malignant") for name, value in rows[["File Name", "Bi-Rads"]].to_numpy()}
    assert classes(read("inbreast_dcmm", folder)) == expected
    book = openpyxl.Workbook()
    for row in (list(rows), *rows.to_numpy().tolist(), [], [None] * 7 + [49]):
        book.active.append(row)
    book.save(folder / "INbreast.xlsx")
    assert classes(read("inbreast_dcmm", folder / "INbreast.xlsx")) == expected


def test_derm7pt_keeps_its_split_and_groups_its_labels(copy):
    meta = copy("derm7pt_hiervit") / "release_v0" / "meta"
    cohort, rows = read("derm7pt_hiervit", meta.parent), pd.read_csv(meta / "meta.csv", dtype=str)
    tested = rows.case_num[pd.read_csv(meta / "test_indexes.csv").indexes]
    assert {case.case_id for case in cohort.part("test")} == set(tested)
    melanomas = {name for name, value in classes(cohort).items() if value == "melanoma"}
    assert melanomas == set(rows.case_num[rows.diagnosis.str.startswith("melanoma")])
    irregular = {name for name, value in classes(cohort, cohort.task.attributes[2]).items() if value == "irregular"}
    assert irregular == set(rows.case_num[rows.vascular_structures.isin(["dotted", "linear irregular"])])
    assert sum(max(label.points) for label in cohort.task.attributes) == 10
    (meta / "valid_indexes.csv").write_text("indexes\n0\n140\n")
    with pytest.raises(UserError, match=r"(?s)index 0 is also in train_indexes.*'140' is not an index"):
        read("derm7pt_hiervit", meta.parent)


def test_adni_joins_the_stages_of_mci(demo):
    cohort = read("adni_dcmm", demo("adni_dcmm"))
    assert (cohort.task.target.classes, cohort.task.target.finding, cohort.register) == (("CN", "MCI"), "MCI", "ADNI")
    for case in cohort.cases:
        weakened = load_matrix(case.image).values[:15, :15].mean() < 150
        assert weakened == (classes(cohort)[case.case_id] == "MCI")
    for path, count in ((demo("adni_dcmm"), 130), (next(demo("adni_dcmm").glob("*/*.csv")), 1)):
        assert len(READERS["adni_dcmm"].read_unlabelled(path, cohort.task).cases) == count


def test_adni_takes_other_classes_from_the_table(shared_data):
    cohort = read("adni_dcmm", shared_data / "connectomes")
    assert Counter(classes(cohort).values()) == {"B6": 8, "BTBR": 8, "CAST": 8, "DBA2": 8}
    assert not cohort.register and not cohort.task.target.finding


def test_inbreast_is_read_from_png_copies(copy):
    folder = copy("inbreast_dcmm")
    expected = classes(read("inbreast_dcmm", folder))
    for file in list(folder.rglob("*.dcm")):
        file.rename(file.with_suffix(".png"))
    assert classes(read("inbreast_dcmm", folder)) == expected


def test_abide_gives_one_case_for_each_person(tmp_path):
    rows = "SUB_ID,SITE_ID,DX_GROUP,AGE_AT_SCAN,SEX\n50001,UM_1,1,9.5,1\n50002,UM_2,2,30,2\n50003,NYU,2,12,1\n"
    (tmp_path / "Phenotypic_V1_0b_preprocessed1.csv").write_text(rows)
    scipy.io.savemat(tmp_path / "50001_ho_correlation.mat", {"connectivity": np.ones((5, 5))})
    for name in ("UM_1_0050001_rois_ho.1D", "UM_2_0050002_rois_ho.1D", "subject_IDs.txt"):
        (tmp_path / name).touch()
    cohort = read("adni_dcmm", tmp_path)
    assert (classes(cohort), cohort.task.target.finding) == ({"50001": "autism", "50002": "control"}, "autism")
    assert cohort.cases[1].subgroups == {"site": "um", "age": "30", "sex": "female"}
    for found in (cohort, READERS["adni_dcmm"].read_unlabelled(tmp_path, cohort.task)):
        assert [case.image.suffix for case in found.cases] == [".mat", ".1D"]
    (tmp_path / "UM_2_0050002_rois_aal.1D").touch()
    with pytest.raises(UserError, match="atlases aal, ho"):
        read("adni_dcmm", tmp_path)
