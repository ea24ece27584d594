"""The fused methods, and what their options mean."""

import math
from typing import Any

from torch import Tensor

from tuckerops import ops
from tuckerops.nn.base import PolynomialModule
from tuckerops.ode.arguments import check_times
from tuckerops.ode.step_size import solve_with_step_size, substeps_within
from tuckerops.ops.architecture import LIMITS

Options = dict[str, Any]


def solve_adaptive(
    model: PolynomialModule,
    y0: Tensor,
    t: Tensor,
    inputs: Tensor | None,
    method: str,
    rtol: float,
    atol: float,
    options: Options | None,
    asynchronous: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    max_steps = None
    if options:
        # torchdiffeq counts them from one time of t to the next.
        each = options["max_num_steps"]
        if not each >= 1:
            raise ValueError(f"max_num_steps must be at least 1, got {each}")
        max_steps = int(min(each * max(t.shape[0] - 1, 1), LIMITS["steps"]))
    return ops.adaptive_solve(
        model.architecture,
        model.weights(),
        y0,
        t,
        inputs=inputs,
        method=method,
        rtol=float(rtol),
        atol=float(atol),
        max_steps=max_steps,
        asynchronous=asynchronous,
    )


def solve_fixed(
    model: PolynomialModule,
    y0: Tensor,
    t: Tensor,
    inputs: Tensor | None,
    method: str,
    options: Options,
    asynchronous: bool,
) -> Tensor:
    architecture, weights = model.architecture, model.weights()

    def solve(start: Tensor, times: Tensor, substeps: int) -> Tensor:
        return ops.runge_kutta(
            architecture,
            weights,
            start,
            times,
            inputs=inputs,
            method=method,
            substeps=substeps,
            asynchronous=asynchronous,
        )

    step_size = options.get("step_size")
    if step_size is None:
        return solve(y0, t, options.get("substeps", 1))
    if "substeps" in options:
        raise ValueError("options may hold step_size or substeps, not both")
    if not 0 < step_size < math.inf:
        raise ValueError(f"step_size must be positive, also when t decreases; got {step_size}")
    if y0.is_meta:
        return solve(y0, t, 1)
    if t.is_cuda:  # The number of steps depends on its values, so they are read in any case.
        t = check_times(t, t)
    if inputs is None and t.dim() == 1:
        return solve_with_step_size(solve, y0, t, float(step_size))
    return solve(y0, t, substeps_within(t, float(step_size)))
