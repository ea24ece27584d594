"""The contraction by cuBLAS: the core as a matrix, between two Kronecker products.

Each has about the square root of the core's size, and is formed for a bounded run of samples. The
arrays are those of contraction.py.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

_MOST_ELEMENTS = 1 << 25  # of an intermediate, unless the weights are larger


def runs(samples: int, width: int, weights: Tensor) -> Iterator[slice]:
    """Runs of samples, for intermediates of `width` numbers a sample."""
    length = max(16, max(_MOST_ELEMENTS, weights.numel()) // width // 16 * 16)
    return (slice(start, start + length) for start in range(0, samples, length))


def partials(
    core: Tensor, vectors: Tensor, gradient: Tensor | None, wanted: tuple[int, ...]
) -> list[Tensor]:
    cut, matrix = _as_matrix(core)
    sizes, samples = core.shape[1:], vectors.shape[-1]
    results = {k: vectors.new_empty((len(core), sizes[k], samples)) for k in wanted}
    for run, parts in _parts(core, matrix, vectors, gradient):
        sides = [
            (range(cut), matrix, parts[cut:]),
            (range(cut, len(sizes)), matrix.mT, parts[:cut]),
        ]
        for axes, side, others in sides:
            if not (own := [k for k in axes if k in results]):
                continue
            rest = side @ _kronecker(others)
            for k in range(axes[-1], own[0] - 1, -1):
                fibres = rest.unflatten(1, (-1, sizes[k]))
                if k == axes[0]:
                    results[k][..., run] = rest
                elif k in own:
                    results[k][..., run] = (
                        fibres * _kronecker(parts[axes[0] : k])[:, :, None]
                    ).sum(1)
                if k > own[0]:
                    rest = (fibres * parts[k][:, None]).sum(2)
    return list(results.values())


def core_gradient(core: Tensor, vectors: Tensor, gradient: Tensor) -> Tensor:
    cut, matrix = _as_matrix(core)
    total = matrix.new_zeros(matrix.shape, dtype=torch.promote_types(core.dtype, torch.float32))
    for _, parts in _parts(core, matrix, vectors, gradient):
        total += _kronecker(parts[:cut]) @ _kronecker(parts[cut:]).mT
    return total.view(core.shape)


def _as_matrix(core: Tensor) -> tuple[int, Tensor]:
    """How many axes make the rows of the squarest matrices [cores, rows, columns], and those."""
    sizes = core.shape[1:]
    cut = min(range(1, len(sizes)), key=lambda k: math.prod(sizes[:k]) + math.prod(sizes[k:]))
    return cut, core.reshape(len(core), math.prod(sizes[:cut]), -1)


def _parts(
    core: Tensor, matrix: Tensor, vectors: Tensor, gradient: Tensor | None
) -> Iterator[tuple[slice, list[Any]]]:
    """Each run of samples, with its part of every axis's vector."""
    for run in runs(vectors.shape[-1], len(matrix) * max(matrix.shape[1:]), core):
        modes = vectors[..., run].split(list(core.shape[2:]), 1)
        yield run, [None if gradient is None else gradient[..., run], *modes]


def _kronecker(vectors: Sequence[Tensor]) -> Tensor:
    product = vectors[0]
    for vector in vectors[1:]:
        product = (product[:, :, None] * vector[:, None]).flatten(1, 2)
    return product
