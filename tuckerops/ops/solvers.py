"""The ops that solve y' = model(y, u), each in one kernel."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.architecture import LIMITS, Architecture, checked_size
from tuckerops.ops.methods import ADAPTIVE_METHODS, SOLVED, TABLEAUS, method_index
from tuckerops.ops.precision import computable, without_autocast
from tuckerops.ops.reference import adaptive, fixed, models
from tuckerops.ops.torch_private import transformed
from tuckerops.ops.wiring import Axes, FusedOp, Tensors, mapped_first

DEFAULT_STEPS, DEFAULT_STEPS_PER_INTERVAL = 1_000_000, 100
TIME_FIRST = "Time is the first axis of every array."


def _constants(code: Sequence[int], *_: Any) -> range:
    """Where t and, for a model with more inputs than outputs, the inputs stand in the tensors."""
    return range(1, 3 if code[1] > code[2] else 2)


def _problem(tensors: Tensors, code: Sequence[int]) -> fixed.InitialValueProblem:
    first = _constants(code).stop
    field = functools.partial(models.evaluate, Architecture.from_code(code), tensors[first:])
    return fixed.InitialValueProblem(field, *tensors[:first])


@without_autocast
def _fixed_reference(
    tensors: Tensors, code: Sequence[int], plan: int, method: int, substeps: int, *_: Any
) -> Tensor:
    return fixed.solve(_problem(tensors, code), TABLEAUS[method], substeps)


@without_autocast
def _adaptive_reference(
    tensors: Tensors, code: Sequence[int], plan: int, method: int, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    def constant_field(dtype: torch.dtype) -> fixed.Field:
        weights = [each.detach().to(dtype) for each in tensors[_constants(code).stop :]]
        return functools.partial(models.evaluate, Architecture.from_code(code), weights)

    recorded = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    tolerances = adaptive.Tolerances(*options[:3])
    # Its loops depend on the data, so torch.compile must leave it alone.
    traced = torch.compiler.is_dynamo_compiling()
    solve = torch.compiler.disable(adaptive.solve) if traced else adaptive.solve
    problem = _problem(tensors, code)
    return solve(problem, TABLEAUS[method], tolerances, constant_field, recorded or transformed())


def _as_first_solved(again: Tensors, first: Tensors) -> Tensor:
    """The reference's solution, with NaN derivatives where only the derivative's steps failed."""
    lost = (again[1] != SOLVED) & (first[0] == SOLVED)
    return again[0] * torch.where(lost, torch.nan, 1)[:, None].to(again[0].dtype)


def _fixed_fake(tensors: Tensors, *_: Any) -> Tensor:
    return tensors[0].new_empty((tensors[1].shape[0], *tensors[0].shape))


def _adaptive_fake(tensors: Tensors, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    each = tensors[0].shape[:1]
    status = tensors[0].new_empty(each, dtype=torch.int32)
    return _fixed_fake(tensors), status, tensors[1].new_empty(each)


def _fold(
    op: FusedOp, size: int, axes: Axes, tensors: Tensors, code: Sequence[int], *options: Any
) -> Any:
    first = _constants(code).stop
    if any(axis is not None for axis in axes[first:]):
        return None
    y0, t, *inputs = [mapped_first(tensors[i], axes[i], size) for i in range(first)]
    batch = y0.shape[:2]
    problem = [y0.flatten(0, 1)]
    for i, each in enumerate([t if t.ndim == 3 else t[..., None], *inputs], start=1):
        if axes[i] is None and each.shape[2] == 1:
            problem.append(tensors[i])
        else:
            problem.append(each.transpose(0, 1).expand(-1, *batch, *each.shape[3:]).flatten(1, 2))
    results = op([*problem, *tensors[first:]], code, *options)
    if isinstance(results, Tensor):
        return results.unflatten(1, batch), 1
    y, status, reached = results
    return (y.unflatten(1, batch), status.view(batch), reached.view(batch)), (1, 0, 0)


_FIXED = FusedOp("runge_kutta", _fixed_reference, _fixed_fake, unfused=_constants, fold=_fold)
_ADAPTIVE = FusedOp(
    "adaptive_solve",
    _adaptive_reference,
    _adaptive_fake,
    unfused=_constants,
    fold=_fold,
    reconcile=_as_first_solved,
)


def runge_kutta(
    architecture: Architecture,
    weights: Tensors,
    y0: Tensor,
    t: Tensor,
    *,
    inputs: Tensor | None = None,
    method: str = "classical_rk4",
    substeps: int = 1,
    asynchronous: bool = False,
) -> Tensor:
    """Takes `substeps` equal steps between each pair of times. The gradient is their exact adjoint.

    Args:
        y0: [B, S], for a model of S outputs and S + U inputs.
        t: [T] or [T, B].
        inputs: [T - 1, B or 1, U, 4] if U > 0: each input as a cubic in its interval's fraction.
        method: any that `odeint` fuses, by the same name.
        asynchronous: never wait for a GPU. Otherwise a very long solve waits between its launches,
            so that Ctrl-C can stop it.

    Returns:
        [T, B, S].
    """
    y0, weights, narrow = computable("y0", y0, weights)
    tensors = [*checked_problem(architecture, y0, t, inputs), *weights]
    index = method_index(method)
    run = _FIXED if plans.serves(architecture, y0, "runge_kutta", index) else _fixed_reference
    options = (index, checked_substeps(substeps), asynchronous)
    y = run(tensors, architecture.code, plans.forced.plan, *options)
    return y if narrow is None else y.to(narrow)


def adaptive_solve(
    architecture: Architecture,
    weights: Tensors,
    y0: Tensor,
    t: Tensor,
    *,
    inputs: Tensor | None = None,
    method: str = "dopri5",
    rtol: float = 1e-7,
    atol: float = 1e-9,
    max_steps: int | None = None,
    asynchronous: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Solves by an adaptive method, with a step size per trajectory. Arguments are `runge_kutta`'s.

    The backward pass solves again, in steps that also resolve the derivative, and raises if it
    cannot. With `asynchronous`, neither pass waits for a GPU, and such a gradient is NaN instead.

    Returns:
        y [T, B, S], NaN past a failure; the status [B], as `methods` names them; and the time [B]
        that each trajectory reached.
    """
    y0, weights, narrow = computable("y0", y0, weights)
    tensors = [*checked_problem(architecture, y0, t, inputs), *weights]
    index = method_index(method)
    if not TABLEAUS[index].errors:
        raise ValueError(f"method {method!r} has no error estimate; use {sorted(ADAPTIVE_METHODS)}")
    if not (rtol >= 0 and atol >= 0 and rtol + atol > 0):
        raise ValueError(f"rtol and atol must not be negative nor both zero, got {rtol} and {atol}")
    if max_steps is None:
        max_steps = DEFAULT_STEPS + DEFAULT_STEPS_PER_INTERVAL * (t.shape[0] - 1)
    options = (rtol, atol, checked_size("max_steps", max_steps, LIMITS["steps"]), asynchronous)
    fused = plans.serves(architecture, y0, "adaptive_solve", index)
    run = _ADAPTIVE if fused else _adaptive_reference
    y, status, reached = run(tensors, architecture.code, plans.forced.plan, index, *options)
    return y if narrow is None else y.to(narrow), status, reached


