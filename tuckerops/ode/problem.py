"""The arguments of a solve, checked and laid out as the ops take them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuckerops.ode.guards import SHORT, Guard
from tuckerops.ode.inputs import input_segments
from tuckerops.ops.architecture import Architecture


def flat_problem(
    architecture: Architecture, y0: Tensor, t: Any, u: Any, interpolation: str
) -> tuple[Tensor, Tensor, Tensor | None]:
    """y0 [B, S], t [T] or [B, T], and the inputs' segments if the model has inputs."""
    shape, states = y0.shape, architecture.out_features
    if not shape or shape[-1] != states:
        raise ValueError(f"y0 must have shape [..., {states}] for this model, got {list(shape)}")
    t = _flat_times(t, y0)
    inputs = architecture.in_features - states
    if u is not None or inputs:
        u = input_segments(t, _flat_inputs(u, y0, inputs), interpolation)
    return y0 if len(shape) == 2 else y0.reshape(-1, states), t, u


def _flat_times(t: Any, y0: Tensor) -> Tensor:
    if not isinstance(t, Tensor):
        t = torch.from_numpy(np.array(t, dtype=np.float64))
    if not t.dtype.is_floating_point:
        if t.is_complex():
            raise TypeError(f"t must be real, got {t.dtype}")
        t = t.double()
    shape = t.shape
    if not shape or shape[-1] == 0 or (len(shape) > 1 and shape[:-1] != y0.shape[:-1]):
        raise ValueError(
            "t must be [times], or [*batch, times] for y0 [*batch, states], with at least one "
            f"time; got t {list(shape)} and y0 {list(y0.shape)}"
        )
    t = _check_times(t, t)
    return t if len(shape) <= 2 else t.flatten(0, -2)


def _flat_inputs(u: Any, y0: Tensor, inputs: int) -> Tensor:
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
    if u.dim() < 2 or u.shape[-1] != inputs or (u.dim() > 2 and u.shape[:-2] != y0.shape[:-1]):
        raise ValueError(
            f"u must be [times, {inputs}], or [*batch, times, {inputs}] for y0 [*batch, states]; "
            f"got u {list(u.shape)} and y0 {list(y0.shape)}"
        )
    u = _check_inputs(u, u)
    return u if u.dim() <= 3 else u.flatten(0, -3)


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
    later, earlier = times[..., 1:], times[..., :-1]
    if ((later > earlier).any(axis=-1) & (later < earlier).any(axis=-1)).any():
        raise ValueError("t must be increasing or decreasing")


def _require_finite(u: Tensor) -> None:
    if not u.isfinite().all():
        raise ValueError("u must be finite; fill its gaps first")


_check_times = Guard("check_times", "Tensor t", _require_ordered)
_check_inputs = Guard("check_inputs", "Tensor u", _require_finite)
