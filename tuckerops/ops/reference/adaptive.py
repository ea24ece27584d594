"""The adaptive solve. A first pass chooses the steps, and a second takes them differentiably.

Nothing is written in place, so it runs under `vmap`. Refused steps, which may overflow, never enter
the graph.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tuckerops.ops.methods import (
    BAD_TIMES,
    BLEW_UP,
    RUNNING,
    SOLVED,
    STIFF,
    TOO_MANY_STEPS,
    Tableau,
)
from tuckerops.ops.reference.fixed import Field, InitialValueProblem, Step, advance, weighted
from tuckerops.ops.reference.perturbation import Perturbation
from tuckerops.ops.torch_private import any_mapped

_OVERFLOW_COST, _OVERFLOW_LIMIT, _STIFF_LIMIT = 8, 400, 1000


class Tolerances(NamedTuple):
    rtol: float
    atol: float
    max_steps: int

    def allowed(self, size: Tensor) -> Tensor:
        return self.atol + torch.finfo(size.dtype).tiny + self.rtol * size


class _Position(NamedTuple):
    """How far each trajectory has come [B, 1], or had come after each round [B, rounds + 1]."""

    elapsed: Tensor
    stops: Tensor  # the stops arrived at
    steps: Tensor  # the steps accepted


class _Clock:
    """Each trajectory's times as distances [B, T] from its start, and the steps between them.

    A step ends by the next stop. That is the last time or, where inputs are sampled, every time.
    """

    def __init__(self, problem: InitialValueProblem) -> None:
        self.inputs, self.dtype = problem.inputs, problem.y0.dtype
        self.times = problem.t.t().expand(problem.y0.shape[0], -1)
        self.direction = torch.where(self.times[:, -1:] < self.times[:, :1], -1, 1)
        self.offsets = (self.times - self.times[:, :1]) * self.direction
        self.fixed = self.offsets.detach().contiguous()
        self.stops = self.fixed[:, -1:] if self.inputs is None else self.fixed[:, 1:]
        self.spans = self.offsets.diff()

    def interval(self, position: _Position) -> Tensor:
        return position.stops.clamp_max(self.stops.shape[1] - 1)

    def step(self, before: _Position, after: _Position) -> Step:
        size = after.elapsed - before.elapsed
        if self.inputs is None:
            return Step((self.direction * size).to(self.dtype))
        # The steps stretch with their interval, and one step crosses an empty interval.
        interval = self.interval(before)
        span = self.spans.gather(1, interval)
        scale = torch.where(span > 0, span.detach(), 1)
        start = (before.elapsed - self.fixed.gather(1, interval)) / scale
        length = torch.where(span > 0, size / scale, after.stops - before.stops)
        inputs = self.inputs.take_along_dim(interval[None, :, :, None], dim=0)[0]
        h = self.direction * length * span
        return Step(h.to(self.dtype), inputs, start.to(self.dtype), length.to(self.dtype))


def solve(
    problem: InitialValueProblem,
    tableau: Tableau,
    tolerances: Tolerances,
    constant_field: Callable[[torch.dtype], Field],
    differentiated: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """`constant_field(dtype)` is the problem's field in that dtype, with its weights detached."""
    ordered = in_order(problem.t).expand(problem.y0.shape[0])
    start = problem.t[0].detach()
    problem = problem._replace(t=torch.where(in_order(problem.t), problem.t, 0))
    clock = _Clock(problem)
    if clock.times.shape[1] == 1:
        status = torch.zeros_like(clock.times[:, 0], dtype=torch.int32)
        return problem.y0[None].clone(), status, clock.times[:, 0].detach().clone()
    y0, inputs = problem.y0.detach(), None if problem.inputs is None else problem.inputs.detach()
    constant = InitialValueProblem(constant_field(y0.dtype), y0, problem.t.detach(), inputs)
    perturbation = Perturbation(constant_field, y0, tolerances.allowed) if differentiated else None
    with torch.no_grad():
        path, status = _choose_steps(constant, tableau, tolerances, perturbation)
    y = _solution(problem, clock, tableau, path)
    times = clock.times.detach()
    reached = torch.where(
        status == SOLVED, times[:, -1:], times[:, :1] + clock.direction * path.elapsed[:, -1:]
    )
    y = torch.cat(
        [y[None, :, 0], torch.where(ordered[:, None], y[:, 1:].transpose(0, 1), torch.nan)]
    )
    status = torch.where(ordered, status[:, 0], BAD_TIMES).int()
    return y, status, torch.where(ordered, reached[:, 0], start)


