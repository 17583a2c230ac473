import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

from dcmm_monai.cohorts import LidcReader
from dcmm_monai.cohorts.lidc_archive import name_nodules
from dcmm_monai.cohorts.pylidc_database import RATINGS, group_outlines, read_scans
from dcmm_monai.errors import UserError
from dcmm_monai.images.outlines import fill_contours
from dcmm_monai.images.regions import MaskFile, Sphere
from dcmm_monai.task import Classes, Scale, Task
from dcmm_monai.transforms import CropNoduled, LoadNoduled
from tests.ct_files import write_series
from tests.lidc_reference import real_pylidc

TASK = Task.load(Path(__file__).parents[2] / "bundles/lidc_hiervit/configs/task.json")
CROWDED = (55, 92, 137, 204, 252, 332, 340, 366, 404, 608, 815, 863, 865, 942)
HEADER = "patient_id,nodule_id,reader,image,mask,malignancy"


@pytest.fixture(scope="module")
def scans():
    return read_scans()


@pytest.fixture(scope="module")
def public(shared_data):
    return LidcReader().read(shared_data / "lidc-nodules", TASK)


@pytest.fixture
def table(tmp_path):
    for name in ("a.nii", "b.nii", "m.nii", "n.nii"):
        (tmp_path / name).touch()

    def write(*lines, name="annotations.csv"):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path

    return write


def crops(case, **settings):
    return CropNoduled(**settings)(LoadNoduled()(case.inputs()))


def test_the_papers_cohort_from_the_database_alone(scans):
    groups = [(scan, group) for scan in scans for group in group_outlines(scan)]
    kept = [(s, g) for s, g in groups if len(g) in (3, 4) and np.mean([a.ratings["malignancy"] for a in g]) != 3]
    slices = [np.searchsorted(s.slice_z, [z for z, _, _ in a.contours.rings]) for s, group in kept for a in group]
    assert (len(groups), len(kept), len({scan.patient_id for scan, _ in kept})) == (2651, 1180, 633)
    assert (len(slices), sum(np.ptp(indices) + 1 for indices in slices)) == (4318, 27379)
    assert sorted({int(scan.patient_id[-4:]) for scan, group in groups if len(group) > 4}) == list(CROWDED)


def test_groups_and_masks_are_pylidcs(scans):
    quick = [scan for scan in scans if sum(len(a.contours.rings) for a in scan.annotations) < 40]
    sample = [quick[index] for index in np.random.default_rng(0).choice(len(quick), 26, replace=False)]
    with real_pylidc() as pylidc:
        for scan in sample + [scan for scan in scans if int(scan.patient_id[-4:]) in CROWDED]:
            theirs = pylidc.query(pylidc.Scan).filter_by(series_instance_uid=scan.series_uid).one()
            expected = [[a.id for a in group] for group in theirs.cluster_annotations(verbose=False)]
            assert [[a.id for a in group] for group in group_outlines(scan)] == expected
            for ours, annotation in zip(scan.annotations, theirs.annotations, strict=True):
                voxels = (
                    np.argwhere(annotation.boolean_mask().transpose(2, 0, 1)) + annotation.bbox_matrix()[[2, 0, 1], 0]
                )
                np.testing.assert_array_equal(fill_contours(ours.contours, scan.slice_z), voxels)
                assert list(ours.ratings.values()) == annotation.feature_vals().tolist()


def test_the_papers_crops_are_those_from_pylidcs_volume_and_masks(shared_data):
    (case,) = LidcReader().read(shared_data / "LIDC-IDRI", TASK).cases
    samples = crops(case, spatial_size=224, fit="slice", scale=1, margin_mm=0, size_channel=False, empty_slices=0)
    with real_pylidc(shared_data / "LIDC-IDRI") as pylidc:
        scan = pylidc.query(pylidc.Scan).filter_by(patient_id="LIDC-IDRI-0001").one()
        volume, masks = scan.to_volume(verbose=False), np.zeros((4, 512, 512, 133), bool)
        for mask, annotation in zip(masks, scan.annotations, strict=True):
            mask[annotation.bbox()] = annotation.boolean_mask()
    assert [[s["region"], s["slice"]] for s in samples] == np.argwhere(masks.any((1, 2))).tolist()
    assert len(samples) == 32
    for sample in samples:
        both = np.stack([volume[..., sample["slice"]], masks[sample["region"], ..., sample["slice"]]])
        pixels = np.argwhere(both[1])
        extent = np.ptp(pixels, axis=0) + 1
        side = extent.max()
        top, left = pixels.min(0) - (side - extent) // 2
        square = torch.from_numpy(both[None, :, top : top + side, left : left + side]).float()
        image, mask = torch.nn.functional.interpolate(square, 224, mode="bilinear")[0]
        np.testing.assert_allclose(sample["image"][0], image, atol=0.02)
        np.testing.assert_allclose(sample["mask"][0], mask, atol=1e-4)


