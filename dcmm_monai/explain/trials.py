"""One labelled case, put through every check of the explanations that its model allows."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.evaluator import Scored
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.explain.case import scored_from
from dcmm_monai.explain.corrections import corrected_scores
from dcmm_monai.explain.imprecision import CENTRE_ERROR_MM, DIAMETER_ERROR, THICK_MM, as_sphere, roughly, thickened
from dcmm_monai.explain.nodules import pasted
from dcmm_monai.explain.occlusion import occlusion_shifts
from dcmm_monai.images.markings import Marking, locate
from dcmm_monai.images.outlines import Outline
from dcmm_monai.images.volume import Volume
from dcmm_monai.runs.kinds import Kind
from dcmm_monai.transforms.samples import Samples, prepare

AS_GIVEN, UNBIASED = "as given", "lambda = 0"
_EXACT = "one reader's centre and diameter"
_ROUGH = f"those, {CENTRE_ERROR_MM:g} mm and {DIAMETER_ERROR:.0%} off"
_THICK = f"those exact, on {THICK_MM:g} mm slices"


@dataclass
class Inputs:
    """Attributes:
    spheres: a nodule's samples from measurements in place of outlines, each with the measured ball.
    outlines: the readers', on `volume`.
    """

    samples: Samples
    random: np.random.Generator
    spheres: dict[str, tuple[Samples, Outline]] = field(default_factory=dict)
    volume: Volume | None = None
    outlines: tuple[Outline, ...] = ()


@dataclass
class Trial:
    """Attributes:
    variants: the case as given, and under each change.
    shifts: see `occlusion_shifts`.
    dice: for each measurement, the 3-D Dice of the "model" and of the "sphere", averaged over readers.
    """

    variants: dict[str, Scored]
    shifts: dict[str, dict[str, float]]
    dice: dict[str, dict[str, float]]


def trial_inputs(predictor: Predictor, case: Case) -> Inputs:
    """The part that needs no network. A case gets the same random draws in every run."""
    random = np.random.default_rng(zlib.crc32(case.case_id.encode()))
    if predictor.bundle.kind is not Kind.NODULES:
        return Inputs(predictor.prepare(case), random)
    loaded = predictor.preprocessing(case.inputs(), end=1)
    volume, markings = loaded["volume"], loaded["markings"]

    def cropped(on: Volume, *marks: Marking) -> Samples:
        data: dict[str, Any] = loaded | {"volume": on, "markings": marks}
        return prepare(case, lambda _: predictor.preprocessing(data, start=1))

    sphere, thick = as_sphere(markings[random.integers(len(markings))], volume), thickened(volume, random)
    measured = {
        _EXACT: (volume, locate(sphere, volume)),
        _ROUGH: (volume, roughly(sphere, volume, random)),
        _THICK: (thick, locate(sphere, thick)),
    }
    spheres = {name: (cropped(on, marking), marking.outline) for name, (on, marking) in measured.items()}
    return Inputs(cropped(volume, *markings), random, spheres, volume, tuple(m.outline for m in markings if m.drawn))


def run_trial(predictor: Predictor, case: Case, inputs: Inputs) -> Trial:
    samples, key = inputs.samples, inputs.samples.key
    output = predictor.analyse(samples.images, maps=True)
    given = scored_from(case, samples, output)
    trial = Trial({AS_GIVEN: given}, {}, {})

    def with_scores(scores: np.ndarray) -> Scored:
        return replace(given, layout=samples.take([key]).layout(), scores=scores, prototype_scores=None)

    if output.attention is not None:
        maps = output.attention[key].cpu().numpy()
        trial.shifts = occlusion_shifts(predictor, samples.images[key], maps, inputs.random)
    if (tokens := output.attribute_tokens) is not None:
        rated = [
            -1 if (vote := case.consensus(each)) is None else each.index(vote) for each in predictor.task.attributes
        ]
        corrected = corrected_scores(
            predictor, tokens, samples.weights, predictor.pooled([given])[0], np.array([rated])
        )
        trial.variants["attributes corrected to the readers'"] = with_scores(corrected)
    if inputs.spheres:
        trial.variants["the best slice alone"] = with_scores(predictor.raw_scores(given)[[key]])
    for name, (own, ball) in inputs.spheres.items():
        output = predictor.analyse(own.images)
        trial.variants[name] = scored_from(case, own, output)
        if name != _THICK and inputs.volume and inputs.outlines and output.mask is not None:
            drawn = pasted(inputs.volume, own, output.mask.sigmoid().cpu().numpy(), own.regions == 0)
            trial.dice[name] = {
                source: float(np.mean([outline.dice(true) if outline else 0 for true in inputs.outlines]))
                for source, outline in (("model", drawn), ("sphere", ball))
            }
    return trial
