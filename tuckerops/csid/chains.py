"""One start of the alternating updates: the paper's, block least squares, or Gibbs sampling.

The model is ŷ = b + V P, where P is the Hadamard product of one row of each factor. A sweep updates
the factors in the kernel, and then V and b here. Classes are fitted by a probit model: each sweep
regresses on the latent scores that agree with the labels.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from tuckerops.csid.data import Rows
from tuckerops.csid.levels import Grid
from tuckerops.csid.settings import Setting
from tuckerops.ops.csid import Design, Problem, padded_rank, refresh, sweep

_PAPER_INPUTS = 25  # past this many, a product of draws from U(0.5, 1.5) starts to vanish
_SIGNED_INPUTS = 16  # past this many, a product of signed curves is nearly always near zero
_NOMINAL = 4.0


class Chain:
    """Block alternating least squares, on a standardised target with the factors drawn to 1."""

    dtype = torch.float64
    centre = 1.0
    by_row = False

    def __init__(
        self,
        rows: Rows,
        grid: Grid,
        setting: Setting,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.rng, self.rank, self.classify = rng, setting.rank, rows.classify
        self.sizes = np.array(grid.sizes)
        orders = np.where(grid.nominal, 0, np.minimum(setting.difference, self.sizes - 1))
        self.design = Design.arrange(
            grid.positions(rows.x), rows.weight, grid.sizes, orders.tolist(), self.dtype, device
        )
        self.mean, self.scale = self._units(rows)
        standard = (rows.y - self.mean) / np.where(self.scale > 0, self.scale, 1)
        self.y = self._tensor(2 * rows.y - 1 if rows.classify else standard)
        self.root_weight = self.design.weight.double().sqrt()[:, None]
        self.ridge, self.smooth, self.output_ridge = self._penalties(setting, orders, len(rows))
        # The kernel's columns past the rank have no weight and no penalty, so they stay at 1.
        width = padded_rank(self.rank)
        self.strength = np.zeros((len(self.sizes), width))
        self.strength[:, : self.rank] = 1
        self.output = np.zeros((rows.y.shape[1], width))
        self.output[:, : self.rank] = self._first_output(rows.y.shape[1])
        self.deviation = np.ones(rows.y.shape[1])  # of the noise
        self.table = self._first_table(width)
        self.product = refresh(self.table, self.design.offsets, self.design.position)
        self.fitted = self.product @ self._tensor(self.output.T)
        self.bias = self._average(self.y - self.fitted).cpu().double().numpy()
        self.fitted += self._tensor(self.bias)
        self.energy = np.zeros_like(self.strength)

    def step(self) -> None:
        target = self._latent_scores() if self.classify else self.y
        problem = Problem(
            (target - self._tensor(self.bias)).div_(self._tensor(self.deviation)),
            self._tensor(self.output / self.deviation[:, None]),
            self._tensor(self.strength * self.ridge[:, None]),
            self._tensor(self.strength * self.smooth[:, None]),
            self.centre,
            self.by_row,
        )
        energy = sweep(self.design, self.table, self.product, problem, self._factor_noise())
        self.energy = np.maximum(energy.cpu().numpy(), 0)
        self._update_output(target)
        self.fitted = torch.addmm(
            self._tensor(self.bias), self.product, self._tensor(self.output.T)
        )
        self._adapt(target)

    def objective(self) -> float:
        """The mean loss plus the penalties, in the units that the chain works in."""
        loss = -2 * log_ndtr(self.y * self.fitted) if self.classify else (self.y - self.fitted) ** 2
        penalties = self.energy.sum() + self.output_ridge * np.square(self.output).sum()
        return float(self._average(loss).sum()) + float(penalties) / len(self.y)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.design.weight)

    def _average(self, values: Tensor) -> Tensor:
        return self.design.weight @ values / len(values)

    def _units(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        outputs = rows.y.shape[1]
        return (np.zeros(outputs), np.ones(outputs)) if rows.classify else rows.units()

    def _penalties(
        self, setting: Setting, orders: np.ndarray, samples: int
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Sums over levels become integrals over [0, 1], so that one size suits any table."""
        inputs = len(self.sizes)
        ridge = np.multiply(setting.rho, np.where(orders > 0, 1 / self.sizes, _NOMINAL))
        spacing = np.choose(orders, [0, self.sizes - 1.0, (self.sizes - 1.0) ** 3])
        return inputs * ridge, inputs * spacing * setting.mu, float(np.mean(setting.rho))

    def _first_output(self, outputs: int) -> np.ndarray:
        return self.rng.normal(0, 2 / math.sqrt(self.rank), (outputs, self.rank))

    def _first_factor(self, levels: int) -> np.ndarray:
        inputs = len(self.sizes)
        factor = self.rng.normal(1, 0.3 / math.sqrt(inputs), (levels, self.rank))
        # From near 1 a pure product, such as that of the inputs' signs, is invisible.
        if inputs <= _SIGNED_INPUTS and levels > 1:
            factor[:, -1] += np.cos(np.linspace(0, np.pi, levels)) * 1.2 - 1
        return factor

    def _first_table(self, width: int) -> Tensor:
        table = np.ones((len(self.design.shares), width))
        shares = self.design.shares.cpu().numpy()
        for first, levels in zip(self.design.offsets.tolist(), self.sizes, strict=True):
            factor = table[first : first + levels, : self.rank] = self._first_factor(levels)
            table[first + levels, : self.rank] = shares[first : first + levels] @ factor
        return self._tensor(table)

    def _latent_scores(self) -> Tensor:
        """Their means, given the labels: with these a sweep is a step of EM."""
        margin = self.y * self.fitted
        hazard = torch.exp(-0.5 * margin**2 - log_ndtr(margin)) / math.sqrt(2 * math.pi)
        return self.fitted + self.y * hazard

    def _factor_noise(self) -> Tensor | None:
        return None

    def _output_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.zeros(shape)

    def _adapt(self, target: Tensor) -> None:
        """Least squares has nothing to adapt."""

    def _update_output(self, target: Tensor) -> None:
        """A ridge regression on the products, which are centred because they are all near 1."""
        rank = self.rank
        columns = torch.cat([self.product[:, :rank], target], dim=1).double()
        centres = self.design.weight.double() @ columns / len(columns)
        columns.sub_(centres).mul_(self.root_weight)
        moments = (columns.T @ columns).cpu().numpy()
        # Terms may be collinear, so rounding may leave the Gram matrix a little indefinite.
        spectrum, axes = np.linalg.eigh(moments[:rank, :rank])
        # As in the kernel, damping the step shortens it a little and moves no fixed point.
        damping, variance = 1e-13 * spectrum[-1] + 1e-200, self.deviation[:, None] ** 2
        precision = (spectrum.clip(0) + damping) / variance + self.output_ridge
        side = (moments[rank:, :rank] + damping * self.output[:, :rank]) @ axes / variance
        side += np.sqrt(precision) * (self._output_noise(side.shape) @ axes)
        self.output[:, :rank] = (side / precision) @ axes.T
        means = centres.cpu().numpy()
        jitter = self._output_noise(self.bias.shape) * self.deviation / math.sqrt(len(target))
        self.bias = means[rank:] - self.output[:, :rank] @ means[:rank] + jitter


