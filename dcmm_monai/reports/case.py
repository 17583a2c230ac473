"""The case page: why did the model say that?"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dcmm_monai.explain import Explanation, Nodule
from dcmm_monai.explain.drawing import MODEL_COLOUR, READER_COLOUR, community_colour
from dcmm_monai.explain.nodules import context_mm, plain_slice, slice_picture, whole_slice
from dcmm_monai.explain.views import SOFT_TISSUE_WINDOW
from dcmm_monai.metrics import finding_of, finding_word
from dcmm_monai.reports.figures import (
    attention_figure,
    community_figure,
    data_uri,
    degree_figure,
    figure,
    prototype_figure,
)
from dcmm_monai.reports.gallery import GalleryItem
from dcmm_monai.reports.page import render

_DIRECTIONS = (("A", 50, 4), ("R", 4, 50), ("L", 96, 50))
_MOST_SLICES = 6


def case_page(
    explanation: Explanation, validation: Mapping[str, Any] | None = None, comparison: Explanation | None = None
) -> str:
    """One self-contained HTML page.

    Args:
        validation: the summary of the run's validation cases, for the errors that are to be expected.
        comparison: a plain ViT's explanation of the same case, whose attention is shown too.
    """
    context = _context(explanation, brief=False) | {"validation": validation}
    if comparison and comparison.attention is not None:
        context |= {"comparison": comparison, "compared": attention_figure(comparison.view, comparison.attention)}
    return render("case.html", demo=explanation.demo or bool(comparison and comparison.demo), **context)


def gallery_item(explanation: Explanation, note: str = "") -> GalleryItem:
    """The same explanation with smaller pictures and no controls, to be opened within the cohort report."""
    fragment = render("case/brief.html", note=note, **_context(explanation, brief=True))
    return GalleryItem(data_uri(explanation.picture, 256), fragment)


def _context(e: Explanation, brief: bool) -> dict[str, Any]:
    label, finding = e.task.target, e.task.target.question
    view, small = e.view.resized(288) if brief else e.view, e.view.resized(160 if brief else 224)
    return {
        "e": e,
        "brief": brief,
        "label": label,
        "noun": e.task.case_noun,
        "finding": finding,
        "finding_word": label.question_word,
        "validation": None,
        "comparison": None,
        "colours": {"model": MODEL_COLOUR, "reader": READER_COLOUR},
        "ct": _ct_figures(e, e.nodule, brief) if e.nodule else None,
        "image": figure(view.pixels),
        "outlined": figure(e.picture) if e.lesion is not None else None,
        "crop": figure(small.pixels, e.nodule.window_mm if e.nodule else 0),
        "cards": [
            (
                answer,
                own,
                attention_figure(small, own.attention),
                own.prototype and prototype_figure(own.prototype, 160),
            )
            for answer, own in zip(e.attributes, e.evidence, strict=False)
        ],
        "attention": None if e.attention is None else attention_figure(view, e.attention),
        "on_padding": 0 if e.attention is None else e.attention[~view.covered(e.attention.shape)].sum(),
        "communities": e.communities and community_figure(view, e.communities.memberships),
        "degrees": e.communities and degree_figure(view, e.communities.degrees),
        "region_groups": [] if brief else _region_groups(e),
    }


def _ct_figures(e: Explanation, nodule: Nodule, brief: bool) -> dict[str, Any]:
    side_mm, key, volume = context_mm(nodule), nodule.key_slice, nodule.volume
    figures: dict[str, Any] = {
        "outlined": figure(slice_picture(nodule, key, side_mm, 256) if brief else e.picture, side_mm, _DIRECTIONS),
        "plain": figure(plain_slice(nodule, key, side_mm, 256), side_mm),
        "soft": figure(plain_slice(nodule, key, side_mm, 256, SOFT_TISSUE_WINDOW), side_mm),
    }
    if brief:
        return figures | {"whole": None, "slices": []}
    # The model's outline may reach beyond the slices that were marked.
    reach = sorted({*nodule.slices, *(nodule.outline.voxels[:, 0].tolist() if nodule.outline else ())})
    shown = [reach[i] for i in np.unique(np.linspace(0, len(reach) - 1, _MOST_SLICES).round().astype(int))]
    wide = np.multiply(volume.shape[1:], volume.spacing).min() > 2 * side_mm
    return figures | {
        "whole": figure(whole_slice(nodule, side_mm, 192)) if wide else None,
        "slices": [
            (volume.heights[index] - volume.heights[key], figure(slice_picture(nodule, index, nodule.window_mm, 128)))
            for index in shown
            if len(shown) > 1
        ],
    }


def _region_groups(e: Explanation) -> list[dict[str, Any]]:
    """A connectome's maps by region. A patch spans several regions, and the maps can tell no more about one of them."""
    if not e.region_names or e.attention is None:
        return []
    size, covered = e.view.input_shape[0] // len(e.attention), e.view.covered(e.attention.shape)
    attention, groups = e.attention * covered, []
    for index in np.flatnonzero(covered.diagonal()):
        names = e.region_names[index * size : (index + 1) * size]
        group = {
            "first": index * size + 1,
            "last": index * size + len(names),
            "names": names if "regions" in e.facts else (),
            "share": (attention[index].sum() + attention[:, index].sum()) / (2 * attention.sum()),
        }
        if e.communities:
            community = int(e.communities.memberships[index, index].argmax())
            degree = e.communities.degrees[index, index]
            group |= {"community": community + 1, "colour": community_colour(community), "degree": degree}
        groups.append(group)
    return groups
