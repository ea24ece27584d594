"""On the protein table: one sweep against PyTorch, the default fit, and growth with the rows."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import tuckerops as tk
from benchmarks.csid import torch_als
from benchmarks.csid.tables import TASKS
from benchmarks.paper.common import table
from benchmarks.speed.timing import Contender, agreeing, race
from tuckerops.csid.levels import Grid, fit_levels
from tuckerops.ops.csid import Design, LeastSquares, first_rows, padded_rank, refresh, sweep

# Rank, levels and whether it interpolates: the paper's in float64, and the default's in float32.
_SWEEPS = ((10, 25, False), (15, 25, False), (8, 6, True), (16, 32, True), (32, 48, True))
_RIDGE, _SMOOTH = 10.0, 1000.0


def protein(data: Path, copies: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Copies are jittered, so that no two rows are the same."""
    x, y = (np.concatenate([part.to_numpy()] * copies) for part in TASKS["Protein"].read(data))
    return x * np.random.default_rng(0).normal(1, 1e-3 * (copies > 1), x.shape), y


def contenders(
    x: np.ndarray, y: np.ndarray, rank: int, count: int, interpolate: bool
) -> list[Contender]:
    """Each makes one sweep, from where its last one ended."""
    ones, inputs, width = np.ones(len(x)), x.shape[1], padded_rank(rank)
    dtype, quantizer = (torch.float32, "blend") if interpolate else (torch.float64, "lloyd-max")
    levels = [fit_levels(column, ones, count, quantizer, interpolate) for column in x.T]
    grid, cpu = Grid(levels, [False] * inputs, interpolate), torch.device("cpu")
    design = Design.arrange(grid.positions(x), ones, grid.sizes, [1] * inputs, dtype, cpu)
    target, used = torch.tensor(y, dtype=dtype), (torch.arange(width) < rank).to(dtype)
    penalties = (size * used.repeat(inputs, 1) for size in (_RIDGE, _SMOOTH))
    problem = LeastSquares(target[:, None], used[None], *penalties, 0.0, not interpolate)
    stacked = 0.5 + torch.rand(len(design.shares), width, dtype=dtype)
    product = refresh(stacked, design.offsets, design.position)

    each = zip(first_rows(grid.sizes), grid.sizes, strict=False)
    factors = [stacked[first : first + size, :rank].clone() for first, size in each]
    modes = [torch_als.Mode(design.position[:, n], target, grid.sizes[n]) for n in range(inputs)]
    theirs = product[:, :rank].clone()
    return [
        Contender(
            "tuckerops",
            lambda: [sweep(design, stacked, product, problem)],
            answer=lambda _: [product @ used],
        ),
        Contender(
            "PyTorch",
            lambda: torch_als.sweep(modes, factors, theirs, _RIDGE, _SMOOTH),
            answer=lambda _: [theirs.sum(dim=1)],
        ),
    ]


def sweeps(data: Path) -> str:
    rows, (x, y) = [], protein(data)
    torch.manual_seed(0)
    for rank, levels, interpolate in _SWEEPS:
        pair = contenders(x, y, rank, levels, interpolate)
        times = race(list(agreeing(pair, 1e-2 if interpolate else 1e-8)), 0.6)
        ours, theirs = (1e3 * seconds for seconds, _ in times.values())
        model = "interpolated, float32" if interpolate else "the paper's, float64"
        rows.append([model, rank, levels, f"{theirs:.1f}", f"{ours:.2f}", f"{theirs / ours:.1f}x"])
    return table(["Sweep", "Rank", "Levels", "PyTorch, ms", "tuckerops, ms", "Ratio"], rows)


def default_fit(data: Path) -> str:
    x, y = protein(data)
    model, began = tk.CSIDRegressor(), time.perf_counter()
    model.fit(x, y)
    return f"The default fit on {len(x):,} rows: {time.perf_counter() - began:.1f} s."


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _one_start(data: Path, copies: int) -> list[str]:
    model = tk.CSIDRegressor(32, levels=48, difference=1, rho=3, mu=1, n_starts=1, sweeps=20)
    x, y = protein(data, copies)
    model.fit(x[:100], y[:100])
    before, began = _peak_megabytes(), time.perf_counter()
    model.fit(x, y)
    return [
        f"{len(x):,}",
        f"{time.perf_counter() - began:.2f}",
        f"{_peak_megabytes() - before:.0f}",
    ]


def growth(data: Path) -> str:
    """A new process for each size, since a peak cannot be reset."""
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rows = list(pool.map(_one_start, [data] * 3, (1, 3, 10)))
    return table(["Rows", "Seconds", "Peak memory added, MB"], rows)


def run(data: Path, folder: Path) -> str:
    return "\n\n".join(part(data) for part in (sweeps, default_fit, growth))
