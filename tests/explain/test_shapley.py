"""The maps' values against Shapley's definition, on games that are small enough to enumerate."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.explain import shapley

PLAYERS = 8
REGIONS = np.arange(PLAYERS).reshape(2, 4).repeat(2, 0).repeat(2, 1)


def enumerated(game):
    values = np.zeros(PLAYERS)
    for player in range(PLAYERS):
        for size in range(PLAYERS):
            for others in combinations(set(range(PLAYERS)) - {player}, size):
                present = np.isin(np.arange(PLAYERS), others).astype(float)
                gain = game(present + np.eye(PLAYERS)[player]) - game(present)
                values[player] += gain / (PLAYERS * comb(PLAYERS - 1, size))
    return values


def estimated(game, seed, cost):
    """`cost` decides how many rounds there are."""

    def without(scorer, image, keep):
        return np.array([[game(np.bincount(REGIONS.ravel()[own], minlength=PLAYERS) / 4)] for own in keep])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shapley, "without", without)
        patch.setattr(shapley, "_cost", lambda scorer: cost)
        total = np.array([game(np.ones(PLAYERS)) - game(np.zeros(PLAYERS))])
        return np.bincount(REGIONS.ravel(), shapley.shapley_values(None, None, REGIONS, total, seed).ravel())


@given(st.integers(0, 999), st.sampled_from([1, 1e12]))
def test_it_is_exact_where_regions_act_alone_or_in_twos(seed, cost):
    random = np.random.default_rng(seed)
    alone, pairs = random.normal(size=PLAYERS), np.triu(random.normal(size=(PLAYERS, PLAYERS)), 1)

    def game(present):
        return 3 + alone @ present + present @ pairs @ present

    np.testing.assert_allclose(estimated(game, seed, cost), enumerated(game), atol=1e-4)


def test_it_is_close_where_the_score_saturates():
    weights = np.array([1.5, -1, 0.8, 0, 0, 0.3, -0.2, 0.1])

    def game(present):
        return np.tanh(weights @ present / 2)

    exact = enumerated(game)
    for seed in range(5):
        found = estimated(game, seed, 1)
        assert found.sum() == pytest.approx(exact.sum())
        np.testing.assert_allclose(found, exact, atol=0.1 * exact.max())
