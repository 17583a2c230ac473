"""A nodule's place, size and outlines on its CT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dcmm_monai.explain.reading import Reading
from dcmm_monai.images.outlines import Outline, measure
from dcmm_monai.images.regions import Sphere
from dcmm_monai.images.volume import Volume
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.inputs.nodules import pasted


@dataclass(frozen=True)
class Lesion:
    """Attributes:
    centre: in DICOM patient coordinates (LPS), mm.
    marked_diameter_mm: of the user's mask or measurement, which sets the crop and so is an input to the result.
        None for a centre alone.
    outline: the model's own, on the volume's grid; None if it outlines nothing, or gives no result.
    marked: the user's mask as the network's crops hold it; None for a measurement.
    slices: the volume's slices that count towards the result.
    key_slice, window_mm: the one of them on which maps are shown, and the side of its crop.
    """

    volume: Volume
    centre: tuple[float, float, float]
    marked_diameter_mm: float | None
    outline: Outline | None
    marked: Outline | None
    slices: tuple[int, ...]
    key_slice: int
    window_mm: float

    @property
    def measurements(self) -> dict[str, float]:
        return measure(self.outline, self.volume) if self.outline else {}

    def on_source(self) -> np.ndarray:
        """The outline in the order of axes that the file stores, slowest first."""
        inside = self.outline.within(self.volume.shape) if self.outline else np.zeros(self.volume.shape, bool)
        return self.volume.layout.to_stored(inside)


def locate_lesion(readings: Sequence[Reading], outlined: bool) -> Lesion:
    """Of several readers' markings, the key sample's is shown. An ensemble's outline is its folds' mean."""
    case, samples = readings[0].case, readings[0].samples
    volume, key, side = open_volume(case.image), samples.key, samples.images.shape[-1]
    own = samples.regions == samples.regions[key]
    counted = own & (samples.weights > 0)
    region, slices, found = (
        case.regions[samples.regions[key]],
        samples.slices[counted],
        samples.facts.get("found_by_model"),
    )
    if isinstance(region, Sphere) and not found:
        centre = region.centre
    else:
        middle = (samples.to_source[counted] @ ((side - 1) / 2, (side - 1) / 2, 1)).mean(0)
        centre = tuple(volume.to_patient([(slices.min() + slices.max()) / 2, *middle]).tolist())
    masks = [each.output.mask.sigmoid().numpy() for each in readings if outlined and each.output.mask is not None]
    drawn = samples.masks is not None and samples.outlined[key]
    return Lesion(
        volume=volume,
        centre=centre,
        marked_diameter_mm=None if found else samples.facts["diameter_mm"],
        outline=pasted(volume, samples, np.mean(masks, 0), own) if masks else None,
        marked=pasted(volume, samples, np.asarray(samples.masks) / 255, counted) if drawn else None,
        slices=tuple(slices.tolist()),
        key_slice=int(samples.slices[key]),
        window_mm=float(np.linalg.norm(samples.to_source[key, :, 0] * volume.spacing) * side),
    )
