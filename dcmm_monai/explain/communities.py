"""What a DCMM's communities are over many images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import entropy

from dcmm_monai.engines.predictor import Predictor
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
    """

    head: int
    heads: int
    images: int
    average: View
    places: np.ndarray
    degrees: np.ndarray
    examples: list[tuple[View, np.ndarray]]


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
    )
