"""A core contracted with one vector on each mode."""

from collections.abc import Sequence

from torch import Tensor


def multilinear(core: Tensor, vectors: Sequence[Tensor]) -> Tensor:
    """core [o, r1, ..., rn] and vectors [..., rk] of one leading shape give [..., o]."""
    *earlier, last = vectors
    partial = last @ core.flatten(0, -2).T
    for mode in reversed(range(len(earlier))):
        fibres = partial.unflatten(-1, (core.shape[: mode + 1].numel(), core.shape[mode + 1]))
        partial = (fibres * earlier[mode][..., None, :]).sum(-1)
    return partial
