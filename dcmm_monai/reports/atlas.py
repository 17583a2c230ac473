"""The atlas: a run's curves with the training cases along them, its prototypes, or its communities."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.explain.communities import CommunityAtlas
from dcmm_monai.explain.drawing import community_colour, with_heat
from dcmm_monai.explain.similar import TrainingCase, training_case
from dcmm_monai.networks import AdditiveHierViT, RatingNetwork
from dcmm_monai.networks.additive import OTHER, SIZE, size_input
from dcmm_monai.networks.curves import Curves
from dcmm_monai.reports.figures import Figure, community_figure, crop_figure, figure, heat_ramp
from dcmm_monai.reports.page import render
from dcmm_monai.task import Answer, Contrast, Label, Task

_EXAMPLES, _MOST_DOTS = 2, 400
_DIAMETERS_MM = (3, 5, 10, 20, 30, 50)
_LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#aa4499", "#1c2530", "#e69f00")


@torch.no_grad()
def rating_atlas(predictor: Predictor) -> str:
    task, network = predictor.task, predictor.network
    about = {"task": task, "name": predictor.bundle.metadata["name"], "demo": predictor.demo}
    if not isinstance(network, AdditiveHierViT):
        attributes = [(label, _examples(predictor, index, None)) for index, label in enumerate(task.attributes)]
        return render("atlas/prototypes.html", attributes=attributes, **about)
    knots = _knots(network.curves)
    curves = [_rating_curve(predictor, network, index) for index in range(len(task.attributes))]
    curves += [_size_curve(network, len(knots[-1]))] if network.extras[SIZE] else []
    knots += _knots(network.covariate_curves)
    curves += [
        _covariate_curve(label, len(own)) for label, own in zip(task.covariates, knots[len(curves) :], strict=True)
    ]
    rules = []
    for label in task.targets:
        own, contrasts = task.outputs[label.name], list(_contrasts(predictor, label))
        lines = [[values[:, own] @ contrast.weights for contrast in contrasts] for values in knots]
        rules.append(
            {
                "label": label,
                "contrasts": contrasts,
                "baselines": [contrast(network.baseline.cpu().numpy()[own]) for contrast in contrasts],
                "curves": list(zip(curves, lines, strict=True)),
                "top": max(1e-3, *(float(np.abs(own).max()) for own in lines)),
            }
        )
    count = int((network.case_values >= 0).any(1).sum())
    return render(
        "atlas/curves.html", rules=rules, colours=_LINE_COLOURS, other=bool(network.extras[OTHER]), count=count, **about
    )


def _knots(curves: Curves | None) -> list[np.ndarray]:
    """For each input, its term (knots, the targets' widths) at each class or point."""
    if curves is None:
        return []
    ends = list(accumulate(curves.knots))[:-1]
    tables, typical = (np.split(part.cpu().numpy(), ends) for part in (curves.table(), curves.typical))
    return [table - shares @ table for table, shares in zip(tables, typical, strict=True)]


def _contrasts(predictor: Predictor, label: Label) -> Iterator[Contrast]:
    """A target's score or, for classes, that of its finding (else its first class) against each other one."""
    first = label.question or label.values[0]
    for rival in [name for name in label.classes if name != first] or [""]:
        answer = Answer(label, 0, probabilities={name: float(name == rival) for name in label.classes})
        yield label.contrast(answer, predictor.calibration()[label.name])


def _rating_curve(predictor: Predictor, network: AdditiveHierViT, index: int) -> dict[str, Any]:
    """Places run from 0 to 1, and each value has an equal stretch."""
    label, cases = predictor.task.attributes[index], network.remembered(index)
    rated, count = cases.values >= 0, len(label.values)
    places = (cases.scores[rated, 0] * (count - 1) if label.ordinal else cases.values[rated]).cpu().numpy()
    return _curve(label, count, places) | {
        "counts": torch.bincount(cases.values[rated], minlength=count).tolist(),
        "examples": _examples(predictor, index, network.case_features[:, index]),
    }


def _covariate_curve(label: Label, count: int) -> dict[str, Any]:
    curve = _curve(label, count, np.empty(0))
    words = [label.known([share]).word for share in np.linspace(0, 1, count)] if label.ordinal else None
    return curve | ({"ticks": list(zip(curve["places"], words, strict=True))} if words else {})


def _size_curve(network: AdditiveHierViT, count: int) -> dict[str, Any]:
    """The network reads the side of the crop. The training cases say which diameter gives which."""
    sizes = network.case_sizes[(network.case_sizes > 0).all(1)].cpu().numpy()
    curve = _curve(None, count, (count - 1) * size_input(torch.tensor(sizes[:, 0])).clamp(0, 1).numpy())
    if len(np.unique(sizes[:, 1])) < 2:
        return curve
    sides = np.polyval(np.polyfit(sizes[:, 1], sizes[:, 0], 1), _DIAMETERS_MM)
    ticks = zip(size_input(torch.tensor(sides)).tolist(), _DIAMETERS_MM, strict=True)
    return curve | {"ticks": [((at * (count - 1) + 0.5) / count, str(mm)) for at, mm in ticks if 0 <= at <= 1]}


def _curve(label: Label | None, count: int, cases: np.ndarray) -> dict[str, Any]:
    """Without a `label`, it is the size's. `cases` are places among the `count` knots, and get some jitter."""
    places, cases = (np.arange(count) + 0.5) / count, cases[:: max(1, -(-len(cases) // _MOST_DOTS))]
    jitter = np.random.default_rng(0).uniform(-1, 1, (2, len(cases)))
    spread = 0 if label is None else 0.08 if label.ordinal else 0.35
    return {
        "caption": label.caption if label else "Size, as the diameter in mm",
        "joined": label is None or label.ordinal,
        "places": places,
        "ticks": list(zip(places, label.words or label.values, strict=False)) if label else [],
        "dots": list(zip((cases + 0.5 + spread * jitter[0]) / count, jitter[1], strict=True)),
        "counts": [],
        "examples": [],
    }


def _examples(predictor: Predictor, index: int, features: Any) -> list[list[tuple[TrainingCase, Figure | None]]]:
    """For each value of an attribute, its training cases: all, or the few nearest to their mean `features`."""
    task, network, found = predictor.task, predictor.network, []
    assert isinstance(network, RatingNetwork)
    label, cases = task.attributes[index], network.remembered(index)
    for value in range(len(label.values)):
        rows = torch.nonzero(cases.values == value)[:, 0]
        if features is not None:
            rows = rows[(features[rows] - features[rows].mean(0)).norm(dim=1).argsort()[:_EXAMPLES]]
        own = [training_case(task, label, cases, row) for row in rows.tolist()]
        found.append(
            [
                (case, None if case.crop is None else crop_figure(case.crop, case.side_mm, network.windows, label.name))
                for case in own
            ]
        )
    return found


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
            "regions": [
                region
                for region, own in zip(survey.regions, survey.places[:, 0], strict=False)
                if own.argmax() == index
            ],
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
