"""DCMM and SBM attention against their equations, one token and one head at a time."""

from itertools import product

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks import ATTENTION, DCMMTransformer, SBMTransformer, ViT
from dcmm_monai.networks.dcmm import FORMULATIONS, DCMMAttention
from dcmm_monai.networks.layers import Trace, new_block
from dcmm_monai.networks.sbm import SBMAttention

HEADS, WIDTH, TOKENS, COUNT = 2, 4, 5, 3
SIZES = {
    "encoder": "vit_tiny_patch16_224",
    "img_size": 8,
    "patch_size": 4,
    "dim": HEADS * WIDTH,
    "depth": 2,
    "num_heads": HEADS,
}


def linear(layer, head, x):
    return x @ layer.weight[head] + layer.bias[head, 0]


def mlp(model, head, x):
    return linear(model.mlp[2], head, linear(model.mlp[0], head, x).relu())


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def table(function, rows, columns):
    return torch.stack([torch.stack([function(row, column) for column in columns]) for row in rows])


def communities(attention, head, q, formulation, degree=True, mixed_membership=True):
    """π (N, L), B (L, L) and θ (N,) of one head in one image."""
    model = attention.community_model
    if formulation == "reference":
        pi = torch.stack([linear(model.linear, head, x).softmax(0) for x in q])
        blocks = model.blocks[head].sigmoid()
    elif formulation == "paper":
        pi = table(lambda x, c: (mlp(model, head, x) @ c).sigmoid(), q, model.clusters[head])
        blocks = table(torch.dot, model.clusters[head], model.clusters[head]).softmax(1)
    else:
        pi = table(lambda x, c: cosine(mlp(model, head, x - q.mean(0)), c) / 0.05, q, model.clusters[head]).softmax(1)
        blocks = (table(cosine, model.clusters[head], model.clusters[head]) / 0.1).softmax(1)
    if not mixed_membership:
        pi = F.one_hot(pi.argmax(1), COUNT) + pi - pi.detach()
    if not degree:
        return pi, blocks, torch.ones(TOKENS)
    theta = torch.cat([linear(attention.community_degree, head, x) for x in q])
    return pi, blocks, theta.relu() if formulation == "reference" else theta.sigmoid()


def link(pi, blocks, i, j):
    return sum(pi[i, a] * blocks[a, b] * pi[j, b] for a, b in product(range(COUNT), repeat=2))


def by_hand(network, images, weights_of):
    """The scores, with every token of every block. `weights_of(attention, head, q, logits)` is (N, N)."""
    scores = []
    for tokens in network.encoder.embed(images, None):
        for block in network.encoder.blocks:
            q, k, v = block.attn.qkv(block.norm1(tokens)).view(TOKENS, 3, HEADS, WIDTH).permute(1, 2, 0, 3)
            mixed = []
            for head in range(HEADS):
                logits = table(torch.dot, q[head], k[head]) / WIDTH**0.5
                plain = not hasattr(block.attn, "community_model")
                mixed.append((logits.softmax(1) if plain else weights_of(block.attn, head, q[head], logits)) @ v[head])
            tokens = tokens + block.attn.proj(torch.cat(mixed, 1))
            tokens = tokens + block.mlp(block.norm2(tokens))
        scores.append(network.target_head(network.encoder.norm(tokens[0])))
    return torch.stack(scores)


def entropy(shares):
    return -sum(share * share.clamp_min(1e-8).log() for share in shares)


def spread(pi, traits):
    means = [(share @ traits) / (share.sum() + 1e-6) for share in pi.T]
    return sum(pi[i, c] * (traits[i] - means[c]).square().sum() for i in range(len(pi)) for c in range(COUNT)) / len(pi)


@pytest.mark.parametrize("blocks", [[-1], [0, 1]])
@pytest.mark.parametrize(
    ("formulation", "ablation"),
    [(name, {}) for name in FORMULATIONS] + [("paper", {"degree": False}), ("balanced", {"mixed_membership": False})],
)
def test_dcmm_follows_its_equations(shaken, assert_same_gradients, formulation, ablation, blocks):
    options = {"formulation": formulation, "communities": COUNT, "strength": 3.0, "entropy_weight": 0.1}
    network = shaken(DCMMTransformer([3], [False], blocks=blocks, **SIZES, **options, **ablation))
    images, seen = torch.rand(2, 3, 8, 8), {}
    for name, parameter in network.named_parameters():  # or the reference's ReLU could leave every θ at 0
        parameter.data += 0.5 * name.endswith("community_degree.bias")

    def weights_of(attention, head, q, logits):
        pi, matrix, theta = communities(attention, head, q, formulation, **ablation)
        seen.setdefault((attention, head), []).append(pi)
        squash, gain = (torch.tanh, attention.community_gain) if formulation == "reference" else (torch.clone, 1)
        p = table(lambda i, j: theta[i] * theta[j] * squash(link(pi, matrix, i, j)), range(TOKENS), range(TOKENS))
        return (logits + 3.0 * gain * p).softmax(1)

    scores = by_hand(network, images, weights_of)
    penalties = {"entropy": [0.1 * entropy(row) for pis in seen.values() for row in torch.cat(pis)]}
    if formulation in ("balanced", "anatomical"):
        penalties["balance"] = [-network.BALANCE_WEIGHT * entropy(torch.cat(pis).mean(0)) for pis in seen.values()]
    if formulation == "anatomical":
        traits = network.encoder.traits(images).flatten(0, 1)
        patches = [torch.cat([pi[1:] for pi in pis]) for pis in seen.values()]
        penalties["spread"] = [network.SPREAD_WEIGHT * spread(pi, traits) for pi in patches]
    penalties = {name: torch.stack(terms).mean() for name, terms in penalties.items()}

    output = network.analyse(images)
    torch.testing.assert_close(output.penalties, penalties, rtol=1e-3, atol=1e-5)
    ours, theirs = output.scores.sin().sum(), scores.sin().sum()
    gradients = assert_same_gradients(network, ours + sum(output.penalties.values()), theirs + sum(penalties.values()))
    assert all(gradient.any() for name, gradient in gradients.items() if "community_model" in name)


