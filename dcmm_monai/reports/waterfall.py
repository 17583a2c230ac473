"""A result as steps from its baseline, and what the page's script needs to follow a reader's corrections."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.special import logit

from dcmm_monai.errors import UserError
from dcmm_monai.explain import Explanation, wording
from dcmm_monai.explain.drawing import community_colour, noticeable
from dcmm_monai.metrics.text import format_probability
from dcmm_monai.networks.additive import OTHER, SIZE
from dcmm_monai.task import Answer, Calibration, Label

COMMUNITY, PICTURE, REST = "community_", "picture_", "smaller_communities"
_MOST_COMMUNITIES = 10

Corrected = dict[str, dict[str, Explanation]]  # by attribute and value


@dataclass(frozen=True)
class Bar:
    """Attributes:
    start, term: where it begins, and what it adds. A rating that the result is no sum of has None.
    detail: what the term stands for in this case, such as its rating.
    colour: a community's.
    """

    name: str
    caption: str
    start: float
    term: float | None
    detail: str = ""
    colour: str = ""


@dataclass(frozen=True)
class Waterfall:
    """Its `steps`, largest first, on an axis from `low` to `high`. At its `limits` the verdict changes.

    The axis is at least `span` long, so that small terms look small.
    """

    why: Explanation
    steps: list[Bar]
    limits: list[float]
    low: float
    high: float
    span: float


def waterfall(why: Explanation) -> Waterfall:
    terms = dict(sorted(why.terms.items(), key=lambda item: -abs(item[1])))
    if len(smaller := [name for name in terms if _number(why, name, COMMUNITY)][_MOST_COMMUNITIES - 1 :]) > 1:
        terms[REST] = sum(terms.pop(name) for name in smaller)
    ends, limits = list(accumulate(terms.values(), initial=why.baseline or 0.0)), _limits(why)
    places = dict(zip(terms, ends, strict=False))
    names = dict.fromkeys([*terms, *(label.name for label in why.task.attributes)])
    steps = [
        Bar(
            name,
            wording.term_name(why, name),
            places.get(name, 0),
            terms.get(name),
            _detail(why, name),
            community_colour(number - 1) if (number := _number(why, name, COMMUNITY)) else "",
        )
        for name in names
    ]
    return Waterfall(
        why, steps, limits, min(ends + limits), max(ends + limits), 2 * noticeable(why.label, why.contrast)
    )


def single_corrections(why: Explanation) -> Corrected:
    """Every one that the network can follow."""
    found: Corrected = {}
    for label in why.task.attributes:
        for value in label.values:
            with suppress(UserError):
                other = why.corrected(**{label.name: value})
                found.setdefault(label.name, {})[value] = other
    return found


def correction_rule(falls: list[Waterfall], corrected: Corrected) -> dict[str, Any]:
    """All that `corrections.js` computes with. Raw scores are (folds, the targets' widths)."""
    why = falls[0].why
    raw = why.raw_scores[:, : why.fold.network.target_width]
    return {
        "raw": raw.tolist(),
        "together": wording.rests_on_ratings(why),
        "checklist": None if why.checklist is None else [wording.sentence(why.task.checklist), why.checklist],
        "phrases": wording.PHRASES,
        "changes": {
            name: {
                value: {
                    "term": name if name in why.terms else OTHER,
                    "raw": (other.raw_scores[:, : raw.shape[1]] - raw).tolist(),
                    "points": _points(why.answers[name], value),
                }
                for value, other in own.items()
            }
            for name, own in corrected.items()
        },
        "targets": list(map(_target_rule, falls)),
    }


def _target_rule(fall: Waterfall) -> dict[str, Any]:
    why, label = fall.why, fall.why.label
    joint, contrasts = why.calibrations[label.name], [why.contrast_of(label, each) for each in why.readings]
    calibrations = [each.fold.calibration()[label.name] for each in why.readings]
    number, _, unit = why.answers[label.name].word.partition(" ")
    return {
        "name": label.name,
        "first": why.task.outputs[label.name].start,
        "baseline": why.baseline,
        "terms": [[step.name, step.term] for step in fall.steps if step.term is not None],
        "limits": fall.limits,
        "folds": [
            {"weights": own.weights.tolist(), "constant": own.constant, "slope": fit.slope, "offset": fit.offset}
            for own, fit in zip(contrasts, calibrations, strict=True)
        ],
        "scale": label.scale,
        "cutoff": label.cutoff,
        "words": [label.word(index) for index in range(len(label.classes))],
        "number": None
        if label.scale or label.classes
        else {"decimals": len(number.partition(".")[2]), "unit": unit, "margin": joint.margin},
        "finding": label.classes.index(label.question) if label.question in label.classes else None,
        "findingWord": label.question_word,
        "kind": wording.chance_name(joint),
        "thresholds": _thresholds(joint),
        "verdicts": _verdicts(label, joint) if label.scale or label.classes else [],
    }


def _verdicts(label: Label, calibration: Calibration) -> list[list[str]]:
    """By how many thresholds the finding reaches, and by the likeliest class or nearest rating."""
    thresholds, template = _thresholds(calibration), Answer(label, 0, 0.0 if label.ordinal else None)
    return [
        [
            wording.verdict(
                replace(
                    template, index=index, probabilities={label.question: chance}, referred=0 < zone < len(thresholds)
                ),
                calibration,
            )
            for index in range(len(label.values))
        ]
        for zone, chance in enumerate([-1.0, *thresholds])
    ]


def _thresholds(calibration: Calibration) -> list[float]:
    return [] if calibration.threshold is None else list(calibration.referral or [calibration.threshold])


def _limits(why: Explanation) -> list[float]:
    """The thresholds as scores, where the score alone decides which side a case is on."""
    label, calibration = why.label, why.calibrations[why.label.name]
    logits = logit(np.clip(_thresholds(calibration), 1e-6, 1 - 1e-6))
    if label.width == 2:
        return (logits if why.contrast.towards == label.question_word else -logits).tolist()
    if label.ordinal and len(why.readings) == 1:
        return why.contrast((logits[:, None] - calibration.offset) / calibration.slope).tolist()
    return []


def _points(answer: Answer, value: str) -> int:
    points = answer.label.points
    return points[answer.label.values.index(value)] - points[answer.index] if points else 0


def _number(why: Explanation, name: str, kind: str) -> int:
    """That of a community's or a picture's term, and 0 for any other."""
    own = {label.name for label in (*why.task.attributes, *why.task.covariates)}
    return int(name.removeprefix(kind)) if name.startswith(kind) and name not in own else 0


def _detail(why: Explanation, name: str) -> str:
    """A class comes with its probability, since its term weighs every class by that."""
    if answer := why.answers.get(name):
        if scale := answer.label.scale:
            return wording.rated(answer).replace(f" on {scale[0]} to {scale[1]})", ")")
        chance = None if name in why.corrections else answer.probabilities.get(str(answer.value))
        return answer.word + ("" if chance is None else f" ({format_probability(chance)})")
    for label in why.task.covariates:
        if label.name == name:
            return "not given" if (vote := why.case.consensus(label)) is None else label.describe(vote)
    if number := _number(why, name, PICTURE):
        return f"counts {format_probability(why.readings[0].shares[number - 1])}"
    return f"{why.samples.facts['diameter_mm']:.1f} mm" if name == SIZE and "diameter_mm" in why.samples.facts else ""
