import struct
import subprocess
import sys
import zlib

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import Dataset, uid

from dcmm_monai.errors import UserError
from dcmm_monai.images.memory import InMemory
from dcmm_monai.images.picture import dicom_patient_id, is_picture, load_picture
from tests.ct_files import item

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (20, 30), dtype=np.uint8)
DEEP = RNG.integers(0, 4096, (20, 30), dtype=np.uint16)
COLOUR = RNG.integers(0, 256, (20, 30, 3), dtype=np.uint8)


def dicom(path, pixels, photometric="MONOCHROME2", **tags):
    dataset = Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, pixels.itemsize * 8)
    dataset.update(tags)
    dataset.save_as(path, enforce_file_format=True)


WRITERS = {
    "a.png": lambda path, pixels: Image.fromarray(pixels).save(path),
    "a.tif": lambda path, pixels: Image.fromarray(pixels).save(path),
    "a.nii.gz": lambda path, pixels: sitk.WriteImage(sitk.GetImageFromArray(pixels, pixels.ndim == 3), path),
    "a.nii": lambda path, pixels: sitk.WriteImage(sitk.GetImageFromArray(pixels[None], pixels.ndim == 3), path),
    "a.dcm": lambda path, pixels: dicom(path, pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2"),
}


def assert_shows(path, expected, tolerance=1e-6):
    pixels = load_picture(path).pixels
    assert pixels.dtype == np.float32
    np.testing.assert_allclose(pixels, np.moveaxis(np.atleast_3d(expected), -1, 0), atol=tolerance)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (GREY, GREY / 255),
        (GREY.astype(np.uint16) * 257, GREY / 255),
        (np.dstack([GREY] * 3), GREY / 255),
        (DEEP, DEEP / 4095),
        (COLOUR, COLOUR / 255),
    ],
)
def test_every_format_gives_the_same_pixels_whatever_its_name(tmp_path, name, pixels, expected):
    WRITERS[name](tmp_path / name, pixels)
    path = (tmp_path / name).rename(tmp_path / "misnamed.jpg")
    assert_shows(path, expected)
    assert load_picture(path).facts["colour"] == (pixels is COLOUR)


@pytest.mark.parametrize("name", ["a.tif", "a.nii"])
@pytest.mark.parametrize("white", [1, 4095])
def test_floats(tmp_path, name, white):
    WRITERS[name](tmp_path / name, (DEEP * float(white) / 4095).astype(np.float32))
    assert_shows(tmp_path / name, DEEP / 4095)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_twelve_bits_in_sixteen_bit_colour(tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(np.dstack([DEEP] * 3), isVector=True), tmp_path / name)
    assert_shows(tmp_path / name, DEEP / 4095)


@pytest.mark.parametrize(("pixels", "white"), [(GREY, 255), (DEEP * 16, 65535)])
def test_tiff_in_which_zero_is_white(tmp_path, pixels, white):
    path = tmp_path / "a.tif"
    Image.fromarray(pixels).save(path)
    photometric = struct.pack("<HHI", 262, 3, 1)
    path.write_bytes(path.read_bytes().replace(photometric + b"\1", photometric + b"\0"))
    assert_shows(path, 1 - pixels / white)


@pytest.mark.parametrize("suffix", ["pgm", "bmp", "gif", "webp", "jp2", "tga", "pcx"])
def test_whatever_pillow_opens(tmp_path, suffix):
    Image.fromarray(GREY).save(tmp_path / f"a.{suffix}", lossless=True)
    path = (tmp_path / f"a.{suffix}").rename(tmp_path / "a")
    assert is_picture(path)
    assert_shows(path, GREY / 255)


@pytest.mark.parametrize("name", ["a.tif", "a.mpo"])
def test_a_preview_is_no_second_frame(tmp_path, name):
    Image.fromarray(GREY).save(tmp_path / name, append_images=[Image.new("L", (6, 4))], save_all=True)
    assert load_picture(tmp_path / name).pixels.shape == (1, 20, 30)


@pytest.mark.parametrize("pixels", [GREY, DEEP, COLOUR, np.dstack([COLOUR, GREY]), GREY > 99])
def test_a_picture_in_memory_equals_its_file(tmp_path, pixels):
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    with Image.open(path) as opened:
        for value in (pixels, Image.fromarray(pixels), opened, sitk.ReadImage(path)):
            np.testing.assert_array_equal(load_picture(InMemory(value, "a")).pixels, load_picture(path).pixels)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.stack([GREY] * 3), "A volume needs its geometry"),
        (sitk.Image(4, 5, 6, sitk.sitkUInt8), "4 × 5 × 6 voxels"),
        (np.zeros((0, 4)), "is empty"),
        ([[1]], "is a list"),
    ],
)
def test_what_is_in_memory_and_no_picture(value, cause):
    with pytest.raises(UserError, match=f"^image 2: .*{cause}"):
        load_picture(InMemory(value, "image 2"))


