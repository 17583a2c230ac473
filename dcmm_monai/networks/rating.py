"""What both forms of HierViT share: their input, their decoder, and the training cases that they remember."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import ATTENTION, MASK, Network, Output
from dcmm_monai.networks.decoder import Decoder
from dcmm_monai.networks.layers import Trace


@dataclass
class Remembered:
    """The n training cases with which a sample is compared in one attribute.

    Attributes:
        values, scores: (n,) and (n, width), their true ratings as in `Truth`. A value of −1 is no case.
        crops: (n, channels, H, W) uint8, and `side_mm` (n,) their sides; 0 where the input has no size.
        rows: (n,), their zero-based rows in the `splits.csv` of the run that chose them.
        patients: (n,), a number that cases of one patient share.
        targets: (n, width), the first target's encoded votes, if they were kept; NaN where it had none.
    """

    values: Tensor
    scores: Tensor
    crops: Tensor
    side_mm: Tensor
    rows: Tensor
    patients: Tensor
    targets: Tensor | None = None


class RatingNetwork(Network):
    """It rates attributes, and derives the targets from them. It takes the arguments of `Network`, and these.

    Args:
        decoder_depth, decoder_detail: see `Decoder`; a depth of None for no decoder.
        mlp_ratio: of the blocks that follow the encoder.
        prototype_inference: whether ratings come from the nearest training cases, not from the heads.
    """

    target_parts: tuple[str, ...]  # the modules that can learn without moving any rating

    def __init__(
        self,
        *labels: Any,
        mlp_ratio: float = 2.0,
        decoder_depth: int | None = None,
        decoder_detail: int = 0,
        prototype_inference: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*labels, **options)
        self.attribute_widths, self.mlp_ratio = self.widths[self.targets :], mlp_ratio
        self.prototype_inference, self.has_prototypes = prototype_inference, bool(self.attribute_widths)
        if prototype_inference and not self.has_prototypes:
            raise UserError("prototype_inference needs attributes, and this task has none")
        self.decoder = None
        if decoder_depth is not None:
            self.decoder = Decoder(
                self.encoder, self.options.size, self.channels, mlp_ratio, decoder_depth, decoder_detail
            )

    @abstractmethod
    def rate(self, images: Tensor, tokens: Tensor, wanted: Collection[str], trace: Trace) -> Output:
        """All of `Output` that follows from the encoder's `tokens`, but for the mask and the attention."""

    @abstractmethod
    def remembered(self, attribute: int) -> Remembered: ...

    @abstractmethod
    def distances(self, attribute: int, features: Tensor) -> Tensor:
        """(B, n), from samples' `attribute_features` to each of `remembered`."""

    def look(self, images: Tensor, wanted: Collection[str], keep: Tensor | None, features: Tensor | None) -> Output:
        trace = Trace(ATTENTION in wanted)
        tokens = self.tokens(images, keep, features, trace)
        output = self.rate(images, tokens, wanted, trace)
        if trace.maps:
            output.attention = trace.attention(len(images), self.encoder.grid)
        if self.decoder is not None and MASK in wanted and keep is None:
            output.mask = self.decoder(tokens, self.pixels(images))
        return output


def head(dim: int, width: int) -> nn.Linear:
    layer = nn.Linear(dim, width)
    nn.init.normal_(layer.weight, std=0.005)
    nn.init.constant_(layer.bias, 0.5 if width == 1 else 0.0)
    return layer
