"""Fitting a model's weights to given coefficients.

A least-squares fit to any number of samples reduces to this, so no step here touches the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.models.initialisation import fresh_starts
from tuckerops.models.layout import independent_parts
from tuckerops.ops.architecture import Architecture
from tuckerops.optim import (
    Iterate,
    Residuals,
    in_lockstep,
    lbfgs,
    levenberg_marquardt,
    restarted,
    until_stalled,
)

EXACT = 1e-22
"""A loss below which the coefficients are right to rounding."""

_ROUNDING = 1e-29
_MOST_STARTS = 12
# Work is counted in floating-point operations and not in seconds, so that a fit is repeatable.
_PYTHON_PER_STEP = 2e7
_RESTART_WORK = 1.5e10


@dataclass(frozen=True)
class Target:
    """The loss `Σ_q |scale[q] metric (c[q] - coefficients[q])|²`, about 1 at c = 0.

    Attributes:
        coefficients: float64 [o, M].
        scale: [o].
        metrics: matrices [r, M], or None for the identity, to descend in one after the other. The
            last is that of the loss. Earlier ones are better conditioned and overstate the loss.
        good_enough: a loss that no other start needs to beat.
    """

    coefficients: Tensor
    scale: Tensor
    metrics: Sequence[Tensor | None] = (None,)
    good_enough: float = 0.0

    def of_outputs(self, first: int, count: int) -> "Target":
        rows = slice(first, first + count)
        return replace(self, coefficients=self.coefficients[rows], scale=self.scale[rows])


def newton_cost(architecture: Architecture) -> float:
    """The work of one Levenberg-Marquardt step of `match`."""
    part, positions = independent_parts(architecture, torch.device("meta"))
    rows, weights = part.out_features * part.monomials, part.weight_count
    small = min(rows, weights)
    # Each row of the Jacobian is a pass back through the expansion, which has no SIMD.
    jacobian = 30.0 * rows * rows * part.in_features
    products = 2.0 * rows * weights * (small + part.monomials) + small**3 / 3
    return len(positions) * (jacobian + products + _PYTHON_PER_STEP)


def match(
    architecture: Architecture,
    target: Target,
    start: Tensor,
    step_scale: Tensor,
    generator: torch.Generator,
    newton: bool,
) -> Iterator[Iterate]:
    """Descends from the flat weights `start`, then from random ones, and yields the best so far.

    `step_scale` is each weight's natural size, or zero for a weight that must not move. The
    optimiser is Levenberg-Marquardt if `newton`, else L-BFGS.
    """
    part, positions = independent_parts(architecture, start.device)
    budget = _RESTART_WORK / newton_cost(architecture)
    good_enough = max(EXACT, target.good_enough) / len(positions)

    def search(index: int, own: Tensor) -> Iterator[Iterate]:
        share = target.of_outputs(index * part.out_features, part.out_features)
        problem = _Problem(part, share, step_scale[own], newton)
        starts = fresh_starts(part, start[own], step_scale[own], generator)
        return restarted(problem.descend, islice(starts, _MOST_STARTS), good_enough, budget)

    return in_lockstep([search(*pair) for pair in enumerate(positions)], positions)


@dataclass(frozen=True)
class _Problem:
    architecture: Architecture
    target: Target
    step_scale: Tensor
    newton: bool

    def descend(self, start: Tensor) -> Iterator[Iterate]:
        at = Iterate(start, float(self._residuals(self.target.metrics[-1], start).square().sum()))
        yield at
        for metric in self.target.metrics:
            if at.loss <= EXACT:
                return
            for at in self._descend_in(metric, at.point):  # noqa: B020
                yield at

    def _descend_in(self, metric: Tensor | None, start: Tensor) -> Iterator[Iterate]:
        if self.newton:
            iterates = levenberg_marquardt(partial(self._linearised, metric), start)
            return until_stalled(iterates, tolerance=0.02, patience=8, goal=_ROUNDING)
        iterates = lbfgs(partial(self._loss_and_gradient, metric), start, self.step_scale)
        return until_stalled(iterates, tolerance=0.02, patience=50, goal=EXACT)

    def _residuals(self, metric: Tensor | None, flat: Tensor) -> Tensor:
        coefficients = ops.coefficients(self.architecture, self.architecture.unflatten(flat))
        error = (coefficients - self.target.coefficients) * self.target.scale[:, None]
        return (error if metric is None else error @ metric.T).view(-1)

    def _linearised(self, metric: Tensor | None, flat: Tensor) -> Residuals:
        jacobian = ops.coefficient_jacobian(self.architecture, self.architecture.unflatten(flat))
        jacobian = jacobian.view(*self.target.coefficients.shape, -1)
        jacobian = jacobian if metric is None else metric @ jacobian
        jacobian *= self.target.scale[:, None, None] * self.step_scale
        residuals = partial(self._residuals, metric)
        return Residuals(residuals, flat, jacobian.flatten(0, 1), self.step_scale)

    def _loss_and_gradient(self, metric: Tensor | None, flat: Tensor) -> tuple[float, Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            point = flat.clone().requires_grad_()
            loss = self._residuals(metric, point).square().sum()
            return loss.item(), torch.autograd.grad(loss, point)[0]
