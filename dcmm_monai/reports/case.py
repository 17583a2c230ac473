"""The case page: why did the model say that?"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import escape

from dcmm_monai.explain import Explanation, drawing, nodules, wording
from dcmm_monai.explain.communities import region_table
from dcmm_monai.networks import RatingNetwork
from dcmm_monai.reports.figures import attention_figure, data_uri, degree_figure
from dcmm_monai.reports.gallery import GalleryItem
from dcmm_monai.reports.page import render
from dcmm_monai.reports.privacy import identifying
from dcmm_monai.reports.record import TrackRecord
from dcmm_monai.reports.viewer import Pictures
from dcmm_monai.reports.waterfall import correction_rule, single_corrections, waterfall

_COLOURS = {
    "model": drawing.MODEL_COLOUR,
    "reader": drawing.READER_COLOUR,
    "for": drawing.FOR_COLOUR,
    "against": drawing.AGAINST_COLOUR,
}


def case_page(
    why: Explanation,
    title: str = "",
    other_patients: bool = True,
    comparison: Explanation | None = None,
    links: Mapping[str, str] = {},
) -> str:
    """One self-contained HTML page.

    Args:
        other_patients: whether the similar cases' pictures are in it.
        comparison: a plain ViT's explanation of the same case, whose attention is shown too.
        links: the addresses of the run's "report" and "atlas".
    """
    pictures, others = Pictures(why), (label for label in why.task.targets if label != why.label)
    falls = [waterfall(own) for own in (why, *(why.about(label.name) for label in others)) if why.has_result]
    corrected = single_corrections(why) if falls else {}
    crops = (case.crop is not None for own in why.similar.values() for case in own.nearest)
    return render(
        "case.html",
        **_context(why, pictures),
        demo=why.fold.demo or bool(comparison and comparison.fold.demo),
        title=title,
        links=links,
        other_patients=other_patients and any(crops),
        viewer=pictures.viewer(),
        record=TrackRecord(why),
        falls=falls,
        corrected=corrected,
        unseen=_unseen_values(why),
        rule=correction_rule(falls, corrected) if corrected else None,
        table_row=_table_row(why),
        regions=region_table(why),
        comparison=comparison,
        **_inner_workings(why, pictures, comparison),
    )


def notebook_frame(why: Explanation) -> str:
    """The page in a frame of its own origin, so that neither it nor the notebook can touch the other."""
    return (
        '<iframe title="Explanation" sandbox="allow-scripts allow-downloads" '
        f'style="width: 100%; height: 52rem; border: 0" srcdoc="{escape(case_page(why))}"></iframe>'
    )


def gallery_item(why: Explanation) -> GalleryItem:
    """The result's sum and map, with the readers' ratings and without controls, to open within the cohort report."""
    pictures = Pictures(why)
    fragment = render("case/brief.html", **_context(why, pictures), fall=waterfall(why) if why.has_result else None)
    return GalleryItem(data_uri(pictures.views[why.row].pixels, 256), fragment)


def index_entry(why: Explanation, link: str) -> dict[str, Any]:
    """A case's row of `index_page`. Its `rank` is the finding's probability, else the rating, else the class."""
    label, name = why.label, why.case.case_id
    entry = {
        "name": "" if identifying(name) else name,
        "link": link,
        "thumbnail": data_uri(why.fold.input.own_view(why.samples, why.row).pixels, 72),
        "flags": why.flags,
    }
    if not why.has_result:
        return entry | {"verdict": "No result", "behind": [], "rank": None}
    answer, calibration = why.answers[label.name], why.calibrations[label.name]
    others = [wording.result(why, why.answers[own.name]) for own in why.task.targets if own != label]
    return entry | {
        "verdict": f"{label.caption}: " * bool(others) + wording.verdict(answer, calibration),
        "behind": wording.chances(answer, calibration) + others,
        "rank": answer.probabilities.get(label.question, answer.index if answer.rating is None else answer.rating),
    }


def index_page(entries: Sequence[Mapping[str, Any]], name: str, demo: bool, title: str = "") -> str:
    """Flagged cases come first, since no number speaks for them, and then the highest results."""
    rows = [{**entry, "number": number} for number, entry in enumerate(entries, 1)]
    rows.sort(key=lambda row: math.inf if row["rank"] is None else -row["rank"])
    rows = [row | {"place": place} for place, row in enumerate(rows)]
    return render("index.html", rows=sorted(rows, key=lambda row: not row["flags"]), name=name, demo=demo, title=title)


def _context(why: Explanation, pictures: Pictures) -> dict[str, Any]:
    return {
        "why": why,
        "wording": wording,
        "pictures": pictures,
        "colours": _COLOURS,
        "community_colour": drawing.community_colour,
        "window_for": nodules.window_for,
    }


def _inner_workings(why: Explanation, pictures: Pictures, comparison: Explanation | None) -> dict[str, Any]:
    """Attention and degree. An ensemble's degree is its first fold's, as its communities are."""
    view, degrees = pictures.views[why.row].resized(224), why.readings[0].output.degrees
    maps = why.patch_maps(why.row, "attention")
    theirs = comparison.patch_maps(comparison.row, "attention") if comparison else {}
    return {
        "attention": [
            (label, attention_figure(view, maps[label.name])) for label in why.task.labels if label.name in maps
        ],
        "compared": [
            attention_figure(comparison.view(comparison.row).resized(224), own) for own in theirs.values() if comparison
        ],
        "degree": degree_figure(view, degrees[why.row, why.fold.community_head].numpy())
        if degrees is not None and why.has_result
        else None,
    }


def _unseen_values(why: Explanation) -> dict[str, set[str]]:
    """By attribute, those that none of the training cases that the network keeps has."""
    if not isinstance(network := why.fold.network, RatingNetwork):
        return {}
    return {
        label.name: {value for place, value in enumerate(label.values) if place not in network.remembered(index).values}
        for index, label in enumerate(why.task.attributes)
    }


def _table_row(why: Explanation) -> dict[str, Any]:
    """What a saved row has besides what the reader types: where the nodule is, and what was known beforehand."""
    task, cells = why.task, dict[str, Any]()
    if lesion := why.lesion:
        centre = [f"{place:z.2f}" for place in lesion.centre]
        diameter = lesion.marked_diameter_mm or lesion.measurements.get("long_axis_mm")
        cells["nodule_id"] = "at_" + "_".join(f"{place:z.0f}" for place in lesion.centre)
        cells |= dict(zip(("centre_x", "centre_y", "centre_z"), centre, strict=True))
        cells["diameter_mm"] = f"{diameter:.2f}" if diameter else ""
    for label in task.covariates:
        cells[label.name] = "" if (vote := why.case.consensus(label)) is None else label.spell(vote)
    for label in task.attributes:
        cells[label.name] = label.spell(why.corrections[label.name]) if label.name in why.corrections else ""
    return {"cells": [[name, str(cell)] for name, cell in cells.items()], "headers": task.columns}
