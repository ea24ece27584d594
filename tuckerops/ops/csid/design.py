"""The samples of a CSID problem, arranged once for all the sweeps over them.

Factors are stacked in one table. A mode of I levels has I + 1 rows there: the last is the average
of the others. A sample's position in that mode is i + t between levels i and i + 1, or I if its
input is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

MAX_RANK = 256
_RANK_STEP = 8


def padded_rank(rank: int) -> int:
    """The columns that the kernels need for this rank, since they work on whole vectors."""
    return -(-rank // _RANK_STEP) * _RANK_STEP


def first_rows(levels: Sequence[int]) -> np.ndarray:
    """Each mode's first row in the table, and then the table's height."""
    return np.concatenate([[0], np.cumsum(np.add(levels, 1))]).astype(np.int64)


def level_shares(position: np.ndarray, weight: np.ndarray, levels: int) -> np.ndarray:
    """The weighted distribution of one input over its levels, with 0 for the average row."""
    level = position.astype(np.int64)
    upper = weight * (position - level)
    mass = np.bincount(level, weight - upper, levels + 2) + np.bincount(
        level + 1, upper, levels + 2
    )
    known = mass[:levels] if mass[:levels].any() else np.ones(levels)
    return np.append(known / known.sum(), 0.0)


def _stiffness(levels: int, difference: int) -> np.ndarray:
    """Row i holds entries (i, i), (i, i + 1) and (i, i + 2) of TᵀT."""
    bands = np.zeros((levels + 1, 3))
    stencil = ([], [1, -1], [1, -2, 1])[difference]
    count = max(levels - difference, 0)
    for first, left in enumerate(stencil):
        for away, right in enumerate(stencil[first:]):
            bands[first : first + count, away] += left * right
    return bands


@dataclass(frozen=True)
class Design:
    levels: tuple[int, ...]
    layout: list[int]  # for each mode: levels, band, whether it interpolates, runs
    offsets: Tensor  # [modes]: first rows
    runs: Tensor  # [runs + 1]: where each run of samples at one level starts in `order`
    first_run: Tensor  # [rows + 1]
    order: Tensor  # [modes, M]: the samples, sorted by level
    position: Tensor  # [M, modes]
    visits: Tensor  # [modes, M, 2]: in that order, the position in this mode and the one before
    shares: Tensor  # [rows]
    stiffness: Tensor  # [rows, 3]
    weight: Tensor  # [M]

    @classmethod
    def arrange(
        cls,
        position: np.ndarray,
        weight: np.ndarray,
        levels: Sequence[int],
        differences: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
    ) -> "Design":
        """`differences` is each mode's order of smoothing: 0 for none, 1 or 2."""
        position = position.astype(np.float32 if dtype == torch.float32 else np.float64)
        if not ((position >= 0) & ((position <= np.add(levels, -1)) | (position == levels))).all():
            raise ValueError("position must lie between 0 and levels - 1, or equal levels")
        samples, modes = position.shape
        longest = 2048 if device.type == "cpu" else 256  # a GPU needs many runs to be busy
        order = np.empty((modes, samples), np.int32)
        visits = np.empty((modes, samples, 2), position.dtype)
        layout, starts, run_counts, shares = [], [], [], []
        for mode, (count, difference) in enumerate(zip(levels, differences, strict=True)):
            here = np.ascontiguousarray(position[:, mode])
            level = here.astype(np.uint16)
            order[mode] = np.argsort(level, kind="stable")
            visits[mode, :, 0] = here[order[mode]]
            visits[mode, :, 1] = position[order[mode], mode - 1]
            sizes = np.bincount(level, minlength=count + 1)
            within = np.arange(samples) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            starts.append(mode * samples + np.flatnonzero(within % longest == 0))
            run_counts.append(-(-sizes // longest))
            shares.append(level_shares(here, weight, count))
            interpolate = int((here != level).any())
            layout += [count, max(difference, interpolate), interpolate, len(starts[-1])]

        def integers(values: np.ndarray) -> Tensor:
            return torch.as_tensor(values, device=device)

        def reals(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=device).contiguous()

        return cls(
            tuple(levels),
            layout,
            integers(first_rows(levels)[:-1]),
            integers(np.concatenate([*starts, [modes * samples]])),
            integers(np.cumsum(np.concatenate([[0], *run_counts]))),
            integers(order),
            reals(position),
            reals(visits),
            reals(np.concatenate(shares)),
            reals(np.concatenate(list(map(_stiffness, levels, differences)))),
            reals(weight),
        )

    def double(self) -> "Design":
        reals = ("position", "visits", "shares", "stiffness", "weight")
        return replace(self, **{name: getattr(self, name).double() for name in reals})

    def tensors(self) -> list[Tensor]:
        """In the order that the kernel takes them."""
        return [
            *(self.offsets, self.runs, self.first_run, self.order),
            *(self.position, self.visits, self.shares, self.stiffness),
        ]


@dataclass(frozen=True)
class LeastSquares:
    """Minimise Σ w ‖y - V P‖² + Σ ridge ‖a - centre‖² + Σ smooth ‖T a‖² over each column a."""

    target: Tensor  # [M, outputs]: y
    output: Tensor  # [outputs, F]: V
    ridge: Tensor  # [modes, F]
    smooth: Tensor  # [modes, F]
    centre: float
    by_row: bool  # one level at a time, in place of a whole mode
