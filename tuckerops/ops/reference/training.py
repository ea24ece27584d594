"""The loss and Adam where no one kernel serves them, from the differentiable ops."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.training_data import Data


def loss_and_gradient(
    architecture: Architecture, weights: Tensor, data: Data
) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False), torch.enable_grad():
        # Autograd cannot keep a tensor that was made in inference mode.
        copies: dict[str, Any] = {
            name: each.clone()
            for name, each in vars(data).items()
            if isinstance(each, Tensor) and each.is_inference()
        }
        flat = weights.detach().clone().requires_grad_()
        predictions = replace(data, **copies).predictions(
            architecture, architecture.unflatten(flat)
        )
    loss, slope = data.loss_and_slope(predictions.detach())
    return loss.detach(), torch.autograd.grad(predictions, flat, slope)[0]


def adam_steps(
    architecture: Architecture,
    vectors: Tensor,
    scalars: Tensor,
    rates: Tensor,
    data: Data,
    batch_size: int,
    first_batch: int,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> Tensor:
    weights, mean, mean_square, best, rate_scale = vectors
    best_loss, power1, power2 = scalars
    starts = range(0, data.size, batch_size)
    losses = weights.new_empty(len(rates))
    for step, rate in enumerate(rates):
        first = starts[(first_batch + step) % len(starts)]
        batch = data.taken(slice(first, first + batch_size))
        losses[step], gradient = loss_and_gradient(architecture, weights, batch)
        improved = losses[step] < best_loss
        best.copy_(torch.where(improved, weights, best))
        best_loss.copy_(torch.where(improved, losses[step], best_loss))
        mean.lerp_(gradient, 1 - beta1)
        mean_square.lerp_(gradient.square(), 1 - beta2)
        spread = (mean_square / (1 - power2.mul_(beta2))).sqrt() + epsilon
        change = rate / (1 - power1.mul_(beta1)) * rate_scale * mean / spread
        weights -= torch.where(rate_scale == 0, 0, change)
    return losses
