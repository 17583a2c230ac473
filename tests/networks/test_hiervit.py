from itertools import permutations

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.networks import ATTENTION, MASK, HierViT, Loss, Truth
from dcmm_monai.networks.layers import new_block
from dcmm_monai.networks.prototypes import Prototypes, as_branch
from dcmm_monai.task import Classes, Scale, Task

# A rated target, a rated attribute and one with three classes. The last sample has no rating of the first attribute.
TRUTH = Truth(
    torch.tensor([[0.25, 1, 1, 0, 0], [0.5, 0.5, 0.75, 0.25, 0], [1, 0, 0, 0, 1], [0, 0, 1, 0, 0]]),
    torch.tensor([[1, 2, 0], [2, 1, 0], [4, 0, 2], [0, -1, 0]]),
    torch.zeros(4, 0),
)
TASK = Task((Scale("target", scale=(1, 5)),), (Scale("rated", scale=(1, 3)), Classes("kind", classes=tuple("abc"))))


def learned(network, images):
    output = network.analyse(images, [MASK])
    network.learn(output, output.scores, TRUTH, torch.ones(4))
    return output


def distance(bank, branch, slot):
    squares = (branch[:-1] - bank.vectors[slot].view(5, 8)).square().sum(1)
    return (5 * (squares[0] + squares[1:].mean()) / 2 if bank.class_first else squares.sum()).sqrt()


@pytest.fixture
def make(shaken):
    def network(**options):
        sizes = {"img_size": 8, "patch_size": 4, "dim": 8, "depth": 1, "num_heads": 2, "prototypes_per_value": 2}
        made = shaken(HierViT([5, 3, 3], [True, True, False], **sizes, **options))
        for bank in made.banks:
            bank.valid.copy_(torch.tensor([[True, True], [True, False], [False, False]]))
            bank.scores.normal_()
        return made

    return network


