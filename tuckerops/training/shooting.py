"""Gauss-Newton on windows of trajectories, through the sensitivities of the dense polynomial.

With noisy data each window's start is an unknown too, since a start taken from the data biases
the fit. The starts are eliminated window by window, so they add nothing to the linear system.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.losses import Windows
from tuckerops.optim import Iterate, damped_solver
from tuckerops.training.objective import Objective, predictions, solver_options, taken

_BLOCK_VALUES = 1 << 20
_LEAST_BLOCK = 16
# Coefficients in standard units are about this large. The prior weighs as much as one sample,
# and settles only what the data leave open, such as the field far from a limit cycle.
_COEFFICIENT_SIZE = 3.0


class Shooting:
    """A point is the flat weights, followed by the windows' starts [B, S] if they are free.

    The loss is the objective's times `1 + prior |c|²`, so that exact data are still fitted exactly.
    """

    def __init__(
        self, architecture: Architecture, objective: Objective, step_scale: Tensor, free: bool
    ) -> None:
        assert isinstance(objective.data, Windows)
        self.architecture, self.objective, self.windows = architecture, objective, objective.data
        self.step_scale, self.free = step_scale, free
        self.prior = 1 / (objective.count * _COEFFICIENT_SIZE**2)
        # Every window has a first step, and its start weighs as much as that step's end.
        self.scale = torch.cat([self.windows.scale[:1], self.windows.scale])

    def split(self, point: Tensor) -> tuple[Tensor, Tensor]:
        flat, starts = point.tensor_split([self.architecture.weight_count])
        return flat, starts.view(self.windows.y[0].shape) if self.free else self.windows.y[0]

    def coefficients(self, flat: Tensor) -> Tensor:
        return ops.coefficients(self.architecture, self.architecture.unflatten(flat))

    def loss(self, point: Tensor) -> float:
        flat, starts = self.split(point)
        own = self.objective.ranks.share(self.objective.size)
        data = taken(self.windows, own)
        y = predictions(self.architecture, flat, replace(data, y=starts[None, own]))
        errors = (torch.cat([starts[None, own], y]) - data.y) * self.scale[:, own]
        total = float(self.objective.ranks.sum(errors.square_().sum()))
        penalty = self.prior * float(self.coefficients(flat).square().sum())
        return total / self.objective.count * (1 + penalty)

    def linearised(self, point: Tensor) -> "_Linearised":
        return _Linearised(self, point)


class _Linearised:
    def __init__(self, problem: Shooting, point: Tensor) -> None:
        self.problem, self.point = problem, point
        objective, (flat, starts) = problem.objective, problem.split(point)
        coefficients = problem.coefficients(flat)
        size = coefficients.numel()
        # The Gram matrix of [J, r], and for each start its own solution of the same columns.
        sums = flat.new_zeros(size + 1, size + 1)
        self.start_steps = flat.new_zeros(*starts.shape, size + 1) if problem.free else None
        rows = max(_LEAST_BLOCK, _BLOCK_VALUES // (problem.scale[:, 0].numel() * size))
        for block in objective.ranks.blocks(objective.size, rows):
            columns = self._columns(coefficients, starts, block)
            sums.addmm_(columns.T, columns)
        sums = objective.ranks.sum(sums) / objective.count

        self.loss = problem.loss(point)
        factor = 1 + problem.prior * float(coefficients.square().sum())
        ridge = problem.prior * self.loss / factor
        gram, slope = (
            factor * sums[:-1, :-1],
            factor * sums[-1, :-1] + ridge * coefficients.view(-1),
        )
        gram.diagonal().add_(ridge)
        self.start_gain = self.loss - factor * float(sums[-1, -1])
        self.chain = None
        if problem.architecture.kind != "polynomial":
            weights = problem.architecture.unflatten(flat)
            self.chain = (
                ops.coefficient_jacobian(problem.architecture, weights) * problem.step_scale
            )
            gram, slope = self.chain.T @ gram @ self.chain, slope @ self.chain
        self.gram, self.slope, self.curvature = gram, slope, float(gram.diagonal().max())

    def _columns(self, coefficients: Tensor, starts: Tensor, block: slice) -> Tensor:
        """The weighted [J, r] of these windows, less what moving their starts can explain."""
        problem = self.problem
        data = taken(problem.windows, block)
        assert isinstance(data, Windows)
        y, by_start, by_terms = ops.sensitivities(
            coefficients, problem.architecture.degree, starts[block], data.t, **solver_options(data)
        )
        first = 0 if problem.free else 1
        scale = problem.scale[first:, block, :, None].transpose(0, 1)
        parts = [by_terms[first:].transpose(0, 1), (y - data.y)[first:, ..., None].transpose(0, 1)]
        columns = torch.cat(parts, dim=-1).mul_(scale).flatten(1, 2)
        if self.start_steps is not None:
            basis, triangle = torch.linalg.qr((by_start.transpose(0, 1) * scale).flatten(1, 2))
            explained = basis.mT @ columns
            columns.baddbmm_(basis, explained, alpha=-1)
            self.start_steps[block] = -torch.linalg.solve_triangular(
                triangle, explained, upper=True
            )
        return columns.flatten(0, 1)

    def trial(self, damping: float) -> tuple[Iterate, float]:
        solve = damped_solver(self.gram, damping)
        if solve is None:
            return Iterate(self.point, math.inf), math.inf
        step = -solve(self.slope)
        predicted = float(step @ (damping * step - self.slope))
        steps = [step if self.chain is None else step * self.problem.step_scale]
        if self.start_steps is not None:
            share = 1 / (1 + damping / self.curvature)
            change = step if self.chain is None else self.chain @ step
            moves = self.start_steps @ torch.cat([change, change.new_full([1], share)])
            steps.append(self.problem.objective.ranks.sum(moves).view(-1))
            predicted += share * (2 - share) * self.start_gain
        point = self.point + torch.cat(steps)
        return Iterate(point, self.problem.loss(point)), predicted
