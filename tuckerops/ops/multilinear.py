"""The general contraction: a core with a different vector on each mode."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.architecture import LIMITS
from tuckerops.ops.multilinear_layer import fused_layer
from tuckerops.ops.precision import FULL, HALF, linear_dtype, without_autocast
from tuckerops.ops.reference import multilinear as reference
from tuckerops.ops.wiring import Axes, FusedOp, Tensors, mapped_first

# With so few outputs the first partial sums are worth keeping, which only the layer's op can do.
_FEW_OUTPUTS = 2
# A vector that is repeated less often saves too little to be worth storing its partial sums.
_LEAST_REPEATS = 4


@without_autocast
def _reference(tensors: Tensors) -> Tensor:
    dtype = tensors[0].dtype
    core, *vectors = [tensor.float() for tensor in tensors] if dtype in HALF else tensors
    return reference.multilinear(core, *vectors).to(dtype)


def _fake(tensors: Tensors) -> Tensor:
    return tensors[0].new_empty((*tensors[1].shape[:-1], tensors[0].shape[0]))


def _fold(op: FusedOp, size: int, axes: Axes, tensors: Tensors) -> tuple[Tensor, int] | None:
    if axes[0] is not None:
        return None
    pairs = zip(tensors[1:], axes[1:], strict=True)
    return op([tensors[0], *[mapped_first(vector, axis, size) for vector, axis in pairs]]), 0


_MULTILINEAR = FusedOp("multilinear", _reference, _fake, fold=_fold)


def multilinear(core: Tensor, *vectors: Tensor) -> Tensor:
    """`y[..., q] = Σ core[q, i1, ..., in] v1[..., i1] ··· vn[..., in]`.

    With one vector this is a linear layer, and with two a bilinear one. Half precision is summed in
    float32, and autocast applies as it does to `nn.Linear`.

    Args:
        core: [o, r1, ..., rn].
        vectors: one for each mode, [..., rk]. Their leading axes broadcast.

    Returns:
        [..., o].
    """
    tensors = _checked(core, vectors)
    batch = vectors[0].shape[:-1]
    for vector in vectors[1:]:
        # Lengths first: a tuple compares its items before them, which would constrain an export.
        if vector.dim() != len(batch) + 1 or vector.shape[:-1] != batch:
            return _broadcast(tensors[0], tensors[1:])
    return _contract(tensors)


def composed_layer(inputs: Tensors, weights: Sequence[Tensor | None]) -> Tensor:
    """A layer on checked inputs that `fused_layer` cannot serve: factors, then `multilinear`."""
    return reference.layer(inputs, weights, multilinear)


def _contract(tensors: Tensors) -> Tensor:
    core, *vectors = tensors
    if len(vectors) > LIMITS["degree"]:
        # The kernels take only so many modes, and two make one with their Kronecker product.
        last = (vectors[-2][..., :, None] * vectors[-1][..., None, :]).flatten(-2)
        return _contract([core.flatten(-2), *vectors[:-2], last])
    if core.shape[0] <= _FEW_OUTPUTS:
        y = fused_layer(vectors, core.shape[1:], [core, *[None] * (len(vectors) + 2)])
        if y is not None:
            return y
    fused = (core.is_cpu or core.is_cuda) and plans.forced.plan != plans.REFERENCE
    fused = fused and 0 < core.numel() <= LIMITS["layer_weights"]
    return _MULTILINEAR(tensors) if fused else _reference(tensors)


def _broadcast(core: Tensor, vectors: Tensors) -> Tensor:
    """Contracts the vectors with the fewest rows first, where that saves repeating much work."""
    batch = broadcast_shape("vectors", vectors)
    shapes = [(1,) * (len(batch) + 1 - vector.dim()) + vector.shape[:-1] for vector in vectors]
    sizes = [_rows(shape) for shape in shapes]
    fewest = sizes.index(min(sizes))
    if not torch.compiler.is_compiling() and math.prod(batch) < _LEAST_REPEATS * sizes[fewest]:
        return _contract([core, *[vector.expand(*batch, -1) for vector in vectors]])
    spans = [[axis for axis, size in enumerate(shape) if size != 1] for shape in shapes]
    first = [k for k in range(len(vectors)) if spans[k] == spans[fewest]]
    later = [k for k in range(len(vectors)) if k not in first]
    rows = [vector.reshape(*shapes[k], vector.shape[-1]) for k, vector in enumerate(vectors)]

    ordered = core.permute(0, *[k + 1 for k in later + first])
    partial = _contract([ordered.flatten(0, len(later)), *[rows[k] for k in first]])
    kept = ordered.shape[: len(later) + 1]
    if not spans[fewest]:
        return multilinear(partial.view(kept), *[rows[k] for k in later]) if later else partial
    for left in range(len(later), 0, -1):
        fibres = partial.unflatten(-1, (kept[:left].numel(), kept[left]))
        partial = torch.einsum("...pi,...i->...p", fibres, rows[later[left - 1]])
    return partial.contiguous()


def _rows(shape: Sequence[int]) -> int:
    # A graph has to serve every batch size, so there only the number of real axes can count.
    if torch.compiler.is_compiling():
        return len([size for size in shape if size != 1])
    return math.prod(shape)


def broadcast_shape(name: str, vectors: Tensors) -> list[int]:
    """The leading axes that the vectors broadcast to. An error calls them by this name."""
    batch = [1] * (max([vector.dim() for vector in vectors]) - 1)
    for k, vector in enumerate(vectors):
        for back in range(1, vector.dim()):
            size = vector.shape[-1 - back]
            if batch[-back] == 1:
                batch[-back] = size
            elif size != 1 and size != batch[-back]:
                raise ValueError(
                    f"the leading axes of {name}[{k}] do not broadcast with those before it: "
                    f"the shapes are {[tuple(each.shape) for each in vectors]}"
                )
    return batch


def _checked(core: Any, vectors: Sequence[Any]) -> list[Tensor]:
    """The core and the vectors, in the dtype that autocast asks for."""
    tensors = [core, *vectors]
    for i, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{_name(i)} must be a torch.Tensor, got {type(tensor).__name__}")
    sizes, device = core.shape, core.device
    if len(sizes) != len(tensors) or not vectors:
        raise ValueError(
            "core must have an output axis, then one for each of at least one vector; "
            f"got shape {tuple(sizes)} and {len(vectors)} vectors"
        )
    if not core.is_meta and torch.is_autocast_enabled(device.type):
        tensors = [each.to(linear_dtype(each)) for each in tensors]
    dtype = tensors[0].dtype
    if dtype not in FULL and dtype not in HALF:
        raise TypeError(f"core must be a real floating-point tensor, got {dtype}")
    for i in range(1, len(tensors)):
        vector = tensors[i]
        if vector.dim() == 0 or vector.shape[-1] != sizes[i]:
            raise ValueError(
                f"{_name(i)} must have {sizes[i]} features in its last dimension, as the core has "
                f"shape {tuple(sizes)}; got shape {tuple(vector.shape)}"
            )
        if vector.device != device:
            raise ValueError(f"{_name(i)} is on {vector.device} but the core is on {device}")
        if vector.dtype != dtype:
            raise TypeError(
                f"{_name(i)} is {vector.dtype} but the core is {dtype}; convert one with .to()"
            )
    return tensors


def _name(position: int) -> str:
    return f"vectors[{position - 1}]" if position else "core"
