"""A whole multilinear layer as one CPU op: its factors, its core or CP product, and its bias.

A layer's `weights` are the core, the output's factor, each input's factor and the bias, with None
for those that it lacks. The op takes the inputs and then the weights that are there, whose bits
are set in `slots`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tuckerops import _C
from tuckerops.ops import plans
from tuckerops.ops.architecture import LIMITS
from tuckerops.ops.precision import FULL, HALF, linear_dtype, without_autocast
from tuckerops.ops.reference import multilinear as reference
from tuckerops.ops.wiring import Axes, FusedOp, Tensors, kept_like, mapped_first, needs_gradient

_MOST_MODES, _MOST_WEIGHTS = LIMITS["degree"], LIMITS["layer_weights"]


@without_autocast
def _reference(tensors: Tensors, modes: int, slots: int, keeps: bool) -> tuple[Tensor, Tensor]:
    dtype = tensors[0].dtype
    wide = [tensor.float() for tensor in tensors] if dtype in HALF else tensors
    given = iter(wide[modes:])
    weights = [next(given) if slots >> slot & 1 else None for slot in range(modes + 3)]
    return reference.layer(wide[:modes], weights).to(dtype), wide[0].new_empty(0)


def _fake(tensors: Tensors, modes: int, slots: int, keeps: bool) -> tuple[Tensor, Tensor]:
    x, weights = tensors[0], tensors[modes:]
    outputs = weights[1 if slots & 3 == 3 else 0].shape[0]
    rows = 0
    if keeps:
        rows = _C.layer_kept_rows([list(map(int, each.shape)) for each in weights], modes, slots)
    return x.new_empty((*x.shape[:-1], outputs)), kept_like(x, rows)


def _fold(op: FusedOp, size: int, axes: Axes, tensors: Tensors, modes: int, *options: Any) -> Any:
    if any(axis is not None for axis in axes[modes:]):
        return None
    inputs = [mapped_first(tensors[k], axes[k], size) for k in range(modes)]
    return op([*inputs, *tensors[modes:]], modes, *options), (0, None)


_LAYER = FusedOp("multilinear_layer", _reference, _fake, fold=_fold)


def operands(
    inputs: Sequence[Any], features: Sequence[int], weights: Sequence[Tensor | None]
) -> tuple[list[Tensor], int] | None:
    """The op's tensors and slots, or None if it cannot serve this call.

    That includes every wrong input, so a layer needs its slower checks only after a None.
    """
    if len(inputs) != len(features) or len(inputs) > _MOST_MODES:
        return None
    if plans.forced.plan == plans.REFERENCE or not isinstance(inputs[0], Tensor):
        return None
    *batch, _ = inputs[0].shape or (0,)
    for x, size in zip(inputs, features, strict=True):
        if not isinstance(x, Tensor) or x.dim() != len(batch) + 1 or x.shape != (*batch, size):
            return None
    tensors, slots = [*inputs], 0
    for slot, weight in enumerate(weights):
        if weight is not None:
            if not 0 < weight.numel() <= _MOST_WEIGHTS:
                return None
            tensors.append(weight)
            slots |= 1 << slot
    if torch.is_autocast_enabled("cpu") and tensors[0].is_cpu:
        tensors = [each.to(linear_dtype(each)) for each in tensors]
    dtype = tensors[0].dtype
    for each in tensors:
        if each.dtype != dtype or not each.is_cpu:
            return None
    return (tensors, slots) if dtype in FULL or dtype in HALF else None


def fused_layer(
    inputs: Sequence[Any], features: Sequence[int], weights: Sequence[Tensor | None]
) -> Tensor | None:
    """The layer's output, or None if `operands` says so."""
    found = operands(inputs, features, weights)
    if found is None:
        return None
    tensors, slots = found
    return _LAYER(tensors, len(inputs), slots, needs_gradient(tensors))[0]
