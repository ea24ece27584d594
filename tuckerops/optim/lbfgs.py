"""L-BFGS.

torch.optim.LBFGS makes four tensor calls per remembered step, which costs more than a fused
gradient, and its line search does not survive the infinite loss of a trajectory that blows up.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tuckerops.optim.iterates import Iterate

LossAndGradient = Callable[[Tensor], tuple[float, Tensor]]

_MEMORY = 30
_SUFFICIENT_DECREASE = 1e-4
_SUFFICIENT_FLATTENING = 0.9
_LINE_SEARCH_TRIALS = 20


class _InverseHessian:
    """The compact form of Byrd, Nocedal and Schnabel: a few matrix products for any memory."""

    def __init__(self, like: Tensor, memory: int, first_guess: Callable[[Tensor], Tensor]) -> None:
        self.first_guess = first_guess
        self.steps = like.new_zeros(memory, len(like))
        self.changes = torch.zeros_like(self.steps)
        self.overlap = like.new_zeros(memory, memory)
        self.count = 0

    def remember(self, step: Tensor, change: Tensor) -> None:
        slot = self.count % len(self.steps)
        self.steps[slot], self.changes[slot] = step, change
        self.overlap[:, slot] = self.steps @ change
        self.scale = self.overlap[slot, slot] / (change @ self.first_guess(change))
        self.count += 1

    def times(self, vector: Tensor) -> Tensor:
        if self.count == 0:
            guess = self.first_guess(vector)
            return guess * (0.1 / (guess @ vector).sqrt())
        held = min(self.count, len(self.steps))
        steps, changes = self.steps[:held], self.changes[:held]
        # The rows are a ring; only the small triangular system is put in order of age.
        shift = self.count % held
        triangle = self.overlap[:held, :held].roll((-shift, -shift), (0, 1))

        def solve(matrix: Tensor, right: Tensor, upper: bool) -> Tensor:
            ordered = right.roll(-shift)[:, None]
            return torch.linalg.solve_triangular(matrix, ordered, upper=upper)[:, 0].roll(shift)

        first = solve(triangle, steps @ vector, upper=True)
        inner = self.scale * self.first_guess(vector - first @ changes)
        right = self.overlap.diagonal()[:held] * first - changes @ inner
        return inner + solve(triangle.T, right, upper=False) @ steps


def _line_search(
    evaluate: LossAndGradient, at: Iterate, direction: Tensor, slope: float
) -> tuple[Iterate, Tensor] | None:
    """Bracket a step that meets the weak Wolfe conditions, or failing that lowers the loss."""
    low, length, high = 0.0, 1.0, math.inf
    found = None
    shortest = float(torch.finfo(direction.dtype).eps * at.point.norm() / direction.norm())
    for _ in range(_LINE_SEARCH_TRIALS):
        point = torch.add(at.point, direction, alpha=length)
        loss, gradient = evaluate(point)
        if loss < at.loss + _SUFFICIENT_DECREASE * length * slope:
            found, low = (Iterate(point, loss), gradient), length
            if float(gradient @ direction) >= _SUFFICIENT_FLATTENING * slope:
                break
        else:
            high = length
        length = 3 * low if high == math.inf else low + (high - low) / 3
        if high - low < 100 * shortest:
            break
    return found


def lbfgs(
    evaluate: LossAndGradient, start: Tensor, step_scale: Tensor | None = None
) -> Iterator[Iterate]:
    """Minimise from `start` [P]. `evaluate` gives the loss at a point and its gradient [P].

    `step_scale` is a preconditioner: each entry's natural size [P], zero where it must not move,
    or a matrix [r, M] whose rows are the natural steps of every run of M entries.
    """
    scale = torch.ones_like(start) if step_scale is None else step_scale
    square = scale.square() if scale.ndim == 1 else None

    def precondition(vector: Tensor) -> Tensor:
        if square is not None:
            return square * vector
        return (vector.view(-1, scale.shape[1]) @ scale.T @ scale).view(-1)

    loss, gradient = evaluate(start)
    at, inverse = Iterate(start, loss), _InverseHessian(start, _MEMORY, precondition)
    while True:
        direction = -inverse.times(gradient)
        slope = float(gradient @ direction)
        found = _line_search(evaluate, at, direction, slope) if slope < 0 else None
        if found is None:
            if inverse.count == 0:
                return
            inverse.count = 0
            continue
        step, change = found[0].point - at.point, found[1] - gradient
        if step @ change > 0:
            inverse.remember(step, change)
        at, gradient = found
        yield at
