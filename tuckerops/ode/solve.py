"""`odeint` and `odeint_adjoint`: fused for our models, torchdiffeq's for everything else."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from tuckerops.ode.arguments import check_gpu_values, flat_arguments
from tuckerops.ode.field import as_field, fusable_model
from tuckerops.ode.fused import Options, solve_adaptive, solve_fixed
from tuckerops.ode.guards import has_values
from tuckerops.ode.inputs import Interpolation, interpolate_inputs
from tuckerops.ode.routing import find_adjoint_obstacle, find_obstacle, torchdiffeq_for
from tuckerops.ode.status import (
    SolveStatus,
    all_solved,
    check_solved,
    ends_finite,
    fixed_step_status,
)
from tuckerops.ops.methods import ADAPTIVE_METHODS


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *,
    rtol: Any = 1e-7,
    atol: Any = 1e-9,
    method: str | None = "dopri5",
    options: Options | None = None,
    event_fn: Callable[..., Any] | None = None,
    u: Any = None,
    interpolation: Interpolation = None,
    return_status: bool = False,
) -> Any:
    """Solves y' = func(y) from y(t[0]) = y0, with the arguments of `torchdiffeq.odeint`.

    Args:
        func: a TuckerNet, PiNet, PolyNet or a `VectorField` of one, which is solved in one kernel;
            or any f(t, y), which goes to torchdiffeq.
        y0: [*batch, states]. Each row is a trajectory, with its own step sizes.
        t: [T], increasing or decreasing; or [T, *batch] for a grid per trajectory.
        rtol, atol: the error allowed in one step of an adaptive method.
        method: "dopri5", "tsit5" or "dop853" (adaptive); "euler", "midpoint", "heun2", "rk4" (the
            3/8 rule) or "classical_rk4" (fixed steps). Any other goes to torchdiffeq.
        options: "max_num_steps" for an adaptive method; "step_size" or "substeps" (equal steps per
            interval of t) for a fixed one. Any other goes to torchdiffeq.
        u: [T, inputs] or [T, *batch, inputs], sampled at t. The model takes the states, then these.
        interpolation: of u between its samples: "cubic", "linear" or "hold", or a list with a
            name for each input. By default an input that moves in steps is held, and any other is
            cubic.
        return_status: return `(y, SolveStatus)`, raise no `SolverError`, and never wait for a GPU.

    Returns:
        y [T, *batch, states], differentiable.

    Raises:
        SolverError: if a trajectory blows up, turns stiff or runs out of steps.
    """
    model = fusable_model(func)
    method = "dopri5" if method is None else method
    obstacle = find_obstacle(model, y0, rtol, atol, method, options, event_fn)
    if model is None or obstacle:
        torchdiffeq = torchdiffeq_for(obstacle, t, method, options, u, return_status)
        settings = {"rtol": rtol, "atol": atol, "method": method, "options": options}
        return torchdiffeq.odeint(as_field(func), y0, t, event_fn=event_fn, **settings)

    starts, t, u = flat_arguments(model.architecture, y0, t, u)
    inputs = None if u is None else interpolate_inputs(t, u, interpolation)
    if method in ADAPTIVE_METHODS:
        y, *status = solve_adaptive(
            model, starts, t, inputs, method, rtol, atol, options, return_status
        )
    else:
        y, status = solve_fixed(model, starts, t, inputs, method, options or {}, return_status), []
    if not return_status:
        y = check_gpu_values(y, t, u)
    if (
        not return_status
        and has_values(y)
        and (all_solved(status[0]) if status else ends_finite(y))
    ):
        return y if y0.ndim == 2 else y.view(y.shape[0], *y0.shape)
    if not status:
        y, *status = fixed_step_status(y, t)
    code, reached = status
    if y0.ndim != 2:
        y = y.view(y.shape[0], *y0.shape)
        code, reached = code.view(y0.shape[:-1]), reached.view(y0.shape[:-1])
    return (y, SolveStatus(code, reached)) if return_status else check_solved(y, code, reached)


def odeint_adjoint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *,
    rtol: Any = 1e-7,
    atol: Any = 1e-9,
    method: str | None = "dopri5",
    options: Options | None = None,
    event_fn: Callable[..., Any] | None = None,
    adjoint_rtol: Any = None,
    adjoint_atol: Any = None,
    adjoint_method: str | None = None,
    adjoint_options: Options | None = None,
    adjoint_params: Iterable[Tensor] | None = None,
    u: Any = None,
    interpolation: Interpolation = None,
    return_status: bool = False,
) -> Any:
    """As `torchdiffeq.odeint_adjoint`. Where `odeint` is fused, this is the same solve.

    The fused gradient follows `rtol` and `atol` and needs a fixed amount of memory, so it has no
    use for `adjoint_rtol`, `adjoint_atol` or `adjoint_options`. Another `adjoint_method`, or
    `adjoint_params` other than the model's, go to torchdiffeq.
    """
    model = fusable_model(func)
    method = "dopri5" if method is None else method
    chosen = None if adjoint_params is None else tuple(adjoint_params)
    settings = {"rtol": rtol, "atol": atol, "method": method, "options": options}
    obstacle = find_obstacle(model, y0, rtol, atol, method, options, event_fn)
    if model is not None and not obstacle:
        obstacle = find_adjoint_obstacle(model, method, adjoint_method, chosen)
    if not obstacle:
        return odeint(
            func, y0, t, u=u, interpolation=interpolation, return_status=return_status, **settings
        )
    torchdiffeq = torchdiffeq_for(obstacle, t, method, options, u, return_status)
    return torchdiffeq.odeint_adjoint(
        as_field(func),
        y0,
        t,
        event_fn=event_fn,
        adjoint_rtol=adjoint_rtol,
        adjoint_atol=adjoint_atol,
        adjoint_method=adjoint_method,
        adjoint_options=adjoint_options,
        adjoint_params=chosen,
        **settings,
    )
