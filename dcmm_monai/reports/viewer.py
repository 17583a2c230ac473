"""The case page's pictures: a viewer of every slice or picture, and a card for each map."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dcmm_monai.explain import Explanation, drawing, nodules
from dcmm_monai.explain.lesions import Lesion
from dcmm_monai.explain.similar import TrainingCase
from dcmm_monai.inputs.views import View, input_view, windowed
from dcmm_monai.metrics.text import format_probability
from dcmm_monai.reports.figures import (
    Figure,
    community_figure,
    community_numbers,
    crop_figure,
    data_uri,
    figure,
    layer_uri,
    nearest_window,
    scale_bar,
)
from dcmm_monai.task import Label

_SMALL, _LAYER, _LINES = 224, 192, 512


@dataclass(frozen=True)
class Frame:
    """A slice or a picture.

    Attributes:
        images: by the name of a CT window, or under "".
        outlines: a layer with the reader's and the model's.
        maps: layers, by a label's or a community's name, and all communities under "communities".
    """

    caption: str
    images: dict[str, str]
    outlines: str = ""
    maps: dict[str, Figure] = field(default_factory=dict)
    aspect: float = 1


class Pictures:
    """Of one case. Each source file is opened once, and a label's maps share one scale."""

    def __init__(self, why: Explanation) -> None:
        self.why, self.views = why, {row: why.view(row) for row in why.rows}
        self.maps = {row: why.patch_maps(row) for row in why.rows}
        self.tops = {
            label.name: drawing.evidence_top(
                [own[label.name] for own in self.maps.values()], label, why.contrast_of(label)
            )
            for label in why.task.labels
            if label.name in self.maps[why.row]
        }

    def viewer(self) -> dict[str, Any]:
        """Its frames, the one to start on and, for a CT, a scale bar and all of the key slice."""
        if lesion := self.why.lesion:
            return self._slices(lesion)
        frames = []
        for row, view in self.views.items():
            share = format_probability(self.why.readings[0].shares[row])
            caption = f"Picture {row + 1} of {len(self.views)}" + f", which counts {share}" * self.why.has_result
            images, (height, width, _) = {"": data_uri(view.pixels)}, view.pixels.shape
            maps = self._layers(row, view.resized(2 * _LAYER if self.communities(row) is not None else _LAYER))
            frames.append(Frame(caption * (len(self.views) > 1), images, self._outline(row), maps, width / height))
        return {"frames": frames, "start": self.why.rows.index(self.why.row), "bar": None, "whole": None}

    def plain(self, label: Label, row: int | None = None) -> Figure:
        return figure(self._small(label, row).pixels, self._side_mm)

    def evidence(self, label: Label, row: int | None = None) -> Figure | None:
        """None for a map that is not shown."""
        if label.name not in self.tops:
            return None
        view, values = self._small(label, row), self.maps[self.why.row if row is None else row][label.name]
        layer = drawing.evidence_layer(view, values, self.tops[label.name])
        return figure(drawing.over(view.pixels, layer), self._side_mm)

    def other(self, case: TrainingCase, label: Label) -> Figure | None:
        windows = self.why.fold.network.windows
        return None if case.crop is None else crop_figure(case.crop, case.side_mm, windows, label.name)

    def communities(self, row: int) -> np.ndarray | None:
        """(h, w, L): 1 for each patch's strongest, as the terms have it."""
        groups = self.why.readings[0].communities(row) if self.why.has_result else None
        return None if groups is None else np.eye(groups.max() + 1, dtype=np.float32)[groups]

    def all_communities(self) -> Figure | None:
        memberships = self.communities(self.why.row)
        return None if memberships is None else community_figure(self.views[self.why.row].resized(384), memberships)

    @cached_property
    def _side_mm(self) -> float:
        return self.why.lesion.window_mm if self.why.lesion else 0

    def _small(self, label: Label, row: int | None) -> View:
        """A nodule is in the window of the similar cases beside it."""
        why, row = self.why, self.why.row if row is None else row
        if not (windows := why.fold.network.windows):
            return self.views[row].resized(_SMALL)
        crops = [case.crop for own in why.similar.values() for case in own.nearest if case.crop is not None]
        low, high = windows[nearest_window(windows[: len(crops[0])] if crops else windows, label.name)]
        plane = windowed(why.samples.images[row, :1].astype(np.float32), (int(low), int(high)))
        return input_view(plane).resized(_SMALL)

    def _layers(self, row: int, view: View) -> dict[str, Figure]:
        layers = {
            name: Figure(layer_uri(drawing.evidence_layer(view, values, self.tops[name])))
            for name, values in self.maps[row].items()
        }
        if (memberships := self.communities(row)) is not None:
            strongest = drawing.strongest_communities(view, memberships)
            numbers = community_numbers(strongest) if view.smooth else []
            layers["communities"] = Figure(layer_uri(drawing.community_layer(strongest)), numbers)
            for index in range(memberships.shape[-1]):
                if (name := f"community_{index + 1}") in self.why.terms:
                    layers[name] = Figure(layer_uri(drawing.community_layer(strongest, index)))
        return layers

    def _outline(self, row: int) -> str:
        masks, view = self.why.readings[0].output.mask, self.views[row]
        if masks is None or not self.why.has_result:
            return ""
        clear = np.zeros((*view.pixels.shape[:2], 4), np.uint8)
        return layer_uri(drawing.with_outline(clear, view.place(masks[row, 0].numpy()) > 0, drawing.MODEL_COLOUR))

    def _slices(self, lesion: Lesion) -> dict[str, Any]:
        """All that the mark or the model's outline reaches, and one more at each end."""
        volume, side_mm, key = lesion.volume, nodules.context_mm(lesion), lesion.key_slice
        reach = [*lesion.slices, *(lesion.outline.voxels[:, 0].tolist() if lesion.outline else ())]
        indices = range(max(min(reach) - 1, 0), min(max(reach) + 2, volume.shape[0]))
        side, frames = int(np.clip(2.5 * side_mm / volume.spacing.min(), 128, 256)), list[Frame]()
        for index in indices:
            images = {
                name: data_uri(nodules.plain_slice(lesion, index, side_mm, side, window))
                for name, window in nodules.WINDOWS.items()
            }
            lines = nodules.with_marks(np.zeros((_LINES, _LINES, 4), np.uint8), lesion, index, side_mm)
            offset = volume.heights[index] - volume.heights[key]
            place = "the key slice" if index == key else f"{offset:+.1f} mm from the key slice"
            frames.append(Frame(f"Slice {len(frames) + 1} of {len(indices)}, {place}", images, layer_uri(lines)))
        start, view = indices.index(key), nodules.context_view(lesion, self.why.samples, side_mm, _LAYER)
        frames[start] = replace(frames[start], maps=self._layers(self.why.row, view))
        wide = np.multiply(volume.shape[1:], volume.spacing).min() > 2 * side_mm
        whole = figure(nodules.whole_slice(lesion, side_mm, 256)) if wide else None
        return {"frames": frames, "start": start, "bar": scale_bar(side_mm, 0.22), "whole": whole}
