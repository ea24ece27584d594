"""Fitting a model's weights to a `Target`, output by output where that is possible."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import torch
from torch import Tensor

from tuckerops.factorise.layout import flatten, independent_part, part_positions
from tuckerops.factorise.regrouping import regrouped
from tuckerops.factorise.targets import Target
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

_ROUNDING = 1e-29
_MOST_STARTS, _FAILED_REGROUPINGS = 12, 3
# Work is counted in floating-point operations and not in seconds, so that a fit is repeatable.
_PYTHON_PER_STEP = 2e7
_RESTART_WORK = 1.5e10
_LARGEST_PART, _LARGEST_STEP = 5e9, 3e10


def newton_cost(architecture: Architecture, samples: int | None = None) -> float:
    """The work of a Levenberg-Marquardt step towards coefficients, or towards so many samples.

    It is infinite where L-BFGS would be quicker.
    """
    part = independent_part(architecture)
    rows, weights = part.out_features * (samples or part.monomials), part.weight_count
    small = min(rows, weights)
    if samples:
        jacobian = 200.0 * rows * weights
    else:
        # Each row is a pass back through the expansion, and then the metric.
        jacobian = rows * (30.0 * rows * part.in_features + 2 * weights * part.monomials)
    cost = jacobian + 2.0 * rows * weights * small + small**3 / 3 + _PYTHON_PER_STEP
    total = cost * (architecture.out_features // part.out_features)
    return total if cost <= _LARGEST_PART and total <= _LARGEST_STEP else math.inf


def match(
    architecture: Architecture,
    target: Target,
    start: Tensor,
    step_scale: Tensor,
    generator: torch.Generator,
    cost: float,
) -> Iterator[Iterate]:
    """Yields the flat weights `start`, then the best so far of descents from there and elsewhere.

    `step_scale` is each weight's natural size, or zero for a weight that must not move. `cost` is
    the `newton_cost`, which decides the optimiser and the number of starts.
    """
    part, positions = independent_part(architecture), part_positions(architecture, start.device)
    newton, reached = cost < math.inf, [math.inf] * len(positions)

    def search(index: int, own: Tensor) -> Iterator[Iterate]:
        share = target.of_outputs(index * part.out_features, part.out_features)
        problem = _Problem(part, share, step_scale[own], newton, generator)
        given, good_enough = problem.at(start[own]), problem.good_enough
        starts = _fresh_starts(part, given.point, step_scale[own], generator)
        if given.loss > good_enough and step_scale.all():
            starts = chain(share.exact_starts(part, generator), starts)

        def enough(ends: list[float], steps: int) -> bool:
            reached[index] = min(ends)
            if reached[index] <= good_enough:
                return True
            return steps * cost >= _RESTART_WORK and not (newton and _lags(ends, reached))

        return restarted(given, problem.descend, islice(starts, _MOST_STARTS), enough)

    return in_lockstep([search(*pair) for pair in enumerate(positions)], positions)


def _fresh_starts(
    architecture: Architecture, start: Tensor, step_scale: Tensor, generator: torch.Generator
) -> Iterator[Tensor]:
    """The flat weights `start`, then endless new draws of those whose `step_scale` is not zero."""
    yield start
    while True:
        drawn = flatten(architecture.initial_weights(generator)).to(start)
        yield torch.where(step_scale == 0, start, drawn * step_scale)


def _lags(ends: list[float], reached: list[float]) -> bool:
    """Whether an output is far behind a quarter of them, at a loss that no second start met."""
    least, second, *_ = sorted([*ends, math.inf])
    return least > 100 * sorted(reached)[len(reached) // 4] and second > 1.01 * least


@dataclass(frozen=True)
class _Problem:
    architecture: Architecture
    target: Target
    step_scale: Tensor
    newton: bool
    generator: torch.Generator

    @property
    def good_enough(self) -> float:
        return max(self.target.good_enough, self.target.negligible)

    def at(self, flat: Tensor) -> Iterate:
        return Iterate(flat, float(self._residuals(flat).square().sum()))

    def descend(self, start: Tensor) -> Iterator[Iterate]:
        """The losses rise where the modes are regrouped, which leaves a false minimum."""
        least, failures = math.inf, 0
        while True:
            for at in self._through_stages(start):
                yield at
            failures = 0 if at.loss < 0.8 * least else failures + 1
            least = min(least, at.loss)
            frozen = not self.step_scale.all()
            if frozen or failures == _FAILED_REGROUPINGS or least <= self.good_enough:
                return
            following = regrouped(self.architecture, at.point, self.target, self.generator)
            if following is None:
                return
            start = following

    def _through_stages(self, start: Tensor) -> Iterator[Iterate]:
        at = self.at(start)
        yield at
        for stage in self.target.stages():
            if at.loss <= self.target.negligible:
                return
            for at in replace(self, target=stage)._steps(at.point):  # noqa: B020
                yield at

    def _steps(self, start: Tensor) -> Iterator[Iterate]:
        negligible = self.target.negligible
        if self.newton:
            iterates = levenberg_marquardt(self._linearised, start)
            iterates = until_stalled(iterates, tolerance=1e-4, patience=3)
            return until_stalled(
                iterates, tolerance=0.02, patience=12, goal=_ROUNDING, negligible=negligible
            )
        iterates = lbfgs(self._loss_and_gradient, start, self.step_scale)
        return until_stalled(iterates, tolerance=0.02, patience=50, goal=negligible)

    def _residuals(self, flat: Tensor) -> Tensor:
        errors = self.target.errors(self.architecture, self.architecture.unflatten(flat))
        return (errors * self.target.scale[:, None]).flatten()

    def _linearised(self, flat: Tensor) -> Residuals:
        jacobian = self.target.jacobian(self.architecture, self.architecture.unflatten(flat))
        jacobian = jacobian.mul_(self.target.scale[:, None, None] * self.step_scale).flatten(0, 1)
        # As a product's factors drift apart in size, so should their steps.
        strengths = jacobian.square().sum(dim=0)
        balance = (strengths + 1e-6 * strengths.mean()) ** -0.375
        return Residuals(self._residuals, flat, jacobian.mul_(balance), self.step_scale * balance)

    def _loss_and_gradient(self, flat: Tensor) -> tuple[float, Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            point = flat.clone().requires_grad_()
            loss = self._residuals(point).square().sum()
            return loss.item(), torch.autograd.grad(loss, point)[0]
