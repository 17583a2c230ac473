from dataclasses import replace

import numpy as np
import pytest
from pydicom.uid import SecondaryCaptureImageStorage

from dcmm_monai.cohorts import ChestXrayReader, EyeDiseaseReader, LidcReader, OwnDataReader
from dcmm_monai.cohorts.demos.drawing import save_dicom, save_picture
from dcmm_monai.errors import UserError
from dcmm_monai.images.regions import MaskFile, Sphere
from dcmm_monai.task import Classes, Scale, Task

TASK = Task((Classes("outcome"),), (Scale("size", scale=(1, 5)),))


def lay_out(folder, names, table=None):
    for name in names.split():
        save_picture(folder / name, np.eye(8))
    if table:
        (folder / "t.csv").write_text(table, encoding="utf-8")
    return folder


def test_a_table_gives_votes_masks_and_only_harmless_subgroups(tmp_path):
    table = """File;Patient ID;Label;Size;Split;mask;Site;Patient Name;Seen;Ticket
    IMG\\a.PNG;007;Benign;1,5;Training;m.png;North;Ann;2020-01-02;t1
    img/b.png;7;benign ;n/a;TEST;;north;Ann;2020-01-02;t2
    img/c.png;8;Malignant;4;;;South;Bo;2020-01-03;t3
    img/d.png;9;;2;;;South;Bo;2020-01-03;t4
    """
    lay_out(tmp_path / "study", "img/a.png img/b.png img/c.png img/d.png m.png", table)
    cohort = OwnDataReader().read(tmp_path, TASK)
    assert cohort.task.target.classes == ("Benign", "Malignant")
    assert [(c.case_id, c.patient_id, c.votes, c.split, len(c.regions), c.subgroups) for c in cohort.cases] == [
        ("img/a.png", "007", {"outcome": (0,), "size": (1.5,)}, "train", 1, {"site": "north"}),
        ("img/b.png", "7", {"outcome": (0,)}, "test", 0, {"site": "north"}),
        ("img/c.png", "8", {"outcome": (1,), "size": (4,)}, "", 0, {"site": "south"}),
    ]
    assert [exclusion.case_id for exclusion in cohort.exclusions] == ["img/d.png"]
    assert [case.patient_id for case in OwnDataReader().read_unlabelled(tmp_path, TASK).cases] == ["007", "7", "8", "9"]


def test_readers_vote_under_the_users_headers(tmp_path):
    lay_out(tmp_path, "a.png b.png", "Bild,Fall,Befund,reader\na.png,1,10,x\na.png,1,2.0,y\nb.png,2,2,x\n")
    task = replace(TASK, columns={"image": "Bild", "patient_id": "Fall", "outcome": "Befund"})
    cohort = OwnDataReader().read(tmp_path / "t.csv", task)
    assert cohort.task.target.classes == ("2", "10")
    assert [case.votes["outcome"] for case in cohort.cases] == [(1, 0), (0,)]


def test_every_problem_is_listed_by_row(tmp_path):
    table = "image,patient_id,label,size\ngone.png,1,a,1\na.png,,b,9\nb.png,1.2E+11,a,1\nc.png,3,a,\nc.png,3,b,\n"
    with pytest.raises(UserError) as error:
        OwnDataReader().read(lay_out(tmp_path, "a.png b.png c.png", table), TASK)
    for cause in ("2: gone.png was not", "3: size is '9'", "3: no patient_id", "4: patient_id is", "5: c.png has diff"):
        assert f"t.csv, row {cause}" in str(error.value)


def test_a_patient_on_two_sides_is_refused(tmp_path):
    lay_out(tmp_path, "a.png b.png", "image,patient_id,label,split\na.png,P1,x,train\nb.png,p1,y,test\n")
    with pytest.raises(UserError, match=r"two sides.*row 2.*row 3"):
        OwnDataReader().read(tmp_path, TASK)


def test_class_folders_need_patients(tmp_path):
    lay_out(tmp_path, "set/train/ill/1.png set/train/well/2.png set/Test/Ill/3.png set/train/ill/._1.png")
    with pytest.raises(UserError, match="--one-image-per-patient"):
        OwnDataReader().read(tmp_path, TASK)
    cohort = OwnDataReader().read(tmp_path, replace(TASK, one_image_per_patient=True))
    assert [(c.split, c.votes["outcome"]) for c in cohort.cases] == [("test", (0,)), ("train", (0,)), ("train", (1,))]
    assert len({case.patient_id for case in cohort.cases}) == 3


