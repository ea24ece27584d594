"""The mean squared error with its gradient in one call, and Adam's steps on it in one call.

They work on one flat vector of weights. The loss is the mean of `(scale * error)²`, where `scale`
broadcasts to the targets; a scale of zero leaves a target out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from tuckerops.ops import plans, wide_cuda
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.methods import method_index
from tuckerops.ops.reference import training as reference
from tuckerops.ops.solvers import checked_problem, checked_substeps

_loss_and_gradient = torch.ops.tuckerops.loss_and_gradient.default
_adam_steps = torch.ops.tuckerops.adam_steps.default


@dataclass(frozen=True)
class Samples:
    """Inputs x [B, d] and their targets y [B, o]."""

    x: Tensor
    y: Tensor
    scale: Tensor


@dataclass(frozen=True)
class Windows:
    """Pieces of trajectories y [H + 1, B, S] at times t [H + 1, B], each solved from its start.

    The targets are `y[1:]`. The other fields are as `runge_kutta` takes them.
    """

    y: Tensor
    t: Tensor
    scale: Tensor
    inputs: Tensor | None = None
    method: str = "classical_rk4"
    substeps: int = 1


@dataclass(frozen=True)
class Quadratic:
    """The loss on some samples, as the quadratic that it is in the model's coefficients c [o, M].

    With δ = c - anchor it is `value + Σ δ * (slope + δ @ curvature)`, so its cost does not depend
    on the number of samples. It has no minibatches.
    """

    anchor: Tensor
    slope: Tensor
    curvature: Tensor
    value: Tensor


Data = Samples | Windows | Quadratic


@dataclass(frozen=True)
class AdamState:
    """All that Adam carries between steps, on the weights' device, for a CUDA graph to replay."""

    vectors: Tensor  # weights, mean, mean square, best weights, rate scale
    scalars: Tensor  # best loss, beta1 and beta2 to the power of the steps taken

    @classmethod
    def start(cls, weights: Tensor, rate_scale: Tensor) -> Self:
        """`rate_scale` multiplies each weight's learning rate; zero freezes it."""
        weights, zeros = weights.detach(), torch.zeros_like(weights)
        scalars = torch.tensor([torch.inf, 1, 1], dtype=torch.float64, device=weights.device)
        return cls(torch.stack([weights, zeros, zeros, weights, rate_scale.to(weights)]), scalars)

    @property
    def weights(self) -> Tensor:
        return self.vectors[0]

    @property
    def best_weights(self) -> Tensor:
        return self.vectors[3]

    @property
    def best_loss(self) -> Tensor:
        return self.scalars[0]


def loss_and_gradient(
    architecture: Architecture, weights: Tensor, data: Data
) -> tuple[Tensor, Tensor]:
    """The loss at these flat weights, and its flat gradient. Autograd does not track them."""
    tensors, method, substeps, fused = _arguments(architecture, weights, data)
    if not fused:
        return _unfused(data)(architecture, weights, tensors, method, substeps)
    with torch.no_grad():
        options = (architecture.code, plans.forced.plan, method, substeps)
        return _loss_and_gradient(weights, tensors, *options)


def adam_steps(
    architecture: Architecture,
    state: AdamState,
    data: Data,
    rates: Tensor,
    batch_size: int,
    first_batch: int = 0,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
) -> Tensor:
    """Takes one step per float64 learning rate in `rates`, and returns the loss before each.

    The minibatches are runs of consecutive samples, round and round from number `first_batch`.
    """
    tensors, method, substeps, fused = _arguments(architecture, state.vectors, data)
    given = (state.vectors, state.scalars, rates.to(state.scalars), tensors)
    options: tuple[Any, ...] = (method, substeps, batch_size, first_batch, *betas, epsilon)
    with torch.no_grad():
        if not fused:
            options += (_unfused(data),)
            return reference.adam_steps(architecture, *given, *options)
        return _adam_steps(*given, architecture.code, plans.forced.plan, *options)


def _unfused(data: Data) -> Callable[..., tuple[Tensor, Tensor]]:
    wide = isinstance(data, Samples) and plans.goes_wide(data.x)
    return wide_cuda.loss_and_gradient if wide else reference.loss_and_gradient


def _arguments(
    architecture: Architecture, like: Tensor, data: Data
) -> tuple[list[Tensor], int, int, bool]:
    if isinstance(data, Quadratic):
        return (
            [data.anchor, data.slope, data.curvature, data.value],
            0,
            0,
            plans.runs_natively(like),
        )
    if isinstance(data, Samples):
        return [data.x, data.y, data.scale], 0, 0, plans.serves(architecture, like, "sample_loss")
    y0, *rest = checked_problem(architecture, data.y[0], data.t, data.inputs)
    method = method_index(data.method)
    fused = plans.serves(architecture, like, "window_loss", method)
    return [y0, data.y[1:], data.scale, *rest], method, checked_substeps(data.substeps), fused
