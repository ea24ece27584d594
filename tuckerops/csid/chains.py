"""One start of the alternating updates: the paper's, block least squares, or Gibbs sampling.

The model is ŷ = b + V P, where P is the Hadamard product of one row of each factor. A sweep updates
the factors in the kernel, and then V and b here. Classes are fitted by a probit model: each sweep
regresses on the latent scores that agree with the labels.

All of a chain's state stays on its device, so a GPU runs several sweeps between waits.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from tuckerops.csid.data import Rows
from tuckerops.csid.levels import Grid
from tuckerops.csid.settings import Setting
from tuckerops.ops.csid import Design, LeastSquares, first_rows, padded_rank, refresh, sweep

_PAPER_INPUTS = 25  # past this many, a product of draws from U(0.5, 1.5) starts to vanish
_SIGNED_INPUTS = 16  # past this many, a product of signed curves is nearly always near zero
_NOMINAL_RIDGE = 4.0  # times rho, on each level of an input that is not smoothed
_SWEEPS_A_COPY = 10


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
        self.y = self._upload(2 * rows.y - 1 if rows.classify else standard).to(self.dtype)
        self.mean_weight = self.design.weight.double() / len(rows)
        self.root_weight = self.design.weight.double().sqrt()[:, None]
        ridge, smooth, output_ridge = self._penalties(setting, orders, len(rows))
        self.penalties = self._upload(np.stack([ridge, smooth])[..., None])
        self.output_ridge = self.penalties.new_full((), output_ridge)
        # The kernel's columns past the rank have no weight and no penalty, so they stay at 1.
        outputs, width = rows.y.shape[1], padded_rank(self.rank)
        self.strength = self.penalties.new_zeros(len(self.sizes), width)
        self.strength[:, : self.rank].fill_(1)
        self.output = self._upload(
            np.pad(self._first_output(outputs), [(0, 0), (0, width - self.rank)])
        )
        self.deviation = self.penalties.new_ones(outputs)  # of the noise
        self.identity = torch.eye(self.rank, dtype=torch.float64, device=device)
        self.table = self._first_table(width)
        self.product = refresh(self.table, self.design.offsets, self.design.position)
        self.fitted = self.product @ self.output.T.to(self.dtype)
        self.bias = self._average(self.y - self.fitted)
        self.fitted += self.bias
        self.energy = torch.zeros_like(self.strength)

    def step(self) -> None:
        dtype = self.table.dtype
        target = self._latent_scores() if self.classify else self.y
        ridge, smooth = (self.penalties * self.strength).to(dtype).unbind()
        problem = LeastSquares(
            (target - self.bias).div_(self.deviation).to(dtype),
            (self.output / self.deviation[:, None]).to(dtype),
            ridge,
            smooth,
            self.centre,
            self.by_row,
        )
        energy = sweep(self.design, self.table, self.product, problem, self._factor_noise())
        self.energy = energy.clamp_min_(0)
        self._update_output(target)
        self.fitted = torch.addmm(self.bias.to(dtype), self.product, self.output.to(dtype).T)

    def objective(self) -> Tensor:
        """The mean loss plus the penalties, in the units that the chain works in."""
        loss = -2 * log_ndtr(self.y * self.fitted) if self.classify else (self.y - self.fitted) ** 2
        penalties = self.energy.sum() + self.output_ridge * self.output.square().sum()
        return self._average(loss).sum() + penalties / len(self.y)

    def _upload(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.design.weight.device)

    def _average(self, values: Tensor) -> Tensor:
        return self.mean_weight @ values.double()

    def _units(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        outputs = rows.y.shape[1]
        return (np.zeros(outputs), np.ones(outputs)) if rows.classify else rows.units()

    def _penalties(
        self, setting: Setting, orders: np.ndarray, samples: int
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Sums over levels become integrals over [0, 1], so that one size suits any table."""
        inputs = len(self.sizes)
        ridge = np.multiply(setting.rho, np.where(orders > 0, 1 / self.sizes, _NOMINAL_RIDGE))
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
        for first, levels in zip(first_rows(self.design.levels)[:-1], self.sizes, strict=True):
            factor = table[first : first + levels, : self.rank] = self._first_factor(levels)
            table[first + levels, : self.rank] = shares[first : first + levels] @ factor
        return self._upload(table).to(self.dtype)

    def _latent_scores(self) -> Tensor:
        """Their means, given the labels: with these a sweep is a step of EM."""
        margin = self.y * self.fitted
        hazard = torch.exp(-0.5 * margin**2 - log_ndtr(margin)) / math.sqrt(2 * math.pi)
        return self.fitted + self.y * hazard

    def _factor_noise(self) -> Tensor | None:
        return None

    def _output_noise(self) -> Tensor | None:
        return None

    def _update_output(self, target: Tensor) -> None:
        """A ridge regression on the products, which are centred because they are all near 1."""
        rank, output = self.rank, self.output[:, : self.rank]
        columns = torch.cat([self.product[:, :rank], target], dim=1).double()
        means = self.mean_weight @ columns
        columns.sub_(means).mul_(self.root_weight)
        moments = columns.T @ columns
        gram, deviation = moments[:rank, :rank], self.deviation[:, None]
        # Terms may be collinear, and each row's rounding may make the Gram matrix more indefinite.
        # As in the kernel, damping the step shortens it a little and moves no fixed point.
        damping = gram.trace().clamp_min_(1e-180).mul_(1e-13 + math.ulp(1) * len(target))
        ridge = torch.addcmul(damping, deviation.square(), self.output_ridge)
        root = torch.linalg.cholesky_ex(torch.addcmul(gram, ridge[..., None], self.identity))[0]
        side = torch.addcmul(moments[rank:, :rank], damping, output)[..., None]
        half = torch.linalg.solve_triangular(root, side, upper=False)
        if (noise := self._output_noise()) is not None:
            noise = noise * deviation
            half += noise[:, :rank, None]
            means[rank:].add_(noise[:, rank], alpha=len(target) ** -0.5)
        output.copy_(torch.linalg.solve_triangular(root.mT, half, upper=True)[..., 0])
        self.bias = torch.addmv(means[rank:], output, means[:rank], alpha=-1)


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
            self.bias = self._average(target - sums)