def in_order(t: Tensor) -> Tensor:
    """Whether the times [T, ...] of each trajectory are finite, and all rise or all fall."""
    gaps = t.detach().diff(dim=0)
    return ((gaps >= 0).all(dim=0) | (gaps <= 0).all(dim=0)) & gaps.isfinite().all(dim=0)


def _choose_steps(
    problem: InitialValueProblem,
    tableau: Tableau,
    tolerances: Tolerances,
    perturbation: Perturbation | None,
) -> tuple[_Position, Tensor]:
    """The position after each round, and the status [B, 1]."""
    clock, y, states = _Clock(problem), problem.y0, problem.y0.shape[1]
    end = clock.fixed[:, -1:]
    overflows = stiffness = torch.zeros_like(end)
    path = [here := _Position(overflows, overflows.long(), overflows.long())]
    slope, proposal, longest = _start(problem, clock.step(here, here), end, tableau, tolerances)
    status = torch.full_like(end, RUNNING)
    resolution = 2e-15 if y.dtype == torch.float64 else 3e-14
    for steps_left in reversed(range(tolerances.max_steps)):
        running = status == RUNNING
        stop = clock.stops.gather(1, clock.interval(here))
        target = torch.where(running, torch.minimum(here.elapsed + proposal, stop), here.elapsed)
        there = _Position(target, here.stops + (target >= stop), here.steps + 1)
        size, step = target - here.elapsed, clock.step(here, there)
        if perturbation is None:
            after, slopes = advance(problem.field, tableau, y, step, extra=1)
        else:
            after, slopes = perturbation.advance(tableau, y, slope, step, here.elapsed == 0)
        estimates = [step.h * weighted(weights, slopes) for weights in tableau.errors]
        both, after = after, after[:, :states]
        allowed = tolerances.allowed(torch.maximum(y.abs(), after.abs()))
        error = _squared_error([(e[:, :states] + 0 * after) / allowed for e in estimates]) / states
        if perturbation is not None:
            of_w = _squared_error([perturbation.relative(each, both) for each in estimates])
            error = perturbation.squared_error(of_w, error)

        accepted, finite = running & (error <= 1), ~error.isnan()
        y = torch.where(accepted, after, y)
        here = _Position(*(torch.where(accepted, *pair) for pair in zip(there, here, strict=True)))
        if perturbation is not None:
            slope = torch.where(accepted, slopes[-1][:, :states], slope)
            perturbation.accept(accepted, step, both)
        if any_mapped(accepted) or len(path) == 1:
            path.append(here)

        growth = (0.9 * error ** (-0.47 / (tableau.estimate_order + 1))).clamp(0.2, 10)
        cut_short = accepted & (size < 0.999 * proposal)
        proposal = torch.maximum(
            size * torch.where(finite, growth, 0.2), torch.where(cut_short, proposal, 0)
        )
        proposal = torch.minimum(proposal, longest)
        overflows = (overflows + torch.where(finite, -1, _OVERFLOW_COST)).clamp_min(0)
        stiffness = (stiffness + torch.where(_near_limit(tableau, slopes), 2, -1)).clamp_min(0)

        stalled = ~(proposal > resolution * here.elapsed) & (here.elapsed < end)
        blew_up = stalled | (overflows > _OVERFLOW_LIMIT)
        stiff = (stiffness > _STIFF_LIMIT) & (end - here.elapsed > 4 * proposal * steps_left)
        outcome = torch.where(stiff, STIFF, RUNNING if steps_left else TOO_MANY_STEPS)
        outcome = torch.where(blew_up, BLEW_UP, outcome)
        outcome = torch.where(here.stops == clock.stops.shape[1], SOLVED, outcome)
        status = torch.where(running, outcome, status)
        if not any_mapped(status == RUNNING):
            break
    return _Position(*(torch.cat(each, dim=1) for each in zip(*path, strict=True))), status


