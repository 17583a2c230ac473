"""The plain classifier, on which DCMM-Transformer and SBM-Transformer are built."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

from torch import Tensor, nn

from dcmm_monai.errors import UserError
from dcmm_monai.networks.base import ATTENTION, Network, Output
from dcmm_monai.networks.encoders import BlockEncoder
from dcmm_monai.networks.layers import CLASS_TOKEN, Attention, Block, Trace, in_float32


class ViT(Network):
    """Any encoder, with a linear head on its class token."""

    def __init__(self, *labels: Any, **options: Any) -> None:
        super().__init__(*labels, **options)
        self.target_head = nn.Linear(self.encoder.dim, self.label_width)
        nn.init.normal_(self.target_head.weight, std=self.encoder.head_std)

    def replace_attention(self, blocks: Sequence[int], make: Callable[[Attention], Attention]) -> None:
        if not isinstance(encoder := self.encoder, BlockEncoder):
            raise UserError(
                f"{type(self).__name__} changes a ViT's attention, and {self.options.architecture} is no ViT. "
                f"Give a ViT's weights, or train this model as a --baseline."
            )
        depth = len(encoder.blocks)
        for index in blocks:
            if not -depth <= index < depth:
                raise UserError(f"blocks names block {index}, but the network has {depth} (from 0, or back from −1)")
            block = cast(Block, encoder.blocks[index])
            block.attn, encoder.fixed = make(block.attn), min(encoder.fixed, index % depth)

    def look(self, images: Tensor, wanted: Collection[str], keep: Tensor | None, features: Tensor | None) -> Output:
        return self.traced(images, wanted, keep, features)[0]

    def traced(
        self, images: Tensor, wanted: Collection[str], keep: Tensor | None, features: Tensor | None
    ) -> tuple[Output, Trace]:
        trace = Trace(ATTENTION in wanted)
        token = self.tokens(images, keep, features, trace, CLASS_TOKEN)[:, 0]
        embedding = cast(Tensor, trace.before_last)[:, self.encoder.prefix :].mean(1)
        attention = trace.attention(images.shape[0], self.encoder.grid) if trace.maps else None
        return Output(in_float32(self.target_head, token), embedding, attention=attention), trace
