import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dcmm_monai import Model, Nodule
from dcmm_monai.dicom import per_side, write_results
from dcmm_monai.dicom.text import one_line
from dcmm_monai.errors import UserError
from dcmm_monai.explain import wording
from dcmm_monai.task import Answer
from tests.ct_files import BALL, write_nifti, write_series
from tests.dicom.altering import altered
from tests.dicom_tools import dump_report, program, validation_errors

FLAG = "the slice thickness is outside the intended range"


def numbers(group):
    return {measurement.name.meaning: measurement.value for measurement in group.get_measurements()}


def assert_valid(files):
    assert [error for file in files for error in validation_errors(file)] == []


def test_the_objects_of_a_lidc_nodule(lidc_nodule, tmp_path):
    files = write_results(altered(lidc_nodule, [FLAG]), tmp_path / "out")
    assert sorted((tmp_path / "out").iterdir()) == sorted(files)
    report, seg, capture = map(pydicom.dcmread, files)
    source = pydicom.dcmread(lidc_nodule.lesion.volume.files[lidc_nodule.lesion.key_slice])
    for path, result in zip(files, (report, seg, capture), strict=True):
        for keyword in ("StudyInstanceUID", "PatientID", "AccessionNumber", "StudyDate"):
            assert result[keyword].value == source[keyword].value
        assert result.ContentQualification == "RESEARCH" and "unverified" in result.SeriesDescription
        for text in (
            source.SOPInstanceUID,
            FLAG,
            "Research use only",
            "lidc_hiervit",
            wording.model_version(lidc_nodule),
        ):
            assert text and text.encode() in path.read_bytes()
    assert (report.VerificationFlag, seg.FrameOfReferenceUID) == ("UNVERIFIED", source.FrameOfReferenceUID)

    (group,) = highdicom.sr.srread(files[0]).content.get_volumetric_roi_measurement_groups()
    row, stated = lidc_nodule.predictions.cases.iloc[0], numbers(group)
    assert stated["Spiculation"] == pytest.approx(row.spiculation_pred, abs=1e-4)
    assert stated["Probability of suspicious (mean rating above 3)"] == pytest.approx(
        row.malignancy_prob_suspicious, abs=1e-6
    )
    sizes = {"Long axis": "long_axis_mm", "Short axis": "short_axis_mm", "Volume": "volume_mm3"}
    assert all(stated[name] == pytest.approx(lidc_nodule.measurements[key], abs=0.05) for name, key in sizes.items())
    terms = [value for name, value in stated.items() if name.startswith("Term: ")]
    assert len(terms) == 9 and stated["Term: Margin"] == pytest.approx(lidc_nodule.terms["margin"], abs=1e-6)
    (total,) = (value for name, value in stated.items() if name.startswith("Sum: "))
    assert stated["Baseline"] + sum(terms) == pytest.approx(total, abs=1e-5) == row.malignancy_pred
    coded = {each.name.value: each.value.meaning for each in group.get_qualitative_evaluations()}
    assert len(coded) == 9 and coded["RID36042"] == lidc_nodule.answers["malignancy"].word
    assert coded["C3672"] == lidc_nodule.task.attributes[2].words[int(row.calcification_pred) - 1]
    assert "suspicion, not pathology" in dump_report(files[0])
    assert_valid(files)


@pytest.mark.parametrize(("name", "bundle"), [("RG3_JPLL", "chestxray_dcmm"), ("MG1_J2KI", "inbreast_dcmm")])
def test_published_samples(explain_picture, shared_data, tmp_path, name, bundle):
    explanation = explain_picture(shared_data / "dicom-samples" / name, bundle)
    files = write_results(explanation, tmp_path / "out")
    assert [file.name for file in files] == ["report.dcm", "explanation-1.dcm"]
    assert {str(pydicom.dcmread(file).PatientName) for file in files} == {f"CompressedSamples^{name[:3]}"}
    assert explanation.answers[explanation.label.name].word in dump_report(files[0])
    assert_valid(files)


