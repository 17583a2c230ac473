"""Finding altered copies among thumbnails, in near-linear time.

Coarse shape proposes each image's nearest neighbours. A pair counts if, once aligned, its fine detail agrees.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft, ndimage

from dcmm_monai.images.pixels import THUMBNAIL_SIDE as SIDE

_TREES, _LEAF, _NEIGHBOURS, _DECOY_RANK = 6, 512, 3, 12
_PROPOSED, _IN_PLACE, _ALIGNED, _CERTAIN = 0.8, 0.8, 0.95, 0.99
_CHUNK = 256
_SIGNS = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]])  # what each of `_flips` does to each part of `_shape`
_AXIS = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2
_GRID = np.stack([*np.meshgrid(_AXIS, _AXIS, indexing="ij"), np.ones((SIDE, SIDE), np.float32)]).reshape(3, -1)
_INNER = (np.abs(_GRID[:2]).max(0) < SIDE / 2 - 3).astype(np.float32)


def near_copies(thumbnails: np.ndarray) -> np.ndarray:
    """Index pairs (P, 2) of thumbnails (N, 32, 32) that are copies, if flipped, retoned, turned or zoomed."""
    shapes = np.concatenate([_shape(chunk) for chunk in _chunks(thumbnails)], axis=1)
    pairs, decoys = _neighbours(shapes)

    def agreement(pairs: np.ndarray, steps: int = 2) -> np.ndarray:
        scores = [np.zeros(0)]
        for a, b in (chunk.T for chunk in _chunks(pairs)):
            best = (_SIGNS @ (shapes[:, a] * shapes[:, b]).sum(2)).argmax(0)
            scores.append(_agreement(thumbnails[a], _flips(thumbnails[b])[best, np.arange(len(b))], steps))
        return np.concatenate(scores)

    scores = agreement(pairs)
    if len(thumbnails) <= _DECOY_RANK:
        return pairs[scores > _ALIGNED]
    # A hazy picture has little detail to agree on, but detail that agrees without any alignment is no accident.
    likely = (scores > _ALIGNED) | (agreement(pairs, steps=0) > _IN_PLACE)
    pairs, scores = pairs[likely], scores[likely]
    # Where all images look alike, as fundus photographs do, a pair must also stand out from the crowd around it.
    crowd = np.maximum(*(agreement(np.stack([side, decoys[side]], 1)) for side in pairs.T))
    return pairs[(scores > _CERTAIN) | (1 - scores < (1 - crowd) / 3)]


def same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two thumbnails differ nowhere by more than encoding, brightness and flipping explain."""
    a, b = _unit(_centred(np.stack([first, second]))) * SIDE
    return np.abs(a - _flips(b)).max((1, 2)).min() < 0.1


def _flips(images: np.ndarray) -> np.ndarray:
    """(4, ...): as they are, mirrored, upside down, and both."""
    return np.stack([images[..., ::down, ::across] for down in (1, -1) for across in (1, -1)])


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _CHUNK] for start in range(0, len(array), _CHUNK))


def _centred(images: np.ndarray) -> np.ndarray:
    return images - images.mean((1, 2), keepdims=True, dtype=np.float32)


def _unit(arrays: np.ndarray) -> np.ndarray:
    return arrays / (np.sqrt(np.square(arrays).sum(tuple(range(1, arrays.ndim)), keepdims=True)) + 1e-6)


def _blur(images: np.ndarray, sigma: float) -> np.ndarray:
    kernel = ndimage.gaussian_filter1d(np.eye(SIDE, dtype=np.float32), sigma, axis=0)
    return kernel @ images @ kernel.T


