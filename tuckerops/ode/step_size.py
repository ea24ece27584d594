"""torchdiffeq's `step_size`: equal steps from t[0], and straight lines between their ends."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tuckerops.ode.arguments import as_array
from tuckerops.ode.guards import has_values
from tuckerops.ops.architecture import LIMITS
from tuckerops.ops.solvers import beside
from tuckerops.ops.torch_private import any_mapped

# (y0 [B, S], times [N], substeps) -> [N, B, S]
Solver = Callable[[Tensor, Tensor, int], Tensor]

# Up to this many numbers, keeping every step is cheaper than solving in several legs.
_KEPT_VALUES = 1 << 20


def solve_with_step_size(solve: Solver, y0: Tensor, t: Tensor, step_size: float) -> Tensor:
    if not has_values(t) or t.requires_grad:
        return _through_every_step(solve, y0, t, step_size)
    times = as_array(t)
    first, last = times.item(0), times.item(-1)
    steps = _checked_steps(abs(last - first), step_size)
    positions = np.abs(np.subtract(times, first, dtype=np.float64)) / step_size
    # A time that misses a step's end only by rounding counts as on it.
    slack = min(0.25, 2 * torch.finfo(t.dtype).eps * max(abs(first), abs(last)) / step_size)
    substeps = round(steps / max(len(times) - 1, 1))
    if substeps and np.abs(positions - substeps * np.arange(len(times))).max() <= slack:
        return solve(y0, t, substeps)
    if steps * y0.numel() <= _KEPT_VALUES or steps <= 2 * len(times):
        return _through_every_step(solve, y0, t, step_size)
    return _in_legs(solve, y0, t, step_size, positions)


def substeps_within(t: Tensor, step_size: float) -> int:
    """The fewest equal parts that bring every interval of t [T] or [T, B] down to `step_size`."""
    spans = t.detach().diff(dim=0).abs()
    longest = spans.max().item() if spans.numel() else 0.0
    return max(1, math.ceil(_checked_steps(longest, step_size) * (1 - 1e-5)))


def _checked_steps(span: float, step_size: float) -> float:
    if span / step_size > LIMITS["steps"]:
        raise ValueError(
            f"step_size={step_size:g} needs {span / step_size:.3g} steps and the limit is "
            f"{LIMITS['steps']:,}"
        )
    return span / step_size


def _through_every_step(solve: Solver, y0: Tensor, t: Tensor, step_size: float) -> Tensor:
    if not torch.compiler.is_compiling() and not any_mapped(t[-1] != t[0]):
        return solve(y0, t, 1)  # no step has a slope to interpolate with
    steps = ((t[-1].double() - t[0]).abs() / step_size).ceil().clamp(min=1).long().item()
    torch._check(steps >= 1)
    torch._check(steps < LIMITS["times"], lambda: "step_size is too small to keep every step")
    nodes = _node_times(t, step_size, torch.arange(steps, device=t.device))
    return _interpolate(solve(y0, nodes, 1), nodes, t)


def _in_legs(
    solve: Solver, y0: Tensor, t: Tensor, step_size: float, positions: np.ndarray
) -> Tensor:
    """Keeps only the steps around each time. Equal gaps between those share one solve."""
    below = np.floor(positions)
    whole = np.unique(np.concatenate([below, below + 1]).clip(max=math.ceil(positions[-1]) - 1))
    nodes = _node_times(t, step_size, torch.from_numpy(whole).to(t.device))
    gaps = np.append(np.diff(whole), 1).astype(np.int64)
    starts = np.flatnonzero(np.diff(gaps, prepend=0)).tolist()
    legs, y = [y0[None]], y0
    for start, stop in zip(starts, [*starts[1:], len(gaps)], strict=True):
        legs.append(solve(y, nodes[start : stop + 1], int(gaps[start]))[1:])
        y = legs[-1][-1]
    return _interpolate(torch.cat(legs), nodes, t)


def _node_times(t: Tensor, step_size: float, whole_steps: Tensor) -> Tensor:
    """The times after these numbers of steps, then t[-1], where a shorter step ends."""
    t = t.double()
    return torch.cat([t[0] + (t[-1] - t[0]).sign() * step_size * whole_steps.double(), t[-1:]])


def _interpolate(y: Tensor, nodes: Tensor, t: Tensor) -> Tensor:
    nodes, t = beside(nodes, y, torch.float64), beside(t, y, torch.float64)
    direction = (nodes[-1] - nodes[0]).sign()
    after = torch.searchsorted(direction * nodes, direction * t)
    after = after.clamp(1, nodes.shape[0] - 1)
    before = after - 1
    span = nodes[after] - nodes[before]
    weight = ((t - nodes[before]) / torch.where(span == 0, 1.0, span)).to(y.dtype)
    return torch.lerp(y[before], y[after], weight[:, None, None])