def test_archive_and_table_give_the_same_nodule_in_any_orientation(shared_data, public, tmp_path):
    (dicom,), nifti = LidcReader().read(shared_data / "LIDC-IDRI", TASK).cases, public.cases[0]
    assert (dicom.case_id, dicom.patient_id, dicom.votes) == (nifti.case_id, nifti.patient_id, nifti.votes)
    nibabel.load(nifti.image).as_reoriented([[2, -1], [0, -1], [1, 1]]).to_filename(tmp_path / "turned.nii")
    for case in (nifti, replace(nifti, image=tmp_path / "turned.nii")):
        shape = np.array(LoadNoduled()(case.inputs())["volume"].shape[1:])
        for ours, whole in zip(crops(case), crops(dicom), strict=True):
            # The table's volumes are cut close, so the window overhangs them.
            where = np.diag(ours["to_source"]) * np.arange(48)[:, None] + ours["to_source"][:, 2]
            rows, columns = ((where >= 1) & (where <= shape - 2)).T
            assert rows.mean() * columns.mean() > 0.7
            np.testing.assert_allclose(*(s["image"][:, rows][:, :, columns] for s in (ours, whole)), atol=0.05)
            np.testing.assert_allclose(ours["mask"], whole["mask"], atol=1e-4)
            assert ours["weight"] == whole["weight"]
            assert ours["facts"].items() <= whole["facts"].items()


def test_cohort_rules_of_the_public_table(shared_data, public, scans):
    assert (len(public.cases), len({case.patient_id for case in public.cases})) == (985, 545)
    assert (public.register, len(public.exclusions)) == ("LIDC-IDRI", 5)
    paper = replace(TASK, attributes=tuple(Scale(a.name, scale=(1, len(a.values))) for a in TASK.attributes))
    decided = LidcReader(drop_undecided=True).read(shared_data / "lidc-nodules" / "annotations.csv", paper)
    assert Counter(case.consensus(TASK.target) > 3 for case in decided.cases) == {True: 397, False: 443}
    named = {name: group for scan in scans for name, group in name_nodules(scan).items()}
    for case in decided.cases:
        assert case.votes == {name: tuple(a.ratings[name] for a in named[case.case_id]) for name in RATINGS}
    assert len(LidcReader().read_unlabelled(shared_data / "lidc-nodules", TASK).cases) == 990


def test_ground_glass_nodules_are_not_taken_for_air(public):
    faint = [case for case in public.cases if np.mean(case.votes["texture"]) < 1.5]
    assert len(faint) > 20
    for case in faint:
        data = LoadNoduled()(case.inputs())
        marking = data["markings"][0]
        measured = replace(case, regions=(Sphere(tuple(data["volume"].to_patient(marking.centre)), marking.diameter),))
        assert CropNoduled()(data)[0]["facts"]["flags"] == crops(measured)[0]["facts"]["flags"] == []


def test_a_partial_download_under_other_names(shared_data, tmp_path):
    (case,) = LidcReader().read(shared_data / "LIDC-IDRI", TASK).cases
    files = LoadNoduled()(case.inputs())["volume"].files
    write_series(tmp_path / "another scan")
    (tmp_path / "metadata.csv").write_text("Series UID,Collection\n1.2,LIDC-IDRI")
    for index in range(80, 100):
        shutil.copyfile(files[index], tmp_path / f"file{100 - index}")
    shutil.copyfile(files[90], tmp_path / "again")
    cohort = LidcReader().read(tmp_path, TASK)
    assert all(a["image"].equal(b["image"]) for a, b in zip(crops(cohort.cases[0]), crops(case), strict=True))
    for note, quirk in zip(cohort.notes, ("not LIDC-IDRI", "partly downloaded", "repeated slice"), strict=True):
        assert quirk in note and note.endswith(": 1.")
    (tmp_path / "file11").unlink()
    with pytest.raises(UserError, match="1 with: some of its slices are not in the download"):
        LidcReader().read(tmp_path, TASK)


