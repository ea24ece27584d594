"""The losses and Adam. `data` is as the native ops take it: see csrc/bindings/training_ops.cpp."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.methods import TABLEAUS
from tuckerops.ops.reference import fixed
from tuckerops.ops.reference.expansion import coefficients
from tuckerops.ops.reference.models import evaluate


def loss_and_gradient(
    architecture: Architecture, weights: Tensor, data: Sequence[Tensor], method: int, substeps: int
) -> tuple[Tensor, Tensor]:
    def quadratic(flat: Tensor) -> Tensor:
        anchor, slope, curvature, value = data
        parts = architecture.unflatten(flat)
        dense = architecture.kind == "polynomial"
        delta = (parts[0] if dense else coefficients(architecture, parts)) - anchor
        return value + (delta * (slope + delta @ curvature)).sum()

    def squared_error(flat: Tensor) -> Tensor:
        x, targets, scale, *rest = data
        model = functools.partial(evaluate, architecture, architecture.unflatten(flat))
        if substeps:
            y = fixed.solve(fixed.InitialValueProblem(model, x, *rest), TABLEAUS[method], substeps)[
                1:
            ]
        else:
            y = model(x)
        return (scale * (y - targets)).square().mean()

    loss = quadratic if _is_quadratic(data, substeps) else squared_error
    with torch.no_grad():
        gradient, found = torch.func.grad_and_value(loss)(weights)
    return found.abs(), gradient


def adam_steps(
    architecture: Architecture,
    vectors: Tensor,
    scalars: Tensor,
    rates: Tensor,
    data: Sequence[Tensor],
    method: int,
    substeps: int,
    batch_size: int,
    first_batch: int,
    beta1: float,
    beta2: float,
    epsilon: float,
    differentiate: Callable[..., tuple[Tensor, Tensor]] = loss_and_gradient,
) -> Tensor:
    weights, mean, mean_square, best, rate_scale = vectors
    best_loss, power1, power2 = scalars
    starts = range(0, len(data[0]), batch_size)
    losses = weights.new_empty(len(rates))
    for step, rate in enumerate(rates):
        first = starts[(first_batch + step) % len(starts)]
        rows = slice(first, first + batch_size)
        batch = data if _is_quadratic(data, substeps) else _minibatch(data, rows)
        losses[step], gradient = differentiate(architecture, weights, batch, method, substeps)
        improved = losses[step] < best_loss
        best.copy_(torch.where(improved, weights, best))
        best_loss.copy_(torch.where(improved, losses[step], best_loss))
        mean.lerp_(gradient, 1 - beta1)
        mean_square.lerp_(gradient.square(), 1 - beta2)
        spread = (mean_square / (1 - power2.mul_(beta2))).sqrt() + epsilon
        change = rate / (1 - power1.mul_(beta1)) * rate_scale * mean / spread
        weights -= torch.where(rate_scale == 0, 0, change)
    return losses


def _is_quadratic(data: Sequence[Tensor], substeps: int) -> bool:
    return substeps == 0 and len(data) == 4


def _minibatch(data: Sequence[Tensor], rows: slice) -> list[Tensor]:
    def part(tensor: Tensor, axis: int) -> Tensor:
        shared = tensor.ndim < -axis or tensor.shape[axis] == 1
        return tensor if shared else tensor.movedim(axis, 0)[rows].movedim(0, axis)

    # The samples' axis in the starts, the targets, their scale, the times and the inputs.
    axes = (-2, -2, -2, -1 if len(data) > 3 and data[3].ndim == 2 else -2, -3)
    return [part(tensor, axis) for tensor, axis in zip(data, axes, strict=False)]
