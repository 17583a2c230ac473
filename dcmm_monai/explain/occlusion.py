"""Does a map mark what matters? Hide its hottest patches, and see how far the answer moves."""

import numpy as np

from dcmm_monai.engines.predictor import Predictor

HIDDEN_SHARE = 0.2
_RANDOM_DRAWS = 4


def occlusion_shifts(
    predictor: Predictor, image: np.ndarray, maps: np.ndarray, random: np.random.Generator
) -> dict[str, dict[str, float]]:
    """For each label that has a map, how far it moves without its hottest, the central, or random patches.

    A shift is in points of a scale, or the probability that moves between classes. The central patches stand for a map
    that knows nothing of the image. Padding is never among the hidden.

    Args:
        image: one sample (C, H, W).
        maps: (maps, h, w), its attention.
    """
    count, rows, columns = maps.shape
    filled = np.flatnonzero(image[0].reshape(rows, -1, columns, image.shape[2] // columns).any((1, 3)))
    if not len(filled):
        return {}
    places = np.array(divmod(filled, columns)).T
    central = -np.linalg.norm(places - places.mean(0), axis=1) + 1e-3 * random.random(len(filled))
    ranks = np.vstack([maps.reshape(count, -1)[:, filled], central, random.random((_RANDOM_DRAWS, len(filled)))])
    hidden = np.zeros((1 + len(ranks), rows * columns), bool)  # the first hides nothing
    hottest = np.argsort(-ranks, axis=1)[:, : max(1, round(HIDDEN_SHARE * len(filled)))]
    np.put_along_axis(hidden[1:], filled[hottest], True, axis=1)
    output = predictor.analyse(hide(image, hidden.reshape(-1, rows, columns)))
    scores = predictor.network.answer(output)

    first, shifts = int(output.attribute_tokens is not None), {}
    mapped = list(zip(predictor.task.labels, predictor.estimates(scores.cpu().numpy()), strict=True))[first:]
    for index, (label, estimate) in enumerate(mapped[:count]):
        values = estimate.probabilities / 2 if estimate.rating is None else estimate.rating[:, None]
        moved = np.abs(values[1:] - values[0]).sum(1)
        shifts[label.name] = {"hottest": moved[index], "central": moved[count], "random": moved[count + 1 :].mean()}
    return shifts


def hide(image: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Copies of `image` (C, H, W) in which the patches `hidden` (n, h, w) hold its mean, so a size channel stays."""
    pixels = hidden.repeat(image.shape[1] // hidden.shape[1], 1).repeat(image.shape[2] // hidden.shape[2], 2)
    return np.where(pixels[:, None], image.mean((1, 2), np.float64, keepdims=True).astype(image.dtype), image)