def test_a_hospitals_table(table):
    folder = table(
        "Patient ID;nodule_id;image;mask;center_x;center_y;center_z;diameter_mm;Biopsy;margin;split;scanner",
        "007;1;a.nii;m.nii;;;;;benign;4;Train;A",
        "007;2;a.nii;;1,5;-2;3;6,5;Malignant;;train;A",
        "7;1;b.nii;n.nii;;;;;NA;2;test;A",
        name="nodules.csv",
    )
    task = replace(TASK, targets=(Classes("outcome", finding="malignant"),), columns={"outcome": "biopsy"})
    cohort = LidcReader().read(folder, task)
    first, second = cohort.cases
    assert (cohort.task.target.classes, cohort.register) == (("benign", "Malignant"), "")
    assert (first.case_id, first.votes, first.split) == ("007_1", {"outcome": (0,), "margin": (4,)}, "train")
    assert (first.regions, first.subgroups) == ((MaskFile(folder / "m.nii"),), {"scanner": "a"})
    assert (second.regions, second.votes) == ((Sphere((1.5, -2, 3), 6.5),), {"outcome": (1,)})
    assert [(e.case_id, e.reason) for e in cohort.exclusions] == [("7_1", "no outcome is given")]


def test_inference_needs_only_images_and_markings(table):
    cohort = LidcReader().read_unlabelled(table("image,mask", "a.nii,m.nii", "a.nii,n.nii"), TASK)
    assert [(case.case_id, case.votes) for case in cohort.cases] == [("a_row2", {}), ("a_row3", {})]


def test_every_faulty_row_is_listed(table):
    faults = {
        "p1,n1,1,a.nii,n.nii,3": "reader 1 in row 2 too",
        "p1,n1,2,b.nii,n.nii,3": "another image in row 2",
        "p2,n2,1,a.nii,n.nii,3": "belongs to another patient",
        "p1,n3,1,a.nii,m.nii,6": "not on its scale",
        "p1,n4,1,absent.nii,m.nii,3": "absent.nii was not found",
        "p1,n5,1,a.nii,,3": "no mask is given",
        ",n6,1,a.nii,m.nii,3": "no patient_id",
        "p1,,1,a.nii,m.nii,3": "no nodule_id",
    }
    with pytest.raises(UserError, match="8 problems") as error:
        LidcReader().read(table(HEADER, "p1,n1,1,a.nii,m.nii,3", *faults), TASK)
    for row, cause in enumerate(faults.values(), 3):
        assert any(f"annotations.csv, row {row}:" in line and cause in line for line in str(error.value).splitlines())


def test_only_the_releases_own_slip_is_forgiven(table):
    header, row = f"{HEADER},internal_structure", "{},n1,1,a.nii,m.nii,4,5"
    cohort = LidcReader().read(table(header, row.format("LIDC-IDRI-0510")), TASK)
    assert cohort.cases[0].votes == {"malignancy": (4,)}
    assert "off their scale" in cohort.notes[0]
    with pytest.raises(UserError, match="internal_structure is '5'"):
        LidcReader().read(table(header, row.format("LIDC-IDRI-0511")), TASK)


def test_wrong_folders(tmp_path):
    for path, cause in ((tmp_path / "absent", "no such file or folder"), (tmp_path, "holds neither")):
        with pytest.raises(UserError, match=cause):
            LidcReader().read(path, TASK)
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "annotations.csv").touch()
    with pytest.raises(UserError, match="several nodule tables"):
        LidcReader().read(tmp_path, TASK)


def test_the_demos_ratings_follow_from_its_images(tmp_path):
    LidcReader().write_demo(tmp_path / "demo", TASK)
    cohort = LidcReader().read(tmp_path, TASK)
    assert (len({case.patient_id for case in cohort.cases}), cohort.exclusions) == (100, ())
    middles = [max(crops(case), key=lambda sample: sample["weight"]) for case in cohort.cases]
    assert not any(sample["facts"]["flags"] for sample in middles)
    seen = {
        "malignancy": [sample["facts"]["diameter_mm"] for sample in middles],
        "texture": [min(sample["image"][0][sample["mask"][0] > 0.5].quantile(0.8).item(), 30) for sample in middles],
        "calcification": [-sample["image"][0].max().item() for sample in middles],
    }
    for name, values in seen.items():
        assert np.corrcoef(values, [np.mean(case.votes[name]) for case in cohort.cases])[0, 1] > 0.7
