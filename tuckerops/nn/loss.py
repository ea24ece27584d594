"""The mean squared error and its backward pass in one call, without an autograd graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tuckerops.nn.base import PolynomialModule
from tuckerops.nn.bilinear import Bilinear
from tuckerops.nn.multilinear import Multilinear
from tuckerops.ops import plans
from tuckerops.ops.multilinear_layer import operands
from tuckerops.ops.precision import FULL, linear_dtype
from tuckerops.ops.torch_private import (
    below_autograd,
    has_gradient_hooks,
    has_hooks,
    transformed,
    unwrapped,
)

_evaluate_mse = unwrapped(torch.ops.tuckerops.evaluate_mse.default)
_layer_mse = unwrapped(torch.ops.tuckerops.multilinear_layer_mse.default)


def mse_backward(model: nn.Module, x: Tensor | Sequence[Tensor], y: Tensor) -> Tensor:
    """Does `mse_loss(model(x), y).backward()` and returns the loss, which has no graph.

    For this package's models and layers it is one native call, several times faster on small
    batches. Any other module goes through autograd, as does one with hooks, parametrisations or a
    `forward` of its own. Either way gradients are added to `.grad`, and flow on to what made `x`.

    Args:
        x: the input, or a tuple of them for a layer that takes several.
        y: the targets, of the output's shape.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    if not isinstance(y, Tensor):
        raise TypeError(f"y must be a torch.Tensor, got {type(y).__name__}")
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        raise RuntimeError("mse_backward cannot find gradients under torch.inference_mode()")
    inputs = x if isinstance(x, (tuple, list)) else (x,)
    fused = _FUSED.get(type(model).forward)
    if fused and _is_plain(model, y) and (loss := fused(model, inputs, y)) is not None:
        return loss
    with torch.enable_grad():
        predicted = model(*inputs)
        loss = nn.functional.mse_loss(predicted, _checked_targets(y, predicted))
        if loss.requires_grad:
            loss.backward()
    return loss.detach()


def _is_plain(model: nn.Module, y: Tensor) -> bool:
    """Whether a kernel can stand in for the model's call and for autograd."""
    return not (
        torch.compiler.is_compiling()
        or transformed()
        or has_hooks(model)
        or "parametrizations" in model._modules
        or "forward" in model.__dict__
        or y.dtype not in FULL
        or y.requires_grad
        or y.is_meta
        or y.numel() == 0
    )


def _polynomial(model: PolynomialModule, inputs: Sequence[Any], y: Tensor) -> Tensor | None:
    if len(inputs) != 1 or not isinstance(x := inputs[0], Tensor):
        return None
    architecture, tensors = model.architecture, [x, *model._held_weights()]
    *batch, outputs = y.shape or (0,)
    if (
        outputs != architecture.out_features
        or x.shape != (*batch, architecture.in_features)
        or not x.dtype == y.dtype == tensors[1].dtype
        or not x.device == y.device == tensors[1].device
        or not plans.serves(architecture, x, "sample_loss")
    ):
        return None
    return _run(_evaluate_mse, tensors, y, architecture.code, plans.forced.plan)


def _multilinear(model: Bilinear | Multilinear, inputs: Sequence[Any], y: Tensor) -> Tensor | None:
    weights = model.slots()
    sizes = model.in_features if isinstance(model, Multilinear) else weights[0].shape[1:]
    found = operands(inputs, sizes, weights)
    if found is None or y.shape != (*inputs[0].shape[:-1], model.out_features):
        return None
    tensors, slots = found
    if y.dtype != tensors[0].dtype or not y.is_cpu:
        return None
    return _run(_layer_mse, tensors, y, len(inputs), slots)


_FUSED: dict[Any, Callable[..., Tensor | None]] = {
    PolynomialModule.forward: _polynomial,
    Bilinear.forward: _multilinear,
    Multilinear.forward: _multilinear,
}


def _run(op: Any, tensors: Sequence[Tensor], y: Tensor, *options: Any) -> Tensor:
    """Calls an op that returns the loss and then gradients, and delivers those."""
    wanted, targets, direct = 0, [], True
    for position, tensor in enumerate(tensors):
        if tensor.requires_grad:
            wanted |= 1 << position
            targets.append(tensor)
            direct = direct and _takes_gradient_as_is(tensor)
    with below_autograd():
        loss, *gradients = op(tensors, y, wanted, *options)
    if not direct:
        torch.autograd.backward(targets, gradients)
        return loss
    sums, terms = [], []
    for target, gradient in zip(targets, gradients, strict=True):
        if (earlier := target.grad) is None:
            target.grad = gradient
        else:
            sums.append(earlier)
            terms.append(gradient)
    if sums:
        torch._foreach_add_(sums, terms)
    return loss


def _takes_gradient_as_is(tensor: Tensor) -> bool:
    """Whether autograd would do no more than add a dense gradient to `.grad`."""
    return (
        tensor.is_leaf
        and tensor.is_contiguous()
        and tensor.grad_dtype == tensor.dtype
        and not has_gradient_hooks(tensor)
        and ((earlier := tensor.grad) is None or not earlier.is_sparse)
    )


def _checked_targets(y: Tensor, predicted: Tensor) -> Tensor:
    if y.shape != predicted.shape:
        raise ValueError(
            f"y must have the shape of the model's output, {tuple(predicted.shape)}; "
            f"got {tuple(y.shape)}"
        )
    if y.device != predicted.device:
        raise ValueError(f"y is on {y.device} but the model's output is on {predicted.device}")
    if linear_dtype(y) != linear_dtype(predicted):
        raise TypeError(
            f"y is {y.dtype} but the model's output is {predicted.dtype}; convert one with .to()"
        )
    return y
