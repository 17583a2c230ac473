"""The real OHIF, MONAI Label and Orthanc together.

Orthanc listens on every interface. So this prepares the files, and a second pytest runs the tests of `viewer/` on them,
in a network namespace with loopback only. Their screenshots stay in this test's folder.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

from dcmm_monai.deploy.environment import make_environment
from tests import ct_files
from tests.deploy.viewer.nodules import BALL
from tests.dicom_tools import program
from tests.serving import DICOMWEB_PLUGIN, ROOT, moved_export


@pytest.fixture
def in_namespace(served_run, tmp_path):
    isolated = [program("unshare", "util-linux"), "--map-root-user", "--net"]
    for name, package in (("Orthanc", "orthanc"), ("ip", "iproute2"), ("chromium", "chromium")):
        program(name, package)
    if not DICOMWEB_PLUGIN.exists():
        pytest.skip("Orthanc has no DICOMweb (Debian package orthanc-dicomweb)")
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("Orthanc listens on every interface, and this system gives it no network namespace")
    make_environment("label", ROOT / ".venv-label")  # while there is a network

    def run(kind, served):
        moved_export(served_run(served), "label", tmp_path).rename(tmp_path / "app")
        tests = Path(__file__).with_name("viewer") / f"{kind}s.py"
        command = [*isolated, sys.executable, "-m", "pytest", tests, "-x", "-pno:cacheprovider", "--basetemp=inner"]
        settings = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        ended = subprocess.run([*command, "--tb=short"], capture_output=True, text=True, env=settings, timeout=900)
        print(ended.stdout, ended.stderr)
        assert ended.returncode == 0 and "skipped" not in ended.stdout

    return run


def with_ball(image):
    """In the right lung, for a model that is too small to find the real nodule's extent."""
    rows, columns = np.indices((image.Rows, image.Columns)) * image.PixelSpacing[0]
    x, y, z = np.subtract(image.ImagePositionPatient, BALL, dtype=float)
    inside = (x + columns) ** 2 + (y + rows) ** 2 + z**2 < 5**2
    image.PixelData = np.where(inside, 30 - int(image.RescaleIntercept), image.pixel_array).tobytes()
    return image


def test_a_nodule_in_ohif(in_namespace, served_run, shared_data, dcmm_monai, tmp_path):
    (study := tmp_path / "lidc").mkdir()
    for file in (shared_data / "LIDC-IDRI").rglob("*.dcm"):  # 24 of 133 slices: Chromium draws them without a GPU
        if -146 < pydicom.dcmread(file, stop_before_pixels=True).ImagePositionPatient[2] < -86:
            with_ball(pydicom.dcmread(file)).save_as(study / file.name)
    where = "--centre=56,86,-116", "--diameter=27"
    dcmm_monai("explain", served_run("nodule"), study, *where, "--dicom", "--output-dir", tmp_path / "explained")
    others = {"1.2.3.1": {"without": [2]}, "1.2.3.2": {"Modality": "MR"}, "1.2.3.3": {}}
    for uid, traits in others.items():
        ct_files.write_series(tmp_path / "others" / uid, SeriesInstanceUID=uid, PatientID="another", **traits)
    in_namespace("nodule", "clicked")


def test_pictures_in_ohif(in_namespace, served_run, shared_data, dcmm_monai, tmp_path):
    """Series 1.2.N.1 of study 1.2.N. The first has two images, and the others one."""
    (archive := tmp_path / "films").mkdir()
    for index, source in enumerate(sorted((shared_data / "chest_xray" / "test").glob("*/*.jpeg"))[::25][:10]):
        file, number = pydicom.Dataset(), max(index, 1)
        file.file_meta = pydicom.FileMetaDataset()
        file.set_pixel_data(np.array(Image.open(source).convert("L")), "MONOCHROME2", 8)
        file.SOPClassUID, file.Modality, file.PatientID = (
            pydicom.uid.ComputedRadiographyImageStorage,
            "CR",
            f"p{number}",
        )
        file.StudyInstanceUID, file.SeriesInstanceUID = f"1.2.{number}", f"1.2.{number}.1"
        file.SOPInstanceUID, file.InstanceNumber = f"1.2.{number}.1.{index}", index
        file.save_as(archive / file.SOPInstanceUID, enforce_file_format=True)
    dcmm_monai("explain", served_run("picture"), archive / "1.2.2.1.2", "--dicom", "--output-dir", "explained")
    in_namespace("picture", "picture")
