"""Two ways to solve for a damped Gauss-Newton step: with a stored Jacobian, and without."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tuckerops.optim.iterates import Iterate

_CURVATURE_CORRECTIONS = 4
_CG_ITERATIONS = 60
_CG_TOLERANCE = 1e-2


def damped_solver(gram: Tensor, damping: float) -> Callable[[Tensor], Tensor] | None:
    """v -> (gram + damping I)⁻¹ v, or None where rounding leaves that matrix indefinite."""
    damped = gram.clone()
    damped.diagonal().add_(damping)
    factor, failed = torch.linalg.cholesky_ex(damped)
    if failed:
        return None

    def solve(vector: Tensor) -> Tensor:
        # cholesky_solve would copy the factor at every call.
        half = torch.linalg.solve_triangular(factor, vector[:, None], upper=False)
        return torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]

    return solve


class Residuals:
    """The loss `|residuals(point)|²`, given its Jacobian [R, P] by `point / step_scale` [P]."""

    def __init__(
        self,
        residuals: Callable[[Tensor], Tensor],
        point: Tensor,
        jacobian: Tensor,
        step_scale: Tensor | float = 1.0,
    ) -> None:
        self.residuals, self.point, self.jacobian = residuals, point, jacobian
        self.step_scale = step_scale
        self.residual = residuals(point)
        self.loss = float(self.residual @ self.residual)
        # (JᵀJ + λ)⁻¹ Jᵀ = Jᵀ (JJᵀ + λ)⁻¹, so the smaller Gram matrix serves.
        self.wide = jacobian.shape[0] < jacobian.shape[1]
        self.gram = jacobian @ jacobian.T if self.wide else jacobian.T @ jacobian
        self.curvature = float(self.gram.diagonal().max())

    def trial(self, damping: float) -> tuple[Iterate, float]:
        """The damped step, bent to follow the curved valleys that products of weights make.

        Each correction adds what the linear residuals missed at the end of the step, and solves
        again with the same factorisation: far cheaper than a new Jacobian.
        """
        best, predicted = Iterate(self.point, math.inf), math.inf
        solve = damped_solver(self.gram, damping)
        if solve is None:
            return best, predicted
        jacobian, offset = self.jacobian, self.residual
        for correction in range(_CURVATURE_CORRECTIONS + 1):
            step = -(solve(offset) @ jacobian if self.wide else solve(offset @ jacobian))
            change = jacobian @ step
            if correction == 0:
                predicted = -float(change @ (2 * self.residual + change))
            point = self.point + self.step_scale * step
            residual = self.residuals(point)
            loss = float(residual @ residual)
            if not loss < best.loss:
                break
            best, offset = Iterate(point, loss), residual - change
        return best, predicted


class MatrixFree:
    """A sum of squares too wide to factorise, given v -> JᵀJ v and Jᵀr [P] at the iterate `at`.

    Steps come from a bounded number of conjugate gradient iterations.
    """

    def __init__(
        self,
        loss_at: Callable[[Tensor], float],
        at: Iterate,
        gram_times: Callable[[Tensor], Tensor],
        slope: Tensor,
    ) -> None:
        self.loss_at, self.gram_times, self.slope = loss_at, gram_times, slope
        self.point, self.loss = at
        self.curvature = float(slope @ gram_times(slope) / (slope @ slope))

    def trial(self, damping: float) -> tuple[Iterate, float]:
        step = torch.zeros_like(self.slope)
        residual = direction = -self.slope
        size = residual @ residual
        small_enough = _CG_TOLERANCE**2 * size
        for _ in range(_CG_ITERATIONS):
            image = self.gram_times(direction) + damping * direction
            length = size / (direction @ image)
            if not (size > small_enough) & (length > 0):
                break
            step = step + length * direction
            residual = residual - length * image
            size, previous = residual @ residual, size
            direction = residual + size / previous * direction
        point = self.point + step
        return Iterate(point, self.loss_at(point)), float(step @ (damping * step - self.slope))
