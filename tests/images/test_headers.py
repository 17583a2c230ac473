"""The quick reading of headers against pydicom's whole one."""

import pydicom
import pytest
from pydicom import uid

from dcmm_monai.images import headers
from tests import ct_files

SYNTAXES = [
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]


def assert_read_as_by_pydicom(path):
    whole = pydicom.dcmread(path, stop_before_pixels=True)
    with path.open("rb") as file:
        quick, plain, texts = headers._usual_header(file), headers._any_header(file), headers.header_texts(file)
    assert quick in (None, plain) and texts == plain
    assert texts["SeriesInstanceUID"] == whole.SeriesInstanceUID
    assert (int(texts["Rows"]), int(texts["Columns"])) == (whole.Rows, whole.Columns)
    position = [float(part) for part in texts.get("ImagePositionPatient", "").split("\\") if part]
    assert position == list(whole.get("ImagePositionPatient") or ())
    return quick


@pytest.mark.parametrize("private_bytes", [0, 40_000])
@pytest.mark.parametrize("syntax", SYNTAXES)
def test_any_encoding_and_length_gives_the_same_header(tmp_path, syntax, private_bytes):
    header = pydicom.dcmread(next(ct_files.write_series(tmp_path / "series").iterdir()))
    header.private_block(0x19, "maker", create=True).add_new(1, "OB", bytes(private_bytes))
    header.ReferencedImageSequence = [inner := pydicom.Dataset()]
    header["ReferencedImageSequence"].is_undefined_length, inner.SeriesInstanceUID = True, "9.9"
    header.file_meta.TransferSyntaxUID = syntax
    encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
    pydicom.dcmwrite(path := tmp_path / "slice", header, **encoding, force_encoding=True)
    assert bool(assert_read_as_by_pydicom(path)) == (syntax in SYNTAXES[:2] and not private_bytes)


def test_scanners_files_take_the_quick_way(shared_data):
    samples = [path for path in (shared_data / "dicom-samples").iterdir() if not path.suffix]
    assert all(map(assert_read_as_by_pydicom, [*samples, next((shared_data / "LIDC-IDRI").rglob("*.dcm"))]))
