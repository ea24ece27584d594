"""The arguments of a solve, checked and laid out as the ops take them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuckerops.ode.guards import SHORT, Guard
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.solvers import TIME_FIRST


def flat_arguments(
    architecture: Architecture, y0: Tensor, t: Any, u: Any
) -> tuple[Tensor, Tensor, Tensor | None]:
    """y0 [B, S], t [T] or [T, B], and u [T, U] or [T, B, U] if the model has inputs.

    It checks the values of those that are not on a GPU. Reading the others would wait for the GPU,
    so `check_gpu_values` does that once the solve is under way.
    """
    shape, states = y0.shape, architecture.out_features
    if not shape or shape[-1] != states:
        raise ValueError(f"y0 must have shape [..., {states}] for this model, got {list(shape)}")
    t = _flat_times(t, y0)
    inputs = architecture.in_features - states
    if u is not None or inputs:
        u = _flat_inputs(u, y0, t.shape[0], inputs)
    return y0 if len(shape) == 2 else y0.reshape(-1, states), t, u


def check_gpu_values(result: Tensor, t: Tensor, u: Tensor | None) -> Tensor:
    if t.is_cuda:
        result = check_times(result, t)
    return _check_inputs(result, u) if u is not None and u.is_cuda else result


def check_times(result: Tensor, t: Tensor) -> Tensor:
    return (_check_times if t.ndim == 1 else _check_grids)(result, t)


def _flat_times(t: Any, y0: Tensor) -> Tensor:
    if not isinstance(t, Tensor):
        t = torch.from_numpy(np.array(t, dtype=np.float64))
    if not t.dtype.is_floating_point:
        if t.is_complex():
            raise TypeError(f"t must be real, got {t.dtype}")
        t = t.double()
    shape = t.shape
    if not shape or shape[0] == 0 or (len(shape) > 1 and shape[1:] != y0.shape[:-1]):
        raise ValueError(
            "t must be [times], or [times, *batch] for y0 [*batch, states], with at least one "
            f"time; got t {list(shape)} and y0 {list(y0.shape)}."
            + _advice("t", -1, len(shape) > 1 and shape[:-1] == y0.shape[:-1])
        )
    t = t if len(shape) <= 2 else t.flatten(1)
    return t if t.is_cuda else check_times(t, t)


def _flat_inputs(u: Any, y0: Tensor, times: int, inputs: int) -> Tensor:
    if inputs < 0:
        raise ValueError("the model cannot be a vector field: it has fewer inputs than outputs")
    if u is None or inputs == 0:
        raise ValueError(
            f"the model takes {y0.shape[-1]} states and {inputs} more inputs, so u must be "
            + (f"given, with shape [times, {inputs}]" if inputs else "None")
        )
    if not isinstance(u, Tensor):
        u = torch.from_numpy(np.array(u, dtype=np.float64))
    if u.dim() == 1 and inputs == 1:
        u = u[:, None]
    batch = y0.shape[:-1]
    if u.shape != (times, inputs) and u.shape != (times, *batch, inputs):
        raise ValueError(
            f"u must hold one row of inputs for each time in t, as {[times, inputs]} or "
            f"{[times, *batch, inputs]}; got {list(u.shape)}."
            + _advice("u", -2, u.shape == (*batch, times, inputs))
        )
    u = u if u.is_cuda else _check_inputs(u, u)
    return u if u.dim() <= 3 else u.flatten(1, -2)


def _advice(name: str, time_axis: int, batch_is_first: bool) -> str:
    return f" {TIME_FIRST} Pass {name}.movedim({time_axis}, 0)." if batch_is_first else ""


def as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.element_size() < 4 else tensor).numpy(force=True)


def _require_ordered(t: Tensor) -> None:
    if t.ndim == 1 and t.numel() <= SHORT:
        few = t.tolist()
        if math.isfinite(sum(few)) and few == sorted(few, reverse=few[-1] < few[0]):
            return
    times = as_array(t)
    if not np.isfinite(times).all():
        raise ValueError("t must be finite")
    if not _is_ordered(times):
        raise ValueError("t must be increasing or decreasing")


def _require_ordered_grids(t: Tensor) -> None:
    """For t [T, B]. Where T equals B, only the values can show that the axes are swapped."""
    times = as_array(t)
    if times.shape[-2] == times.shape[-1] and _is_ordered(times):
        frozen = (times == times[..., :1, :]).all() and (times != times[..., :1]).any()
        if frozen or not _is_ordered(times.swapaxes(-2, -1)):
            raise ValueError("t runs along its last axis." + _advice("t", -1, True))
    _require_ordered(t.mT)


def _is_ordered(times: np.ndarray) -> bool:
    later, earlier = times[..., 1:], times[..., :-1]
    return not ((later > earlier).any(axis=-1) & (later < earlier).any(axis=-1)).any()


def _require_finite(u: Tensor) -> None:
    if not u.isfinite().all():
        raise ValueError("u must be finite; fill its gaps first")


_check_times = Guard("check_times", "Tensor t", _require_ordered)
_check_grids = Guard("check_grids", "Tensor t", _require_ordered_grids)
_check_inputs = Guard("check_inputs", "Tensor u", _require_finite)
