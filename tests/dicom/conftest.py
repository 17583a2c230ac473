from functools import cache

import numpy as np
import pydicom
import pytest

from dcmm_monai import Model, Nodule
from dcmm_monai.images.outlines import Outline
from dcmm_monai.images.regions import Sphere
from tests.dicom.altering import outlined


@pytest.fixture(scope="session")
def explain_nodule(tiny_run):
    """A function from a CT and a sphere to an explanation whose outline is the dense tissue in that sphere."""
    model = Model.load(tiny_run("lidc_hiervit"))

    def explained(image, sphere):
        why = model.explain(Nodule(image, sphere.centre, sphere.diameter), insist=True)
        volume, slices = why.lesion.volume, why.lesion.slices
        dense = np.argwhere(volume.read(slices) > -400) + np.array([slices[0], 0, 0])
        inside = np.linalg.norm(volume.to_patient(dense) - sphere.centre, axis=1) <= sphere.diameter / 2 + 1e-3
        return outlined(why, Outline.of(dense[inside]))

    return explained


@pytest.fixture(scope="session")
def explain_picture(tiny_run):
    load = cache(lambda bundle: Model.load(tiny_run(bundle)))

    def explained(image, bundle="chestxray_dcmm"):
        return load(bundle).explain(image, insist=True)

    return explained


@pytest.fixture(scope="session")
def lidc_series(shared_data):
    return next((shared_data / "LIDC-IDRI").rglob("*.dcm")).parent


@pytest.fixture(scope="session")
def lidc_sphere():
    """Around the one nodule of LIDC-IDRI-0001."""
    return Sphere((56.2, 86.3, -115.9), 28.0)


@pytest.fixture(scope="session")
def lidc_nodule(explain_nodule, lidc_series, lidc_sphere):
    return explain_nodule(lidc_series, lidc_sphere)


@pytest.fixture
def write_picture(tmp_path):
    """A function that writes a radiograph with no attribute that it could do without, and any others."""

    def write(name="picture.dcm", **tags):
        file = pydicom.Dataset()
        file.file_meta = pydicom.FileMetaDataset()
        file.set_pixel_data(np.random.default_rng(0).integers(4096, size=(60, 50), dtype=np.uint16), "MONOCHROME2", 12)
        uids = {"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, "StudyInstanceUID": "1.2.3"}
        with pydicom.config.disable_value_validation():
            file.update(uids | {"SeriesInstanceUID": pydicom.uid.generate_uid(), "Modality": "DX"} | tags)
            file.save_as(tmp_path / name, enforce_file_format=True)
        return tmp_path / name

    return write
