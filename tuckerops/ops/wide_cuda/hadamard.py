"""The elementwise work between a PiNet's matrix products, in one kernel each way.

The biases are added here and not in the products, so their gradients cost no pass of their own.
"""

import math

from torch import Tensor

from tuckerops.ops.wide_cuda import launching
from tuckerops.ops.wide_cuda.library import define
from tuckerops.ops.wiring import Tensors


def hadamard(matrices: Tensors, shifts: Tensors) -> Tensor:
    """`Π (matrices[k] + shifts[k])`, for matrices [samples, width] and shifts [width]."""
    fused = len(matrices) > 1 and launching.processors(matrices[0])
    return (_HADAMARD if fused else _reference)([*matrices, *shifts])


def _reference(tensors: Tensors) -> Tensor:
    count = len(tensors) // 2
    first, *others = [tensors[k] + tensors[count + k] for k in range(count)]
    return math.prod(others, start=first)


def _forward(tensors: Tensors) -> Tensor:
    result = _fake(tensors)
    _launch("hadamard", tensors, result)
    return result


def _backward(tensors: Tensors, gradient: Tensor, wanted: int) -> list[Tensor]:
    results = tuple(_fake(tensors) for _ in range(len(tensors) // 2))
    rows, width = gradient.shape
    sums = gradient.new_empty((-(-rows // _block(tensors)[0]), len(results), width))
    _launch("hadamard_backward", tensors, gradient.contiguous(), results, sums)
    count = len(results)
    chosen = [i for i in range(len(tensors)) if wanted >> i & 1]
    return [results[i] if i < count else sums[:, i - count].sum(0) for i in chosen]


def _launch(name: str, tensors: Tensors, *others: Tensor | Tensors) -> None:
    (rows, width), block, count = tensors[0].shape, _block(tensors), len(tensors) // 2
    given = tuple(tensor.contiguous() for tensor in tensors)
    if programs := -(-rows // block[0]) * -(-width // block[1]):
        arguments = (given[:count], given[count:], *others, rows, width, block)
        launching.launch(name, programs, given[0].device, *arguments, num_warps=8, maxnreg=128)


def _block(tensors: Tensors) -> tuple[int, int]:
    """The rows and columns of a tile. The backward pass holds one of every matrix in registers."""
    return 32 if len(tensors) * tensors[0].itemsize <= 64 else 8, 64


def _fake(tensors: Tensors) -> Tensor:
    return tensors[0].new_empty(tensors[0].shape)


_HADAMARD = define("hadamard", _forward, _backward, _reference, _fake)