class PaperChain(Chain):
    """The published method: the target as it is, factors drawn to 0, and one row at a time."""

    centre = 0.0
    by_row = True

    def _units(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(rows.y.shape[1]), np.ones(rows.y.shape[1])

    def _penalties(
        self, setting: Setting, orders: np.ndarray, samples: int
    ) -> tuple[np.ndarray, np.ndarray, float]:
        ridge = np.multiply(setting.rho, samples)
        return ridge, np.multiply(setting.mu, samples), float(ridge.mean()) * (self.y.shape[1] > 1)

    def _first_output(self, outputs: int) -> np.ndarray:
        return self._first_factor(outputs) if outputs > 1 else np.ones((1, self.rank))

    def _first_factor(self, levels: int) -> np.ndarray:
        spread = 0.5 * math.sqrt(min(1, _PAPER_INPUTS / len(self.sizes)))
        return self.rng.uniform(1 - spread, 1 + spread, (levels, self.rank))

    def _update_output(self, target: Tensor) -> None:
        """A single output has no mode of its own."""
        if len(self.output) > 1:
            super()._update_output(target)
        else:
            sums = self.product[:, : self.rank].sum(dim=1, keepdim=True)
            self.bias = self._average(target - sums).cpu().numpy()


class SamplingChain(Chain):
    """Gibbs sampling: each update is drawn from the Gaussian whose mean least squares would take.

    The noise and each curve's penalty are drawn too. A curve's `strength` is exponentially
    distributed about its input's `stiffness`, which follows the evidence.

    It runs in float32 until the noise is so low that rounding errors in the normal equations would
    outweigh the penalties, and the factors would run away.
    """

    dtype = torch.float32
    _WARM_UP = 4  # sweeps before the curves say anything about their inputs
    _STIFFEST = 300.0
    _QUIETEST = 1e-4  # the least noise

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.stiffness = np.ones((len(self.sizes), 1))
        self.output_ridge = self.rank / 4
        self.deviation[:] = 1 if self.classify else 0.5
        self.gain = 3.0  # a Gibbs step for `stiffness` would have a gain of 1, and be slow
        self.steps = 0
        self.root_crowd = math.sqrt(float(self.design.shares.max()) * len(self.y))

    def step(self) -> None:
        if self.table.dtype == torch.float32 and self._needs_float64():
            self.design, self.table, self.y = (
                self.design.double(),
                self.table.double(),
                self.y.double(),
            )
            self.product = refresh(self.table, self.design.offsets, self.design.position)
        super().step()

    def _needs_float64(self) -> bool:
        """The errors grow with the terms that sum to a prediction, and with a level's samples."""
        sizes = self.product.abs() @ self._tensor(np.abs(self.output.T))
        reach = torch.maximum(sizes.amax(dim=0), self.root_crowd * sizes.mean(dim=0))
        return bool((self.deviation < self._QUIETEST * reach.cpu().numpy()).any())

    def _latent_scores(self) -> Tensor:
        uniform = self._tensor(self.rng.uniform(1e-7, 1 - 1e-7, self.y.shape))
        margin = (self.y * self.fitted).clamp_min(-5)
        return self.y * (margin - ndtri(uniform * ndtr(margin).clamp_min(1e-7)))

    def _factor_noise(self) -> Tensor:
        return self._tensor(self.rng.standard_normal(self.table.shape, np.float32))

    def _output_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.rng.standard_normal(shape)

    def _adapt(self, target: Tensor) -> None:
        gamma, rank, samples = self.rng.standard_gamma, self.rank, len(target)
        strength, energy = self.strength[:, :rank], self.energy[:, :rank]
        sizes = self.sizes[:, None]
        self.steps += 1
        if self.steps > self._WARM_UP:
            spent = energy.sum(axis=1, keepdims=True) + self.stiffness / self._STIFFEST
            self.stiffness *= np.clip((rank * sizes + 1) / spent, 0.8, 1.25) ** self.gain
            self.stiffness = np.clip(self.stiffness, 1e-6, 10 * self._STIFFEST)
        rate = 1 / self.stiffness + energy / strength / 2
        strength[:] = gamma(1 + sizes / 2, strength.shape) / rate
        size = np.square(self.output).sum()
        self.output_ridge = gamma(1 + len(self.output) * rank / 2) / (4 / rank + size / 2)
        if not self.classify:
            errors = self._average((target - self.fitted).square_()).cpu().double().numpy()
            variance = errors * samples / 2 / gamma(samples / 2, errors.shape)
            self.deviation = np.sqrt(np.clip(variance, self._QUIETEST**2, 4))


CHAINS = {"sample": SamplingChain, "als": Chain, "paper": PaperChain}
