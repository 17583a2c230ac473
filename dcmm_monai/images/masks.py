"""Lesion masks of pictures."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import reading
from dcmm_monai.images.dicom_picture import read_header
from dcmm_monai.images.memory import Source
from dcmm_monai.images.picture import load_picture, picture_format
from dcmm_monai.images.regions import MaskFile, Region, RunLengths
from dcmm_monai.images.segments import Segment, choose_segment, seg_segments


def load_mask(region: Region, picture: Source, shape: tuple[int, ...]) -> np.ndarray:
    """(H, W) booleans on the grid of `picture`: the named segment, or else all that the mask marks."""
    if isinstance(region, RunLengths):
        with reading(picture):
            return decode_run_lengths(region.codes, shape)
    if not isinstance(region, MaskFile):
        raise UserError(f"{picture}: a centre and a diameter mark a nodule in a CT scan; a picture takes a mask")

    def check_shape(found: tuple[int, ...]) -> None:
        if found != shape:
            sizes = [f"{width} × {height}" for height, width in (found, shape)]
            raise UserError(f"the mask is {sizes[0]} pixels, but {picture} is {sizes[1]}")

    with reading(source := region.path):
        kind = picture_format(source)
        if kind == "DICOM" and isinstance(source, Path) and (header := read_header(source)).get("Modality") == "SEG":
            check_shape((header.Rows, header.Columns))
            segments = seg_segments(source, _pixels_of_frame)
        else:
            marks = load_picture(source).pixels.max(axis=0)
            check_shape(marks.shape)
            mask = marks > (marks.max() / 2 if kind == "JPEG" else 0)  # JPEG rings around edges
            if mask.all() and np.ptp(marks):
                raise UserError("the mask's background must be black (0), but no pixel is")
            if not region.segment:
                return mask
            levels = np.rint(marks * 255).astype(int)
            segments = [Segment(n, "", partial(_pixels_at, levels, n)) for n in np.unique(levels[mask]).tolist()]
        mask = np.zeros(shape, bool)
        if segments:
            mask[tuple(choose_segment(source, segments, region.segment).voxels().T)] = True
    return mask


def _pixels_at(levels: np.ndarray, level: int) -> np.ndarray:
    return np.argwhere(levels == level)


def _pixels_of_frame(frames: Iterable[tuple[np.ndarray, Dataset]]) -> np.ndarray:
    (marked, _), *others = frames
    if others:
        raise UserError(f"the segment has {len(others) + 1} frames, where a picture's mask has one")
    return np.argwhere(marked)


def decode_run_lengths(codes: Iterable[str], shape: tuple[int, ...]) -> np.ndarray:
    """SIIM-ACR's code: pixels skipped and pixels marked, in turn, down the columns. -1 marks nothing."""
    marked = np.zeros(shape[0] * shape[1], bool)
    for code in codes:
        words = code.split()
        if words == ["-1"]:
            continue
        if len(words) % 2 or not all(word.isdecimal() for word in words):
            raise UserError("its run-length mask is not made of pairs of whole numbers")
        runs = [int(word) for word in words]
        if (end := sum(runs)) > marked.size:
            raise UserError(f"its run-length mask covers {end:,} pixels, but the picture has {marked.size:,}")
        marked[:end] |= np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    return marked.reshape(shape, order="F")


def encode_run_lengths(mask: np.ndarray) -> str:
    edges = np.flatnonzero(np.diff(mask.ravel(order="F") != 0, prepend=False, append=False))
    return " ".join(map(str, np.diff(edges, prepend=0))) or "-1"
