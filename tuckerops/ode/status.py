"""How each trajectory's solve ended, and the error that reports a failure."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tuckerops.ode.guards import SHORT, Guard
from tuckerops.ops.methods import BAD_TIMES, BLEW_UP, SOLVED, STIFF, TOO_MANY_STEPS
from tuckerops.ops.reference.adaptive import in_order
from tuckerops.ops.solvers import beside

_MORE_STEPS = 'raise options={"max_num_steps": ...}'
_FAILURES = {
    BLEW_UP: "blew up after t = {time}: it grows without bound, or holds NaN or infinity",
    STIFF: "turned stiff at t = {time}: an explicit method needs too many steps. Use an implicit "
    'one (method="scipy_solver", options={{"solver": "BDF"}}), or {more_steps}',
    TOO_MANY_STEPS: "ran out of steps at t = {time}: loosen rtol and atol, or {more_steps}",
    BAD_TIMES: "has times that are not finite, or neither rise nor fall",
}


class SolveStatus(NamedTuple):
    """One entry per trajectory, shaped like `y0` without its last axis.

    Attributes:
        code: int32; 0 solved, 1 blew up, 2 turned stiff, 3 ran out of steps, 4 has times on a GPU
            that are not finite or not in order.
        reached: float64; the time up to which the solution holds. It is NaN from there on.
    """

    code: Tensor
    reached: Tensor

    @property
    def solved(self) -> Tensor:
        return self.code == SOLVED


class SolverError(RuntimeError, AssertionError):
    """A trajectory could not be solved. Code written for torchdiffeq catches AssertionError.

    Attributes:
        trajectory: the first failed trajectory's index into the batch axes of `y0`.
        time: the time that it reached.
    """

    def __init__(
        self, message: str, trajectory: tuple[int, ...] = (), time: float = math.nan
    ) -> None:
        super().__init__(message)
        self.trajectory, self.time = trajectory, time


def all_solved(code: Tensor) -> bool:
    return not (any(code.tolist()) if code.numel() <= SHORT else code.count_nonzero())


def ends_finite(y: Tensor) -> bool:
    """Whether no fixed step overflowed in y [T, B, S]. Overflow never heals."""
    if y.numel() <= SHORT * y.shape[0]:
        return math.isfinite(sum(map(sum, y[-1].tolist())))
    return math.isfinite(y.detach()[-1].sum())


def fixed_step_status(y: Tensor, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What `ops.adaptive_solve` would return for y [T, B, S], where only overflow shows failure."""
    times = beside(t.detach() if t.ndim == 2 else t.detach()[:, None], y, torch.float64)
    ordered = in_order(times)
    lost = (~y.isfinite().all(dim=-1)).cumsum(dim=0) > 0
    lost = torch.cat([lost[:1], lost[1:] | ~ordered])
    last_good = ((~lost).sum(dim=0, keepdim=True) - 1).clamp(min=0)
    code = torch.where(ordered, lost[-1].int() * BLEW_UP, BAD_TIMES)
    reached = times.expand_as(lost).gather(0, last_good)[0]
    return y.masked_fill(lost[..., None], math.nan), code, reached


def _raise_on_failure(code: Tensor, reached: Tensor) -> None:
    if not code.count_nonzero():
        return
    failed = torch.atleast_1d(code).nonzero()
    index = tuple(failed[0].tolist())
    time = torch.atleast_1d(reached)[index].item()
    kind = int(torch.atleast_1d(code)[index])
    what = _FAILURES[kind].format(time=f"{time:.9g}", more_steps=_MORE_STEPS)
    others = f" {len(failed)} of {code.numel()} trajectories failed." if code.numel() > 1 else ""
    raise SolverError(
        f"trajectory {index[0] if len(index) == 1 else index} {what}.{others} "
        "With return_status=True, odeint returns each trajectory as far as it got.",
        index,
        time,
    )


check_solved = Guard("check_solved", "Tensor code, Tensor reached", _raise_on_failure)
