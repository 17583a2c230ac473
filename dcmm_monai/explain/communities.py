"""What a DCMM's communities are: over many images, and region by region on one matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import entropy

from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.explain.explanation import Explanation
from dcmm_monai.inputs.views import View
from dcmm_monai.networks import ATTENTION
from dcmm_monai.transforms.samples import Samples

_EXAMPLES, _SIDE = 8, 256


@dataclass(frozen=True)
class CommunityAtlas:
    """One head's communities on `images` images.

    Attributes:
        average: the mean of the images.
        places: (h, w, L), the share of the images in which each patch's strongest community is each of the L.
        degrees: (L,), the mean θ of each community's patches.
        examples: images with their memberships (h, w, L).
        regions: the names of a matrix's regions, if each is a token of its own.
    """

    head: int
    heads: int
    images: int
    average: View
    places: np.ndarray
    degrees: np.ndarray
    examples: list[tuple[View, np.ndarray]]
    regions: list[str]


@dataclass(frozen=True)
class BrainRegion:
    """One region of a matrix or, where the network cuts it into square patches, the regions that share them.

    Attributes:
        evidence: what it adds to the score; None if that map failed its test.
        attention: its share.
        community, degree: for a group of regions, those of the patch of their connections with each other.
    """

    name: str
    evidence: float | None
    attention: float | None
    community: int | None
    degree: float | None


def region_names(facts: Mapping[str, Any]) -> list[str]:
    """Empty for anything but a matrix."""
    return facts.get("regions") or [f"Region {number + 1}" for number in range(facts.get("region_count", 0))]


def region_table(why: Explanation) -> list[BrainRegion]:
    """Those that matter most come first. A connection counts half for each of its ends."""
    names, (rows, columns) = region_names(why.samples.facts), why.fold.network.encoder.grid
    if not names or not why.has_result:
        return []
    size, groups = -(-why.samples.images.shape[2] // rows), why.readings[0].communities(why.row)
    maps = [why.patch_maps(why.row).get(why.label.name), why.patch_maps(why.row, "attention").get(why.task.target.name)]
    sums = [None if own is None else own[:, 0] if columns == 1 else (own.sum(0) + own.sum(1)) / 2 for own in maps]
    degrees, table = why.readings[0].output.degrees, []
    for index, start in enumerate(range(0, len(names), size)):
        own, patch = names[start : start + size], (index, min(index, columns - 1))
        table.append(
            BrainRegion(
                own[0] if len(own) == 1 else f"{own[0]} to {own[-1]}",
                None if sums[0] is None else float(sums[0][index]),
                None if sums[1] is None else float(sums[1][index]),
                None if groups is None else int(groups[patch]),
                None if degrees is None else float(degrees[why.row, why.fold.community_head][patch]),
            )
        )
    return sorted(table, key=lambda region: -abs(region.evidence or 0))


def map_communities(predictor: Predictor, cases: Sequence[Samples]) -> CommunityAtlas | None:
    """Every head has communities of its own. This takes the head whose communities tell most about a patch's place."""
    cases = [samples.take([samples.key]) for samples in cases]
    images = np.concatenate([samples.images for samples in cases])
    output = predictor.analyse(images, [ATTENTION])
    if output.memberships is None or output.degrees is None:
        return None
    memberships, degrees = output.memberships.cpu().numpy(), output.degrees.cpu().numpy()
    strongest = np.eye(memberships.shape[-1], dtype=np.float32)[memberships.argmax(-1)]
    places = strongest.mean(0)
    information = entropy(places.mean((1, 2)), axis=-1) - entropy(places, axis=-1).mean((1, 2))
    head = int(information.argmax())
    own = strongest[:, head]
    return CommunityAtlas(
        head=head,
        heads=len(places),
        images=len(images),
        average=predictor.input.own_view(
            replace(cases[0], images=images.mean(0, np.float32, keepdims=True)), 0
        ).resized(_SIDE),
        places=places[head],
        degrees=(own * degrees[:, head, ..., None]).sum((0, 1, 2)) / own.sum((0, 1, 2)).clip(1),
        examples=[
            (predictor.input.own_view(cases[i], 0).resized(_SIDE), memberships[i, head])
            for i in range(0, len(images), -(-len(images) // _EXAMPLES))
        ],
        regions=region_names(cases[0].facts) if places.shape[2] == 1 else [],
    )
