import json
import shutil
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from dcmm_monai import Model
from dcmm_monai.deploy import export
from dcmm_monai.deploy.app.study import read_study, write_study
from dcmm_monai.deploy.covariates import check_in_headers
from dcmm_monai.deploy.label.jobs import Jobs
from dcmm_monai.errors import UserError
from dcmm_monai.images.outlines import read_mask
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.task import Classes, Number, Task
from tests import ct_files
from tests.ct_files import BALL, HU, MASK, stored, write_series
from tests.dicom_tools import dump_report, validation_errors

NODULE = {"centre": BALL.centre, "diameter_mm": BALL.diameter}
EMPTY = dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"), "")
EMPTY |= dict.fromkeys(("StudyID", "StudyDate", "StudyTime"), "")


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study").mkdir()
    return tmp_path / "study"


def read(study, bundle="lidc_hiervit"):
    opened = Bundle.open(bundle)
    return read_study(study, opened.task, opened.input, None, study.parent)


def series(study, number, **changes):
    tags = {"SeriesInstanceUID": f"1.2.3.{number}", "SeriesNumber": number, "FrameOfReferenceUID": "1.2.9"} | EMPTY
    return write_series(study / str(number), **tags | changes)


def mark(study, **content):
    (study / "nodules.json").write_text(json.dumps({"nodules": [NODULE]} | content))


def write_seg(folder, masks, categories, order=(0, 1, 2), flipped=()):
    sources = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda file: file.InstanceNumber)
    segments = [
        highdicom.seg.SegmentDescription(number, "segment", category, codes.SCT.Tissue, "MANUAL")
        for number, category in enumerate(categories, 1)
    ]
    pixels = np.stack([stored(mask, order, flipped)[0] for mask in masks], -1)
    uids = highdicom.UID(), 9, highdicom.UID(), 1
    highdicom.seg.Segmentation(sources, pixels, "BINARY", segments, *uids, *"abcd").save_as(folder.parent / "seg.dcm")


def picture(study, name, modality="MG", **tags):
    file = pydicom.Dataset()
    file.file_meta = pydicom.FileMetaDataset()
    rng = np.random.default_rng(list(name.encode()))
    pixels = np.pad(rng.integers(rng.integers(2000), 4096, (40, 30), np.uint16), ((10, 10), (0, 20)))
    file.set_pixel_data(pixels, "MONOCHROME2", 12)
    uids = {"SOPClassUID": pydicom.uid.DigitalXRayImageStorageForPresentation, "StudyInstanceUID": "1.2.3"}
    file.update(uids | {"SeriesInstanceUID": pydicom.uid.generate_uid(), "Modality": modality} | tags)
    file.save_as(study / name, enforce_file_format=True)


