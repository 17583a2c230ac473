"""The scale of pictures that have no window."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.images.brightness import to_unit_range
from tests.images.test_picture import assert_shows, dicom

FILM = np.random.default_rng(0).random((100, 120))


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        *(((FILM * white).astype(np.uint16), odd) for white in (255, 1023, 3000, 4095) for odd in (white + 5, 65535)),
        ((FILM * 4095).astype(np.int16), -1),
        ((FILM * 4095).astype(np.int16), -32768),
        ((FILM * 2000 - 1000).astype(np.int16), 30000),
        (FILM.astype(np.float32), 1.01),
        (FILM.astype(np.float32), -5),
        (np.rint(FILM * 200), 0.5),
    ],
)
def test_no_single_pixel_sets_the_scale(values, odd):
    marked = values.copy()
    marked[0, 0] = odd
    np.testing.assert_allclose(to_unit_range(marked)[1:], to_unit_range(values)[1:], atol=1e-3)


def test_nor_does_burnt_in_text():
    values = (FILM * 4095).astype(np.uint16)
    values[:10, :40] = 65535
    np.testing.assert_allclose(to_unit_range(values)[10:], FILM[10:], atol=1e-3)


@given(st.integers(255, 60000))
def test_any_depth_fills_the_range_and_a_little_more_exposure_changes_little(white):
    one, other = (to_unit_range((FILM * white * gain).astype(np.uint16)) for gain in (1, 1.01))
    assert np.abs(one - FILM).max() < 0.11
    assert np.abs(one - other).max() < 0.015


@pytest.mark.parametrize("factor", [1, 257])
def test_a_dark_picture_of_eight_bits_stays_dark(factor):
    dark = (FILM * 60).astype(np.uint8)
    np.testing.assert_allclose(to_unit_range(dark.astype(np.uint16) * factor), dark / 255, atol=1e-6)


def test_the_depth_that_dicom_states_is_white(tmp_path):
    values = (FILM * 2500).astype(np.uint16)
    dicom(tmp_path / "a", values, BitsStored=12, HighBit=11)
    assert_shows(tmp_path / "a", values / 4095)
