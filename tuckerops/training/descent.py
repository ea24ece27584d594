"""L-BFGS and matrix-free Levenberg-Marquardt, which need only the fused loss and gradient."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.losses import Samples
from tuckerops.optim import Iterate, MatrixFree, lbfgs, levenberg_marquardt, until_stalled
from tuckerops.training.objective import Objective, predictions
from tuckerops.training.progress import Progress

# In floating-point operations. Without a limit from the user, a descent ends after this work.
_DEFAULT_WORK = 4e11
_DIFFERENCE_STEP = 1e-7


def affordable_steps(cost: float, least: int, most: int) -> int:
    return max(least, min(most, int(_DEFAULT_WORK / cost)))


def quasi_newton(
    architecture: Architecture, objective: Objective, step_scale: Tensor, progress: Progress
) -> None:
    evaluate = partial(objective.loss_and_gradient, architecture)
    iterates = lbfgs(evaluate, progress.weights, step_scale)
    # A matrix of scales whitens the problem, which then has no plateaus to wait on.
    patience = 30 if step_scale.ndim == 1 else 3
    iterates = until_stalled(iterates, tolerance=1e-4, patience=patience, goal=objective.goal)
    progress.follow(
        "lbfgs", iterates, affordable_steps(objective.gradient_cost(architecture), 100, 5000)
    )


def matrix_free_newton(
    architecture: Architecture, objective: Objective, step_scale: Tensor, progress: Progress
) -> None:
    """`objective` must be in float64."""
    origin, own = progress.weights, objective.own

    def weights(point: Tensor) -> Tensor:
        return origin + step_scale * point

    def linearise(point: Tensor) -> MatrixFree:
        loss, gradient = objective.loss_and_gradient(architecture, weights(point))
        predicted = predictions(architecture, weights(point), own)
        targets = predicted if isinstance(own, Samples) else torch.cat([own.y[:1], predicted])
        itself = replace(own, y=targets)

        def gram_times(vector: Tensor) -> Tensor:
            # Against its own predictions the loss is |J step|², whose gradient is 2 JᵀJ step.
            length = _DIFFERENCE_STEP / vector.abs().max()
            moved = weights(point + length * vector)
            return (
                step_scale
                * objective.loss_and_gradient(architecture, moved, itself)[1]
                / (2 * length)
            )

        return MatrixFree(loss_at, Iterate(point, loss), gram_times, step_scale * gradient / 2)

    def loss_at(point: Tensor) -> float:
        return objective.loss(architecture, weights(point))

    iterates = levenberg_marquardt(linearise, torch.zeros_like(origin), damping=0.1)
    iterates = until_stalled(iterates, tolerance=1e-3, patience=5, goal=objective.goal)
    limit = affordable_steps(30 * objective.gradient_cost(architecture), 20, 300)
    progress.follow("lm", (Iterate(weights(point), loss) for point, loss in iterates), limit)
