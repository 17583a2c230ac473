"""One stack of one acquisition, from series as scanners and archives leave them."""

import gzip
import shutil

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import uid
from scipy.ndimage import gaussian_filter

from dcmm_monai.errors import UserError
from dcmm_monai.images import series
from dcmm_monai.images.markings import locate
from dcmm_monai.images.regions import Sphere
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.transforms.nodule_facts import nodule_facts
from tests.ct_files import BALL, HU, POINTS, edit_series, write_series, write_study
from tests.images.test_volume import assert_is_the_scan

ONE = {"SeriesInstanceUID": "1.5"}


def add_second_scan(folder, values, shift, **tags):
    def move(file):
        file.ImagePositionPatient[2] += shift
        file.InstanceNumber += tags.get("SeriesNumber", 0)

    files = edit_series(write_series(folder / "second", values, **ONE, **tags), move)
    return [folder / shutil.move(file.filename, folder) for file in files]


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("trait", [{"AcquisitionNumber": 2}, {"SliceThickness": 4}])
def test_of_two_acquisitions_a_file_names_one(tmp_path, shift, trait):
    first = next(write_series(tmp_path, **ONE).iterdir())
    second = add_second_scan(tmp_path, HU + 50, shift, **trait)[3]
    with pytest.raises(UserError, match=r"several acquisitions.*give a file"):
        open_volume(tmp_path)
    assert_is_the_scan(open_volume(first))
    np.testing.assert_array_equal(open_volume(second).read(range(12)), HU + 50)


@pytest.mark.parametrize("shift", [0, 1])
def test_two_acquisitions_that_no_header_tells_apart(tmp_path, shift):
    body = gaussian_filter(HU, 2)
    add_second_scan(write_series(tmp_path, body, **ONE), np.roll(body, 10, axis=1), shift)
    with pytest.raises(UserError, match="acquisitions"):
        open_volume(tmp_path).read(range(4, 11))


def test_a_file_of_the_later_phase_gives_the_later_phase(tmp_path):
    later = add_second_scan(write_series(tmp_path, **ONE), HU + 50, 0, SeriesNumber=100)[0]
    np.testing.assert_array_equal(open_volume(later).read(range(12)), HU + 50)


@pytest.mark.parametrize("each", [1, 4])
def test_table_positions_in_turn_and_copied_files_are_one_stack(tmp_path, each):
    def number(file):
        file.AcquisitionNumber = (file.InstanceNumber - 1) // each

    for file in edit_series(write_series(tmp_path), number):
        shutil.copy(file.filename, f"{file.filename} (copy)")
    assert_is_the_scan(open_volume(tmp_path))


def test_one_file_stands_for_its_series_and_a_lone_one_is_flagged(tmp_path):
    file = next(write_series(tmp_path / "both").iterdir())
    write_series(tmp_path / "both", HU + 50)
    assert_is_the_scan(open_volume(file))
    lone = open_volume(write_series(tmp_path / "lone", without=set(range(12)) - {6}))
    assert "single slice" in nodule_facts(lone, [locate(BALL, lone)], lone.read([0]), 0)["flags"][0]


@pytest.mark.parametrize(
    "stray",
    [
        {"order": (1, 0, 2), "without": range(1, 40), **ONE},
        {"order": (1, 0, 2), **ONE},
        {"without": range(1, 12), "ImageType": ["DERIVED", "SECONDARY"], "InstanceNumber": 0, **ONE},
        {"without": range(1, 12), "ImageType": ["DERIVED", "SECONDARY"]},
    ],
)
def test_reformatted_pictures_are_passed_over(tmp_path, stray):
    assert_is_the_scan(open_volume(write_series(write_series(tmp_path, **ONE), HU + 50, **stray)))


