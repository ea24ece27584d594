"""The contraction on CUDA, for a stack of cores with the batch last.

`core` is [cores, o, r1, ..., rn], `vectors` [cores, r1 + ... + rn, samples] has each mode's rows in
turn, and the result and its `gradient` are [cores, o, samples]. A TuckerNet's matrix product gives
that layout, and `multilinear` copies its inputs into it.
"""

import torch
from torch import Tensor

from tuckerops.ops.precision import without_autocast
from tuckerops.ops.wide_cuda import cublas, tiling
from tuckerops.ops.wide_cuda.library import define
from tuckerops.ops.wiring import Tensors

_ALIGNMENT = 16  # samples, so that every row can be read in whole vectors


def _contracted(core: Tensor, vectors: Tensor) -> Tensor:
    backend = tiling if tiling.suits(core) else cublas
    return backend.partials(core, vectors, None, (0,))[0]


def _gradients(core: Tensor, vectors: Tensor, gradient: Tensor, wanted: int) -> list[Tensor]:
    """For the core if bit 0 is set, then for each vector k whose bit k is."""
    backend = tiling if tiling.suits(core) else cublas
    axes = tuple(k for k in range(1, core.dim() - 1) if wanted >> k & 1)
    found = backend.partials(core, vectors, gradient, axes) if axes else []
    return [backend.core_gradient(core, vectors, gradient), *found] if wanted & 1 else found


@without_autocast
def multilinear(tensors: Tensors) -> Tensor:
    """`tuckerops::multilinear` for CUDA tensors."""
    core, *vectors = tensors
    shape = (*vectors[0].shape[:-1], len(core))
    if len(vectors) == 1:
        return vectors[0] @ core.T
    if vectors[0].numel() == 0:
        return core.new_empty(shape)
    return _unpacked(_contracted(core[None], _packed(vectors)), core, shape)


@without_autocast
def multilinear_backward(tensors: Tensors, gradient: Tensor, wanted: int) -> list[Tensor]:
    core, *vectors = tensors
    chosen = [i for i in range(len(tensors)) if wanted >> i & 1]
    if gradient.numel() == 0:
        return [core.new_zeros(tensors[i].shape) for i in chosen]
    if len(vectors) == 1:
        rows, x = gradient.reshape(-1, len(core)), vectors[0]
        return [gradient @ core if i else rows.T @ x.reshape(len(rows), -1) for i in chosen]
    found = _gradients(core[None], _packed(vectors), _packed([gradient]), wanted)
    return [
        _unpacked(each, core, tensors[i].shape) if i else each[0].to(core.dtype)
        for i, each in zip(chosen, found, strict=True)
    ]


def _packed(vectors: Tensors) -> Tensor:
    rows = torch.cat([vector.reshape(-1, vector.shape[-1]).T for vector in vectors]).contiguous()
    padding = -rows.shape[1] % _ALIGNMENT
    return (torch.nn.functional.pad(rows, (0, padding)) if padding else rows)[None]


def _unpacked(rows: Tensor, like: Tensor, shape: tuple[int, ...]) -> Tensor:
    result = like.new_empty(shape)
    flat = result.view(-1, shape[-1])
    flat.copy_(rows[0, :, : len(flat)].T)
    return result


@without_autocast
def _stacked(tensors: Tensors) -> Tensor:
    core, vectors = tensors
    if vectors.numel() == 0:
        return _fake(tensors)
    # A copy, since autograd forbids changing a view that an op returns.
    return _contracted(core, vectors.contiguous()).clone(memory_format=torch.contiguous_format)


@without_autocast
def _stacked_backward(tensors: Tensors, gradient: Tensor, wanted: int) -> list[Tensor]:
    core, vectors = tensors
    if vectors.numel() == 0:
        return [core.new_zeros(each.shape) for i, each in enumerate(tensors) if wanted >> i & 1]
    modes = (1 << core.dim() - 1) - 2 if wanted & 2 else 0
    found = _gradients(core, vectors.contiguous(), gradient.contiguous(), wanted & 1 | modes)
    return [*found[: wanted & 1], torch.cat(found[wanted & 1 :], 1)] if modes else found


@without_autocast
def _reference(tensors: Tensors) -> Tensor:
    core, vectors = tensors
    *earlier, last = vectors.split(list(core.shape[2:]), 1)
    partial = core.flatten(1, -2) @ last
    for mode in reversed(earlier):
        size = mode.shape[1]
        partial = (partial.unflatten(1, (partial.shape[1] // size, size)) * mode[:, None]).sum(2)
    return partial


def _fake(tensors: Tensors) -> Tensor:
    return tensors[0].new_empty((*tensors[0].shape[:2], tensors[1].shape[-1]))


stacked_multilinear = define("stacked_multilinear", _stacked, _stacked_backward, _reference, _fake)
