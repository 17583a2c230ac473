from functools import cache

import pytest

from dcmm_monai import Model
from dcmm_monai.engines import Predictor


@pytest.fixture(scope="session")
def model(tiny_run, demo_data):
    """A function from a bundle's name to its tiny run's predictor and the generated cases."""

    @cache
    def load(name, **overrides):
        predictor = Predictor.load(tiny_run(name), device="cpu", **overrides)
        return predictor, predictor.bundle.build("cohort").read(demo_data(name), predictor.task).cases

    return load


@pytest.fixture(scope="session")
def loaded(tiny_run, tiny_folds, demo_data):
    """A function from a bundle's name to a `Model` and the generated cases.

    Its `kind` is "run", "paper", "folds" (of `lidc_hiervit`), or one of those and " by prototypes".
    """

    @cache
    def load(name, kind="run"):
        folder = tiny_folds if kind.startswith("folds") else tiny_run(name, kind.startswith("paper"))
        model = Model.load(folder, "cpu", kind.endswith("by prototypes"))
        return model, model.bundle.build("cohort").read(demo_data(name), model.task).cases

    return load
