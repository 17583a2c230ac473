"""Tests of a run's maps beyond its own: blurring, a second seed, random weights, communities, and known places."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.explain import Explanation, explain
from dcmm_monai.explain.map_tests import Trial, falls, first_patches, judge, trials_of
from dcmm_monai.explain.maps import Evidence
from dcmm_monai.explain.reading import Reading
from dcmm_monai.explain.shapley import without
from dcmm_monai.task import Label
from scripts.figures.common import compare, held_out, mean, parser_for, table_of

_REDRAWN = 8  # cases whose maps are made again


def falls_when_blurred(trial: Trial, average: np.ndarray) -> dict[str, float]:
    """As `falls`, but the patches stay, blurred over a twelfth of the picture's side."""
    reading, row, chosen = trial.why.readings[0], trial.why.row, first_patches(trial, average)
    image = reading.samples.images[row].astype(np.float32)
    blurred = ndimage.gaussian_filter(image, (0, *[min(image.shape[1:]) / 12] * 2))
    marks = torch.tensor(np.array([np.isin(np.arange(trial.values.size), own) for own in chosen.values()])).float()
    marks = F.interpolate(marks.view(-1, 1, *trial.values.shape), image.shape[1:], mode="nearest-exact")
    scores = (reading.output.scores[row] - reading.fold.analyse(np.where(marks > 0, blurred, image)).scores).numpy()
    return dict(zip(chosen, (scores[:, : len(trial.weights)] @ trial.weights).tolist(), strict=True))


def map_of(why: Explanation, label: Label, reading: Reading | None = None) -> np.ndarray:
    return Evidence().values(reading or why.readings[0], why.row, label, why.contrast_of(label))


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    filled = first != 0
    return float(np.corrcoef(first[filled], second[filled])[0, 1])


def with_random_weights(fold: Predictor) -> Predictor:
    other = copy.copy(fold)
    torch.manual_seed(0)
    other.network = fold.bundle.build("network_def").to(fold.hardware.device).eval()
    return other


def removals(whys: Sequence[Explanation], share: float) -> None:
    for label in whys[0].task.labels:
        for name, effect in (("left out", falls), ("blurred", falls_when_blurred)):
            test = judge(trials_of(whys, "evidence", label), share, effect)
            rivals = ", ".join(f"{rival} {value:.2f}" for rival, value in test["baselines"].items())
            print(f"{label.name}, {name}: {test['value']:.2f}, {rivals}, n = {test['n']}, {test['verdict']}")


def correlations(whys: Sequence[Explanation]) -> None:
    task, few, random = whys[0].task, whys[:: max(1, len(whys) // _REDRAWN)], with_random_weights(whys[0].fold)
    if pairs := list(combinations(task.attributes, 2)):
        between = [correlation(map_of(why, a), map_of(why, b)) for why in whys for a, b in pairs]
        print(f"Median correlation between one case's attributes: {np.median(between):.2f}")
    for name, change in (("another seed", {"seed": 1}), ("random weights", {"fold": random})):
        others = [replace(why.readings[0], _values={}, **change) for why in few]
        own = [
            correlation(map_of(why, label), map_of(why, label, other))
            for why, other in zip(few, others, strict=True)
            for label in task.labels
        ]
        print(f"Median correlation with {name}: {np.nanmedian(own):.2f}, {len(few)} cases")


def communities(whys: Sequence[Explanation]) -> None:
    rows, random = [], np.random.default_rng(0)
    for trial in trials_of(whys, "evidence", whys[0].task.target):
        reading, row = trial.why.readings[0], trial.why.row
        groups = np.ravel(reading.communities(row))  # type: ignore[arg-type]
        top = groups == np.bincount(groups, trial.values.ravel()).argmax()
        # The same shape at another place: scattered patches would be too easy a rival.
        shifts = random.integers(trial.values.shape, size=(3, 2))
        moved = [np.roll(top.reshape(trial.values.shape), shift, (0, 1)).ravel() for shift in shifts]
        keep = np.stack([np.flatnonzero(~own) for own in (top, *moved)])
        scores = reading.output.scores[row].numpy() - without(reading.fold, reading.samples.images[row], keep)
        fall = scores[:, : len(trial.weights)] @ trial.weights
        rows.append({"top": fall[0], "random": fall[1:].mean()})
    compare("Fall without a community", table_of([why.case for why in whys], rows), mean, "top", "random")


def peaks(whys: Sequence[Explanation], template: str) -> None:
    """A hit is a strongest region that is over a tenth mask. Only cases whose finding the model calls count."""
    target, rows, found = whys[0].task.target, [], []
    for why in whys:
        file = Path(template.format(stem=Path(why.case.image).stem))  # type: ignore[arg-type]
        truth, called = why.case.consensus(target), why.answers[target.name].value
        if file.exists() and truth == target.parse(str(called)) == target.parse(target.question):
            values = map_of(why, target)
            cells = np.arange(1.0, values.size + 1).reshape(values.shape)
            owner = why.fold.input.on_source(cells, why.case, why.samples, why.row, False).round().astype(int).ravel()
            inside = np.asarray(Image.open(file).convert("L")).ravel() > 0
            areas = np.bincount(owner, minlength=values.size + 1)[1:]
            found.append((why.case, values.ravel(), np.bincount(owner, inside, values.size + 1)[1:] / areas.clip(1)))
    usual = np.mean([covered for *_, covered in found], 0)
    for _, values, covered in found:
        regions = [values == value for value in np.unique(values[values != 0])]
        hits = [covered[region].mean() > 0.1 for region in regions]
        likeliest = np.argmax([usual[region].mean() for region in regions])
        rows.append({"map": hits[-1], "chance": np.mean(hits), "mean mask": hits[likeliest]})
    compare("Peak on the mask", table_of([case for case, *_ in found], rows), mean, "map", "chance", "mean mask")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--share", type=float, default=0.5, help="of the cases, those furthest from typical")
    parser.add_argument("--masks", help="each picture's mask, such as masks/{stem}.png")
    options = parser.parse_args()
    whys = [explain([fold], case, insist=True) for fold, case in held_out(options)]
    removals(whys, options.share)
    correlations(whys)
    if whys[0].readings[0].communities(whys[0].row) is not None:
        communities(whys)
    if options.masks:
        peaks(whys, options.masks)


if __name__ == "__main__":
    main()
