"""A connectivity matrix as one token for each brain region."""

from collections.abc import Iterable

import torch
from timm.layers import LayerScale
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.errors import UserError
from dcmm_monai.networks.encoders import BlockEncoder, EncoderOptions
from dcmm_monai.networks.layers import ALL_TOKENS, StackedLinear, Trace, new_block


class RegionEncoder(BlockEncoder):
    """A region's token is a linear map of its row, with weights of its own, and the class token is their mean.

    So the network holds logistic regression on the edges, and starts near it. A region that is left out has no token,
    and its connections are gone from every other row too.
    """

    mean: Tensor
    spread: Tensor
    head_std = 0.15

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__()
        count, self.dim, self.num_heads = options.size[0], options.dim or 16, options.num_heads or 2
        self.grid = (count, 1)
        self.row_embed = StackedLinear(count, count, self.dim, std=0)
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + count, self.dim).normal_(std=0.02))
        self.blocks = nn.ModuleList(new_block(self.dim, self.num_heads, 2) for _ in range(options.depth or 1))
        for block in self.blocks:
            block.ls1, block.ls2 = LayerScale(self.dim, 0.1), LayerScale(self.dim, 0.1)
        self.norm = nn.Identity()
        self.register_buffer("mean", torch.zeros(count, count))
        self.register_buffer("spread", torch.ones(()))

    def prepare(self, images: Iterable[Tensor]) -> None:
        matrices = torch.stack([image[0] for image in images])
        self.mean.copy_(matrices.mean(0))
        self.spread.copy_((matrices - self.mean).std().clamp_min(1e-6))

    def embed(self, pixels: Tensor, keep: Tensor | None) -> Tensor:
        rows = (pixels[:, 0] - self.mean) / self.spread
        if keep is not None:
            rows = rows * rows.new_zeros(rows.shape[:2]).scatter_(1, keep, self.grid[0] / keep.shape[1])[:, None]
        tokens = self.row_embed(rows.transpose(0, 1)).transpose(0, 1)
        return self.kept(F.pad(tokens, (0, 0, 1, 0)) + self.pos_embed, keep)

    def rest(self, tokens: Tensor, trace: Trace, rows: slice) -> Tensor:
        tokens = super().rest(tokens, trace, ALL_TOKENS)
        return torch.cat([tokens.mean(1, keepdim=True), tokens[:, 1:]], 1)[:, rows]

    def traits(self, pixels: Tensor) -> Tensor:
        """Regions are alike that are usually connected alike, so that a community is a network of them."""
        return (2 * F.normalize(self.mean - self.mean.mean(0), dim=1)).expand(len(pixels), -1, -1)

    def load_pretrained(self, source: str) -> None:
        raise UserError("a matrix's regions have no pretrained weights: give --pretrained random")
