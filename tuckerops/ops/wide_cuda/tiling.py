"""The contraction on tensor cores: which axes of the core go where, in what tiles, and the launch.

The arrays are those of contraction.py. Axis 0 is the output's, and axis k is that of vector k.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tuckerops.ops.wide_cuda import launching

GRADIENT, ABSENT = -1, -2
_LEAST_TILE = 16  # of tl.dot
_LONGEST_INNER = 128  # Small axes are merged into the inner group up to this size.
_STEPS_TO_START = 16  # What starting a program and summing its result cost, in steps of its loop.

Axes = tuple[int, ...]


class Axis(NamedTuple):
    """One axis of a group, as the kernels take it."""

    size: int
    step: int  # of the group's flat index, for one along this axis
    row: int  # where its vector starts in `vectors`, or GRADIENT, or ABSENT
    result: int  # where its result starts in `results`, or ABSENT


class Pass(NamedTuple):
    """The three groups of `kernels.partials`, and the axes whose results it gives."""

    looped: Axes
    inner: Axes
    outer: Axes
    given: Axes


@functools.lru_cache(maxsize=256)
def passes(sizes: tuple[int, ...], wanted: Axes) -> list[Pass]:
    """A pass gives the result for any axis outside its inner group, so one or two are enough."""
    found = []
    while wanted:
        largest_first = sorted(range(len(sizes)), key=lambda k: (-sizes[k], -k))
        target = next(k for k in largest_first if k in wanted)
        others = [k for k in largest_first if k != target]
        # An axis that is not wanted saves a pass, if it fills a tile.
        others.sort(key=lambda k: k in wanted or sizes[k] < _LEAST_TILE)
        inner = [others.pop(0)]
        rivals = others if sizes[target] < _LEAST_TILE else []
        outer = max([target, *rivals], key=sizes.__getitem__)
        for k in sorted(others, key=wanted.__contains__):
            size = _count(sizes, inner)
            if k != outer and size <= _LEAST_TILE and 1 < sizes[k] <= _LONGEST_INNER // size:
                inner.append(k)
        looped = tuple(k for k in range(len(sizes)) if k != outer and k not in inner)
        given = tuple(k for k in wanted if k not in inner)
        found.append(Pass(looped, tuple(sorted(inner)), (outer,), given))
        wanted = tuple(k for k in wanted if k in inner)
    return found


def suits(core: Tensor) -> bool:
    """Whether these kernels beat cuBLAS, which is best where the core is nearly one big matrix."""
    if core.dtype == torch.float64 or core.numel() >= 2**31 or not launching.processors(core):
        return False
    *rest, second, first = sorted(core.shape[1:])
    return bool(rest) and (math.prod(rest) >= 4 or first * second <= _LONGEST_INNER**2)


def partials(core: Tensor, vectors: Tensor, gradient: Tensor | None, wanted: Axes) -> list[Tensor]:
    cores, sizes, samples = len(core), tuple(core.shape[1:]), vectors.shape[-1]
    found: dict[int, Tensor] = {}
    for each in passes(sizes, wanted):
        groups = each[:3]
        counts = tuple(_count(sizes, group) for group in groups)
        matrices = core.permute(0, *[k + 1 for k in sum(groups, ())]).reshape(cores, *counts)
        if 1 not in matrices.stride()[2:]:
            matrices = matrices.contiguous()
        block = (
            64 if samples <= 64 else 128,
            _tile(counts[1], 128 // core.itemsize),
            _tile(counts[2], 64),
        )
        programs = cores * _blocks(samples, block[0])
        steps = counts[0] * _blocks(counts[1], block[1]) * _blocks(counts[2], block[2])
        splits = _splits(programs, steps, launching.processors(core))
        lengths = [sizes[k] for k in each.given]
        results = core.new_zeros((cores, splits, sum(lengths), samples), dtype=torch.float32)
        launching.launch(
            "partials",
            programs * splits,
            core.device,
            *(matrices, vectors, vectors if gradient is None else gradient, results),
            *(samples, splits),
            *[_described(sizes, group, each.given, gradient is not None) for group in groups],
            *(counts, matrices.stride(), (vectors.shape[1], sizes[0], sum(lengths)), *block),
            **_options(vectors, sizes[0] * samples * cores, results.numel()),
            num_warps=block[0] // 16,
            num_stages=3,
        )
        found |= zip(each.given, _summed(results).split(lengths, 1), strict=True)
    return [found[k] for k in wanted]


def core_gradient(core: Tensor, vectors: Tensor, gradient: Tensor) -> Tensor:
    cores, sizes, samples = len(core), tuple(core.shape[1:]), vectors.shape[-1]
    # The tensor cores want 64 rows or more, so the columns take only what fills a tile.
    cut = len(sizes) - 1
    while cut > 1 and math.prod(sizes[cut:]) < min(64, math.prod(sizes[: cut - 1]) // 2):
        cut -= 1
    groups = (tuple(range(cut)), tuple(range(cut, len(sizes))))
    counts = tuple(_count(sizes, group) for group in groups)
    # Every axis's tile passes through registers and shared memory, so more axes get smaller ones.
    few = len(sizes) <= 4
    columns = 128 if few and len(groups[1]) == 1 and core.itemsize == 2 else 64
    block = (_tile(counts[0], 128 if few else 64), _tile(counts[1], columns), 64 // core.itemsize)
    programs = cores * _blocks(counts[0], block[0]) * _blocks(counts[1], block[1])
    splits = _splits(programs, _blocks(samples, block[2]), launching.processors(core))
    dtype = core.dtype if splits == 1 else torch.float32
    results = core.new_empty((cores, splits, *sizes), dtype=dtype)
    launching.launch(
        "core_gradient",
        programs * splits,
        core.device,
        *(vectors, gradient, results, samples, splits),
        *[_described(sizes, group, (), True) for group in groups],
        *(counts, (vectors.shape[1], sizes[0]), *block),
        **_options(vectors, gradient.numel()),
        num_warps=8 if block[0] == 128 or not few else 4,
        num_stages=3 if few else 1,
    )
    return _summed(results)


@functools.lru_cache(maxsize=1024)
def _described(sizes: Axes, group: Axes, given: Axes, backward: bool) -> tuple[Axes, ...]:
    rows = [GRADIENT if backward else ABSENT, *itertools.accumulate(sizes[1:], initial=0)]
    starts = itertools.accumulate([sizes[k] for k in given], initial=0)
    results = dict(zip(given, starts, strict=False))
    return tuple(
        tuple(Axis(sizes[k], _count(sizes, group[i + 1 :]), rows[k], results.get(k, ABSENT)))
        for i, k in enumerate(group)
    )


def _options(vectors: Tensor, *lengths: int) -> dict[str, Any]:
    # Three TF32 products, of each operand's high and low bits, are as accurate as one in float32.
    allowed = torch.backends.cuda.matmul.fp32_precision == "tf32"
    exact = vectors.dtype == torch.float32 and not allowed
    return {
        "maxnreg": 255,  # Left to itself, ptxas may spill a few registers to fit one more block.
        "PRECISION": "tf32x3" if exact else "tf32",
        "HUGE": max(vectors.numel(), *lengths) >= 2**30,
    }


@functools.lru_cache(maxsize=1024)
def _splits(programs: int, steps: int, processors: int) -> int:
    """Into how many parts to cut each program's steps, for the processors to finish soonest."""

    def duration(splits: int) -> int:
        return _blocks(programs * splits, processors) * (_blocks(steps, splits) + _STEPS_TO_START)

    return min(range(1, _blocks(4 * processors, programs) + 1), key=duration)


def _summed(results: Tensor) -> Tensor:
    return results[:, 0] if results.shape[1] == 1 else results.sum(1)


def _tile(size: int, most: int) -> int:
    """The largest tile, unless half of it pads the size much less."""
    tile = min(most, max(_LEAST_TILE, 1 << (size - 1).bit_length()))
    padded, half_padded = (_blocks(size, each) * each for each in (tile, tile // 2))
    return tile // 2 if tile > 2 * _LEAST_TILE and half_padded <= 0.75 * padded else tile


def _blocks(size: int, block: int) -> int:
    return -(-size // block)


def _count(sizes: Sequence[int], axes: Sequence[int]) -> int:
    return math.prod(sizes[k] for k in axes)