class _Random(NamedTuple):
    """The random numbers of one Gibbs sweep. No distribution here depends on the chain's state."""

    factors: Tensor  # normal, like the table
    output: Tensor  # normal [outputs, rank + 1]: for V and b
    latent: Tensor  # uniform [rows, outputs]; empty in regression
    strength: Tensor  # gamma [inputs, rank]
    ridge: Tensor  # gamma []: for V's penalty
    noise: Tensor  # chi-squared over its degrees of freedom [outputs]


def _random_numbers(
    rng: np.random.Generator,
    sizes: np.ndarray,
    rank: int,
    target: torch.Size,
    classify: bool,
    device: torch.device,
) -> Iterator[_Random]:
    """Draws on the host, so that a seed means the same on any device, for several sweeps a copy."""
    sweeps, (rows, outputs), single = _SWEEPS_A_COPY, target, np.float32
    while True:
        parts: list[np.ndarray] = [
            rng.standard_normal((sweeps, (sizes + 1).sum(), padded_rank(rank)), single),
            rng.standard_normal((sweeps, outputs, rank + 1), single),
            rng.random((sweeps, rows * classify, outputs), single),
            rng.standard_gamma(1 + sizes[:, None] / 2, (sweeps, len(sizes), rank)),
            rng.standard_gamma(1 + outputs * rank / 2, sweeps),
            rng.chisquare(rows, (sweeps, outputs)) / rows,
        ]
        packed = torch.from_numpy(np.concatenate(parts, axis=None, dtype=single)).to(device)
        pieces = zip(packed.split([part.size for part in parts]), parts, strict=True)
        by_sweep = [piece.view(part.shape).unbind() for piece, part in pieces]
        yield from map(_Random._make, zip(*by_sweep, strict=True))


