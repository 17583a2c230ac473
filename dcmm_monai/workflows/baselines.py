"""The simple baselines of a run: fitted on its training cases, and given columns beside its predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.engines.scoring import Scored, covariates_of
from dcmm_monai.engines.tables import Predictions, truth_columns
from dcmm_monai.metrics import Baselines
from dcmm_monai.metrics.linear import Features, LinearModel
from dcmm_monai.runs.cache import SampleCache
from dcmm_monai.task import Task

_SITE_COLUMNS = ("site", "site_id", "hospital", "centre", "center", "institution")


def site_of(case: Case) -> str:
    return next(filter(None, map(case.cell, _SITE_COLUMNS)), "")


def fit_baselines(task: Task, cases: Sequence[Case], cache: SampleCache) -> Baselines:
    table = pd.DataFrame(truth_columns(task.labels, cases))
    if "diameter_mm" in (first := cache[cases[0]]).facts:
        table["diameter_mm"] = [cache.infos[case.case_id].facts["diameter_mm"] for case in cases]
    measures = [cache.input.measures(cache[case]) for case in cases] if cache.input.measures(first) else [{}]
    features, patients = _features(task, cases, measures), np.array(list(map(patient_key, cases)))
    if len(set(features["site"])) < 2:
        del features["site"]
    truths = {label: np.array([case.consensus(label) for case in cases], float) for label in task.targets}
    linear = {
        name: {label.name: vars(LinearModel.fit(label, own, truth, patients)) for label, truth in truths.items()}
        for name, own in features.items()
    }
    return replace(Baselines.fit(task, table), linear=linear)


def with_baselines(predictions: Predictions, baselines: Baselines, task: Task, scored: Sequence[Scored]) -> Predictions:
    features, columns = (
        _features(task, [item.case for item in scored], [item.measures for item in scored]),
        dict[str, Any](),
    )
    for name, models in baselines.linear.items():
        for label in task.targets:
            columns |= LinearModel(**models[label.name]).columns(name, label, features[name])
    return replace(predictions, cases=predictions.cases.assign(**columns))


def _features(task: Task, cases: Sequence[Case], measures: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Features]:
    features: dict[str, Features] = {name: np.stack([own[name] for own in measures]) for name in measures[0]}
    return (
        features
        | {"site": list(map(site_of, cases))}
        | ({"covariates": covariates_of(cases, task)} if task.covariates else {})
    )