def _start(
    problem: InitialValueProblem, step: Step, span: Tensor, tableau: Tableau, tolerances: Tolerances
) -> tuple[Tensor, Tensor, Tensor]:
    """The first slope, the first step's size, and a bound on every step's."""

    def largest(values: Tensor) -> Tensor:
        return values.abs().amax(dim=1, keepdim=True)

    y = problem.y0
    distance = (
        1e-3 * largest(y) + min(1e5 * tolerances.atol, 1e-3) + 1000 * torch.finfo(y.dtype).tiny
    )
    away = (1 - 0.45 * (torch.arange(y.shape[1], device=y.device) % 5).to(y.dtype)) * distance
    slope, nearby = (problem.field(step.with_inputs(point, 0)) for point in (y, y + away))
    allowed = tolerances.allowed(y.abs())
    speed, rate = largest(slope / allowed), largest(nearby - slope) / distance
    guess = (0.01 * largest(y / allowed) / speed).to(span.dtype)
    first = torch.where(guess > 1e-30, torch.minimum(guess, span), 1e-6 * span)
    # A tiny departure from an unstable equilibrium shows no error, so its steps resolve the rate.
    moved = speed * span
    barely = (moved > 0) & (moved < 1e4) & (moved.square() * tolerances.rtol < 1) & (rate > 0)
    resolving = torch.maximum(0.15 / rate, 100 * span / tolerances.max_steps)
    longest = torch.where(barely, resolving, torch.inf)
    return slope, torch.minimum(first, longest), longest


def _squared_error(estimates: list[Tensor]) -> Tensor:
    """From one or two estimates [B, S] of it. See `RungeKutta::squared_error` in the kernels."""
    fine, *coarse = (each.square().sum(dim=1, keepdim=True) for each in estimates)
    if not coarse:
        return fine
    both = fine + 0.01 * coarse[0]
    return torch.where((both > 0) & both.isfinite(), fine * (fine / both), both)


def _near_limit(tableau: Tableau, slopes: list[Tensor]) -> Tensor:
    """The last two slopes are taken at the same time, so their difference estimates |hλ|."""
    last = tableau.stages
    point_gap = weighted(tableau.a[last], slopes) - weighted(tableau.a[last - 1], slopes)
    excess = (slopes[-1] - slopes[-2]).square() - 4 * point_gap.square()
    return excess.sum(dim=1, keepdim=True) > 0


def _solution(
    problem: InitialValueProblem, clock: _Clock, tableau: Tableau, path: _Position
) -> Tensor:
    """The solution [B, T, S], and NaN where the path does not reach."""
    y, dense = problem.y0, problem.inputs is None
    states, polynomials = [y], []
    positions = [_Position(*each) for each in zip(*(p.split(1, dim=1) for p in path), strict=True)]
    for before, after in itertools.pairwise(positions):
        # A trajectory that has stopped may overflow where it stands.
        moves = after.steps > before.steps
        start, step = torch.where(moves, y, 0), clock.step(before, after)
        end, slopes = advance(
            problem.field, tableau, start, step, extra=dense * (len(tableau.a) - tableau.stages)
        )
        if dense:
            terms = [weighted(column, slopes) for column in zip(*tableau.dense, strict=True)]
            polynomials.append(torch.stack([y, *terms], dim=1))
        states.append(y := torch.where(moves, end, y))
    if dense:
        return _dense_output(clock, path, torch.stack(polynomials, dim=1))
    # Under vmap, the sum is batched as the path is.
    wanted = torch.arange(clock.times.shape[1], device=y.device) + 0 * path.stops[:, :1]
    rounds = torch.searchsorted(path.stops, wanted).clamp_max(len(states) - 1)
    found = torch.stack(states, dim=1).take_along_dim(rounds[..., None], dim=1)
    return torch.where((wanted <= path.stops[:, -1:])[..., None], found, torch.nan)


def _dense_output(clock: _Clock, path: _Position, polynomials: Tensor) -> Tensor:
    """From each round's y and the terms of its mean slope [B, rounds, 1 + degree, S]."""
    # A time belongs to the first round that reaches it, once a step has been accepted.
    reach = torch.where(path.steps[:, 1:] > 0, path.elapsed[:, 1:], -1)
    wanted = clock.fixed + torch.zeros_like(reach[:, :1])  # Under vmap, batched as `reach` is.
    rounds = torch.searchsorted(reach, wanted).clamp_max(reach.shape[1] - 1)
    size, known = path.elapsed.diff().gather(1, rounds), clock.fixed <= path.elapsed[:, -1:]
    into = torch.where(known, clock.offsets - path.elapsed.gather(1, rounds), 0)
    fraction = torch.where(size > 0, into / torch.where(size > 0, size, 1), 0)
    start, *lower, slope = polynomials.take_along_dim(rounds[:, :, None, None], dim=1).unbind(2)
    fraction = fraction.to(clock.dtype)[..., None]
    for power, coefficient in reversed(list(enumerate(lower))):
        slope = coefficient + (fraction if power % 2 else 1 - fraction) * slope
    y = start + (clock.direction * into).to(clock.dtype)[..., None] * slope
    return torch.where(known[..., None], y, torch.nan)
