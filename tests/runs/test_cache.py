import os
import shutil

import numpy as np
import pytest
from PIL import Image

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import Problems
from dcmm_monai.runs import cache as caching
from dcmm_monai.runs.bundle import Bundle


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """A function that gives a case's samples from a newly opened cache, and whether they had to be prepared."""
    prepared, write = [], caching._write
    monkeypatch.setattr(caching, "_write", lambda *arguments: prepared.append(1) or write(*arguments))

    def samples(name, case, **overrides):
        bundle, problems = Bundle.open(name, overrides=overrides), Problems()
        cache = caching.SampleCache(tmp_path / "cache", bundle.preprocessing, bundle.task)
        prepared.clear()
        cache.fill([case], bundle.task, problems)
        problems.raise_if_any()
        np.testing.assert_array_equal(cache[case].images, bundle.input.prepare(case, bundle.preprocessing).images)
        return cache[case], bool(prepared)

    return samples


def test_a_picture_is_prepared_again_only_when_it_or_a_setting_changes(fetch, tmp_path):
    case = Case("a", "p", tmp_path / "a.tif")
    pictures = np.random.default_rng(0).integers(256, size=(2, 40, 40), dtype=np.uint8)
    Image.fromarray(pictures[0]).save(case.image)
    changes = [{}, {}, {"seed": 1}, {"image_size": 48}, {"image_size": 48}]
    assert [fetch("chestxray_dcmm", case, **change)[1] for change in changes] == [True, False, False, True, False]

    before = case.image.stat()
    Image.fromarray(pictures[1]).save(case.image)
    os.utime(case.image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert case.image.stat().st_size == before.st_size
    assert fetch("chestxray_dcmm", case)[1]

    for damage in (
        lambda whole: whole[:-10],
        lambda whole: b"",
        lambda whole: whole[:-3000] + bytes(9) + whole[-2991:],
    ):
        for entry in (tmp_path / "cache").glob("*/*"):
            entry.write_bytes(damage(entry.read_bytes()))
        assert fetch("chestxray_dcmm", case)[1]


def test_a_redrawn_mask_is_cropped_again(fetch, demo_data, tmp_path):
    bundle, data = Bundle.open("lidc_hiervit"), shutil.copytree(demo_data("lidc_hiervit"), tmp_path / "data")
    case = next(case for case in bundle.build("cohort").read(data, bundle.task).cases if len(case.regions) == 2)
    before, _ = fetch("lidc_hiervit", case)
    shutil.copy(case.regions[0].path, case.regions[1].path)
    assert not np.array_equal(fetch("lidc_hiervit", case)[0].masks, before.masks)
