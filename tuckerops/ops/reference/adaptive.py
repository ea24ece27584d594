"""The adaptive solve. A first pass chooses the steps, and a second takes them differentiably.

Nothing is written in place, so it runs under `vmap`. Refused steps, which may overflow, never enter
the graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tuckerops.ops.methods import BLEW_UP, RUNNING, SOLVED, STIFF, TOO_MANY_STEPS, Tableau
from tuckerops.ops.reference.fixed import Problem, Step, advance, weighted
from tuckerops.ops.torch_private import any_mapped

_OVERFLOW_COST, _OVERFLOW_LIMIT, _STIFF_LIMIT = 8, 400, 1000


class Tolerances(NamedTuple):
    rtol: float
    atol: float
    max_steps: int

    def allowed(self, size: Tensor) -> Tensor:
        return self.atol + torch.finfo(size.dtype).tiny + self.rtol * size


class _Clock:
    """Each trajectory's times as distances [B, T] from its start, and the steps between them."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.times = problem.t.t().expand(problem.y0.shape[0], -1)
        self.direction = torch.where(self.times[:, -1:] < self.times[:, :1], -1, 1)
        self.offsets = (self.times - self.times[:, :1]) * self.direction
        self.fixed = self.offsets.detach().contiguous()
        self.spans = self.offsets.diff()

    def interval(self, elapsed: Tensor) -> Tensor:
        passed = torch.searchsorted(self.fixed, elapsed.contiguous(), right=True)
        return passed.clamp_max(self.fixed.shape[1] - 1) - 1

    def stop(self, elapsed: Tensor) -> Tensor:
        """A step ends by the last time or, where inputs are sampled, by the next one."""
        if self.problem.segments is None:
            return self.fixed[:, -1:]
        return self.fixed.gather(1, self.interval(elapsed) + 1)

    def step(self, elapsed: Tensor, size: Tensor) -> Step:
        y0, segments = self.problem.y0, self.problem.segments
        if segments is None:
            return Step((self.direction * size).to(y0.dtype))
        interval = self.interval(elapsed)
        span = self.spans.gather(1, interval)
        scale = torch.where(span > 0, span.detach(), 1)
        start, length = (elapsed - self.fixed.gather(1, interval)) / scale, size / scale
        cubics = segments.take_along_dim(interval[None, :, :, None], dim=0)[0]
        h = self.direction * length * span
        return Step(h.to(y0.dtype), cubics, start.to(y0.dtype), length.to(y0.dtype))


def solve(
    problem: Problem, tableau: Tableau, tolerances: Tolerances
) -> tuple[Tensor, Tensor, Tensor]:
    clock = _Clock(problem)
    if clock.times.shape[1] == 1:
        status = torch.zeros_like(clock.times[:, 0], dtype=torch.int32)
        return problem.y0[None].clone(), status, clock.times[:, 0].detach().clone()
    with torch.no_grad():
        marks, status = _choose_steps(clock, tableau, tolerances)
    y = _dense_output(clock, tableau, marks)
    y = torch.where((clock.fixed <= marks[:, -1:])[..., None], y, torch.nan)
    times = clock.times.detach()
    reached = torch.where(
        status == SOLVED, times[:, -1:], times[:, :1] + clock.direction * marks[:, -1:]
    )
    return y.transpose(0, 1).contiguous(), status[:, 0].int(), reached[:, 0]


def _choose_steps(clock: _Clock, tableau: Tableau, tolerances: Tolerances) -> tuple[Tensor, Tensor]:
    """The distance [B, rounds + 1] covered after each round, and the status [B, 1]."""
    y, end = clock.problem.y0.detach(), clock.fixed[:, -1:]
    elapsed = overflows = stiffness = torch.zeros_like(end)
    proposal, longest = _first_and_longest_step(clock, tableau, tolerances)
    status = torch.full_like(end, RUNNING)
    resolution = 2e-15 if y.dtype == torch.float64 else 3e-14
    marks = [elapsed]
    for steps_left in reversed(range(tolerances.max_steps)):
        running = status == RUNNING
        target = torch.where(
            running, torch.minimum(elapsed + proposal, clock.stop(elapsed)), elapsed
        )
        size = target - elapsed
        after, error, near_limit = _attempt(
            clock, tableau, tolerances, y, clock.step(elapsed, size)
        )
        accepted, finite = running & (error <= 1), ~error.isnan()
        y, elapsed = torch.where(accepted, after, y), torch.where(accepted, target, elapsed)
        if any_mapped(accepted) or len(marks) == 1:
            marks.append(elapsed)

        factor = torch.where(finite, (0.9 * error ** (-3 / 32)).clamp(0.2, 10), 0.2)
        cut_short = accepted & (size < 0.999 * proposal)
        proposal = torch.maximum(size * factor, torch.where(cut_short, proposal, 0))
        proposal = torch.minimum(proposal, longest)
        overflows = (overflows + torch.where(finite, -1, _OVERFLOW_COST)).clamp_min(0)
        stiffness = (stiffness + torch.where(near_limit, 2, -1)).clamp_min(0)

        blew_up = ~(proposal > resolution * elapsed) | (overflows > _OVERFLOW_LIMIT)
        stiff = (stiffness > _STIFF_LIMIT) & (end - elapsed > 4 * proposal * steps_left)
        outcome = torch.where(stiff, STIFF, RUNNING if steps_left else TOO_MANY_STEPS)
        outcome = torch.where(elapsed >= end, SOLVED, torch.where(blew_up, BLEW_UP, outcome))
        status = torch.where(running, outcome, status)
        if not any_mapped(status == RUNNING):
            break
    return torch.cat(marks, dim=1), status