def test_stacked_branches_are_separate_timm_blocks(shaken):
    stacked, tokens = shaken(new_block(8, 2, 2, copies=3)), torch.randn(3, 2, 5, 8)
    for index, ours in enumerate(stacked(tokens)):
        theirs = timm.models.vision_transformer.Block(8, 2, 2, qkv_bias=True)
        own = {k: v[index].T if k.endswith("weight") else v[index, 0] for k, v in stacked.state_dict().items()}
        theirs.load_state_dict(theirs.state_dict() | own)
        torch.testing.assert_close(ours, theirs(tokens[index]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("prototype_loss", "mask_loss"), [("mean", "mse"), ("nearest", "dice")])
def test_the_loss_follows_its_equations(make, assert_same_gradients, prototype_loss, mask_loss):
    network = make(decoder_depth=1, prototype_loss=prototype_loss, prototype_weight=0.3, intervention=False)
    images, masks = torch.rand(4, 3, 8, 8), torch.rand(4, 1, 8, 8).round()
    loss = Loss(attribute_weight=0.7, class_weight=0.4, mask_weight=0.2, mask_loss=mask_loss)
    loss.bind(TASK, TRUTH)
    terms = loss(learned(network, images), TRUTH, masks, torch.tensor([True, True, False, True]))

    def mean(values):
        return torch.stack(values).mean()

    output, counts = network.analyse(images, [MASK]), TRUTH.scores[:, 2:].sum(0)
    rarity = 4 / counts.clamp_min(1) / (counts / counts.clamp_min(1)).sum()
    squared = [(output.scores[:, column] - TRUTH.scores[:, column]) ** 2 for column in (0, 1)]
    entropies = [
        -(votes @ rarity) * (votes @ logits.log_softmax(0))
        for logits, votes in zip(output.scores[:, 2:], TRUTH.scores[:, 2:], strict=True)
    ]
    outlines, pulls = [], []
    for p, m in ((output.mask[row].sigmoid(), masks[row]) for row in (0, 1, 3)):
        dice = 1 - (2 * (p * m).sum() + 5) / (p.sum() + m.sum() + 5)
        entropy = -(m * p.log() + (1 - m) * (1 - p).log()).mean()
        outlines.append(((p - m) ** 2).mean() if mask_loss == "mse" else dice + 2 * entropy)
    for attribute, bank in enumerate(network.banks):
        own = []
        for tokens, value in zip(output.attribute_features[:, attribute], TRUTH.values[:, attribute + 1], strict=True):
            to_all = [(v, distance(bank, tokens, (v, slot))) for v, slot in bank.valid.nonzero()]
            to_own = [d for v, d in to_all if v == value]
            if prototype_loss == "mean":
                own += to_own
            elif to_own:
                logits = [-torch.stack(d).square() / (0.1 * 40) for d in (to_own, [d for _, d in to_all])]
                own.append(logits[1].logsumexp(0) - logits[0].logsumexp(0))
        pulls.append(mean(own))
    wanted = {
        "target": squared[0].mean(),
        "attributes": 0.7 * (squared[1][:3].mean() + 0.4 * mean(entropies)) / 2,
        "prototypes": 0.3 * mean(pulls),
        "mask": 0.2 * mean(outlines),
    }
    torch.testing.assert_close(terms, wanted, rtol=1e-4, atol=1e-5)
    assert_same_gradients(network, sum(terms.values()), sum(wanted.values()))


def test_prototypes_play_no_part_before_the_first_push(make):
    network = make()
    for bank in network.banks:
        bank.valid.zero_()
    output = learned(network, torch.rand(4, 3, 8, 8))
    assert output.penalties["prototypes"] == 0
    torch.testing.assert_close(output.other_targets["intervened_target"], output.scores[:, :1])


def test_the_target_sees_the_image_only_through_the_branches(make):
    network, images = make(size_channel=True, in_channels=4).eval(), torch.rand(2, 4, 8, 8) + 0.1
    assert network(images)[0, 0] != network(images)[1, 0]
    network.branches.register_forward_hook(lambda _, __, tokens: tokens[:, :1].expand_as(tokens))
    torch.testing.assert_close(*network(images)[:, 0])


def nearest(bank, tokens, value=None):
    slots = [(v, slot) for v, slot in bank.valid.nonzero().tolist() if value in (None, v)]
    return min(slots, key=lambda slot: distance(bank, tokens, slot), default=None)


def branch_of(bank, slot):
    return as_branch(bank.vectors[slot].view(1, 5, 8), bank.scores[slot][None])[0]


def test_prototype_inference_takes_the_nearest_prototypes_map_and_label(make):
    network, images = make(prototype_inference=True).eval(), torch.rand(4, 3, 8, 8)
    for scores, branches in zip(network(images), network.analyse(images).attribute_features, strict=True):
        found = [(bank, nearest(bank, tokens)) for bank, tokens in zip(network.banks, branches, strict=True)]
        maps = [bank.vectors[slot].view(1, 5, 8) for bank, slot in found]
        read = [as_branch(own, head(own[:, 0])) for own, head in zip(maps, network.attribute_heads, strict=True)]
        target = network.score_target(torch.stack(read, 1))
        torch.testing.assert_close(scores, torch.cat([target[0], *(bank.scores[slot] for bank, slot in found)]))


def test_an_intervention_swaps_only_the_corrected_branch(make):
    network = make().eval()
    branches = network.analyse(torch.rand(3, 3, 8, 8)).attribute_features
    wanted, bank = branches.clone(), network.prototypes[1]
    wanted[:, 1] = torch.stack([branch_of(bank, nearest(bank, own, 0)) for own in branches[:, 1]])
    assert torch.equal(network.corrected_targets(branches, [-1, 0]), network.score_target(wanted))
    # The value 2 has no prototype.
    assert torch.equal(network.corrected_targets(branches, [2, -1]), network.score_target(branches))


def attention(qkv, token):
    q, k, _ = qkv.view(5, 3, 2, 4).unbind(1)
    return sum((k[:, head] @ q[token, head] / 2).softmax(0) for head in range(2)) / 2


def test_each_heat_map_is_its_own_branchs_attention_followed_back_through_the_encoder(make):
    network, inputs = make().eval(), []
    for block in (network.encoder.blocks[0], network.branches):
        block.attn.qkv.register_forward_hook(lambda _, __, qkv: inputs.append(qkv))
    maps = network.analyse(torch.rand(3, 3, 8, 8), [ATTENTION]).attention
    for attribute, image in np.ndindex(2, 3):
        own = attention(inputs[1][attribute, image], 0)
        looks = (0.7 * own + 0.3 * sum(own[token] * attention(inputs[0][image], token) for token in range(5)))[1:]
        torch.testing.assert_close(maps[image, attribute].flatten(), looks / looks.sum())


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8), st.integers(0, 999))
def test_a_push_gives_each_slot_another_case_at_the_least_total_distance(cases, seed):
    cases, distances = np.array(cases), np.random.default_rng(seed).random((len(cases), 2))
    values = cases // 2 - 1
    chosen = Prototypes(3, 2, 4, 1, (1, 2, 2)).choose(distances, values, cases, distinct=True)
    for value, slots in enumerate(chosen):
        own, taken = np.flatnonzero(values == value), slots[slots >= 0]
        assert set(taken) <= set(own)
        assert len(taken) == len(set(cases[taken])) == len(set(cases[own]))
        if len(taken) == 2:
            pairs = [pair for pair in permutations(own, 2) if cases[pair[0]] != cases[pair[1]]]
            assert distances[slots, [0, 1]].sum() == pytest.approx(min(distances[p, [0, 1]].sum() for p in pairs))