class SamplingChain(Chain):
    """Gibbs sampling: each update is drawn from the Gaussian whose mean least squares would take.

    The noise and each curve's penalty are drawn too. A curve's `strength` is exponentially
    distributed about its input's `mean_strength`, which is learnt, so that an input that does
    not matter gets flat curves.

    It runs in float32 until the noise is so low that rounding errors in the normal equations would
    outweigh the penalties, and the factors would run away.
    """

    dtype = torch.float32
    _WARM_UP = 4  # sweeps before the curves say anything about their inputs
    _STRONGEST = 300.0
    _LEAST_NOISE = 1e-4  # of the target's deviation; in float32, of the terms' size too
    _CHECK_EVERY = 4  # sweeps between asking the device whether float32 still serves

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mean_strength = self.penalties.new_ones(len(self.sizes), 1)
        self.output_ridge.fill_(self.rank / 4)
        self.deviation.fill_(1 if self.classify else 0.5)
        self.gain = 3.0  # a Gibbs step for `mean_strength` would have a gain of 1, and be slow
        self.steps = 0
        self.root_level_rows = (self.design.shares.max() * len(self.y)).sqrt()
        self.unknowns = self._upload(self.rank * self.sizes[:, None] + 1.0)
        self.random_numbers = _random_numbers(
            self.rng, self.sizes, self.rank, self.y.shape, self.classify, self.y.device
        )

    def step(self) -> None:
        if self.table.dtype == torch.float32:
            self._guard_precision()
        self.random = next(self.random_numbers)
        super().step()
        self.steps += 1
        self._draw_penalties_and_noise()

    def _guard_precision(self) -> None:
        """Holds the noise above float32's rounding errors, until a check changes to float64.

        The errors grow with the terms that sum to a prediction, and with the rows at one level.
        """
        sizes = self.product.abs() @ self.output.abs().float().T
        reach = torch.maximum(sizes.amax(dim=0), self.root_level_rows * sizes.mean(dim=0))
        least = reach.mul_(self._LEAST_NOISE)
        if self.steps % self._CHECK_EVERY == 0 and (self.deviation < least).any():
            self.design = self.design.double()
            self.table, self.y = self.table.double(), self.y.double()
            self.product = refresh(self.table, self.design.offsets, self.design.position)
        elif not self.classify:
            self.deviation.clamp_(min=least)

    def _latent_scores(self) -> Tensor:
        margin = (self.y * self.fitted).clamp_min(-5)
        uniform = self.random.latent.clamp(1e-7, 1 - 1e-7)
        return self.y * (margin - ndtri(uniform * ndtr(margin).clamp_min(1e-7)))

    def _factor_noise(self) -> Tensor:
        return self.random.factors.to(self.table.dtype)

    def _output_noise(self) -> Tensor:
        return self.random.output

    def _draw_penalties_and_noise(self) -> None:
        rank, random = self.rank, self.random
        strength, energy = self.strength[:, :rank], self.energy[:, :rank]
        if self.steps > self._WARM_UP:
            spent = torch.add(
                energy.sum(dim=1, keepdim=True), self.mean_strength, alpha=1 / self._STRONGEST
            )
            self.mean_strength *= (self.unknowns / spent).clamp_(0.8, 1.25).pow_(self.gain)
            self.mean_strength.clamp_(1e-6, 10 * self._STRONGEST)
        rate = self.mean_strength.reciprocal().addcdiv(energy, strength, value=0.5)
        torch.div(random.strength, rate, out=strength)
        self.output_ridge = random.ridge / self.output.square().sum().add_(8 / rank).mul_(0.5)
        if not self.classify:
            variance = self._average((self.y - self.fitted).square_()).div_(random.noise)
            self.deviation = variance.clamp_(self._LEAST_NOISE**2, 4).sqrt_()


CHAINS = {"sample": SamplingChain, "als": Chain, "paper": PaperChain}