def _detail(images: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """A band of detail at equal contrast everywhere, so that an outline does not outweigh what is inside it."""
    images = _unit(_centred(images)) * SIDE
    band = _blur(images, fine) - _blur(images, coarse)
    return band / np.sqrt(_blur(np.square(band), coarse) + 1e-4)


def _shape(images: np.ndarray) -> np.ndarray:
    """(4, N, 36): the low frequencies, in parts that are even or odd along each axis. A flip turns the odd's sign."""
    window = np.hanning(SIDE + 2)[1:-1].astype(np.float32) ** 0.5
    spectrum = _unit(fft.dctn(_detail(images, 1, 2) * np.outer(window, window), axes=(1, 2))[:, :12, :12])
    return np.stack([spectrum[:, down::2, across::2] for down in (0, 1) for across in (0, 1)]).reshape(
        4, len(images), -1
    )


def _leaves(points: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The leaves of a random projection tree."""
    if len(members) <= _LEAF:
        yield members
        return
    first, second = points[rng.choice(members, 2, replace=False)]
    for half in np.array_split(members[np.argsort(points[members] @ (first - second))], 2):
        yield from _leaves(points, half, rng)


def _neighbours(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (P, 2) that are worth aligning, and for each image (N,) one that is merely similar."""
    rng, count = np.random.default_rng(0), shapes.shape[1]
    unflipped = np.hstack([shapes[0], *np.abs(shapes[1:])])
    keep = min(_DECOY_RANK, count - 1)
    nearest, likeness = np.zeros((count, keep), int), np.full((count, keep), -np.inf, np.float32)
    for _ in range(_TREES if count > _LEAF else 1):
        for leaf in _leaves(unflipped, np.arange(count), rng):
            even, across, down, both = shapes[:, leaf] @ shapes[:, leaf].mT
            among = even + np.maximum(np.abs(across + both) + down, np.abs(across - both) - down)  # the best flip's
            np.fill_diagonal(among, -np.inf)
            best = np.argpartition(among, -keep)[:, -keep:]
            known = (leaf[best][:, :, None] == nearest[leaf][:, None]).any(2) & np.isfinite(likeness[leaf, :1])
            scores = np.hstack([likeness[leaf], np.where(known, -np.inf, np.take_along_axis(among, best, 1))])
            order = np.argsort(-scores)[:, :keep]
            nearest[leaf] = np.take_along_axis(np.hstack([nearest[leaf], leaf[best]]), order, 1)
            likeness[leaf] = np.take_along_axis(scores, order, 1)
    distance = 1 - likeness
    rows, ranks = np.nonzero((distance < _PROPOSED * distance[:, -1:]) | (distance < 0.05) | (keep < _DECOY_RANK))
    pairs = np.stack([rows, nearest[rows, ranks]], 1)[(ranks < _NEIGHBOURS) | (distance[rows, ranks] < 0.05)]
    return np.unique(np.sort(pairs), axis=0), nearest[:, -1]


def _agreement(fixed: np.ndarray, moving: np.ndarray, steps: int) -> np.ndarray:
    """The correlation (P,) of two stacks' detail after an affine alignment by Lucas and Kanade's method."""
    warp = np.tile(np.eye(2, 3, dtype=np.float32), (len(fixed), 1, 1))
    for band in ((1.2, 3), (0.6, 1.3)):
        target, source = _detail(fixed, *band), _detail(moving, *band)
        slopes = np.stack(np.gradient(target, axis=(1, 2)), 1).reshape(len(fixed), 2, 1, -1)
        jacobian = (slopes * (_GRID * _INNER)).reshape(len(fixed), 6, -1)
        inverse = np.linalg.inv(jacobian @ jacobian.mT + np.eye(6, dtype=np.float32))
        target = target.reshape(len(fixed), -1)
        for _ in range(steps):
            warp += (inverse @ (jacobian @ (target - _sample(source, warp))[..., None])).reshape(-1, 2, 3)
    return (_unit(target * _INNER) * _unit(_sample(source, warp) * _INNER)).sum(1)


def _sample(images: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Images (P, 32, 32) under affine maps (P, 2, 3), bilinearly: (P, 1024)."""
    at = np.clip(warp @ _GRID + (SIDE - 1) / 2, 0, SIDE - 1.001)
    corner = np.floor(at)
    down, right = (at - corner).swapaxes(0, 1)
    index = (corner[:, 0] * SIDE + corner[:, 1]).astype(int) + np.arange(len(images))[:, None] * SIDE**2
    a, b, c, d = (images.ravel()[offset:].take(index) for offset in (0, 1, SIDE, SIDE + 1))
    return (a + (b - a) * right) * (1 - down) + (c + (d - c) * right) * down