def test_thick_slices_after_thin_ones_are_no_gap(tmp_path):
    write_series(tmp_path, without=range(7, 12), **ONE)
    volume = open_volume(write_series(tmp_path, without=(*range(8), 9, 11), SliceThickness=4, **ONE))
    volume.check_no_gap()
    marking = locate(Sphere(tuple(POINTS[8, 18, 27]), 3), volume)
    assert nodule_facts(volume, [marking], volume.read(range(9)), 0)["slice_thickness_mm"] == 4


@pytest.mark.parametrize("padding", [-3024, -1100, 0])
def test_declared_padding_is_air_and_tissue_of_its_value_is_not(tmp_path, padding):
    values = HU.copy()
    values[:, :3], values[6, 18, 27] = padding, 0

    def declare(file):
        file.set_pixel_data(values[file.InstanceNumber - 1] + np.int16(1024), "MONOCHROME2", 16)
        file.add_new("PixelPaddingValue", "US", (padding + 1024) % 2**16)

    edit_series(write_series(tmp_path), declare)
    values[:, :3] = -1024
    np.testing.assert_array_equal(open_volume(tmp_path).read(range(12)), values)


@pytest.mark.parametrize("implicit", [True, False])
def test_bare_data_sets_with_decimal_commas(tmp_path, implicit):
    for path in write_series(tmp_path, RescaleIntercept="-1024.00", SliceThickness="2.00").iterdir():
        pydicom.Dataset(pydicom.dcmread(path)).save_as(path, implicit_vr=implicit)
        content = path.read_bytes().replace(b"0.8\\0.6", b"0,8\\0,6").replace(b"1024.00", b"1024,00")
        assert b"0,8" in content and b"DICM" not in content
        path.write_bytes(content.replace(b"2.00", b"2,00"))
    (tmp_path / "data.bin").write_bytes(b"\x08\0\x01\0\x04\0\0\0" + bytes(200))
    assert_is_the_scan(volume := open_volume(tmp_path))
    assert volume.thickness == 2


@pytest.mark.parametrize("parts", [1, 2, 12])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_tilted_enhanced_ct_equals_its_series(tmp_path, parts, syntax):
    files = write_study(tmp_path / "ct", tilted=True)
    (tmp_path / "frames").mkdir()
    for part in range(parts):
        made = highdicom.legacy.LegacyConvertedEnhancedCTImage(files[part::parts], "1.2.5", 1, f"1.2.6.{part}", 1)
        if syntax.is_compressed:
            made.compress(syntax)
        made.save_as(tmp_path / "frames" / str(part))
    volume = open_volume(tmp_path / "frames")
    np.testing.assert_array_equal(volume.read(range(12)), HU)
    np.testing.assert_allclose(volume.origins, open_volume(tmp_path / "ct").origins)


def test_the_header_cache_rereads_only_what_changed(tmp_path, monkeypatch):
    folder, cache, read = tmp_path / "archive", tmp_path / "cache", []
    changed, removed, *_ = write_series(folder / "Doe_J", PatientName="Doe^J", PatientBirthDate="19511231").iterdir()
    (folder / "notes.txt").write_text("notes")
    plain, original = series.find_series(folder), series.read_instance
    monkeypatch.setattr(series, "read_instance", lambda path: read.append(path) or original(path))
    assert series.find_series(folder, cache=cache) == series.find_series(folder, cache=cache) == plain
    assert len(read) == 13
    (file,) = cache.iterdir()
    assert not any(text in gzip.decompress(file.read_bytes()) for text in (b"Doe", b"19511231"))

    header = pydicom.dcmread(changed)
    header.InstanceNumber = 777
    header.save_as(changed)
    removed.unlink()
    assert series.find_series(folder, cache=cache) == series.find_series(folder) != plain
    assert read[13:] == [changed]

    file.write_bytes(file.read_bytes()[:-6] + bytes(6))
    assert series.find_series(folder, cache=cache) == series.find_series(folder, cache=cache)
    assert len(read) == 14 + 12
    assert series.find_series(folder, cache=folder / "notes.txt" / "no folder") == series.find_series(folder)
