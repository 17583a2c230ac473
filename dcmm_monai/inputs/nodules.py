"""Cases that are a marked place in a CT."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import UserError
from dcmm_monai.images.markings import Marking, locate
from dcmm_monai.images.outlines import Outline, elongation, longest_diameter
from dcmm_monai.images.regions import Sphere
from dcmm_monai.images.volume import Volume
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.images.windows import paste_masks
from dcmm_monai.inputs.base import Input, Look, Sighting
from dcmm_monai.inputs.views import View, input_view, windowed
from dcmm_monai.task import Task
from dcmm_monai.transforms import CropNoduled, LoadNoduled
from dcmm_monai.transforms.pipelines import Preprocessing
from dcmm_monai.transforms.samples import Samples, stacked
from dcmm_monai.transforms.teaching import CLICK_SIZE_MM

NO_NODULE = "the model finds no nodule at the mark"
TUBE = NO_NODULE + ", but something long and thin, as a vessel is"
_TUBE_FROM = 2.4  # in elongation
_ROUNDS, _SETTLED, _LARGEST_MM = 6, 0.12, 60.0
_REACH_MM = 3.0  # how far a click may be off
_CONTRADICTING_FACTOR, _CONTRADICTING_MM = 2.5, 5.0


class NoduleInput(Input):
    name = "nodules"
    marked = True
    pooling = (
        "A case is all the slices of a nodule. Take the weighted mean of their raw scores. A slice's weight is its "
        "share of the marking's area (of the mask, or of the sphere); each marking's weights sum to 1."
    )

    @classmethod
    def opens(cls, steps: Sequence[Any], task: Task) -> bool:
        return any(isinstance(step, LoadNoduled | CropNoduled) for step in steps)

    def prepare(self, case: Case, preprocessing: Preprocessing) -> Samples:
        if any(isinstance(mark, Sphere) and mark.diameter is None for mark in case.regions):
            raise UserError("a centre alone can be scored, but not trained on: give a diameter_mm or a mask too")
        return stacked(preprocessing(case.inputs() | {"teaching": True}))

    def examine(self, case: Case, preprocessing: Preprocessing, look: Look | None) -> Samples:
        """A centre alone gets the extent that the network finds. A typed diameter is checked against that."""
        mark = case.regions[0] if len(case.regions) == 1 else None
        if not isinstance(mark, Sphere) or look is None:
            if isinstance(mark, Sphere) and mark.diameter is None:
                raise UserError("this model cannot outline a nodule, so a centre is not enough: give a diameter too")
            return stacked(preprocessing(case.inputs()))
        search = _Search(open_volume(case.image), preprocessing, look)
        if mark.diameter is not None:
            samples = stacked(preprocessing(case.inputs()))
            return replace(samples, facts=samples.facts | {"objection": search.contradiction(mark, mark.diameter)})
        outline = search.outline(mark, CLICK_SIZE_MM)
        samples = search.crops(
            search.marking(outline) if outline else locate(replace(mark, diameter=CLICK_SIZE_MM), search.volume)
        )
        found: dict[str, Any] = (
            {"diameter_mm": round(search.long_axis(outline), 3)} if outline else {"objection": NO_NODULE}
        )
        if outline and elongation(outline, search.volume) > _TUBE_FROM:
            found["objection"] = TUBE
        return replace(samples, facts=samples.facts | found | {"found_by_model": True})

    def objection(self, samples: Samples, seen: Sighting) -> str:
        masks, presence = seen
        if masks is None:
            return ""
        middle = slice(masks.shape[-1] // 4, -(masks.shape[-1] // 4))
        # The presence score is strict, so as to catch a stray click. Whoever draws a mask has looked at the place.
        doubted = presence is not None and not samples.outlined.any() and presence @ samples.weights < 0
        return NO_NODULE if doubted or masks[..., middle, middle].max() <= 0.5 else ""

    def own_view(self, samples: Samples, row: int) -> View:
        return input_view(windowed(samples.images[row, :1].astype(np.float32)))

    def on_source(self, values: np.ndarray, case: Case, samples: Samples, row: int, summed: bool = True) -> np.ndarray:
        """With the rows and columns that the file stores."""
        layout = open_volume(case.image).layout
        return layout.to_stored(super().on_source(values, case, samples, row, summed)[None]).squeeze(layout.order[0])


def pasted(volume: Volume, samples: Samples, masks: np.ndarray, rows: Any = slice(None)) -> Outline | None:
    """The outline on the volume that the `masks` of these `rows` of `samples` add up to."""
    places = zip(samples.slices[rows], samples.to_source[rows], samples.weights[rows], strict=True)
    return paste_masks(volume, [{"slice": s, "to_source": t, "weight": w} for s, t, w in places], masks[rows])


@dataclass
class _Search:
    """Crop, outline, and crop again around that outline, until its size settles."""

    volume: Volume
    preprocessing: Preprocessing
    look: Look

    def outline(self, mark: Sphere, size: float) -> Outline | None:
        """None where the network outlines nothing within reach of the mark."""
        marking, reach = locate(replace(mark, diameter=2 * _REACH_MM), self.volume), _REACH_MM
        for number in range(_ROUNDS):
            heights = np.abs(self.volume.heights - self.volume.normal @ self.volume.to_patient(marking.centre))
            near = np.flatnonzero(heights <= max(reach, heights.min())).tolist()
            samples = self.crops(replace(marking, diameter=size, shares=dict.fromkeys(near, 1 / len(near))))
            if (masks := self.look(samples)[0]) is None or (outline := pasted(self.volume, samples, masks)) is None:
                return None
            marking, side = self.marking(outline), np.diag(samples.to_source[0]) * samples.images.shape[2:]
            cut_off = (np.array(outline.mask.shape[1:]) > 0.85 * side).any()
            size, earlier = min(max(marking.diameter, 1.5 * size * cut_off), _LARGEST_MM), size
            reach = marking.diameter / 2 + 2
            if number and abs(np.log((size + 8) / (earlier + 8))) < _SETTLED:
                break
        assert outline is not None
        gap = np.linalg.norm(self.volume.to_patient(outline.voxels) - mark.centre, axis=1).min()
        return outline if gap <= _REACH_MM + 0.1 * size else None

    def contradiction(self, mark: Sphere, typed: float) -> str:
        """A search from the usual size may stop inside a large nodule, so one from the typed size must agree."""

        def exceeds(larger: float, smaller: float) -> bool:
            return larger > max(_CONTRADICTING_FACTOR * smaller, smaller + _CONTRADICTING_MM)

        found = self.long_axis(self.outline(mark, CLICK_SIZE_MM))
        if exceeds(typed, found):
            found = max(found, self.long_axis(self.outline(mark, min(typed, _LARGEST_MM))))
        if found and (exceeds(found, typed) or exceeds(typed, found)):
            unit = ", so it may be in cm" if 5 < found / typed < 20 else ""
            return (
                f"the diameter is given as {typed:g} mm, and the nodule at the mark measures about {found:.0f} mm{unit}"
            )
        return ""

    def marking(self, outline: Outline) -> Marking:
        areas = outline.mask.sum(axis=(1, 2))
        shares = {int(outline.start[0] + index): float(area / areas.sum()) for index, area in enumerate(areas) if area}
        crop = next((step for step in self.preprocessing.fixed if isinstance(step, CropNoduled)), CropNoduled())
        return Marking(outline.voxels.mean(axis=0), crop.size_of(outline, self.volume), shares, outline, drawn=False)

    def crops(self, marking: Marking) -> Samples:
        return stacked(
            self.preprocessing({"image": self.volume.source, "volume": self.volume, "markings": (marking,)}, start=1)
        )

    def long_axis(self, outline: Outline | None) -> float:
        return longest_diameter(outline.mask, self.volume.spacing) if outline else 0.0
