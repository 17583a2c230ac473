"""The atlas: all of a run's prototypes, or its communities."""

import numpy as np

from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.explain.communities import CommunityAtlas
from dcmm_monai.explain.drawing import community_colour, with_heat
from dcmm_monai.reports.figures import community_figure, figure, heat_ramp
from dcmm_monai.reports.page import render
from dcmm_monai.task import Task


def rating_atlas(predictor: Predictor) -> str:
    return "TODO"


def community_atlas(task: Task, survey: CommunityAtlas, name: str, demo: bool) -> str:
    covered = survey.average.covered(survey.places.shape[:2])
    shares, small = survey.places[covered].mean(0), survey.average.resized(176)
    communities = [
        {
            "number": index + 1,
            "colour": community_colour(index),
            "share": shares[index],
            "degree": survey.degrees[index],
            "figure": figure(with_heat(small, survey.places[..., index])),
        }
        for index in np.flatnonzero(shares).tolist()
    ]
    return render(
        "atlas/communities.html",
        task=task,
        survey=survey,
        average=figure(survey.average.pixels),
        usual=community_figure(survey.average, survey.places),
        steadiness=survey.places.max(-1)[covered].mean(),
        communities=communities,
        unused=len(shares) - len(communities),
        examples=[community_figure(*example) for example in survey.examples],
        ramp=heat_ramp(),
        name=name,
        demo=demo,
    )
