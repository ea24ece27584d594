"""Runge-Kutta steps of a given size."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.methods import Tableau
from tuckerops.ops.reference.models import evaluate
from tuckerops.ops.torch_private import any_mapped

Field = Callable[[Tensor], Tensor]


class InitialValueProblem(NamedTuple):
    field: Field
    y0: Tensor  # [B, S]
    t: Tensor  # [T] or [T, B]
    inputs: Tensor | None = None  # [T - 1, B or 1, U, 4]


class Step(NamedTuple):
    """A step of signed size h [B, 1], over [start, start + length] of the cubics [B, U, 4]."""

    h: Tensor
    inputs: Tensor | None = None
    start: Tensor | float = 0.0
    length: Tensor | float = 0.0

    def inputs_at(self, fraction: float) -> Tensor:
        assert self.inputs is not None
        s = self.start + fraction * self.length
        constant, linear, square, cube = self.inputs.unbind(-1)
        return constant + s * (linear + s * (square + s * cube))

    def with_inputs(self, y: Tensor, fraction: float) -> Tensor:
        if self.inputs is None:
            return y
        return torch.cat([y, self.inputs_at(fraction).expand(y.shape[0], -1)], dim=1)


def weighted(weights: Sequence[float], slopes: Sequence[Tensor]) -> Tensor:
    terms = [weight * slopes[j] for j, weight in enumerate(weights) if weight]
    return sum(terms[1:], terms[0])


def advance(
    field: Field, tableau: Tableau, y: Tensor, step: Step, extra: int = 0
) -> tuple[Tensor, list[Tensor]]:
    """The step's end, and its slopes, with this many more than the end needs."""
    slopes: list[Tensor] = []
    for stage, row in enumerate(tableau.a[: tableau.stages + extra]):
        x = y + step.h * weighted(row, slopes) if row else y
        slopes.append(field(step.with_inputs(x, tableau.c[stage])))
    return y + step.h * weighted(tableau.a[tableau.stages], slopes), slopes


def solve(problem: InitialValueProblem, tableau: Tableau, substeps: int) -> Tensor:
    y = _march(problem, tableau, substeps)
    readable = not (torch.compiler.is_compiling() or y.is_meta)
    if not (y.requires_grad and readable and any_mapped(~y[-1].isfinite())):
        return y
    # 0 × inf would poison every trajectory's gradient, so the steps that overflow leave the graph.
    finite = y.isfinite().all(dim=-1, keepdim=True)
    return torch.where(finite, _march(problem, tableau, substeps, finite), y.detach())


def _march(
    problem: InitialValueProblem, tableau: Tableau, substeps: int, kept: Tensor | None = None
) -> Tensor:
    y = problem.y0
    states = [y]
    for interval, size in enumerate((problem.t.diff(dim=0) / substeps).to(y.dtype).unbind()):
        h = size[..., None]
        if kept is not None:
            y, h = torch.where(kept[interval + 1], y, 0), torch.where(kept[interval + 1], h, 0)
        inputs = None if problem.inputs is None else problem.inputs[interval]
        for substep in range(substeps):
            y, _ = advance(
                problem.field, tableau, y, Step(h, inputs, substep / substeps, 1 / substeps)
            )
        states.append(y)
    return torch.stack(states)


def sensitivities(
    architecture: Architecture,
    coefficients: Tensor,
    terms: Tensor,
    problem: Sequence[Tensor],
    tableau: Tableau,
    substeps: int,
) -> tuple[Tensor, Tensor, Tensor]:
    y0, *rest = problem
    states = y0.shape[1]

    def nudged(by: Tensor) -> tuple[Tensor, Tensor]:
        changed = coefficients.flatten().index_add(0, terms, by[states:]).view_as(coefficients)
        field = functools.partial(evaluate, architecture, [changed])
        y = solve(InitialValueProblem(field, y0 + by[:states], *rest), tableau, substeps)
        return y, y

    derivatives, y = torch.func.jacfwd(nudged, has_aux=True)(y0.new_zeros(states + len(terms)))
    return y, derivatives[..., :states], derivatives[..., states:]
