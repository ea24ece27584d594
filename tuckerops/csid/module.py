"""The CSID model as a trainable module."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tuckerops.ops.csid import first_rows, products


class CSID(nn.Module):
    """`y = bias + output @ Π_n A_n(x_n)`, from x [..., inputs] to [..., out_features].

    A_n(x) is linear between levels and constant past the outer ones. At NaN it is the average of
    the levels' rows, weighted by the buffer `shares`, which starts uniform.

    Args:
        levels: for each input, its increasing levels, or a number I that stands for 0, ..., I - 1.
        rank: the number of rank-one terms.
        interpolate: if false, a value takes the row of the nearest level.
    """

    knots: Tensor  # [inputs, most levels + 1], padded with infinity
    sizes: Tensor  # [inputs]
    offsets: Tensor  # [inputs]: each factor's first row, once the average rows are in the table
    owner: Tensor  # [rows]: the input of each row of `factors`
    layout: Tensor  # puts each average row after its factor
    shares: Tensor  # [rows]

    def __init__(
        self,
        levels: Sequence[Any],
        rank: int,
        out_features: int = 1,
        *,
        interpolate: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, value in (("rank", rank), ("out_features", out_features)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"{name} must be a positive integer, got {value!r}")
        grids = _checked_levels(levels)
        self.levels = [len(grid) for grid in grids]
        self.in_features, self.rank, self.out_features = len(grids), rank, out_features
        self.interpolate = interpolate
        real: dict[str, Any] = {"device": device, "dtype": dtype or torch.get_default_dtype()}
        self.factors = nn.Parameter(torch.empty(sum(self.levels), rank, **real))
        self.output = nn.Parameter(torch.empty(out_features, rank, **real))
        self.bias = nn.Parameter(torch.empty(out_features, **real))
        width, sizes, inputs = max(self.levels) + 1, np.array(self.levels), np.arange(len(grids))
        knots = np.stack([np.append(grid, [np.inf] * (width - len(grid))) for grid in grids])
        self.register_buffer("knots", torch.tensor(knots, **real))
        self.register_buffer("shares", torch.tensor(np.repeat(1 / sizes, sizes), **real))
        owner = np.repeat(inputs, sizes)
        layout = np.argsort(np.append(owner, inputs), kind="stable")
        indices = {
            "sizes": sizes,
            "offsets": first_rows(self.levels)[:-1],
            "owner": owner,
            "layout": layout,
        }
        for name, values in indices.items():
            self.register_buffer(name, torch.tensor(values, device=device), persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Factors start near 1, so that the product of any number of them is near 1 too."""
        nn.init.normal_(self.factors, 1, 0.3 / math.sqrt(self.in_features))
        nn.init.normal_(self.output, 0, 1 / math.sqrt(self.rank))
        with torch.no_grad():
            self.bias.copy_(-self.output.sum(dim=1))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 0 or x.shape[-1] != self.in_features:
            raise ValueError(
                f"x must have {self.in_features} features in its last dimension, "
                f"got shape {tuple(x.shape)}"
            )
        index, fraction = self._locate(x.reshape(-1, self.in_features).to(self.knots.dtype))
        averages = self.factors.new_zeros(self.in_features, self.rank)
        averages = averages.index_add(0, self.owner, self.shares[:, None] * self.factors)
        table = torch.cat([self.factors, averages])[self.layout]
        y = nn.functional.linear(products(table, index, fraction), self.output, self.bias)
        return y.reshape(*x.shape[:-1], self.out_features)

    def _locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        missing = x.isnan()
        last = self.knots.gather(1, self.sizes[:, None] - 1)[:, 0]
        x = torch.where(missing, last, x).clamp(self.knots[:, 0], last)
        level = torch.searchsorted(self.knots, x.detach().T.contiguous(), right=True) - 1
        below, above = self.knots.gather(1, level).T, self.knots.gather(1, level + 1).T
        fraction = (x - below) / (above - below)
        index = self.offsets + torch.where(missing, self.sizes, level.T)
        return index, fraction if self.interpolate else fraction.round()

    def curves(self) -> tuple[Tensor, ...]:
        """Each input's factor [levels, rank], as a view of `factors`."""
        return self.factors.split(self.levels)

    def roughness(self, difference: int = 1) -> Tensor:
        """[inputs]: ‖T A_n‖² for the first or second difference T, to add to a loss."""
        if difference not in (1, 2):
            raise ValueError(f"difference must be 1 or 2, got {difference!r}")
        steps = self.factors.diff(n=difference, dim=0).square().sum(dim=1)
        owner = self.owner[difference:]
        inside = torch.where(owner == self.owner[:-difference], steps, 0)
        return steps.new_zeros(self.in_features).index_add(0, owner, inside)

    def extra_repr(self) -> str:
        return f"levels={self.levels}, rank={self.rank}, out_features={self.out_features}"


def _checked_levels(levels: Sequence[Any]) -> list[np.ndarray]:
    if not hasattr(levels, "__len__") or len(levels) == 0:
        raise ValueError(f"levels must have an entry for each input, got {levels!r}")
    grids = [
        np.arange(given, dtype=float)
        if isinstance(given, int | np.integer)
        else torch.as_tensor(given, dtype=torch.float64, device="cpu").numpy(force=True)
        for given in levels
    ]
    for index, grid in enumerate(grids):
        if (
            grid.ndim != 1
            or not grid.size
            or not np.isfinite(grid).all()
            or (np.diff(grid) <= 0).any()
        ):
            raise ValueError(f"levels[{index}] must be a positive integer or increasing numbers")
    return grids