def test_palette_and_alpha(tmp_path):
    palette = RNG.integers(0, 256, (256, 3), dtype=np.uint8)
    indexed = Image.fromarray(GREY)
    indexed.putpalette(palette.tobytes())
    indexed.save(tmp_path / "palette.png")
    assert_shows(tmp_path / "palette.png", palette[GREY] / 255)
    Image.fromarray(np.dstack([COLOUR, GREY])).save(tmp_path / "alpha.png")
    assert_shows(tmp_path / "alpha.png", COLOUR / 255 * GREY[..., None] / 255)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_turns_pixels_and_spacing(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(GREY)).save(tmp_path / name, exif=exif, quality=100, dpi=(100, 200), compression=None)
    assert_shows(tmp_path / name, GREY / 255, tolerance=0.01)
    height, width = load_picture(tmp_path / name).spacing
    assert height / width == pytest.approx(2, abs=0.01)


def test_nifti_stored_from_the_bottom_up(tmp_path):
    nibabel.save(nibabel.Nifti1Image(GREY[::-1].T, np.diag([-0.5, 2, 1, 1])), tmp_path / "a.nii")
    assert_shows(tmp_path / "a.nii", GREY / 255)
    assert load_picture(tmp_path / "a.nii").spacing == (2, 0.5)


WINDOW = {"WindowCenter": [1000.5, 7], "WindowWidth": [801, 9]}
WINDOWED = np.clip((DEEP - 600.0) / 800, 0, 1)


