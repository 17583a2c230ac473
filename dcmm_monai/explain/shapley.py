"""What each region of an image adds to a network's scores, found by leaving regions out.

Each pass shows the network one half of the patches, and its twin the other half. The difference within such a pair is
the sum of ± the regions' Shapley values, exactly so where regions act alone or in twos (Covert and Lee, 2021). The
halves follow a Hadamard matrix, in which every two regions meet equally often, so n regions need only about 2n passes.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.scoring import Scorer

_FEWEST_REGIONS, _MOST_REGIONS, _MOST_ROUNDS = 24, 48, 3
# Multiplications for one image: all that a large encoder may take, and what further rounds may add up to.
_BUDGET, _SPARE = 300e9, 60e9


def regions_of(scorer: Scorer, image: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """(h, w), each patch's region, and −1 for padding. No region crosses from one of `groups` (h, w) into another.

    The largest is halved until there are as many as the encoder's size allows. A matrix's rows each stand alone.
    """
    grid = scorer.network.encoder.grid
    rows, columns = (np.arange(side) * cells // side for side, cells in zip(image.shape[1:], grid, strict=True))
    filled = np.zeros(grid, bool)
    filled[
        rows[:, None].repeat(len(columns), 1)[image[0] != 0], np.broadcast_to(columns, image.shape[1:])[image[0] != 0]
    ] = True
    filled |= filled.sum() < 2
    wanted = (
        filled.sum()
        if grid[1] == 1
        else np.clip(_BUDGET / (2 * _cost(scorer)), _FEWEST_REGIONS, _MOST_REGIONS) // 4 * 4
    )
    groups = np.zeros(grid, int) if groups is None else groups
    parts = [np.argwhere(filled & (groups == group)) for group in np.unique(groups[filled])]
    while len(parts) < min(wanted, filled.sum()):
        cells = parts.pop(int(np.argmax(list(map(len, parts)))))
        along = np.ptp(cells, axis=0).argmax()
        parts += np.array_split(cells[np.lexsort((cells[:, 1 - along], cells[:, along]))], 2)
    regions = np.full(grid, -1)
    for number, cells in enumerate(parts):
        regions[tuple(cells.T)] = number
    return regions


def shapley_values(
    scorer: Scorer, image: np.ndarray, regions: np.ndarray, total: np.ndarray, seed: int = 0
) -> np.ndarray:
    """(h, w, columns): each patch's even share of its region's value. They add up to `total` (columns,)."""
    random, owner = np.random.default_rng(seed), regions.ravel()
    patches, padding = np.flatnonzero(owner >= 0), np.flatnonzero(owner < 0)
    if len(patches) == 1:
        return np.vstack([total, 0 * total])[regions]
    areas, signs = np.bincount(owner[patches]), _hadamard(owner.max() + 1)
    rounds = int(np.clip(_SPARE / (2 * len(signs) * _cost(scorer)), 1, _MOST_ROUNDS))
    signs = np.vstack([signs[:, random.permutation(signs.shape[1])[: len(areas)]] for _ in range(rounds)])
    # Regions differ in size. A few change sides, so that every pass has the same number of tokens.
    order = patches[np.argsort((signs + random.random(signs.shape))[:, owner[patches]], 1, kind="stable")]
    half = len(patches) // 2
    shown = np.vstack([order[:, -half:], order[:, :half]])
    keep = np.hstack([shown, np.broadcast_to(padding, (len(shown), len(padding)))])
    scores = without(scorer, image, keep)[:, : len(total)]
    presence = np.stack([np.bincount(own, minlength=len(areas)) for own in owner[shown]]) / areas
    design, change = (np.subtract(*np.split(each, 2)) for each in (presence, scores))
    # Equal halves cannot tell what every patch adds alike. The total does.
    values = (
        np.linalg.lstsq(design.T @ design + 1e-6 * np.eye(len(areas)), design.T @ change, rcond=None)[0]
        / areas[:, None]
    )
    values += (total - areas @ values) / len(patches)
    return np.vstack([values, 0 * total])[regions]


def without(scorer: Scorer, image: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """(n, columns), the scores of one `image` with only the patches `keep` (n, K). Differences do not need float32."""
    quick = Hardware.choose(str(scorer.hardware.device), "auto")
    plain = Scorer(
        scorer.network,
        scorer.task,
        scorer.input,
        scorer.inferer,
        scorer.pool,
        replace(quick, mixed=quick.mixed and _cost(scorer) > 1e7),
    )
    return plain.analyse(np.broadcast_to(image, (len(keep), *image.shape)), keep=keep).scores.numpy().astype(float)


def _cost(scorer: Scorer) -> float:
    """Of a pass with half the patches."""
    encoder = scorer.network.encoder
    used = sum(value.numel() for name, value in encoder.named_parameters() if "embed" not in name)
    return max(used, 1) * encoder.grid[0] * encoder.grid[1] / 2


def _hadamard(players: int) -> np.ndarray:
    """(q, q + 1) of ±1: Paley's matrix without its constant row, for the first prime q ≡ 3 (mod 4) that is enough."""
    q = next(q for q in count(3, 4) if q + 1 >= players and all(q % k for k in range(2, q)))
    squares = np.isin((np.arange(q)[:, None] - np.arange(q)) % q, np.arange(1, q) ** 2 % q)
    return np.hstack([np.ones((q, 1)), np.where(squares, 1.0, -1.0)])