def test_the_maps_are_those_of_the_last_block(shaken):
    network = shaken(DCMMTransformer([2], [False], formulation="paper", communities=COUNT, strength=0, **SIZES)).eval()
    image, parts = torch.rand(1, 3, 8, 8), []

    def weights_of(attention, head, q, logits):
        parts.append((*communities(attention, head, q, "paper"), logits.softmax(1)[0]))
        return logits.softmax(1)

    by_hand(network, image, weights_of)
    pi, _, theta, looks = map(torch.stack, zip(*parts, strict=True))
    output = network.analyse(image, [ATTENTION])
    torch.testing.assert_close(output.memberships[0].flatten(1, 2), pi[:, 1:])
    torch.testing.assert_close(output.degrees[0].flatten(1), theta[:, 1:])
    first = network.encoder.blocks[0]
    q, k, _ = first.attn.qkv(first.norm1(network.encoder.embed(image, None))).view(TOKENS, 3, HEADS, WIDTH).unbind(1)
    earlier = sum((table(torch.dot, q[:, h], k[:, h]) / WIDTH**0.5).softmax(1) for h in range(HEADS)) / HEADS
    followed = (0.7 * looks.mean(0) + 0.3 * looks.mean(0) @ earlier)[1:]
    torch.testing.assert_close(output.attention.flatten(), followed / followed.sum())
    assert output.statistics["communities_in_use"] == sum(len(set(h[1:].argmax(1).tolist())) for h in pi) / HEADS
    assert torch.equal(output.scores, network(image))


@pytest.mark.parametrize("blocks", [[-1], [0]])
def test_sbm_follows_its_equations(shaken, assert_same_gradients, blocks):
    network = shaken(SBMTransformer([3], [False], blocks=blocks, communities=COUNT, **SIZES)).eval()
    images, masks = torch.rand(2, 3, 8, 8), []

    def weights_of(attention, head, q, logits):
        clusters = attention.community_model.clusters[head]
        pi = table(lambda x, c: (mlp(attention.community_model, head, x) @ c).sigmoid(), q, clusters)
        matrix = table(torch.dot, clusters, clusters).exp()
        chance = table(lambda i, j: link(pi, matrix / matrix.sum(), i, j), range(TOKENS), range(TOKENS))
        masks.append(mask := (attention.community_draws[head] < chance) | torch.eye(TOKENS, dtype=bool))
        odds = mask * ((mask + chance - chance.detach()) * logits).exp()
        return odds / odds.sum(1, keepdim=True)

    assert_same_gradients(network, network(images).sin().sum(), by_hand(network, images, weights_of).sin().sum())
    assert 1 / TOKENS < torch.stack(masks).float().mean() < 1


def test_sbm_draws_its_mask_in_training_only(shaken):
    attention, tokens = shaken(SBMAttention(new_block(8, 2, 1).attn, COUNT, TOKENS)), torch.randn(4, TOKENS, 8)
    for training in (True, False):
        first, second = (attention.train(training)(tokens, slice(None), Trace()) for _ in range(2))
        assert torch.equal(first, second) != training


@pytest.mark.parametrize("formulation", [None, *FORMULATIONS])
def test_without_its_bias_it_is_timms_vit(shaken, tmp_path, formulation):
    theirs = shaken(timm.models.VisionTransformer(8, 4, num_classes=3, embed_dim=8, depth=2, num_heads=HEADS))
    torch.save(theirs.state_dict(), tmp_path / "vit.pth")
    options = {"formulation": formulation, "strength": 0, "blocks": [0, 1]} if formulation else {}
    ours = (DCMMTransformer if formulation else ViT)([3], [False], **SIZES, **options)
    ours.encoder.load_pretrained(str(tmp_path / "vit.pth"))
    ours.target_head.load_state_dict(theirs.head.state_dict())
    images = torch.rand(3, 3, 8, 8)
    torch.testing.assert_close(ours(images), theirs(2 * images - 1))


@given(st.integers(0, 999), st.floats(0.01, 100), st.sampled_from(["anatomical", "balanced"]), st.booleans())
def test_our_formulations_keep_p_between_0_and_1(seed, scale, formulation, degree):
    torch.manual_seed(seed)
    attention = DCMMAttention(new_block(8, 2, 1).attn, formulation, 7, 1.0, degree, True)
    p = attention.bias(scale * torch.randn(2, 2, 9, 4), slice(None), Trace())
    assert 0 <= p.min() < p.max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"formulation": "ours"}, "one of anatomical"), ({"blocks": [2]}, "has 2"), ({"dim": 9}, "multiple")],
)
def test_impossible_networks_are_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        DCMMTransformer([2], [False], **SIZES | options)