def _first_and_longest_step(
    clock: _Clock, tableau: Tableau, tolerances: Tolerances
) -> tuple[Tensor, Tensor]:
    def largest(values: Tensor) -> Tensor:
        return values.abs().amax(dim=1, keepdim=True)

    y, span = clock.problem.y0.detach(), clock.fixed[:, -1:]
    zero = torch.zeros_like(span)
    distance = (
        1e-3 * largest(y) + min(1e5 * tolerances.atol, 1e-3) + 1000 * torch.finfo(y.dtype).tiny
    )
    away = (1 - 0.45 * (torch.arange(y.shape[1], device=y.device) % 5).to(y.dtype)) * distance
    slope, nearby = (
        advance(clock.problem, tableau, point, clock.step(zero, zero))[1][0].detach()
        for point in (y, y + away)
    )
    allowed = tolerances.allowed(y.abs())
    speed, rate = largest(slope / allowed), largest(nearby - slope) / distance
    guess = (0.01 * largest(y / allowed) / speed).to(span.dtype)
    first = torch.where(guess > 1e-30, torch.minimum(guess, span), 1e-6 * span)
    # A trajectory at rest shows no error, so its steps must resolve the rate instead.
    moved = speed * span
    resting = (moved < 1e4) & (moved.square() * tolerances.rtol < 1) & (rate > 0)
    resolving = torch.maximum(0.15 / rate, 100 * span / tolerances.max_steps)
    longest = torch.where(resting, resolving, torch.inf)
    return torch.minimum(first, longest), longest


def _attempt(
    clock: _Clock, tableau: Tableau, tolerances: Tolerances, y: Tensor, step: Step
) -> tuple[Tensor, Tensor, Tensor]:
    """The step's end, its mean squared error over what is allowed, and whether it seems stiff."""
    after, slopes = advance(clock.problem, tableau, y, step, end_slope=True)
    after, slopes = after.detach(), [slope.detach() for slope in slopes]
    estimate = step.h.detach() * weighted(tableau.error, slopes) + 0 * after
    ratio = estimate / tolerances.allowed(torch.maximum(y.abs(), after.abs()))
    # The last two slopes are taken at the same time, so their difference estimates |hλ|.
    point_gap = weighted(tableau.a[-1], slopes) - weighted(tableau.a[-2], slopes)
    excess = (slopes[-1] - slopes[-2]).square() - 4 * point_gap.square()
    return after, ratio.square().mean(dim=1, keepdim=True), excess.sum(dim=1, keepdim=True) > 0


def _dense_output(clock: _Clock, tableau: Tableau, marks: Tensor) -> Tensor:
    """The solution [B, T, S], from each step's polynomial in its own fraction."""
    y, sizes = clock.problem.y0, marks.diff()
    pieces = []
    for index in range(sizes.shape[1]):
        step = clock.step(marks[:, index, None], sizes[:, index, None])
        # A trajectory that has stopped may overflow where it stands.
        moves = sizes[:, index, None] > 0
        start = torch.where(moves, y, 0)
        after, slopes = advance(clock.problem, tableau, start, step, end_slope=True)
        powers = [step.h * weighted(column, slopes) for column in zip(*tableau.dense, strict=True)]
        pieces.append(torch.stack([y, *powers], dim=1))
        y = torch.where(moves, after, y)
    # A time belongs to the first round that reaches it and has moved at all.
    reach = torch.where(marks[:, 1:] > 0, marks[:, 1:], -1)
    wanted = clock.fixed + torch.zeros_like(reach[:, :1])  # Under vmap, batched as `reach` is.
    rounds = torch.searchsorted(reach, wanted).clamp_max(sizes.shape[1] - 1)
    size = sizes.gather(1, rounds)
    # With inputs, the steps themselves stretch with their interval.
    offsets = clock.offsets if clock.problem.segments is None else clock.fixed
    fraction = (offsets - marks.gather(1, rounds)) / torch.where(size > 0, size, 1)
    fraction = torch.where(clock.fixed <= marks[:, -1:], fraction, 0).to(y.dtype)[..., None]
    *lower, value = (
        torch.stack(pieces, dim=1).take_along_dim(rounds[:, :, None, None], dim=1).unbind(2)
    )
    for coefficient in reversed(lower):
        value = value * fraction + coefficient
    return value