def test_the_capture_shows_the_picture_and_grows_with_its_text(explain_picture, write_picture, tmp_path):
    plain = explain_picture(write_picture())
    files = write_results([altered(plain, []), altered(plain, [FLAG] * 40)], tmp_path / "out")
    short, long = (pydicom.dcmread(file).pixel_array for file in files[1:])
    rows, columns = np.nonzero(short[:675, :675].any(-1))
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(60 / 50, abs=0.01)
    assert len(long) > len(short)
    for page in (short, long):  # nothing runs over the edges
        assert page[:, 700:].any() and not page[-20:].any() and not page[:, -20:].any()


@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Müller^Zoë"), (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"), ("ISO_IR 144", "Иванов")],
)
def test_names_survive_and_stay_out_of_logs(
    explain_picture, write_picture, tmp_path, caplog, recwarn, character_set, name
):
    explanation = explain_picture(write_picture(SpecificCharacterSet=character_set, PatientName=name))
    with caplog.at_level(logging.INFO):
        files = write_results(explanation, tmp_path / "out")
    assert {str(pydicom.dcmread(file).PatientName) for file in files} == {name}
    assert name not in caplog.text + "".join(str(warning.message) for warning in recwarn)
    assert_valid(files)


def test_what_anonymisers_spoil_is_left_empty(explain_picture, write_picture, tmp_path, caplog):
    spoilt = {"PatientSex": "U", "PatientBirthDate": "1940-03-05", "StudyDate": "00000000", "PatientAge": "57"}
    explanation = explain_picture(write_picture(**spoilt, StudyTime="12:30", PatientID="7"))
    caplog.clear()
    files = write_results(explanation, tmp_path / "out")
    for result in map(pydicom.dcmread, files):
        assert result.PatientID == "7" and not any(result.get(keyword) for keyword in spoilt)
    assert "1940" not in caplog.text
    assert_valid(files)


def changed_model(run, file, change):
    path = shutil.copytree(run, Path("changed")) / file
    change(content := json.loads(path.read_bytes()))
    path.write_text(json.dumps(content), encoding="utf-8")
    return Model.load("changed")


def test_labels_of_any_length_and_characters(tiny_run, tmp_path):
    long = "Größe 結節\\ $x\t\n" * 9

    def change(task):
        task["target"] |= {"title": long, "words": [f"{long}{letter}{long}" for letter in "abcde"]}
        task["attributes"][0] |= {"title": "😀" * 40, "words": ["\x00", *"bcde"]}
        task |= {"reference_standard": long, "case_noun": long}

    model = changed_model(tiny_run("lidc_hiervit"), "configs/task.json", change)
    why = model.explain(Nodule(write_series(tmp_path / "ct"), BALL.centre, BALL.diameter), insist=True)
    files = write_results(altered(why, [long] * 9), tmp_path / "out")
    assert "$x Größe" in dump_report(files[0])
    assert_valid(files)


def test_a_correction_is_stated(lidc_nodule, tmp_path):
    report = write_results(lidc_nodule.corrected(margin=1), tmp_path / "out")[0]
    assert "stand in for the model's: margin" in dump_report(report)


def test_a_mark_that_is_turned_down_is_stated_and_not_scored(tiny_run, tmp_path, monkeypatch):
    model = Model.load(tiny_run("lidc_hiervit"))
    model.folds[0].finds_lesions = True
    monkeypatch.setattr(type(model.folds[0].input), "objection", lambda *_: "the model finds no nodule at the mark")
    why = model.explain(Nodule(write_series(tmp_path / "ct"), BALL.centre))
    files = write_results(why, tmp_path / "out")
    assert [file.name for file in files] == ["report.dcm", "explanation-1.dcm"]
    (group,) = highdicom.sr.srread(files[0]).content.get_image_measurement_groups()
    assert not numbers(group) and not group.get_qualitative_evaluations() and group.finding_type is None
    assert "No result: the model finds no nodule" in dump_report(files[0])
    assert_valid(files)


@given(st.text(st.characters(), max_size=200))
def test_any_text_fits_a_long_string(text):
    line = one_line(text)
    assert 0 < len(line.encode()) <= 64 and "\\" not in line and min(line) >= " "


