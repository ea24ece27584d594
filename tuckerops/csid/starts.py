"""A fitted start: running its chain, and predicting from what the chain left."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from tuckerops.csid.chains import CHAINS, SamplingChain
from tuckerops.csid.data import Rows
from tuckerops.csid.levels import Grid, fit_levels
from tuckerops.csid.settings import Recipe, Setting
from tuckerops.ops.csid import first_rows, refresh

_DRAWS = 16  # kept from each sampling chain; more would only make the model larger
_BURN_IN = 0.4
_TAIL = 0.2  # of the targets, at each end
_ACCURATE = 0.1  # the relative error below which a model may predict further out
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
        table = torch.from_numpy(np.require(self.table, requirements="W"))
        offsets = torch.from_numpy(first_rows(self.grid.sizes)[:-1][modes])
        at = torch.tensor(position[:, modes], dtype=table.dtype, device="cpu")
        return refresh(table.flatten(1), offsets, at).unflatten(1, table.shape[1:])

    def answer(self, products: Tensor, classify: bool) -> np.ndarray:
        """[rows, outputs]: the mean over the draws of the value or of the probability."""
        scores = products.double().transpose(0, 1) @ torch.tensor(self.output, device="cpu").mT
        values = np.clip(scores.numpy() + self.bias[:, None], *self.bounds)
        return (_probabilities(values) if classify else values).mean(axis=0)

    def predict(self, x: np.ndarray, classify: bool) -> np.ndarray:
        position, step = self.grid.positions(x), max(_CHUNK // self.table[0].size, 16)
        parts = (self.products(position[first : first + step]) for first in range(0, len(x), step))
        return np.concatenate([self.answer(part, classify) for part in parts])

    def seen(self, mode: int) -> slice:
        """The levels within the training range. Only a linear model has any outside it."""
        first, last = first_rows(self.grid.sizes)[mode : mode + 2]
        used = np.flatnonzero(self.shares[first:last])
        return slice(used[0], used[-1] + 1)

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
    mean_strength: np.ndarray | None = None  # [inputs, 1]: the penalties that sampling learnt
    noise: float = 1.0  # what sampling left unexplained, over the target's deviation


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


def bounds(rows: Rows, error: float) -> np.ndarray:
    """[2, outputs]: the range to clip each draw to, so that one wild draw cannot spoil the mean.

    The margin past the targets follows each tail's length, so there is none where they pile up at
    a limit. It widens as the model's relative `error` falls: an exact model needs no clipping.
    """
    least, low, high, most = np.quantile(rows.y, [0, _TAIL, 1 - _TAIL, 1], axis=0)
    margins = np.minimum([low - least, most - high], (most - least) / 2)
    below, above = margins * max(1, _ACCURATE / error)
    return np.stack([least - below, most + above])


def unbounded(outputs: int) -> np.ndarray:
    return np.outer([-np.inf, np.inf], np.ones(outputs))


@torch.inference_mode()
def run_start(
    rows: Rows,
    setting: Setting,
    recipe: Recipe,
    seed: int,
    stop: threading.Event,
    mean_strength: np.ndarray | None = None,
    error: float = 0.0,
) -> Outcome:
    """Runs one chain, until it ends or `stop` is set.

    `mean_strength` and the relative validation `error` are from a trial of the same setting.
    """
    rng = np.random.default_rng(seed)
    grid = _grid(rows, setting, recipe, rng)
    chain = CHAINS[recipe.method](rows, grid, setting, rng, recipe.device)
    sampler = chain if isinstance(chain, SamplingChain) else None
    if sampler and mean_strength is not None:
        sampler.mean_strength = torch.tensor(mean_strength, device=recipe.device)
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
            state = chain.table.to(chain.dtype), chain.output, chain.bias, chain.deviation
            draws.append([part.clone() for part in state])
    table, output, bias, deviation = (_stacked(parts) for parts in zip(*draws, strict=True))
    noise = float(np.sqrt(np.mean(deviation**2)))
    start = Start(
        grid,
        np.ascontiguousarray(table.swapaxes(0, 1)),
        output * chain.scale[:, None],
        bias * chain.scale + chain.mean,
        bounds(rows, max(noise, error))
        if sampler and not rows.classify
        else unbounded(rows.y.shape[1]),
        chain.design.shares.to("cpu", chain.dtype).numpy(),
        setting.rank,
    )
    if sampler:
        return Outcome(start, [], sampler.mean_strength.cpu().numpy(), noise)
    return Outcome(start, _stacked(objective).tolist())


def _stacked(tensors: Sequence[Tensor]) -> np.ndarray:
    return torch.stack(list(tensors)).cpu().numpy()
