"""A whole multilinear layer as one CPU op: its factors, its core or CP product, and its bias.

A layer's `weights` are the core, the output's factor, each input's factor and the bias, with None
for those that it lacks. The op takes the inputs and then the weights that are there, whose bits
are set in `slots`.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tuckerops import _C
from tuckerops.ops import plans
from tuckerops.ops.architecture import LIMITS
from tuckerops.ops.precision import HALF, linear_dtype, without_autocast
from tuckerops.ops.reference import multilinear as reference
from tuckerops.ops.wiring import Axes, FusedOp, Tensors, kept_like, mapped_first, needs_gradient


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


def operands(inputs: Tensors, weights: Sequence[Tensor | None]) -> tuple[list[Tensor], int] | None:
    """The op's tensors and slots, or None if it cannot serve this call.

    The caller has checked that the sizes, devices and dtypes agree.
    """
    first = inputs[0]
    if not first.is_cpu or plans.forced.plan == plans.REFERENCE or len(inputs) > LIMITS["degree"]:
        return None
    batch = first.shape[:-1]
    for x in inputs[1:]:
        if x.shape[:-1] != batch:
            return None
    tensors, slots = [*inputs], 0
    for slot, weight in enumerate(weights):
        if weight is not None:
            if not 0 < weight.numel() <= LIMITS["layer_weights"]:
                return None
            tensors.append(weight)
            slots |= 1 << slot
    dtype = linear_dtype(first)
    return [each if each.dtype == dtype else each.to(dtype) for each in tensors], slots


def fused_layer(inputs: Tensors, weights: Sequence[Tensor | None]) -> Tensor | None:
    """The layer's output, or None if `operands` says so."""
    found = operands(inputs, weights)
    if found is None:
        return None
    tensors, slots = found
    return _LAYER(tensors, len(inputs), slots, needs_gradient(tensors))[0]
