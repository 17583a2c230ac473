"""A case as the network sees it: one picture, or a nodule's slices."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

import numpy as np
from tqdm import tqdm

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import Problems, UserError

T = TypeVar("T")


@dataclass(frozen=True)
class SampleInfo:
    """All about a case's S samples except their pixels.

    Attributes:
        weights: (S,), each sample's share in the case's score; 0 for a slice beyond the nodule.
        outlined: (S,), whether the sample's mask is known.
        present: (S,), 1 where the sample surely shows a lesion, 0 where it shows none, and otherwise −1.
        regions, slices: (S,), which of the case's regions and of the volume's slices it shows; −1 for a picture.
            A nodule's sample of no region only teaches where nodules are.
        to_source: (S, 2, 3), from a sample's (row, column, 1) to those of its source picture or slice.
        source_shapes: (S, 2), the rows and columns of that picture or slice.
        thumbnail: the source picture at 32 × 32, for finding copies; of several pictures, (S, 32, 32).
    """

    weights: np.ndarray
    outlined: np.ndarray
    present: np.ndarray
    regions: np.ndarray
    slices: np.ndarray
    to_source: np.ndarray
    source_shapes: np.ndarray
    facts: dict[str, Any]
    thumbnail: np.ndarray | None

    @property
    def key(self) -> int:
        """The sample that shows the case best."""
        return int(self.weights.argmax())


@dataclass(frozen=True)
class Samples(SampleInfo):
    """A `SampleInfo` with float16 `images` (S, C, H, W) and, if any is known, uint8 `masks` (S, 1, H, W) in 0–255.

    `features` (S, tokens, D) are those of a frozen encoder, where they were cached.
    """

    images: np.ndarray
    masks: np.ndarray | None
    features: np.ndarray | None = None

    def info(self) -> SampleInfo:
        return SampleInfo(**{field.name: getattr(self, field.name) for field in fields(SampleInfo)})

    def take(self, rows: np.ndarray | list[int]) -> Self:
        per_sample = (
            "weights",
            "outlined",
            "present",
            "regions",
            "slices",
            "to_source",
            "source_shapes",
            "images",
            "masks",
            "features",
        )
        return replace(self, **{name: value[rows] for name in per_sample if (value := getattr(self, name)) is not None})


def stacked(items: Sequence[dict[str, Any]]) -> Samples:
    """What a bundle's `preprocessing` gave. Training and every kind of inference come through here."""
    if not {"to_source", "facts"} <= items[0].keys():
        raise UserError(
            "preprocessing must begin with LoadPictured, LoadNoduled or LoadConnectomed. MONAI's own readers transpose "
            "pictures and ignore how they are to be displayed."
        )
    if len(shapes := {tuple(item["image"].shape) for item in items}) > 1:
        raise UserError(f"preprocessing gives its samples different shapes: {sorted(shapes)}")
    with np.errstate(over="ignore"):
        images = np.stack([np.asarray(item["image"]) for item in items]).astype(np.float16)
    if not np.isfinite(images).all():
        raise UserError("the image holds values that are not finite, or far outside any scanner's range")
    outlined = np.array(["mask" in item for item in items])
    masks = None
    if outlined.any():
        blank = np.zeros((1, *images.shape[2:]), np.float32)
        masks = np.stack([np.rint(255 * np.asarray(item.get("mask", blank))) for item in items]).astype(np.uint8)
    digest = hashlib.sha256(images.tobytes() + (b"" if masks is None else masks.tobytes())).hexdigest()
    return Samples(
        weights=np.array([item.get("weight", 1) for item in items], np.float32),
        outlined=outlined,
        present=np.array([item.get("present", -1) for item in items], np.float32),
        regions=np.array([item.get("region", -1) for item in items]),
        slices=np.array([item.get("slice", -1) for item in items]),
        to_source=np.stack([item["to_source"] for item in items]),
        facts=items[0]["facts"] | {"shape": list(images.shape[1:]), "digest": digest},
        source_shapes=np.array([tuple(item["source_shape"]) for item in items]),
        thumbnail=items[0].get("thumbnail"),
        images=images,
        masks=masks,
    )


def for_each_case(
    cases: Sequence[Case], work: Callable[[Case], T], problems: Problems, label: str
) -> Iterator[tuple[Case, T]]:
    """`work` on every case, on two threads and a bounded way ahead. Cases that fail are noted in `problems`."""
    workers = 2  # much of the work holds the interpreter lock, and more threads made nodules slower
    with ThreadPoolExecutor(workers) as pool, tqdm(total=len(cases), desc=label, unit="case", delay=2) as bar:
        for start in range(0, len(cases), 16 * workers):
            chunk = cases[start : start + 16 * workers]
            for case, future in zip(chunk, [pool.submit(work, case) for case in chunk], strict=True):
                done = []
                with problems.at(case.origin):
                    done.append((case, future.result()))
                yield from done
                bar.update()