def test_patients_come_from_dicom_headers(tmp_path):
    for name, patient in (("ill/a", "007"), ("well/b", "7")):
        save_dicom(tmp_path / name, np.eye(8), SecondaryCaptureImageStorage, jpeg=False, PatientID=patient)
    assert [case.patient_id for case in OwnDataReader().read(tmp_path, TASK).cases] == ["007", "7"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("a.png b.png", "no table or class folders"),
        ("x/a.png y/b.png c.png", "c.png: is in no class's folder"),
        ("x/images/a.png x/masks/a.png y/images/b.png", "seems to hold masks"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, names, cause):
    with pytest.raises(UserError, match=cause):
        OwnDataReader().read(lay_out(tmp_path, names), replace(TASK, one_image_per_patient=True))


@pytest.mark.parametrize("reader", [ChestXrayReader(), EyeDiseaseReader()])
def test_public_readers_take_class_folders_and_guess_no_patients(tmp_path, reader):
    lay_out(tmp_path, "test/normal/1_left.png test/pneumonia/2.png")
    cohort = reader.read(tmp_path, Task((Classes("diagnosis", classes=("NORMAL", "PNEUMONIA")),)))
    assert [(case.patient_id, case.votes["diagnosis"]) for case in cohort.cases] == [("", (0,)), ("", (1,))]
    assert not cohort.register


def test_inference_takes_a_file_a_folder_or_a_table_with_missing_files(tmp_path):
    lay_out(tmp_path, "a.png sub/b.jpg", "image\na.png\ngone.png\n")
    for name, ids in {"a.png": ["a.png"], ".": ["a.png", "sub/b.jpg"], "t.csv": ["a.png", "gone.png"]}.items():
        assert [case.case_id for case in OwnDataReader().read_unlabelled(tmp_path / name, TASK).cases] == ids


def test_the_demo_follows_the_task(tmp_path):
    task = replace(TASK, targets=(Classes("outcome", classes=("x", "y", "z")),), columns={"outcome": "Befund"})
    OwnDataReader().write_demo(tmp_path, task)
    cases = OwnDataReader().read(tmp_path, task).cases
    assert {case.votes["outcome"] for case in cases} == {(0,), (1,), (2,)}
    assert all(case.regions and case.votes["size"] for case in cases)


def test_a_dash_is_a_class_beside_a_plus_and_ages_are_numbers(tmp_path):
    lay_out(tmp_path, "a.png b.png", "image;subject;label;age;image_no\na.png;1;+;40,0;1\nb.png;2;-;51,5;2\n")
    cases = OwnDataReader().read(tmp_path, TASK).cases
    assert [(c.votes["outcome"], c.subgroups) for c in cases] == [((0,), {"age": "40"}), ((1,), {"age": "51.5"})]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [(["-1.0", "0.0", "1.0"], ("-1", "0", "1")), (["3.0", "4a", "5"], ("4a", "3", "5"))],
)
def test_codes_that_an_export_wrote_as_decimals_are_classes(tmp_path, cells, classes):
    rows = "".join(f"{name}.png,{name},{cell}\n" for name, cell in zip("abc", cells, strict=True))
    cohort = OwnDataReader().read(lay_out(tmp_path, "a.png b.png c.png", f"image,subject,label\n{rows}"), TASK)
    assert cohort.task.target.classes == classes
    assert [classes[int(c.votes["outcome"][0])] for c in cohort.cases] == [cell.removesuffix(".0") for cell in cells]


def test_a_class_folder_is_found_however_its_accents_are_stored(tmp_path):
    task = Task((Classes("outcome", classes=("malin", "b\u00e9nin")),), one_image_per_patient=True)
    cohort = OwnDataReader().read(lay_out(tmp_path, "be\u0301nin/a.png malin/b.png"), task)
    assert [case.votes["outcome"] for case in cohort.cases] == [(1,), (0,)]


def read_columns(folder, task=TASK, **columns):
    cells = list(zip(*columns.values(), strict=True))
    rows = [("image", "subject", *columns), *((f"{i}.png", str(i), *row) for i, row in enumerate(cells))]
    lay_out(folder, " ".join(row[0] for row in rows[1:]), "\n".join(map("\t".join, rows)))
    return OwnDataReader().read(folder, task)


