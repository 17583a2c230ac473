"""The terms of a result that is a sum."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn


class Curves(nn.Module):
    """One term for each input: a value for each of its classes, or a piecewise-linear curve over its range.

    The inputs stand side by side, (n, sum of `widths`): class probabilities, or one number in 0–1. NaN is an input
    that is not known. Its term is 0, which is also that of the typical case.

    Args:
        knots: each input's classes, or the evenly spaced points of its curve.
        orders: for each input, knots whose values must move in `direction` from one to the next.
        direction: +1, −1 or 0 for each of the first outputs. Any further ones are free.
    """

    typical: Tensor
    places: Tensor
    owners: Tensor
    climbs: Tensor

    def __init__(
        self,
        knots: Sequence[int],
        widths: Sequence[int],
        outputs: int,
        orders: Sequence[Sequence[int]] = (),
        direction: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.knots, self.widths, self.orders, self.direction = list(knots), list(widths), list(orders), list(direction)
        self.columns = [
            end - width + (knot if width > 1 else 0)
            for count, width, end in zip(knots, widths, accumulate(widths), strict=True)
            for knot in range(count)
        ]
        # A class's probability is the hat function that rises from 0 to 1.
        places = [(k, n - 1) if w == 1 else (1, 1) for n, w in zip(knots, widths, strict=True) for k in range(n)]
        climbs = torch.zeros(sum(knots), sum(knots))
        for start, order in zip(accumulate([0, *knots]), orders, strict=False):
            for rank, knot in enumerate(order):
                climbs[start + knot, [start + lower for lower in order[: rank + 1]]] = 1
        self.values = nn.Parameter(torch.full((sum(knots), outputs), 0.005))
        self.register_buffer("typical", torch.zeros(sum(knots)))
        self.register_buffer("places", torch.tensor(places, dtype=torch.float32).T.contiguous())
        self.register_buffer("owners", torch.block_diag(*(torch.ones(1, count) for count in knots)))
        self.register_buffer("climbs", climbs)

    def forward(self, inputs: Tensor) -> Tensor:
        """(n, inputs, outputs)."""
        with torch.autocast(inputs.device.type, enabled=False):
            return ((self.basis(inputs) - self.typical).nan_to_num()[:, None] * self.owners) @ self.table()

    def basis(self, inputs: Tensor) -> Tensor:
        """(n, knots): each knot's share in its input's term."""
        place, steps = self.places.unbind()
        return (1 - (inputs[:, self.columns].clamp(0, 1) * steps - place).abs()).clamp_min(0)

    def table(self) -> Tensor:
        """(knots, outputs). Along an order, each value is the one before it plus a step of the right sign."""
        ordered, count = self.climbs.diagonal()[:, None] > 0, len(self.direction)
        held = self.climbs @ self.values[:, :count].abs() * self.values.new_tensor(self.direction)
        return torch.cat([torch.where(ordered, held, self.values[:, :count]), self.values[:, count:]], 1)

    def roughness(self) -> Tensor:
        """The sum of the squared steps from each value of an input to its next."""
        return (self.table().diff(dim=0).square().sum(1) * (self.owners[:, 1:] * self.owners[:, :-1]).sum(0)).sum()

    @torch.no_grad()
    def centre(self, inputs: Tensor) -> Tensor:
        """Make the mean of these cases typical. Returns (outputs,), what the terms then no longer add."""
        typical = self.basis(inputs).nanmean(0).nan_to_num()
        moved = (typical - self.typical) @ self.table()
        self.typical.copy_(typical)
        return moved
