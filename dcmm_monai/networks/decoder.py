"""HierViT's optional decoder, from the encoder's tokens to a mask."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.networks.encoders import Encoder
from dcmm_monai.networks.layers import new_block


class Decoder(nn.Module):
    """Transformer blocks and a linear pixel head.

    With `detail` channels, two small convolutions then lay the outline along the image's own edges.
    """

    def __init__(
        self, encoder: Encoder, size: tuple[int, int], channels: int, mlp_ratio: float, depth: int, detail: int
    ) -> None:
        super().__init__()
        dim, num_heads, patch_size = encoder.dim, encoder.num_heads, -(-size[0] // encoder.grid[0])
        self.patch_size, self.grid, self.prefix = patch_size, encoder.grid, encoder.prefix
        self.resized = size != tuple(patch_size * count for count in self.grid)
        self.blocks = nn.Sequential(*(new_block(dim, num_heads, mlp_ratio) for _ in range(depth)))
        self.norm = nn.LayerNorm(dim, eps=1e-6)
        coarse = 4 if detail else 1
        self.head = nn.Linear(dim, coarse * patch_size**2)
        self.detail = (
            nn.Sequential(
                nn.Conv2d(coarse + channels, detail, 3, padding=1), nn.ReLU(), nn.Conv2d(detail, 1, 3, padding=1)
            )
            if detail
            else None
        )

    def forward(self, tokens: Tensor, pixels: Tensor) -> Tensor:
        """Tokens (B, N, D) and pixels in 0–1 (B, C, H, W) to logits (B, 1, H, W)."""
        patches = self.head(self.norm(self.blocks(tokens))[:, self.prefix :]).transpose(1, 2)
        coarse = F.pixel_shuffle(patches.unflatten(2, self.grid), self.patch_size)
        if self.resized:
            coarse = F.interpolate(coarse, pixels.shape[2:], mode="bilinear")
        if self.detail is None:
            return coarse.float()
        features = torch.cat([coarse, (8 * pixels - 4).to(coarse.dtype)], 1)
        return coarse[:, :1].float() + 4 * self.detail(features.contiguous(memory_format=torch.channels_last)).float()
