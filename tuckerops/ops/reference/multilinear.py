"""A core contracted with one vector on each mode, and the layers that are built on that."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def multilinear(core: Tensor, *vectors: Tensor) -> Tensor:
    """core [o, r1, ..., rn] and vectors [..., rk] of one leading shape give [..., o]."""
    *earlier, last = vectors
    partial = last @ core.flatten(0, -2).T
    for mode in reversed(range(len(earlier))):
        fibres = partial.unflatten(-1, (math.prod(core.shape[: mode + 1]), core.shape[mode + 1]))
        partial = (fibres * earlier[mode][..., None, :]).sum(-1)
    return partial


def layer(
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor | None],
    contract: Callable[..., Tensor] = multilinear,
) -> Tensor:
    """`weights` are the core, the output's factor, each input's factor and the bias, or None."""
    core, output, *factors, bias = weights
    pairs = zip(inputs, factors, strict=True)
    vectors = [x if factor is None else x @ factor for x, factor in pairs]
    y = math.prod(vectors[1:], start=vectors[0]) if core is None else contract(core, *vectors)
    if output is not None:
        return torch.nn.functional.linear(y, output, bias)
    return y if bias is None else y + bias.to(y.dtype)