@pytest.mark.parametrize(
    ("pixels", "tags", "expected"),
    [
        (DEEP, WINDOW, WINDOWED),
        (DEEP, {"WindowCenter": "", "WindowWidth": "", "RescaleSlope": ""}, DEEP / 4095),
        (DEEP, {"WindowCenter": 0, "WindowWidth": 0}, DEEP / 4095),
        (DEEP, {"WindowCenter": 1000, "WindowWidth": 800, "VOILUTFunction": "LINEAR_EXACT"}, WINDOWED),
        (DEEP, {**WINDOW, "VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp(-4 * (DEEP - 1000.5) / 801))),
        (DEEP.astype(np.int16) * 2 - 3000, {**WINDOW, "RescaleSlope": 0.5, "RescaleIntercept": 1500}, WINDOWED),
        (DEEP, {**WINDOW, "VOILUTSequence": [Dataset()], "ModalityLUTSequence": [Dataset()]}, WINDOWED),
        (DEEP, {"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])]}, WINDOWED),
        (DEEP, {**WINDOW, "PresentationLUTShape": "INVERSE"}, 1 - WINDOWED),
        (4095 - DEEP, {"photometric": "MONOCHROME1"}, DEEP / 4095),
        (4095 - DEEP, {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, DEEP / 4095),
        (4095 - DEEP, {"photometric": "MONOCHROME1", "WindowCenter": 3095.5, "WindowWidth": 801}, WINDOWED),
    ],
)
def test_grey_scale_pipeline(tmp_path, pixels, tags, expected):
    dicom(tmp_path / "a", pixels, **tags)
    assert_shows(tmp_path / "a", expected)


@pytest.mark.parametrize(("bits", "vr"), [(8, "US"), (12, "OW")])
def test_a_look_up_table_goes_before_the_window(tmp_path, bits, vr):
    entries = (np.linspace(0, 1, 2000) ** 2 * (2**bits - 1)).astype("<u2")
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [2000, 500, bits])
    table.add_new("LUTData", vr, entries.tobytes() if vr == "OW" else entries.tolist())
    dicom(tmp_path / "a", DEEP, VOILUTSequence=[table], **WINDOW)
    assert_shows(tmp_path / "a", entries[np.clip(DEEP.astype(int) - 500, 0, 1999)] / (2**bits - 1))


@pytest.mark.parametrize("implicit", [False, True])
def test_a_look_up_table_from_a_negative_value_that_fills_12_of_16_bits(tmp_path, implicit):
    table = Dataset()
    table.add_new("LUTDescriptor", "SS", [4096, -2048, 16])
    table.add_new("LUTData", "OW", np.arange(4096, dtype="<u2").tobytes())
    dicom(tmp_path / "a", DEEP, VOILUTSequence=[table], RescaleSlope=1, RescaleIntercept=-2048)
    Dataset(pydicom.dcmread(tmp_path / "a")).save_as(tmp_path / "b", implicit_vr=implicit)
    assert_shows(tmp_path / "b", DEEP / 4095)


def test_padding_is_black_and_sets_no_range(tmp_path):
    dicom(tmp_path / "a", np.where(GREY < 50, 60000, DEEP).astype(np.uint16), "MONOCHROME1", PixelPaddingValue=60000)
    assert_shows(tmp_path / "a", np.where(GREY < 50, 0, 1 - DEEP / 4095))


def test_dicom_colour_spaces(tmp_path):
    dicom(tmp_path / "ybr", np.asarray(Image.fromarray(COLOUR).convert("YCbCr")), "YBR_FULL")
    assert_shows(tmp_path / "ybr", COLOUR / 255, tolerance=0.015)
    palette, tags = RNG.integers(0, 65536, (256, 3)).astype("<u2"), {}
    for channel, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tags[f"{channel}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{channel}PaletteColorLookupTableData"] = entries.tobytes()
    dicom(tmp_path / "palette", GREY, "PALETTE COLOR", **tags)
    assert_shows(tmp_path / "palette", palette[GREY] / 65535)


def test_dicom_without_preamble(tmp_path):
    dicom(tmp_path / "a", DEEP, ImageType=["ORIGINAL"], PixelSpacing=[0, 0], ImagerPixelSpacing=[0.2, 0.1])
    Dataset(pydicom.dcmread(tmp_path / "a")).save_as(tmp_path / "bare", implicit_vr=True)
    assert b"DICM" not in (tmp_path / "bare").read_bytes()
    assert_shows(tmp_path / "bare", DEEP / 4095)
    assert load_picture(tmp_path / "bare").spacing == (0.2, 0.1)


def test_the_four_encodings_of_ct1_are_identical(shared_data):
    first, *others = (load_picture(path).pixels for path in (shared_data / "dicom-samples").glob("CT1_*"))
    assert len(others) == 3
    assert first.std() > 0.1
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(("name", "white"), [("RG1_J2KI", 32767), ("RG3_JPLL", 1023), ("RG2_JPLY", None)])
def test_real_radiographs_equal_their_monochrome2_twins(shared_data, tmp_path, name, white):
    path = shared_data / "dicom-samples" / name
    header = pydicom.dcmread(path)
    centre = header.WindowCenter if white is None else white + 1 - header.WindowCenter
    inverted_by_itk = sitk.GetArrayFromImage(sitk.ReadImage(path))[0]
    dicom(tmp_path / "twin", inverted_by_itk, WindowCenter=centre, WindowWidth=header.WindowWidth)
    assert np.abs(load_picture(path).pixels - load_picture(tmp_path / "twin").pixels).max() < 1e-6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*WRITERS, "a.jpg"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
def test_a_truncated_file_is_listed_and_refused(tmp_path, name, kept):
    path = tmp_path / name
    WRITERS.get(name, WRITERS["a.png"])(path, np.tile(COLOUR, (2, 2, 1)))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    assert is_picture(path)
    with pytest.raises(UserError, match=name):
        load_picture(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["CT1_JPLL", "CT1_J2KR", "CT1_RLE", "CT1_JLSL", "RG2_JPLY"])
def test_truncated_compressed_dicom(shared_data, tmp_path, name):
    (tmp_path / name).write_bytes((shared_data / "dicom-samples" / name).read_bytes()[:-5000])
    with pytest.raises(UserError, match=f"{name}.*cut short"):
        load_picture(tmp_path / name)


def test_what_is_not_one_picture_is_refused(tmp_path):
    dicom(tmp_path / "cine", np.stack([GREY] * 3))
    Image.fromarray(GREY).save(tmp_path / "stack.tif", append_images=[Image.fromarray(GREY)], save_all=True)
    sitk.WriteImage(sitk.GetImageFromArray(np.stack([GREY] * 3)), tmp_path / "volume.nii")
    Image.fromarray(np.full((4, 4), np.nan, np.float32)).save(tmp_path / "nan.tif")
    causes = {
        "cine": "3 frames",
        "stack.tif": "2 frames",
        "volume.nii": "30 × 20 × 3",
        "nan.tif": "NaN",
        "no": "opened",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=f"{name}: .*{cause}"):
            load_picture(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_huge_pictures_are_refused_from_the_header(tmp_path):
    side = 30_000
    dicom(tmp_path / "a.dcm", DEEP, Rows=side, Columns=side)
    header = nibabel.Nifti1Header()
    header.set_data_shape((side, side))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    Image.fromarray(GREY).save(tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    chunk = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (tmp_path / "a.png").write_bytes(png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:])
    script = """
import pathlib, resource, sys
from dcmm_monai.images.picture import UserError, load_picture
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27,) * 2)
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        load_picture(path)
    except UserError as error:
        print(ascii(error))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.count("more than the limit") == 3


def test_listing_a_folder(tmp_path):
    dicom(tmp_path / "IM0001", GREY, PatientID="007")
    dicom(tmp_path / "IM0002", GREY, PatientID="Anonymous")
    dicom(tmp_path / "seg.dcm", GREY, SOPClassUID=uid.SegmentationStorage)
    for name, kind in {"sr.dcm": uid.ComprehensiveSRStorage, "DICOMDIR": uid.MediaStorageDirectoryStorage}.items():
        dataset = Dataset()
        dataset.SOPClassUID, dataset.SOPInstanceUID = kind, uid.generate_uid()
        dataset.save_as(tmp_path / name, implicit_vr=True, enforce_file_format=True)
    (tmp_path / "notes.txt").write_text("notes", encoding="utf-8")
    (tmp_path / "folder.png").mkdir()
    Image.fromarray(GREY).save(tmp_path / "a.PNG")
    found = {path.name: dicom_patient_id(path) for path in tmp_path.iterdir() if is_picture(path)}
    assert found == {"IM0001": "007", "IM0002": None, "a.PNG": None}
