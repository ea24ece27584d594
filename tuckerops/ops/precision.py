"""The dtypes and devices that the ops take. Half precision is computed in float32."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

FULL = (torch.float32, torch.float64)
HALF = (torch.float16, torch.bfloat16)


def computable(
    name: str, x: Tensor, weights: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor], torch.dtype | None]:
    """Checks `x` against the weights, and returns both in a dtype that the kernels take.

    The third result is the dtype to cast the output to, if any. Under autocast it stays float32,
    since powers overflow and cancel in half precision.
    """
    dtype, held = x.dtype, weights[0].dtype
    if not (x.is_cpu and weights[0].is_cpu) and x.device != weights[0].device:
        raise ValueError(f"{name} is on {x.device} but the weights are on {weights[0].device}")
    if dtype == held and dtype in FULL:
        return x, weights, None
    mixable = (torch.float32, *HALF)
    mixed = _autocasting(x) and dtype in mixable and held in mixable
    if not mixed and dtype != held:
        raise TypeError(f"{name} is {dtype} but the weights are {held}; convert one with .to()")
    if not mixed and dtype not in HALF:
        raise TypeError(f"{name} must be a real floating-point tensor, got {dtype}")
    return x.float(), [weight.float() for weight in weights], None if mixed else dtype


def linear_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which `nn.Linear` would compute with this tensor: autocast's, or its own."""
    if tensor.dtype in (torch.float32, *HALF) and _autocasting(tensor):
        return torch.get_autocast_dtype(tensor.device.type)
    return tensor.dtype


def without_autocast(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps a reference `function(tensors, ...)` in its tensors' own precision."""

    @functools.wraps(function)
    def wrapped(tensors: Sequence[Tensor], *options: Any) -> Any:
        if not _autocasting(tensors[0]):
            return function(tensors, *options)
        with torch.autocast(tensors[0].device.type, enabled=False):
            return function(tensors, *options)

    return wrapped


def _autocasting(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)
