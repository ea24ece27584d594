"""The mean squared error with its gradient in one call, and Adam's steps on it in one call.

They work on one flat vector of weights.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.reference import training as reference
from tuckerops.ops.training_data import Data, Quadratic, Samples, Windows

__all__ = [
    "AdamState",
    "Data",
    "Quadratic",
    "Samples",
    "Windows",
    "adam_steps",
    "loss_and_gradient",
]

_loss_and_gradient = torch.ops.tuckerops.loss_and_gradient.default
_adam_steps = torch.ops.tuckerops.adam_steps.default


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
    if not data.is_fused(architecture):
        return reference.loss_and_gradient(architecture, weights, data)
    with torch.no_grad():
        return _loss_and_gradient(weights, *_arguments(architecture, data))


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
    given = (state.vectors, state.scalars, rates.to(state.scalars))
    options: tuple[Any, ...] = (batch_size, first_batch, *betas, epsilon)
    with torch.no_grad():
        if not data.is_fused(architecture):
            return reference.adam_steps(architecture, *given, data, *options)
        return _adam_steps(*given, *_arguments(architecture, data), *options)


def _arguments(architecture: Architecture, data: Data) -> tuple[Any, ...]:
    tensors, *solver = data.arguments(architecture)
    return data.kind, tensors, architecture.code, plans.forced.plan, *solver
