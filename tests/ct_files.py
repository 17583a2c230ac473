"""A small generated CT, written the ways that scanners and converters store one."""

import highdicom
import nibabel
import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes

from dcmm_monai.images.regions import Sphere

SHAPE, SPACING, ORIGIN = (12, 40, 50), np.array([2.0, 0.8, 0.6]), np.array([-10.0, 20.0, -100.0])
POINTS = np.moveaxis(np.indices(SHAPE), 0, -1)[..., ::-1] * SPACING[::-1] + ORIGIN
BALL = Sphere(tuple(POINTS[6, 18, 27].tolist()), 9.0)
MASK = (np.linalg.norm(POINTS - BALL.centre, axis=-1) <= BALL.diameter / 2).astype(np.uint8)
HU = (np.random.default_rng(0).normal(-870, 30, SHAPE) + 900.0 * MASK).astype(np.int16)


def stored(values, order=(0, 1, 2), flipped=()):
    """The array with its axes rearranged, its first voxel's position, and the step along each axis."""
    values, points = (np.flip(a, flipped).transpose(*order, *range(3, a.ndim)) for a in (values, POINTS))
    return values, points[0, 0, 0], np.array([points[1, 0, 0], points[0, 1, 0], points[0, 0, 1]]) - points[0, 0, 0]


def write_nifti(path, values=HU, order=(2, 1, 0), flipped=(), shift=(0, 0, 0)):
    values, origin, steps = stored(values, order, flipped)
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps.T, origin + shift]) * [[-1], [-1], [1]]
    nibabel.Nifti1Image(values, affine).to_filename(path)
    return path


def write_series(folder, values=HU, order=(0, 1, 2), flipped=(), without=(), **tags):
    """Files in an order that their names do not tell."""
    values, origin, steps = stored(values, order, flipped)
    spacing, series = np.linalg.norm(steps, axis=1), uid.generate_uid()
    folder.mkdir(parents=True, exist_ok=True)
    for index in set(range(len(values))) - set(without):
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.set_pixel_data((values[index] + 1024).astype(np.uint16), "MONOCHROME2", 16)
        header = {
            "SOPClassUID": uid.CTImageStorage,
            "Modality": "CT",
            "StudyInstanceUID": "1.2.3",
            "SeriesInstanceUID": series,
            "InstanceNumber": index + 1,
            "ImagePositionPatient": (origin + index * steps[0]).round(4).tolist(),
            "ImageOrientationPatient": np.r_[steps[2] / spacing[2], steps[1] / spacing[1]].round(4).tolist(),
            "PixelSpacing": spacing[1:].round(4).tolist(),
            "SliceThickness": round(spacing[0], 4),
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        file.update(header | tags)
        file.save_as(folder / file.SOPInstanceUID, enforce_file_format=True)
    return folder


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def edit_series(folder, change):
    """Rewrites each file after `change(dataset)`, and gives the data sets in the order of their numbers."""
    files = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda file: file.InstanceNumber)
    for file in files:
        change(file)
        file.save_as(file.filename)
    return files


def write_study(folder, tilted=False):
    """A series with all that a SEG or an SR copies. A tilt moves each slice 0.37 mm back, and rounds positions."""

    def tilt(file):
        x, y, z = file.ImagePositionPatient
        file.ImagePositionPatient = [x, round(y + tilted * 0.3712 * file.InstanceNumber, 1), z]

    blank = ["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "AccessionNumber"]
    tags = {"StudyDate": "20200101", "StudyTime": "1200", "FrameOfReferenceUID": "1.2.4", "Manufacturer": "none"}
    write_series(folder, ImageType=["ORIGINAL", "PRIMARY", "AXIAL"], **dict.fromkeys(blank, ""), **tags)
    return edit_series(folder, tilt)


def write_seg(path, images, labels, names=("nodule",), kind="BINARY"):
    """`labels` number the segments from 1. The one called lung is an anatomical structure."""
    categories = {"lung": codes.SCT.AnatomicalStructure}
    segments = [
        highdicom.seg.SegmentDescription(n, name, categories.get(name, codes.SCT.Tissue), codes.SCT.Nodule, "MANUAL")
        for n, name in enumerate(names, 1)
    ]
    identity = (uid.generate_uid(), 2, uid.generate_uid(), 1, "none", "none", "1", "1")
    highdicom.seg.Segmentation(images, labels, kind, segments, *identity).save_as(path)
    return path
