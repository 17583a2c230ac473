"""What a model made of one case, and why: the one source of the case page, DICOM output and the servers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.predictor import Predictor, joint_calibration, mean_estimates, tabulate
from dcmm_monai.engines.tables import Predictions, label_table
from dcmm_monai.errors import UserError
from dcmm_monai.explain.lesions import Lesion, locate_lesion
from dcmm_monai.explain.maps import FAILED, MAPS, PASSED, UNTESTED
from dcmm_monai.explain.reading import Reading
from dcmm_monai.explain.similar import Similar, similar_cases
from dcmm_monai.inputs.views import View
from dcmm_monai.task import Answer, Calibration, Contrast, Label, Task
from dcmm_monai.transforms.samples import Samples

ENSEMBLE = "ensemble"


def explain(
    folds: Sequence[Predictor],
    case: Case,
    target: str | None = None,
    finding: str | None = None,
    insist: bool = False,
    samples: Samples | None = None,
) -> "Explanation":
    """With the case's `samples` at hand, its files are never opened, and pictures show what the network was given."""
    own = folds[0].prepare(case) if samples is None else samples
    first = Reading(folds[0], case, own)
    readings = (first, *(Reading(fold, case, own, leader=first) for fold in folds[1:]))
    predictions = tabulate(folds, [[reading.scored] for reading in readings], insist=insist)
    return Explanation(readings, predictions, folds[0].task.target, from_source=samples is None).about(target, finding)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A result as a sum: `baseline` + the sum of `terms` = `score`. Each part is worked out when it is first asked for.

    A case that gets no result has a `score` of None, no terms, ratings or maps, and the reason among its `flags`.

    Attributes:
        predictions: the case's rows of `predictions.csv` and `slices.csv`, without any corrections.
        label, finding: the target that the score is about and, if one was chosen, the class.
        corrections: the votes that stand in for the model's ratings.
    """

    readings: tuple[Reading, ...]
    predictions: Predictions
    label: Label
    finding: str | None = None
    corrections: Mapping[str, float] = field(default_factory=dict)
    from_source: bool = True

    # The result

    @cached_property
    def score(self) -> float | None:
        """A rating, a number, or the calibrated log-odds of one class against another: see `contrast`."""
        if not self.has_result:
            return None
        if len(self.readings) > 1:
            return self.label.score(self._estimates[self.label.name][0], self.contrast)
        return float(self.contrast(self.raw_scores[0, self.task.outputs[self.label.name]]))

    @cached_property
    def baseline(self) -> float | None:
        """The score of a case of which nothing is known."""
        own = self.task.outputs[self.label.name]
        values = [self.contrast_of(self.label, each)(each.typical[own]) for each in self.readings if self.has_result]
        return float(np.mean(values)) if values else None

    @cached_property
    def terms(self) -> dict[str, float]:
        """An ensemble's are its folds' mean, and what that leaves of its result is the term "ensemble"."""
        terms: dict[str, float] = {}
        if self.score is None or self.baseline is None:
            return terms
        for reading in self.readings:
            weights = self.contrast_of(self.label, reading).weights / len(self.readings)
            for name, raw in reading.terms(self.corrections, self._shown).items():
                terms[name] = terms.get(name, 0.0) + float(raw[self.task.outputs[self.label.name]] @ weights)
        left = self.score - self.baseline - sum(terms.values())
        if len(self.readings) > 1:
            return terms | {ENSEMBLE: left}
        return {name: term + left / len(terms) for name, term in terms.items()}  # float32's last digits

    @cached_property
    def answers(self) -> dict[str, Answer]:
        """Each target's and attribute's."""
        if not self.corrections:
            return self.own_answers
        row = label_table(self.task, [self.case], self._estimates, self.calibrations).iloc[0]
        return {label.name: label.answer(row) for label in self.task.labels}

    @cached_property
    def own_answers(self) -> dict[str, Answer]:
        """The model's, without any corrections."""
        row = self.predictions.cases.iloc[0]
        return {label.name: label.answer(row) for label in self.task.labels if self.has_result}

    @property
    def ratings(self) -> dict[str, float | str]:
        """Each attribute's unrounded rating, or its class."""
        return {label.name: self.answers[label.name].value for label in self.task.attributes if self.has_result}

    @property
    def flags(self) -> list[str]:
        return list(filter(None, self.predictions.cases["flags"].iloc[0].split("; ")))

    @property
    def has_result(self) -> bool:
        return bool(self.predictions.cases[self.task.target.column("pred")].notna().iloc[0])

    @property
    def checklist(self) -> int | None:
        """The score to which the attributes' points add up, where the task has one."""
        points = [answer.label.points[answer.index] for answer in self.answers.values() if answer.label.points]
        return sum(points) if self.task.checklist and points else None

    @property
    def contrast(self) -> Contrast:
        """The unit of the score, and what a higher and a lower one speak for."""
        return self.contrast_of(self.label)

    def contrast_of(self, label: Label, reading: Reading | None = None) -> Contrast:
        calibration = (reading or self.readings[0]).fold.calibration()[label.name]
        return label.contrast(self.own_answers[label.name], calibration, self.finding if label == self.label else None)

    @cached_property
    def raw_scores(self) -> np.ndarray:
        """(folds, sum of widths), before calibration."""
        return np.stack([reading.scores(self.corrections, self._shown) for reading in self.readings])

    # Other questions

    def corrected(self, **ratings: Any) -> "Explanation":
        """With these attributes' ratings, as numbers, classes or words, in place of the model's."""
        if not self.has_result:
            raise UserError("this case has no result, so there is nothing to correct")
        votes = {name: self.task.label(name, self.task.attributes).parse(str(value)) for name, value in ratings.items()}
        other = replace(self, corrections={**self.corrections, **votes})
        _ = other.raw_scores  # a correction that cannot be made is refused at once
        return other

    def about(self, target: str | None = None, finding: str | None = None) -> "Explanation":
        """The same case, with the score of another target or class."""
        other = replace(self, label=self.task.label(target or self.label.name, self.task.targets), finding=finding)
        _ = self.has_result and other.contrast
        return other

    # Maps and similar cases

    @cached_property
    def maps(self) -> Mapping[str, np.ndarray]:
        """By label, what each pixel of the source adds to its score. A map that failed the run's test is left out.

        Of a volume they are on the slice shown, and of several pictures on the one that counts most.
        """
        return self.maps_on(self.row)

    @cached_property
    def attention(self) -> Mapping[str, np.ndarray]:
        """Like `maps`: where the network looked, which is no evidence."""
        return self.maps_on(self.row, "attention")

    def maps_on(self, row: int, method: str = "evidence") -> Mapping[str, np.ndarray]:
        """Those of one of `rows`."""
        return _OnSource(self, row, self.patch_maps(row, method))

    def patch_maps(self, row: int, method: str = "evidence") -> dict[str, np.ndarray]:
        """The same on the network's own grid of patches (h, w), which `view(row)` can place."""
        maps: dict[str, np.ndarray] = {}
        for label in self.task.labels if self.has_result else ():
            if self.verdict(label, method) != FAILED:
                own = [MAPS[method].values(each, row, label, self.contrast_of(label, each)) for each in self.readings]
                maps |= {} if own[0] is None else {label.name: np.mean(own, 0)}  # type: ignore[arg-type]
        return maps

    def verdict(self, label: Label, method: str = "evidence") -> str:
        """How this label's map fared in the run's test: "passed", "failed" or "untested". Of folds, as most did."""
        verdicts = [MAPS[method].verdict(reading, label) for reading in self.readings]
        return next((word for word in (PASSED, FAILED) if 2 * verdicts.count(word) > len(verdicts)), UNTESTED)

    @cached_property
    def similar(self) -> dict[str, Similar]:
        """By attribute. An ensemble's are its first fold's."""
        return similar_cases(self.readings[0], self.own_answers) if self.has_result else {}

    @property
    def rows(self) -> list[int]:
        """The samples that have maps: a nodule's key slice, or each picture."""
        return self.fold.input.shown(self.samples)

    @property
    def row(self) -> int:
        return max(self.rows, key=lambda row: self.readings[0].shares[row])

    def view(self, row: int) -> View:
        kind = self.fold.input
        return kind.view(self.case, self.samples, row) if self.from_source else kind.own_view(self.samples, row)

    # A marked lesion

    @cached_property
    def lesion(self) -> Lesion | None:
        """A nodule's place and outlines on its CT."""
        return locate_lesion(self.readings, self.has_result) if self.fold.input.marked and self.from_source else None

    @property
    def outline(self) -> np.ndarray | None:
        """The model's own, as booleans on the source's grid."""
        if self.lesion:
            return self.lesion.on_source() if self.lesion.outline else None
        if (masks := self.readings[0].output.mask) is None or not self.has_result or self.fold.input.marked:
            return None
        return self.fold.input.on_source(masks[self.row, 0].numpy(), self.case, self.samples, self.row, False) > 0

    @property
    def measurements(self) -> dict[str, float]:
        """Of a nodule: `volume_mm3`, `long_axis_mm` and `short_axis_mm` of the model's outline."""
        return self.lesion.measurements if self.lesion else {}

    # Writing it down

    def to_dict(self) -> dict[str, Any]:
        """The content of `explanation.json`."""
        from dcmm_monai.explain.wording import as_json

        return as_json(self)

    def save(self, folder: str | Path, **options: Any) -> Path:
        """Write what `dcmm-monai explain` does into `folder`. Options: `title`, `other_patients`, `dicom`."""
        from dcmm_monai.workflows.explain import save_explanation

        return save_explanation(self, Path(folder), **options)

    def _repr_html_(self) -> str:
        from dcmm_monai.reports.case import notebook_frame

        return notebook_frame(self)

    def __repr__(self) -> str:
        from dcmm_monai.explain.wording import summary

        return f"<Explanation: {summary(self)}>"

    @property
    def fold(self) -> Predictor:
        return self.readings[0].fold

    @property
    def task(self) -> Task:
        return self.fold.task

    @property
    def case(self) -> Case:
        return self.readings[0].case

    @property
    def samples(self) -> Samples:
        return self.readings[0].samples

    @cached_property
    def calibrations(self) -> dict[str, Calibration]:
        return joint_calibration([reading.fold for reading in self.readings])

    @property
    def _shown(self) -> dict[str, int]:
        return {name: answer.index for name, answer in self.own_answers.items()}

    @cached_property
    def _estimates(self) -> dict[str, np.ndarray]:
        pairs = zip(self.readings, self.raw_scores, strict=True)
        return mean_estimates([reading.fold.estimates(raw[None]) for reading, raw in pairs])


class _OnSource(Mapping[str, np.ndarray]):
    """Maps that are drawn on the source's pixels only when asked for: a mammogram has millions."""

    def __init__(self, why: Explanation, row: int, maps: dict[str, np.ndarray]) -> None:
        self.why, self.row, self.maps = why, row, maps

    def __getitem__(self, name: str) -> np.ndarray:
        return self.why.fold.input.on_source(self.maps[name], self.why.case, self.why.samples, self.row)

    def __iter__(self) -> Iterator[str]:
        return iter(self.maps)

    def __len__(self) -> int:
        return len(self.maps)
