"""What the rest of the package may ask of a kind of case."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import UserError
from dcmm_monai.images.grid import to_source_grid
from dcmm_monai.inputs.views import View, input_view
from dcmm_monai.task import Task
from dcmm_monai.transforms.pipelines import Preprocessing
from dcmm_monai.transforms.samples import SampleInfo, Samples, stacked

# The network's outline (S, 1, H, W) and its belief that each sample holds a lesion (S,), as far as it has them.
Sighting = tuple[np.ndarray | None, np.ndarray | None]
Look = Callable[[Samples], Sighting]


class Input(ABC):
    """Attributes:
    name: in the plural, for messages and a run's metadata.
    marked: whether the user says where in the image the case is.
    together: whether a case's samples are scored together in training too.
    pooling: how `weights` come about, for those who use an exported graph.
    """

    name: ClassVar[str]
    marked = False
    together = False
    pooling = "A case is one image, with weight 1."

    @classmethod
    @abstractmethod
    def opens(cls, steps: Sequence[Any], task: Task) -> bool:
        """Whether these preprocessing steps are for this kind."""

    def prepare(self, case: Case, preprocessing: Preprocessing) -> Samples:
        return stacked(preprocessing(case.inputs()))

    def examine(self, case: Case, preprocessing: Preprocessing, look: Look | None) -> Samples:
        """`prepare` for a prediction, in which a trained network can `look` for what the user did not say."""
        return self.prepare(case, preprocessing)

    def check(self, case: Case, info: SampleInfo, task: Task) -> None:
        modality, wanted = info.facts.get("modality"), task.intended_use.modalities
        if modality and wanted and modality not in wanted:
            source = case.image[0].parent if isinstance(case.image, tuple) else case.image
            raise UserError(f"{source}: its modality is {modality}, and this model is for {', '.join(wanted)}")

    def objection(self, samples: Samples, seen: Sighting) -> str:
        """Why what the network has seen allows no result, if it does not."""
        return ""

    def weights(self, info: SampleInfo, scores: np.ndarray) -> np.ndarray:
        """(S,), each sample's share in the case's result."""
        return info.weights

    def shown(self, info: SampleInfo) -> list[int]:
        """The samples that get maps."""
        return [info.key]

    def view(self, case: Case, samples: Samples, row: int) -> View:
        """The source on which a sample's maps are drawn. It may open the case's files again."""
        return self.own_view(samples, row)

    def own_view(self, samples: Samples, row: int) -> View:
        """The sample itself."""
        return input_view(samples.images[row, :3])

    def on_source(self, values: np.ndarray, case: Case, samples: Samples, row: int, summed: bool = True) -> np.ndarray:
        """A map (h, w) on the source's pixels, and 0 where the network did not look. If `summed`, it keeps its sum."""
        shape, geometry = tuple(samples.source_shapes[row]), (samples.to_source[row], samples.images.shape[2:])
        if not summed:
            return np.nan_to_num(to_source_grid(values, *geometry, shape))
        cells = to_source_grid(np.arange(values.size).reshape(values.shape), *geometry, shape, order=0)
        cells = np.nan_to_num(cells, nan=values.size).astype(np.int32)
        pixels = np.bincount(cells.ravel(), minlength=values.size + 1)[:-1]
        # A patch that is smaller than a pixel goes to the pixel in which it lies.
        centres = (np.argwhere(np.ones(values.shape)) + 0.5) * geometry[1] / values.shape - 0.5
        places = np.rint(centres @ geometry[0][:, :2].T + geometry[0][:, 2]).astype(int)
        small = (pixels == 0) & ((places >= 0) & (places < shape)).all(1)
        # What padding gives has no place of its own, and is spread over all that was seen.
        each = values.ravel() / pixels.clip(1) + values.ravel()[(pixels == 0) & ~small].sum() / pixels.sum()
        drawn = np.append(each, 0).astype(np.float32)[cells]
        np.add.at(drawn, (places[small, 0], places[small, 1]), values.ravel()[small])
        return drawn

    def body(self, samples: Samples, row: int, grid: tuple[int, int]) -> np.ndarray | None:
        """(h, w), which patches show the patient; None where all do."""
        return None

    def measures(self, samples: Samples) -> dict[str, np.ndarray]:
        """Plain numbers of the case, by name. A linear model on each is a baseline that the network should beat."""
        return {}
