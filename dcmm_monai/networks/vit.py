"""The ViT classifier on which DCMM-Transformer and SBM-Transformer are built."""

from collections.abc import Callable, Sequence
from typing import cast

from torch import Tensor, nn

from dcmm_monai.errors import UserError
from dcmm_monai.networks.attention import Attention, Trace
from dcmm_monai.networks.base import Network, Output
from dcmm_monai.networks.block import ALL_TOKENS, CLASS_TOKEN, Block
from dcmm_monai.networks.encoder import Encoder


class ViT(Network):
    """timm's ViT on pixels in 0–1. Its last block computes the class token alone."""

    def __init__(
        self,
        num_values: Sequence[int],
        ordinal: Sequence[bool],
        img_size: int = 224,
        patch_size: int = 16,
        in_channels: int = 3,
        dim: int = 384,
        depth: int = 12,
        num_heads: int = 6,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__(num_values, ordinal, dim)
        self.input_shape = (in_channels, img_size, img_size)
        self.encoder = Encoder(img_size, patch_size, in_channels, dim, depth, num_heads, drop_path)
        self.target_head = nn.Linear(dim, sum(self.widths))
        nn.init.normal_(self.target_head.weight, std=0.005)

    def load_pretrained(self, source: str) -> None:
        self.encoder.load_pretrained(source, own=("community_",))

    def replace_attention(self, blocks: Sequence[int], make: Callable[[int, int], Attention]) -> None:
        """`make` gets the width and the number of heads."""
        depth = len(self.encoder.blocks)
        for index in blocks:
            if not -depth <= index < depth:
                raise UserError(f"blocks names block {index}, but the network has {depth} (from 0, or back from −1)")
            block = cast(Block, self.encoder.blocks[index])
            block.attn = make(self.target_head.in_features, block.attn.num_heads)

    def analyse(self, images: Tensor, maps: bool = False) -> Output:
        return self.traced(images, maps)[0]

    def traced(self, images: Tensor, maps: bool) -> tuple[Output, Trace]:
        trace = Trace(maps)
        *early, last = self.encoder.blocks
        tokens = self.encoder.embed(images)
        for block in early:
            tokens = block(tokens, ALL_TOKENS, trace)
        scores = self.target_head(self.encoder.norm(last(tokens, CLASS_TOKEN, trace))[:, 0]).float()
        embedding = tokens[:, 1:].detach().mean(1)
        return Output(scores, embedding, attention=trace.class_map(self.encoder.grid)), trace