def test_a_breast_gets_the_result_of_its_most_suspicious_view(explain_picture, write_picture, tmp_path):
    chances = {"LCC": (0.6, 0.1, 0.3), "RCC": (0.8, 0.1, 0.1), "LMLO": (0, 0.1, 0.9), "RMLO": (0.1, 0.85, 0.05)}
    views = []
    for name, values in chances.items():
        image = write_picture(name, Modality="MG", ImageLaterality=name[0], ViewPosition=name[1:])
        view = explain_picture(image, "inbreast_dcmm")
        label = view.task.target
        answer = Answer(label, int(np.argmax(values)), None, dict(zip(label.classes, values, strict=True)))
        views.append(altered(view, [FLAG] * (name == "LMLO"), answers={label.name: answer}))
    assert [(side.laterality, side.answers[label.name].index) for side in per_side(views)] == [("R", 0), ("L", 2)]
    assert per_side(views[:2]) == []

    files = write_results(views, tmp_path / "out")
    groups = {g.tracking_identifier: g for g in highdicom.sr.srread(files[0]).content.get_image_measurement_groups()}
    assert list(groups)[2:] == [
        *("Mammogram 3 (left MLO)", "Mammogram 4 (right MLO)"),
        *("Right breast, 2 views", "Left breast, 2 views"),
    ]
    left = groups["Left breast, 2 views"]
    assert list(numbers(left).values())[:3] == [0, 0.1, 0.9]
    referenced = [image.referenced_sop_instance_uid for image in left.source_images]
    assert referenced == [pydicom.dcmread(tmp_path / name).SOPInstanceUID for name in ("LCC", "LMLO")]
    assert dump_report(files[0]).count(FLAG) == 2
    assert_valid(files)


def test_refusals_leave_nothing(tiny_run, explain_picture, explain_nodule, write_picture, tmp_path):
    good = explain_picture(write_picture())
    demo = changed_model(tiny_run("chestxray_dcmm"), "configs/metadata.json", lambda own: own.update(demo=True))
    Image.fromarray(good.view(0).pixels).save(tmp_path / "picture.png")
    for explanations, cause in (
        (demo.explain(good.case), "demo run"),
        (explain_picture(tmp_path / "picture.png"), "picture.png: is not DICOM"),
        (explain_nodule(write_nifti(tmp_path / "ct.nii.gz"), BALL), "ct.nii.gz: is not DICOM"),
        (explain_picture(write_picture("a", StudyInstanceUID="")), "has no StudyInstanceUID"),
        ([good, explain_picture(write_picture("b", StudyInstanceUID="1.2.9"))], "2 studies"),
        ([good, explain_picture(write_picture("c", PatientID="other"))], "2 patients"),
        ([], "no case"),
    ):
        with pytest.raises(UserError, match=cause):
            write_results(explanations, tmp_path / "results" / "dicom")
    assert not (tmp_path / "results").exists()
    with pytest.raises(UserError, match="not an empty folder"):
        write_results(good, tmp_path)


@pytest.mark.parametrize("folder", [".", "new"])
def test_a_full_disk_leaves_no_file(explain_picture, write_picture, tmp_path, monkeypatch, folder):
    explanation = explain_picture(write_picture())
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")

    def fail(*args, **kwargs):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(highdicom.sc.SCImage, "save_as", fail)
        write_results(explanation, Path(folder))
    assert not list(Path().iterdir())
    assert sorted(write_results(explanation, Path(folder))) == sorted(Path(folder).iterdir())


def test_orthanc_stores_them_under_the_source_study(lidc_nodule, tmp_path):
    orthanc, isolated = program("Orthanc", "orthanc"), [program("unshare", "util-linux"), "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("Orthanc listens on every interface, and this system gives it no network namespace")
    source = lidc_nodule.lesion.volume.files[lidc_nodule.lesion.key_slice]
    files = write_results(lidc_nodule, tmp_path / "out")
    command = [*isolated, sys.executable, Path(__file__).with_name("store_in_orthanc.py"), orthanc, source, *files]
    stored = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)
    assert [answer["Status"] for answer in stored] == ["Success"] * 4
    assert [len({answer[f"Parent{level}"] for answer in stored}) for level in ("Patient", "Study", "Series")] == [
        1,
        1,
        4,
    ]
