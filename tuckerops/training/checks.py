"""Checks of the trainers' arguments. Each error names the argument."""

import functools
import math
import numbers
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tuckerops.nn import PolynomialModule
from tuckerops.ops.architecture import checked_size
from tuckerops.ops.torch_private import has_gradient_hooks, has_hooks

OPTIMIZERS = ("auto", "adam", "lbfgs", "lm")
LARGEST = 1e140
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
Callback = Callable[[int, float], Any]


@dataclass(frozen=True)
class Options:
    """The arguments that `fit` and `fit_ode` share."""

    optimizer: str
    steps: int | None
    lr: float | None
    batch_size: int | None
    seed: int
    callback: Callback | None
    distributed: bool

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise ValueError(f"optimizer must be one of {OPTIMIZERS}, got {self.optimizer!r}")
        for name, least in (("steps", 0), ("batch_size", 1), ("seed", 0)):
            if name == "seed" or getattr(self, name) is not None:
                value = checked_size(name, getattr(self, name), sys.maxsize, least=least)
                object.__setattr__(self, name, value)
        if self.lr is not None:
            if not isinstance(self.lr, numbers.Real):
                raise TypeError(f"lr must be a number, got {self.lr!r}")
            if not 0 < self.lr < math.inf:
                raise ValueError(f"lr must be positive and finite, got {self.lr}")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, got {self.callback!r}")
        for name in ("lr", "batch_size"):
            if getattr(self, name) is not None:
                if self.optimizer not in ("auto", "adam"):
                    raise ValueError(f"{name} is for Adam; optimizer={self.optimizer!r} takes none")
                object.__setattr__(self, "optimizer", "adam")


def trainer(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a trainer blind to the caller's autograd and autocast settings."""

    @functools.wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with (
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            return function(*args, **kwargs)

    return wrapper


def checked_model(given: nn.Module) -> PolynomialModule:
    """The model inside `given`, if training its weights directly is training what it computes."""
    model = given.module if isinstance(given, nn.parallel.DistributedDataParallel) else given
    if not isinstance(model, PolynomialModule):
        raise TypeError(f"model must be a TuckerNet, PiNet or PolyNet, got {type(model).__name__}")
    if cause := _customisation(model, given):
        raise TypeError(
            f"model has {cause}, which the fused trainers cannot follow; "
            "fit it without, or train it with torch.optim"
        )
    weights = model.weights()
    if any(weight.is_meta for weight in weights):
        raise ValueError("model is on the meta device and has no weights to train")
    if not any(weight.requires_grad for weight in weights):
        raise ValueError("model has nothing to train: all its parameters are frozen")
    return model


def _customisation(model: PolynomialModule, wrapper: nn.Module) -> str | None:
    """What makes a call of the model, or its gradient, differ from the kernels' own."""
    for name in model.architecture.weight_shapes:
        weight = model._parameters.get(name)
        if weight is None:
            return f"a pruning mask, a norm or a parametrisation on {name!r}"
        if has_gradient_hooks(weight):
            return f"a gradient hook on {name!r}"
    for name in ("forward", "weights", "__call__"):
        if getattr(getattr(model, name), "__func__", None) is not getattr(PolynomialModule, name):
            return f"a {name} of its own"
    if has_hooks(model) or has_hooks(wrapper):
        return "a forward or backward hook, its own or a global one"
    return None


def checked_array(name: str, value: Any, like: Tensor, *, strict: bool = True) -> Tensor:
    """`value` as a finite tensor on the device of `like`.

    If `strict`, a tensor must already have the dtype and device of `like`, as in a call of the
    model. Anything else becomes float64.
    """
    if isinstance(value, Tensor) and strict:
        if value.dtype != like.dtype:
            raise TypeError(f"{name} has dtype {value.dtype} but the model has {like.dtype}")
        if value.device != like.device:
            raise ValueError(f"{name} is on device {value.device} but the model on {like.device}")
        tensor = value.detach()
    else:
        tensor = _real_tensor(name, value).to(like.device, torch.float64)
    if tensor.numel() == 0:
        raise ValueError(f"{name} is empty: it has shape {list(tensor.shape)}")
    if not all(abs(float(end)) < LARGEST for end in tensor.aminmax()):
        if (finite := tensor.isfinite()).all():
            raise ValueError(f"{name} has values beyond {LARGEST:g}, whose squares overflow")
        raise ValueError(f"{name} has NaN or infinity, first at {(~finite).nonzero()[0].tolist()}")
    return tensor


def _real_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        if value.is_complex() or value.is_meta:
            raise TypeError(f"{name} must hold real numbers, got {value.dtype} on {value.device}")
        return value.detach()
    try:
        kinds = {dtype.kind for dtype in np.ravel(getattr(value, "dtypes", []))}
        if kinds and kinds <= set("biuf"):
            value = value.to_numpy(np.float64, na_value=np.nan)  # a pandas object
        array: Any = np.ma.asarray(value).astype(np.float64, "C", casting="same_kind")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a tensor or an array of real numbers") from error
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked cells, first at {np.argwhere(array.mask)[0].tolist()}")
    return torch.from_numpy(array.data)


def with_columns(name: str, tensor: Tensor, columns: int, leading: torch.Size | None) -> Tensor:
    """Checks for the shape [*leading, columns]. A single column may come without its axis."""
    if columns == 1 and (tensor.ndim == 1 if leading is None else tensor.shape == leading):
        tensor = tensor[..., None]
    expected = (*(tensor.shape[:-1] if leading is None else leading), columns)
    if tensor.shape != expected:
        wanted = f"[..., {columns}]" if leading is None else list(expected)
        raise ValueError(f"{name} must have shape {wanted}, got {list(tensor.shape)}")
    return tensor
