import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.engines import Sampler, WarmupCosine
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.optimisation import make_optimizer
from dcmm_monai.networks import ViT

WEIGHTS = [np.array([1.0]), np.array([0, 3.0, 1.0, 0]), np.array([2.0, 2.0])]


@pytest.mark.parametrize("even", [0, 0.4])
def test_cases_weigh_the_same_and_their_slices_by_area(even):
    draws = Sampler(even_share=even).draw(WEIGHTS, 30_000, np.random.default_rng(0))
    for case, weights in enumerate(WEIGHTS):
        counts = np.bincount(draws[draws[:, 0] == case, 1], minlength=len(weights))
        assert counts.sum() == 10_000
        np.testing.assert_allclose(counts / 1e4, (1 - even) * weights / weights.sum() + even / len(weights), atol=0.02)


def test_the_papers_epoch_is_every_slice_once():
    sampler = Sampler(draws_per_case=None)
    draws = sampler.draw(WEIGHTS, sampler.length(WEIGHTS), np.random.default_rng(0))
    assert sorted(map(tuple, draws)) == [(case, row) for case, own in enumerate(WEIGHTS) for row in range(len(own))]


@given(st.integers(0, 20), st.integers(1, 8))
def test_ranks_share_out_each_case_once(count, ranks):
    shares = [Hardware(torch.device("cpu"), rank=rank, ranks=ranks).share(range(count)) for rank in range(ranks)]
    assert [item for share in shares for item in share] == list(range(count))


def test_the_rate_rises_and_then_falls_as_a_cosine():
    assert [WarmupCosine(0.2)(at) for at in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_each_part_has_its_rate_and_only_matrices_decay():
    network = ViT([2], [False], img_size=8, patch_size=4, dim=8, depth=1, num_heads=2)
    factors = {"encoder": 0.5, "blocks": 0.25}
    optimizer = make_optimizer(network, lambda groups: torch.optim.AdamW(groups, 1, weight_decay=0.1), factors)
    groups = {p: (group["peak_lr"], group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]}
    assert len(groups) == len(list(network.parameters()))
    assert groups[network.target_head.weight] == (1, 0.1)
    assert groups[network.encoder.pos_embed] == (0.5, 0)
    assert groups[network.encoder.blocks[0].norm1.weight] == (0.25, 0)
