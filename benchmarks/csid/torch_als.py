"""The peer of the sweep kernel: alternating least squares in vectorised PyTorch.

It has the kernel's own economies. Samples are sorted by level once, a level's normal equations are
one matrix product, and the other modes' product comes from the full one by a division.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class Mode:
    def __init__(self, position: Tensor, y: Tensor, levels: int) -> None:
        self.level = position.long()
        t = position - self.level
        self.interpolate = bool(t.any())
        self.pairs = torch.stack([self.level, (self.level + 1).clamp(max=levels - 1)], dim=1)
        self.weights = torch.stack([1 - t, t], dim=1)
        self.order = self.level.argsort(stable=True)
        self.counts = self.level.bincount(minlength=levels).tolist()
        self.sorted_weights = self.weights[self.order, :, None]
        self.targets = y[self.order].split(self.counts)

    def rows(self, factor: Tensor) -> Tensor:
        if self.interpolate:
            return embedding_bag(self.pairs, factor, mode="sum", per_sample_weights=self.weights)
        return factor.index_select(0, self.level)

    def normal_equations(self, others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each level's diagonal block, its block with the next level, and its right side."""
        rank, q = others.shape[1], others.index_select(0, self.order)
        if self.interpolate:
            q = (self.sorted_weights * q[:, None]).flatten(1)
        parts = q.split(self.counts)
        grams = torch.stack([part.T @ part for part in parts])
        sides = torch.stack([y @ part for y, part in zip(self.targets, parts, strict=True)])
        if not self.interpolate:
            return grams, torch.zeros_like(grams), sides
        grams[1:, :rank, :rank] += grams[:-1, rank:, rank:]
        sides[1:, :rank] += sides[:-1, rank:]
        return grams[:, :rank, :rank], grams[:, :rank, rank:], sides[:, :rank]


def _whole_mode(diagonal: Tensor, beside: Tensor, sides: Tensor) -> Tensor:
    """Block-tridiagonal elimination."""
    rank, both = sides.shape[1], torch.cat([beside, sides[..., None]], dim=2)
    for i in range(len(sides)):
        if i:
            carried = beside[i - 1].T @ both[i - 1]
            diagonal[i] -= carried[:, :rank]
            sides[i] -= carried[:, rank]
            both[i, :, rank] = sides[i]
        both[i] = torch.linalg.solve(diagonal[i], both[i])
    for i in range(len(sides) - 2, -1, -1):
        both[i, :, rank] -= both[i, :, :rank] @ both[i + 1, :, rank]
    return both[..., rank].contiguous()


def _row_by_row(diagonal: Tensor, sides: Tensor, factor: Tensor, smooth: float) -> Tensor:
    """The paper's update, with each row seeing the new value of the one before."""
    sides[:-1] += smooth * factor[1:]
    inverse = torch.linalg.inv(diagonal)
    factor = (inverse @ sides[..., None])[..., 0]
    for i in range(1, len(factor)):
        factor[i].addmv_(inverse[i], factor[i - 1], alpha=smooth)
    return factor


def sweep(
    modes: list[Mode], factors: list[Tensor], product: Tensor, ridge: float, smooth: float
) -> None:
    """Updates `factors` and `product` in place, with first differences for smoothing."""
    for index, (mode, factor) in enumerate(zip(modes, factors, strict=True)):
        diagonal, beside, sides = mode.normal_equations(product.div_(mode.rows(factor)))
        diagonal.diagonal(dim1=1, dim2=2).add_(ridge)
        diagonal[1:].diagonal(dim1=1, dim2=2).add_(smooth)
        diagonal[:-1].diagonal(dim1=1, dim2=2).add_(smooth)
        if any(each.interpolate for each in modes):
            beside.diagonal(dim1=1, dim2=2).sub_(smooth)
            factors[index] = _whole_mode(diagonal, beside, sides)
        else:
            factors[index] = _row_by_row(diagonal, sides, factor, smooth)
        product.mul_(mode.rows(factors[index]))