def test_series_are_ranked_unless_the_positions_name_one(study):
    series(study, 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    series(study, 2, order=(1, 0, 2), SliceThickness=0.5)
    series(study, 3, ImageType=["DERIVED", "SECONDARY", "MIP"], SliceThickness=0.5)
    series(study, 4, SliceThickness=0.2)
    series(study, 5, SliceThickness=3)
    series(study, 6, without=[0])
    series(study, 7)
    series(study, 8)
    series(study, 9, SliceThickness=1, without=range(3, 12))
    mark(study)
    chosen = read(study)
    assert [(case.image[0].parent.name, case.regions) for case in chosen.cases] == [("7", (BALL,))]
    causes = ["scout", "not axial", "derived", "intended range", "thicker", "fewer", "later", "does not hold"]
    for number, cause in zip("12345689", causes, strict=True):
        assert cause in chosen.passed_over[f"1.2.3.{number}"]
    mark(study, series_instance_uid="1.2.3.5")
    assert read(study).cases[0].image[0].parent.name == "5"


@pytest.mark.parametrize("layout", [{}, {"order": (0, 2, 1), "flipped": (0, 1)}])
def test_a_seg_gives_its_own_series_and_findings_but_not_organs(study, layout):
    series(study, 1, SliceThickness=1)
    folder, speck = series(study, 2, **layout), np.zeros_like(MASK)
    speck[0, 39, 0] = 1
    kinds = [codes.SCT.AnatomicalStructure, codes.SCT.MorphologicallyAbnormalStructure]
    write_seg(folder, [np.ones_like(MASK), MASK | speck], kinds, **layout)
    cases, volume = read(study).cases, open_volume(folder)
    assert {case.image[0].parent for case in cases} == {folder}
    found = [read_mask(case.regions[0].path, volume).within(HU.shape) for case in cases]
    assert np.array_equal(found, [speck, MASK])


def test_a_seg_of_a_tilted_scan_with_rounded_positions(study):
    images, speck = ct_files.write_study(study / "ct", tilted=True), np.zeros_like(MASK)
    speck[0, 39, 0] = 1
    ct_files.write_seg(study / "seg.dcm", images, MASK | speck)
    found = [read_mask(case.regions[0].path, open_volume(study / "ct")).within(HU.shape) for case in read(study).cases]
    assert np.array_equal(found, [speck, MASK])


def test_a_centre_alone_slicers_markups_and_a_report(study):
    image = ct_files.write_study(study / "ct")[6]
    series(study, 2, SliceThickness=3, FrameOfReferenceUID="1.2.4")
    sr, source = highdicom.sr, highdicom.sr.SourceImageForRegion.from_source_image(image)
    region = sr.ImageRegion("POLYLINE", np.array([(20, 18.5), (35, 18.5)]), source)
    group = sr.PlanarROIMeasurementsAndQualitativeEvaluations(sr.TrackingIdentifier("1.2.7", "a"), region)
    observer = sr.ObserverContext(codes.DCM.Device, sr.DeviceObserverIdentifyingAttributes("1.2.8"))
    content = sr.MeasurementReport(sr.ObservationContext(None, observer), codes.SCT.ImagingProcedure, [group])
    sr.ComprehensiveSR([image], content, "1.2.5", 5, "1.2.6", 1, "none").save_as(study / "report.dcm")

    def assert_marked(diameter):
        (case,) = read(study).cases
        assert case.image[0].parent.name == "ct"
        assert (*case.regions[0].centre, case.regions[0].diameter) == pytest.approx((*BALL.centre, diameter))

    assert_marked(9)
    points = [{"position": [BALL.centre[0] + step, *BALL.centre[1:]]} for step in (-4, 4)]
    (study / "line.mrk.json").write_text(json.dumps({"markups": [{"type": "Line", "controlPoints": points}]}))
    assert_marked(8)
    mark(study, nodules=[{"centre": BALL.centre}])
    assert_marked(None)


def test_earlier_results_in_the_study_change_nothing(study, tiny_run):
    write_seg(series(study, 1), [MASK], [codes.SCT.MorphologicallyAbnormalStructure])
    first, model = read(study), Model.load(tiny_run("lidc_hiervit"))
    write_study(first, [model.explain(case, insist=True) for case in first.cases], study / "results")
    assert (study / "results" / "report.dcm").exists() and read(study) == first


def cut(folder, keep):
    (path := min(folder.iterdir())).write_bytes(path.read_bytes()[:keep])


FAULTS = {
    "no DICOM files": lambda s: None,
    "no series matches this model, which is for CT; found MR": lambda s: series(s, 1, Modality="MR"),
    "only scout views": lambda s: series(s, 1, ImageType="LOCALIZER"),
    "2 studies": lambda s: (series(s, 1), series(s, 2, StudyInstanceUID="1.2.4")),
    "does not find nodules": lambda s: (series(s, 1), (s / "nodules.json").unlink()),
    "slices are missing between z = -98 and -94": lambda s: (series(s, 1, without=[2]), series(s, 2, SliceThickness=3)),
    "header is damaged": lambda s: cut(series(s, 1), 400),
    "pixels are damaged": lambda s: cut(series(s, 1), -100),
    "nodule 2.*outside the scan": lambda s: (series(s, 1), mark(s, nodules=[NODULE, NODULE | {"centre": [0, 0, 0]}])),
    "nodule 1: needs a centre": lambda s: (series(s, 1), mark(s, nodules=[NODULE | {"centre": "123"}])),
    "has diameter, where": lambda s: (series(s, 1), mark(s, nodules=[{"centre": BALL.centre, "diameter": 9}])),
    "has series_uid, where": lambda s: (series(s, 1), mark(s, series_uid="1.2.3.1")),
    "refers to the series 1.2.3.4": lambda s: (series(s, 1), mark(s, series_instance_uid="1.2.3.4")),
    "frames of reference differ": lambda s: (series(s, 1), series(s, 2, FrameOfReferenceUID="1.2.8")),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_bad_studies_are_refused(study, cause):
    mark(study)
    FAULTS[cause](study)
    with pytest.raises(UserError, match=cause):
        read(study)


def test_four_views_are_scored_and_combined_for_each_breast(study, tiny_run, tmp_path):
    views = [(side, view) for side in "LR" for view in ("CC", "MLO")]
    for side, view in views:
        picture(study, side + view, ImageLaterality=side, ViewPosition=view)
        picture(study, f"raw {side}{view}", ImageLaterality=side, PresentationIntentType="FOR PROCESSING")
    spot = pydicom.Dataset()
    spot.ViewModifierCodeSequence = [highdicom.sr.CodedConcept("399055006", "SCT", "Spot Compression")]
    picture(study, "spot", ImageLaterality="L", ViewPosition="CC", ViewCodeSequence=[spot])
    picture(study, "copy", ImageLaterality="R", ViewPosition="CC", ImageType=["DERIVED", "SECONDARY"])
    chosen, model = read(study, "inbreast_dcmm"), Model.load(tiny_run("inbreast_dcmm"))
    assert [case.image.name for case in chosen.cases] == ["LCC", "LMLO", "RCC", "RMLO"]
    write_study(chosen, [model.explain(case) for case in chosen.cases], tmp_path / "out")
    results, target = json.loads((tmp_path / "out" / "results.json").read_bytes()), model.task.target
    alone = model.predict(chosen.cases)[target.probability_column(name := target.classes[-1])]
    combined = [results["sides"][side]["probabilities"][name] for side in ("left", "right")]
    assert combined == pytest.approx([alone[:2].max(), alone[2:].max()], abs=1e-6) and combined[0] != combined[1]
    assert len(results["passed_over"]) == 6 and len(list((tmp_path / "out").glob("explanation-*.dcm"))) == 4


def test_a_model_of_several_pictures_scores_a_side_together_with_age_and_sex(study, clinical_run, tmp_path):
    for name in ("LCC", "LMLO", "RCC"):
        picture(study, name, ImageLaterality=name[0], ViewPosition=name[1:], PatientAge="071Y", PatientSex="F")
    chosen, model = read(study, clinical_run), Model.load(clinical_run)
    write_study(chosen, [model.explain(case) for case in chosen.cases], tmp_path / "out")
    results = json.loads((tmp_path / "out" / "results.json").read_bytes())
    left, _ = results["cases"]
    why = model.explain([study / "LCC", study / "LMLO"], covariates={"age": 71, "sex": "female"})
    assert left["terms"] == pytest.approx(why.terms) and why.terms["age"] and not results["sides"]
    assert left["title"].endswith("1 (left CC, left MLO)") and left["referred"] == ["spots"]

    group = highdicom.sr.srread(tmp_path / "out" / "report.dcm").content.get_image_measurement_groups()[0]
    numbers, row = {each.name.meaning: each.value for each in group.get_measurements()}, why.predictions.cases.iloc[0]
    for label in model.task.targets:
        parts = [
            x for name, x in numbers.items() if name.startswith((f"{label.caption}: Term", f"{label.caption}: Base"))
        ]
        assert sum(parts) == pytest.approx(why.about(label.name).score, abs=1e-4)
    ends = [numbers[f"Density: {end} end of the 90% prediction interval"] for end in ("Lower", "Upper")]
    assert ends == pytest.approx([row.density_low, row.density_high], abs=1e-4) and len(group.source_images) == 2
    coded = {each.name.meaning: each.value.meaning for each in group.get_qualitative_evaluations()}
    assert "refer" in coded["Spots"] and "Age, an input: 71" in dump_report(tmp_path / "out" / "report.dcm")
    assert [error for file in (tmp_path / "out").glob("*.dcm") for error in validation_errors(file)] == []

    jobs, files = Jobs(clinical_run), [str(study / "LCC"), str(study / "LMLO")]
    frame, reply = jobs.infer(files, {}, True)
    assert reply["terms"] == pytest.approx(why.terms) and "(model: " in sitk.ReadImage(frame).GetMetaData(
        "Segment0_Name"
    )
    Path(frame).unlink()
    assert jobs.infer(files, {"covariates": {"Age": None}}, False)[1]["terms"]["age"] == pytest.approx(0)

    picture(study, "RCC", ImageLaterality="R", PatientSex="F")
    for ask in (lambda: read(study, clinical_run), lambda: jobs.infer([str(study / "RCC")], {}, False)):
        with pytest.raises(UserError, match="RCC: this model needs age, and no DICOM header gives it"):
            ask()


@pytest.mark.parametrize(
    "label",
    [
        Number("age", number=(1, 36)),
        Number("age", number=(1, 90), unit="months"),
        Number("age_at_menarche", number=(9, 50)),
        Classes("sex", classes=("0", "1")),
        Classes("smoker", classes=("F", "M")),
    ],
)
def test_covariates_are_never_guessed(label):
    target, clear = Classes("a", classes=("no", "yes")), Number("patient_age", number=(1, 5), unit="Years")
    with pytest.raises(UserError, match=f"needs {label.name}, which cannot be taken"):
        check_in_headers(Task((target,), covariates=(clear, label)))


def test_of_a_chest_study_the_frontal_view_is_scored(study):
    picture(study, "lateral", "DX", ViewPosition="LL", BodyPartExamined="CHEST")
    with pytest.raises(UserError, match="found only a lateral view"):
        read(study, "chestxray_dcmm")
    picture(study, "frontal", "DX", ViewPosition="PA", BodyPartExamined="CHEST")
    picture(study, "hand", "DX", ViewPosition="PA", BodyPartExamined="HAND")
    assert [case.image.name for case in read(study, "chestxray_dcmm").cases] == ["frontal"]


def test_runs_that_cannot_be_served_are_not_exported(tiny_run, tmp_path):
    with pytest.raises(UserError, match="connectivity matrices"):
        export(tiny_run("adni_dcmm"), "deploy", tmp_path / "out")
    run = shutil.copytree(tiny_run("chestxray_dcmm"), tmp_path / "run")
    metadata = run / "configs" / "metadata.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_bytes()) | {"demo": True}))
    with pytest.raises(UserError, match="demo run"):
        export(run, "deploy", tmp_path / "out")
    (run / "models" / "model.pt").write_bytes(b"other weights")
    with pytest.raises(UserError, match="damaged"):
        export(run, "label", tmp_path / "out")
    assert not (tmp_path / "out").exists()
