"""A run's `atlas.html`."""

from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.explain.communities import map_communities
from dcmm_monai.files import write_text
from dcmm_monai.reports.atlas import community_atlas, rating_atlas
from dcmm_monai.runs.cache import SampleCache

_CASES = 32


def write_atlas(folder: Path, predictor: Predictor, validation: Sequence[Case], cache: SampleCache) -> None:
    """It also chooses the predictor's `community_head`. A network without ratings or communities gets no atlas."""
    if predictor.network.has_prototypes:
        write_text(folder / "atlas.html", rating_atlas(predictor))
    elif found := map_communities(predictor, [cache[case] for case in validation[:: -(-len(validation) // _CASES)]]):
        page = community_atlas(predictor.task, found, predictor.bundle.metadata["name"], predictor.demo)
        write_text(folder / "atlas.html", page)
        predictor.community_head = found.head
