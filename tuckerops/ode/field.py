"""A model as the right-hand side f(t, y) that ODE libraries call."""

import inspect
from typing import Any

from torch import Tensor, nn

from tuckerops.nn.base import PolynomialModule

# What torchdiffeq calls on a field that has them.
_CALLBACKS = tuple(
    f"callback_{event}{direction}"
    for event in ("step", "accept_step", "reject_step")
    for direction in ("", "_adjoint")
)


class VectorField(nn.Module):
    """`f(t, y) = model(y)`, for torchdiffeq, torchode and the like. `odeint` fuses it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
        self.model = model

    def forward(self, t: Tensor | float, y: Tensor) -> Tensor:
        return self.model(y)


def fusable_model(func: Any) -> PolynomialModule | None:
    """The model behind `func`, unless a solve that never calls `func` would skip users' code."""
    if isinstance(func, PolynomialModule):
        return func if type(func).forward is PolynomialModule.forward and _is_plain(func) else None
    if type(func) is VectorField:
        return fusable_model(func._modules["model"]) if _is_plain(func) else None
    compiled = isinstance(func, nn.Module) and "_orig_mod" in func._modules
    return fusable_model(func._orig_mod) if compiled and not _has_hooks(func) else None


def as_field(func: Any) -> Any:
    """`func` as f(t, y), even if it is one of our models, compiled or not."""
    model = getattr(func, "_orig_mod", func)
    if not isinstance(model, PolynomialModule):
        return func
    parameters = inspect.signature(model.forward).parameters.values()
    takes_time = sum(each.default is each.empty for each in parameters) > 1
    if takes_time:
        return func
    field = VectorField(func)
    for name in _CALLBACKS:
        if hasattr(func, name):
            setattr(field, name, getattr(func, name))
    return field


def _has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def _is_plain(module: nn.Module) -> bool:
    # Asking a module itself for an attribute that it lacks is slow.
    attributes, kind = module.__dict__, type(module)
    for name in _CALLBACKS:
        if name in attributes or hasattr(kind, name):
            return False
    return not (_has_hooks(module) or "forward" in attributes)
