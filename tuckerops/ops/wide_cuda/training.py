"""The trainers' loss on samples, and its gradient, by the wide plan."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.wide_cuda.models import evaluate


def loss_and_gradient(
    architecture: Architecture, weights: Tensor, data: Sequence[Tensor], *_: int
) -> tuple[Tensor, Tensor]:
    """As the reference's, for `data` of x, targets and scale."""
    x, targets, scale = data
    with torch.inference_mode(False), torch.enable_grad():
        flat, x = (each.clone() if each.is_inference() else each.detach() for each in (weights, x))
        flat.requires_grad_()
        y = evaluate(architecture, architecture.unflatten(flat), x)
    # The loss's own derivative is written out, which takes half the launches of autograd's.
    error = scale * (y.detach() - targets)
    (gradient,) = torch.autograd.grad(y, flat, scale * error)
    return error.square().mean(), gradient.mul_(2 / error.numel())