def test_no_answer_and_a_stray_stop_make_no_class(tmp_path):
    cohort = read_columns(tmp_path, label=["ill", "well", "ill.", "not available", "#VALUE!"])
    assert [case.votes["outcome"] for case in cohort.cases] == [(0,), (1,), (0,)]
    assert (cohort.task.target.classes, len(cohort.exclusions)) == (("ill", "well"), 2)


@pytest.mark.parametrize("cell", ["mass|cyst", "cyst; scar", "mass, cyst", "Mass & scar", "mass+cyst"])
def test_several_labels_in_a_cell_are_refused(tmp_path, cell):
    with pytest.raises(UserError, match=r"row 4: outcome is .*, which lists several labels"):
        read_columns(tmp_path, label=["mass", "cyst", cell])


def test_marks_within_names_list_nothing(tmp_path):
    names = ["3+4", "cystic/solid", "ER+, PR+", "head and neck", "type - A", "type - B"]
    assert set(read_columns(tmp_path, label=names).task.target.classes) == set(names)


def test_an_attribute_with_listed_details_has_the_classes_before_them(tmp_path):
    margins = ["sharp", "not sharp - angular&indistinct", "not sharp - angular", "not applicable"]
    cohort = read_columns(tmp_path, replace(TASK, attributes=(Classes("margin"),)), label="abab", margin=margins)
    assert cohort.task.attributes[0].classes == ("not sharp", "sharp")
    assert [case.votes.get("margin") for case in cohort.cases] == [(1,), (0,), (0,), None]


def test_an_age_of_90_plus_stays_a_subgroup_and_any_column_can_be_looked_up(tmp_path):
    cases = read_columns(tmp_path, label="aba", age=["40", "90+", "unknown"], Site=["x", "y", "z"]).cases
    assert [case.subgroups for case in cases] == [{"age": "40"}, {"age": "90+"}, {}]
    assert [case.cell("site") for case in cases] == ["x", "y", "z"]


def test_bare_names_are_found_in_a_folder_beside_the_table_unless_two_have_them(tmp_path):
    lay_out(
        tmp_path, "all/a.png all/b.png all/a_m.png", "image,subject,label,mask,segment\nA.png,1,x,a_m.png,2\nb.png,2,y"
    )
    first, second = OwnDataReader().read(tmp_path / "t.csv", TASK).cases
    assert (first.regions, second.image) == ((MaskFile(tmp_path / "all/a_m.png", "2"),), tmp_path / "all/b.png")
    with pytest.raises(UserError, match=r"b\.png is not beside it, and is in both all and masks"):
        OwnDataReader().read(lay_out(tmp_path, "masks/b.png") / "t.csv", TASK)


def test_a_nodule_has_a_masks_segment_or_a_centre_with_or_without_a_diameter(tmp_path):
    table = (
        "image,mask,segment,centre_x,centre_y,centre_z,diameter_mm\na.png,a.png,GTV\na.png,,,1,2,3\na.png,,,4,5,6,7 mm"
    )
    cases = LidcReader().read_unlabelled(lay_out(tmp_path, "a.png", table), TASK).cases
    assert [c.regions[0] for c in cases] == [
        MaskFile(tmp_path / "a.png", "GTV"),
        Sphere((1, 2, 3)),
        Sphere((4, 5, 6), 7),
    ]
    with pytest.raises(UserError, match="has 'Diameter', and no column diameter_mm"):
        LidcReader().read_unlabelled(
            lay_out(tmp_path, "", "image,centre_x,centre_y,centre_z,Diameter\na.png,1,2,3,4"), TASK
        )


def test_files_that_are_passed_over_are_counted_and_named(tmp_path):
    lay_out(tmp_path, "ill/1.png well/2.png")
    for name in ("ill/3.docx", "notes.txt"):
        (tmp_path / name).write_text("text")
    for read in (OwnDataReader().read, OwnDataReader().read_unlabelled):
        (note,) = read(tmp_path, replace(TASK, one_image_per_patient=True)).notes
        assert note.startswith("Passed over 2 files") and "ill/3.docx" in note and "notes.txt" in note
