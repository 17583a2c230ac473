"""A CT in DICOM files of one frame or many. A file is decoded only when one of its slices is read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from scipy import ndimage

from dcmm_monai.errors import UserError
from dcmm_monai.images.decoding import reading
from dcmm_monai.images.dicom_picture import decode_pixels, is_padding, rescale
from dcmm_monai.images.headers import frame_headers
from dcmm_monai.images.limits import check_size
from dcmm_monai.images.metadata import FACT_TAGS, dicom_facts
from dcmm_monai.images.series import Instance, Series
from dcmm_monai.images.stacks import choose_stack, slice_normal
from dcmm_monai.images.volume import AIR_HU, AxisOrder, Volume, volume_of_array

_AIRY_HU = -950  # padding that is below this looks like air as it is
_ALTERNATING = 4  # it takes more slices than this to show that two scans alternate


def read_dicom_volume(source: Path, found: Sequence[Series]) -> Volume:
    """The one stack of slices among the series `found` at `source`."""
    places = choose_stack(source, found)
    slices = [place[0] for place in places]
    dicom = tuple(dict.fromkeys(instance.path for instance in slices))
    with reading(dicom[0], "its DICOM header is damaged"):
        header = pydicom.dcmread(dicom[0], stop_before_pixels=True, force=True, specific_tags=list(FACT_TAGS))
        facts = dicom_facts(header)
    numbers = tuple(int(s.number) if s.frame is None else s.frame + 1 for s in slices)
    return replace(_stack(source, places), facts=facts, dicom=dicom, numbers=numbers)


def _stack(source: Path, places: list[list[Instance]]) -> Volume:
    slices, first = [place[0] for place in places], places[0][0]
    check_size(first.path, first.shape)
    check_size(source, (len(slices), *first.shape))
    steps = np.reshape(first.orientation, (2, 3))[::-1] * np.reshape(first.spacing, (2, 1))
    normal, origins, decoder = slice_normal(first), np.array([s.position for s in slices]), _Decoder(source, places)
    gaps = np.diff(origins @ normal)
    layout = AxisOrder.of(np.vstack([normal, steps]))
    if layout.order[0] != 0:
        if gaps.size and np.ptp(gaps) > 0.1 * gaps.min():
            raise UserError(f"{source}: this coronal or sagittal series has missing or unevenly spaced slices")
        across = (origins[-1] - origins[0]) / gaps.size if gaps.size else normal
        return volume_of_array(source, decoder(range(len(slices))), origins[0], np.vstack([across, steps]))
    # One slice's grid, turned like any other volume, says how far each slice's first pixel moves.
    grid = volume_of_array(source, np.empty((1, *first.shape), bool), np.zeros(3), np.vstack([normal, steps]))
    unstated = float(np.median(gaps)) if gaps.size else 1.0
    thicknesses = np.array([s.thickness if s.thickness > 0 else unstated for s in slices])
    return replace(
        grid,
        shape=(len(slices), *grid.shape[1:]),
        origins=origins + grid.origins,
        thickness=float(np.quantile(thicknesses, 0.5, method="lower")),
        thicknesses=thicknesses if np.ptp(thicknesses) > 0.01 else None,
        decode=lambda indices: layout.from_stored(decoder(indices)),
        files=tuple(s.path for s in slices if s.frame is None),
    )


class _Decoder:
    """Gives (slices, rows, columns) in HU, as they are stored, for indices into a stack."""

    def __init__(self, source: Path, places: list[list[Instance]]) -> None:
        self.source, self.places = source, places
        self.file = lru_cache(maxsize=1)(_decode_file)

    def __call__(self, indices: Sequence[int]) -> np.ndarray:
        slices = np.empty((len(indices), *self.places[0][0].shape), np.float32)
        for index, values in zip(indices, slices, strict=True):
            chosen, *rivals = self.places[index]
            values[:] = self._slice(chosen)
            if rival := next((other for other in rivals if (self._slice(other).astype("f4") != values).any()), None):
                names = f"{chosen.path.name} and {rival.path.name}" if chosen.frame is None else "two frames"
                raise UserError(
                    f"{self.source}: holds several acquisitions, as {names} differ at one position;"
                    " give each a folder or a file of its own"
                )
        if len(indices) > _ALTERNATING and (np.diff(indices) == 1).all():
            self._check_one_body(slices[:, :: max(slices[0].size // 2**14, 1)])
        return slices

    def _slice(self, instance: Instance) -> np.ndarray:
        with reading(instance.path, "its pixels are damaged, cut short or not grey values"):
            dataset, frames, headers = self.file(instance.path)
            stored = frames.reshape(len(headers), *instance.shape)[instance.frame or 0]
            own = headers[instance.frame or 0]
            values = rescale(stored, own if "RescaleIntercept" in own else dataset)
            if (padding := is_padding(stored, dataset)).any() and values[padding].min() > AIR_HU:
                # Tissue can have the padding's value too, but does not reach in from the slice's edge.
                edge = np.pad(np.zeros(np.subtract(stored.shape, 2), bool), 1, constant_values=True)
                padding = ndimage.binary_propagation(edge & padding, mask=padding) & (values > _AIRY_HU)
            return np.where(padding, np.float32(AIR_HU), values)

    def _check_one_body(self, slices: np.ndarray) -> None:
        """Where two breath-holds alternate, each slice is more like the next but one than like a neighbour."""
        near, far = (np.abs(slices[step:] - slices[:-step]).mean(axis=(1, 2)) for step in (1, 2))
        if (np.maximum(near[1:], near[:-1]) > 1.15 * far).all():
            raise UserError(
                f"{self.source}: the slices of two acquisitions alternate in this series; give each a folder of its own"
            )


def _decode_file(path: Path) -> tuple[Dataset, np.ndarray, list[Dataset]]:
    dataset = pydicom.dcmread(path, force=True)
    return dataset, decode_pixels(dataset), frame_headers(dataset)
