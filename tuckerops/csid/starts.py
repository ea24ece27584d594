"""A fitted start: running its chain, and predicting from what the chain left."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from tuckerops.csid.chains import CHAINS, Chain, SamplingChain
from tuckerops.csid.data import Rows
from tuckerops.csid.levels import Grid, fit_levels
from tuckerops.csid.settings import Recipe, Setting
from tuckerops.ops.csid import first_rows, refresh

_DRAWS = 16  # kept from each sampling chain; more would only make the model larger
_BURN_IN = 0.4
_TAIL = 0.2  # of the targets, at each end
_CHUNK = 1 << 17  # products formed at a time, which then stay in the cache
_MAX_SCRATCH = 1 << 28  # numbers in one mode's banded system


@dataclass(frozen=True)
class Start:
    """The mean of several CPD models, its draws, on one grid. Least squares leaves one draw."""

    grid: Grid
    table: np.ndarray  # [rows, draws, padded rank]
    output: np.ndarray  # [draws, outputs, padded rank], in the target's units
    bias: np.ndarray  # [draws, outputs]
    bounds: np.ndarray  # [2, outputs]: what one draw may predict
    shares: np.ndarray  # [rows]: each input's training distribution over its levels
    rank: int

    def products(self, position: np.ndarray, modes: slice = slice(None)) -> Tensor:
        """[rows, draws, padded rank]: the Hadamard products over those modes."""
        table = (
            torch.tensor(self.table)
            if not self.table.flags.writeable
            else torch.from_numpy(self.table)
        )
        offsets = torch.from_numpy(first_rows(self.grid.sizes)[:-1][modes])
        at = torch.tensor(position[:, modes], dtype=table.dtype)
        return refresh(table.flatten(1), offsets, at).unflatten(1, table.shape[1:])

    def answer(self, products: Tensor, classify: bool) -> np.ndarray:
        """[rows, outputs]: the mean over the draws of the value or of the probability."""
        scores = products.double().transpose(0, 1) @ torch.tensor(self.output).mT
        values = np.clip(scores.numpy() + self.bias[:, None], *self.bounds)
        return (_probabilities(values) if classify else values).mean(axis=0)

    def predict(self, x: np.ndarray, classify: bool) -> np.ndarray:
        position, step = self.grid.positions(x), max(_CHUNK // self.table[0].size, 16)
        parts = (self.products(position[first : first + step]) for first in range(0, len(x), step))
        return np.concatenate([self.answer(part, classify) for part in parts])

    def factors(self) -> Iterator[np.ndarray]:
        """Each input's [levels, draws, rank]."""
        for first, size in zip(first_rows(self.grid.sizes), self.grid.sizes, strict=False):
            yield self.table[first : first + size, :, : self.rank]


def _probabilities(scores: np.ndarray) -> np.ndarray:
    """Each class is scored against the rest; two classes need only the second's score."""
    logs = torch.special.log_ndtr(torch.from_numpy(scores))
    return (logs.softmax(dim=-1) if logs.shape[-1] > 1 else logs.exp()).numpy()


def predict(starts: Sequence[Start], x: np.ndarray, classify: bool) -> np.ndarray:
    return reduce(np.add, (start.predict(x, classify) for start in starts)) / len(starts)


@dataclass(frozen=True)
class Outcome:
    start: Start
    objective: list[float]  # after each sweep of least squares
    stiffness: np.ndarray | None  # what sampling learnt of each input


def _grid(rows: Rows, setting: Setting, recipe: Recipe, rng: np.random.Generator) -> Grid:
    levels = []
    for x, count, nominal in zip(rows.x.T, setting.levels, recipe.nominal, strict=True):
        # Starts whose levels lie differently resolve more together than any does alone.
        shift = rng.uniform(-0.5, 0.5) if recipe.n_starts > 1 else 0.0
        most = len(x) if nominal else count
        levels.append(fit_levels(x, rows.weight, most, recipe.quantizer, recipe.interpolate, shift))
    grid = Grid(levels, recipe.nominal, recipe.interpolate)
    if 4 * max(grid.sizes) * setting.rank**2 > _MAX_SCRATCH:
        raise ValueError(
            f"rank {setting.rank} is too high for an input of {max(grid.sizes)} levels"
        )
    return grid


def _draw(chain: Chain) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        chain.table.to("cpu", chain.dtype, copy=True).numpy(),
        chain.output * chain.scale[:, None],
        chain.bias * chain.scale + chain.mean,
    )


def _bounds(rows: Rows, sampling: bool) -> np.ndarray:
    """Far from the data a draw is a product of guesses, and one wild draw would spoil the mean.

    The margin follows each tail's length, so there is none where the target piles up at a limit.
    """
    if rows.classify or not sampling:
        return np.outer([-np.inf, np.inf], np.ones(rows.y.shape[1]))
    least, low, high, most = np.quantile(rows.y, [0, _TAIL, 1 - _TAIL, 1], axis=0)
    below, above = np.minimum([low - least, most - high], (most - least) / 2)
    return np.stack([least - below, most + above])


def run_start(
    rows: Rows,
    setting: Setting,
    recipe: Recipe,
    seed: int,
    stiffness: np.ndarray | None,
    stop: threading.Event,
) -> Outcome:
    """`stiffness` is from an earlier run of this setting. Setting `stop` abandons the work."""
    rng = np.random.default_rng(seed)
    grid = _grid(rows, setting, recipe, rng)
    chain = CHAINS[recipe.method](rows, grid, setting, rng, recipe.device)
    sampler = chain if isinstance(chain, SamplingChain) else None
    if sampler and stiffness is not None:
        sampler.stiffness = stiffness.copy()
    last, settled = recipe.sweeps - 1, int(_BURN_IN * recipe.sweeps)
    kept = set(np.linspace(last, settled, _DRAWS if sampler else 1).round().astype(int).tolist())
    draws, objective = [], []
    for sweep in range(recipe.sweeps):
        if stop.is_set():
            raise InterruptedError
        if sampler and sweep == settled:
            sampler.gain /= 2
        chain.step()
        if not sampler:
            objective.append(chain.objective())
        if sweep in kept:
            draws.append(_draw(chain))
    tables, outputs, biases = zip(*draws, strict=True)
    arrays = np.stack(tables, axis=1), np.stack(outputs), np.stack(biases)
    shares = chain.design.shares.to("cpu", chain.dtype).numpy()
    start = Start(grid, *arrays, _bounds(rows, bool(sampler)), shares, setting.rank)
    return Outcome(start, objective, sampler.stiffness if sampler else None)
