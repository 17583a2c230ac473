"""Cases that are whole images: a picture, several pictures, or a connectivity matrix."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage, special

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import UserError
from dcmm_monai.images.picture import load_picture
from dcmm_monai.inputs.base import Input
from dcmm_monai.inputs.views import PICTURE_SIDE, View, fitted_view, input_view
from dcmm_monai.task import Task
from dcmm_monai.transforms import LoadConnectomed
from dcmm_monai.transforms.pipelines import Preprocessing
from dcmm_monai.transforms.samples import SampleInfo, Samples, stacked

_AIR = 0.12  # of the way from a picture's darkest to its brightest parts


class PictureInput(Input):
    name = "pictures"

    @classmethod
    def opens(cls, steps: Sequence[Any], task: Task) -> bool:
        return True

    def prepare(self, case: Case, preprocessing: Preprocessing) -> Samples:
        samples = super().prepare(case, preprocessing)
        size = {"file_bytes": case.image.stat().st_size} if isinstance(case.image, Path) else {}
        return replace(samples, facts=samples.facts | size)

    def view(self, case: Case, samples: Samples, row: int) -> View:
        picture = load_picture(_files(case)[0])
        return fitted_view(
            picture.pixels, picture.spacing, PICTURE_SIDE, samples.to_source[row], samples.images.shape[2:]
        )

    def body(self, samples: Samples, row: int, grid: tuple[int, int]) -> np.ndarray:
        """The largest part that is brighter than air, with what it encloses, such as the lungs."""
        levels = samples.images[row].astype(np.float32).max(0)
        levels = ndimage.zoom(
            ndimage.median_filter(levels[::2, ::2], 3), 4 * np.divide(grid, levels[::2, ::2].shape), order=1
        )
        dark, bright = np.percentile(levels, (1, 99))
        pieces, count = ndimage.label(ndimage.binary_opening(levels > _AIR * bright, iterations=2, border_value=1))
        if not count or dark > _AIR * bright:
            return np.ones(grid, bool)
        inside = ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())
        return inside.reshape(grid[0], 4, grid[1], 4).mean((1, 3)) > 0.25


class SeveralPictures(PictureInput):
    """Views, eyes or photographs of one case, in any number and order. The network says how much each counts."""

    name = "several pictures"
    together = True
    pooling = (
        "A case is all its pictures. Their weights are the softmax, over the pictures, of the last column of their "
        "scores. Take the weighted mean of the scores."
    )

    @classmethod
    def opens(cls, steps: Sequence[Any], task: Task) -> bool:
        return bool(task.case_column)

    def prepare(self, case: Case, preprocessing: Preprocessing) -> Samples:
        items = [item for picture in _files(case) for item in preprocessing({"image": picture})]
        samples = stacked(items)
        flags = list(dict.fromkeys(flag for item in items for flag in item["facts"].get("flags", ())))
        shared = {key for key in samples.facts if all(item["facts"].get(key) == samples.facts[key] for item in items)}
        facts = {
            key: value for key, value in samples.facts.items() if key in shared or key not in ("view", "laterality")
        }
        facts |= {"flags": flags, "colour": any(item["facts"].get("colour") for item in items)}
        each = {"fingerprints": "fingerprint", "modalities": "modality"}
        facts |= {name: [item["facts"].get(key) for item in items] for name, key in each.items()}
        thumbnails = None if samples.thumbnail is None else np.stack([item["thumbnail"] for item in items])
        return replace(samples, facts=facts, thumbnail=thumbnails)

    def check(self, case: Case, info: SampleInfo, task: Task) -> None:
        for picture, modality in zip(_files(case), info.facts["modalities"], strict=True):
            super().check(replace(case, image=picture), replace(info, facts={"modality": modality}), task)

    def weights(self, info: SampleInfo, scores: np.ndarray) -> np.ndarray:
        return special.softmax(scores[:, -1].astype(float))

    def shown(self, info: SampleInfo) -> list[int]:
        return list(range(len(info.weights)))

    def view(self, case: Case, samples: Samples, row: int) -> View:
        return super().view(replace(case, image=_files(case)[row]), samples, row)


class MatrixInput(Input):
    name = "matrices"

    @classmethod
    def opens(cls, steps: Sequence[Any], task: Task) -> bool:
        return any(isinstance(step, LoadConnectomed) for step in steps)

    def own_view(self, samples: Samples, row: int) -> View:
        """The connections' strengths, without the padding."""
        count = samples.facts["region_count"]
        strengths = np.abs(samples.images[row, :1, :count, :count]).astype(np.float32)
        return input_view(strengths / (np.quantile(strengths, 0.995) or 1), samples.images.shape[2:], smooth=False)

    def check(self, case: Case, info: SampleInfo, task: Task) -> None:
        """Without padding, the network has a token for each region of the training matrices, and no others."""
        count, known = info.facts["region_count"], task.intended_use.region_counts
        if known and count == info.facts["shape"][1] and count not in known:
            raise UserError(
                f"{case.image}: has {count} regions, and the model is for matrices of {' or '.join(map(str, known))}"
            )

    def measures(self, samples: Samples) -> dict[str, np.ndarray]:
        return {"edges": samples.images[0, 0][np.triu_indices(samples.images.shape[-1], 1)]}


def _files(case: Case) -> tuple[Any, ...]:
    return case.image if isinstance(case.image, tuple) else (case.image,)