def checked_substeps(substeps: int) -> int:
    return checked_size("substeps", substeps, LIMITS["steps"])


def checked_problem(
    architecture: Architecture, y0: Tensor, t: Tensor, inputs: Tensor | None
) -> list[Tensor]:
    """Returns y0, t and any inputs, on the device and in the dtypes that the kernels take."""
    states = architecture.out_features
    sampled = architecture.in_features - states
    if sampled < 0:
        raise ValueError("an ODE needs a model with at least as many inputs as outputs")
    if y0.ndim != 2 or y0.shape[1] != states:
        raise ValueError(f"y0 must be [batch, {states}], got {tuple(y0.shape)}")
    if not (t.ndim == 1 or (t.ndim == 2 and _fits(t.shape[1], y0))) or t.shape[0] == 0:
        raise ValueError(
            f"t must be [times] or [times, {y0.shape[0]}], got {list(t.shape)}. {TIME_FIRST}"
        )
    if t.dtype != torch.float64 or t.device != y0.device:
        t = beside(t, y0, y0.dtype if y0.is_mps else torch.float64)
    if inputs is None and sampled == 0:
        return [y0, t]
    if (
        inputs is None
        or inputs.shape[2:] != (sampled, 4)
        or inputs.shape[0] != t.shape[0] - 1
        or not _fits(inputs.shape[1], y0)
    ):
        raise ValueError(
            f"inputs must have shape [{t.shape[0] - 1}, batch or 1, {sampled}, 4], got "
            f"{None if inputs is None else list(inputs.shape)}. {TIME_FIRST}"
        )
    return [y0, t, beside(inputs, y0, y0.dtype)] if sampled else [y0, t]


def beside(tensor: Tensor, other: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor on the other's device. A copy to a GPU does not wait for it."""
    return tensor.to(other.device, dtype, non_blocking=other.is_cuda)


def _fits(size: int, y0: Tensor) -> bool:
    return size == y0.shape[0] or size == 1
