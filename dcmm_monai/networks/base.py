"""What the trainer, the predictor and the exports may ask of any network."""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dcmm_monai.networks.calibration import Calibration
from dcmm_monai.networks.familiarity import Familiarity


@dataclass
class Output:
    """Everything that one pass gives. B samples, A attributes, a grid of h × w patches, L communities.

    Attributes:
        scores: (B, sum of `widths`). For each label, target first: a rating scaled to 0–1, or logits.
        embedding: (B, D), the encoder's mean patch token.
        prototype_scores: like `scores`, by prototype inference.
        intervened_target: (B, width), the target's score in training, with some attributes corrected.
        mask: (B, 1, H, W) logits.
        attribute_tokens: (B, A, N + 1, D), each attribute's token map and rating: see `as_branch`.
        attention: (B, maps, h, w), where the class token looks: one map for each attribute, otherwise one.
        memberships: (B, heads, h, w, L), π of the last block that has communities.
        degrees: (B, heads, h, w), θ of that block.
        block_matrix: (heads, L, L), B of that block.
        penalties: weighted terms that the network adds to the loss, by name.
        statistics: scalars that every run logs, by name.
    """

    scores: Tensor
    embedding: Tensor
    prototype_scores: Tensor | None = None
    intervened_target: Tensor | None = None
    mask: Tensor | None = None
    attribute_tokens: Tensor | None = None
    attention: Tensor | None = None
    memberships: Tensor | None = None
    degrees: Tensor | None = None
    block_matrix: Tensor | None = None
    penalties: dict[str, Tensor] = field(default_factory=dict)
    statistics: dict[str, Tensor] = field(default_factory=dict)


class Network(nn.Module, ABC):
    """A classifier whose state dict holds all that a trained model needs. Constructors download nothing.

    Args:
        num_values: how many ratings or classes each label has, target first. Training sets it from the task.
        ordinal: whether each label is a scale. Training sets it from the task.
        embedding_size: D of `Output.embedding`.

    A subclass sets `input_shape`, (C, H, W), which the exports trace it with.
    """

    prototype_inference = False
    input_shape: tuple[int, int, int]

    def __init__(self, num_values: Sequence[int], ordinal: Sequence[bool], embedding_size: int) -> None:
        super().__init__()
        self.num_values, self.ordinal = list(num_values), list(ordinal)
        self.widths = [1 if is_scale else count for count, is_scale in zip(num_values, ordinal, strict=True)]
        self.calibration = Calibration(self.widths)
        self.familiarity = Familiarity(embedding_size)

    @abstractmethod
    def analyse(self, images: Tensor, maps: bool = False) -> Output:
        """Score `images` (B, C, H, W). Attention and community maps cost extra, and come only with `maps`."""

    @abstractmethod
    def load_pretrained(self, source: str) -> None:
        """Start the encoder from a hub name or a local file."""

    def learn(self, images: Tensor, values: Tensor) -> Output:
        """The pass of a training step, which may use the labels' true `values` (B, labels), −1 where unknown."""
        return self.analyse(images)

    def forward(self, images: Tensor) -> Tensor:
        """One tensor in and one out, as MONAI's verification and export commands need."""
        return self.answer(self.analyse(images))

    def answer(self, output: Output) -> Tensor:
        """The scores that count: the prototypes' under `prototype_inference`, otherwise the heads'."""
        by_prototypes = output.prototype_scores if self.prototype_inference else None
        return output.scores if by_prototypes is None else by_prototypes

    def __prepare_scriptable__(self) -> nn.Module:
        """What `torch.jit.script`, and so MONAI's `ckpt_export`, compiles: a trace of `forward` with any batch size.

        Freezing drops all that the scores do not need, the prototypes' crops and sources among it.
        """
        images = torch.ones(2, *self.input_shape, device=self.calibration.slope.device)
        with torch.no_grad():
            frozen = torch.jit.freeze(torch.jit.trace(self.eval(), images, check_trace=False))
        # The compiler takes a frozen graph only as part of a plain module, and only once it has been read back.
        return _Frozen(torch.jit.load(io.BytesIO(frozen.save_to_buffer())))


class _Frozen(nn.Module):
    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, images: Tensor) -> Tensor:
        return self.graph(images)
