"""Sampled inputs u(t), as the piecewise cubics that the solvers evaluate."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from tuckerops.ops.solvers import TIME_FIRST, beside

INTERPOLATIONS = ("cubic", "linear", "hold")

# One name for all inputs, or one each; None lets `moves_in_steps` choose.
Interpolation = str | Sequence[str] | None

# A change of this share of an input's range is a jump, and no mere step of a coarse recorder.
_JUMP = 0.1
# Even a random binary sequence stays put about half of the time.
_STILL = 0.4
# Each round squares the coupling between the spline's equations, which starts at 1/2 or less.
_REDUCTION_ROUNDS = 6


def interpolate_inputs(t: Tensor, u: Tensor, interpolation: Interpolation = None) -> Tensor:
    """Interpolates the samples u [T, U] or [T, B, U], taken at times t [T] or [T, B].

    Returns float64 [T - 1, B or 1, U, 4]: for each interval and input, the coefficients of
    1, s, s² and s³, where s runs from 0 at t[i] to 1 at t[i + 1]. Times may rise or fall.

    - "cubic" is a spline, exact for cubics. A repeated time starts a new spline, so it may mark
      a jump in the input, or pad a short trajectory.
    - "linear" joins the samples with straight lines.
    - "hold" keeps each sample until the next later time, whichever way t runs.
    - None holds the inputs that move in steps, where a spline would ring. The others are cubic.
    """
    check_interpolation(interpolation, u.shape[-1])
    spans, samples = _spans_and_samples(t, u)
    if interpolation is None:
        held, smooth = _cubics(spans, samples, "hold"), _cubics(spans, samples, "cubic")
        return torch.where(_moves_in_steps(spans, samples)[..., None], held, smooth)
    if isinstance(interpolation, str):
        return _cubics(spans, samples, interpolation)
    each = zip(samples.split(1, dim=2), interpolation, strict=True)
    return torch.cat([_cubics(spans, *column) for column in each], dim=2)


def moves_in_steps(t: Tensor, u: Tensor) -> Tensor:
    """[B or 1, U]: whether an input often stays put, and does most of its moving in jumps.

    Each trajectory is judged by its own samples, so that no solution depends on its batch.
    """
    return _moves_in_steps(*_spans_and_samples(t, u))


def check_interpolation(interpolation: Interpolation, inputs: int) -> None:
    """Raises unless this is a choice of interpolation for that many inputs."""
    if interpolation is None:
        return
    names = interpolation if isinstance(interpolation, list | tuple) else [interpolation]
    if any(name not in INTERPOLATIONS for name in names):
        raise ValueError(f"interpolation must be one of {INTERPOLATIONS}, got {interpolation!r}")
    if names is interpolation and len(names) != inputs:
        raise ValueError(f"interpolation lists {len(names)} names for {inputs} inputs")


def _spans_and_samples(t: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """The intervals' lengths [T - 1, B or 1, 1], and the samples [T, B or 1, U]."""
    if t.dim() not in (1, 2) or u.dim() not in (2, 3) or u.shape[0] != t.shape[0]:
        raise ValueError(
            "u must hold one row of inputs for each time in t: expected t [T] or [T, B] and "
            f"u [T, U] or [T, B, U], got t {list(t.shape)} and u {list(u.shape)}. {TIME_FIRST}"
        )
    if t.dim() == 2 and u.dim() == 3 and 1 != t.shape[1] != u.shape[1] != 1:
        raise ValueError(f"t has {t.shape[1]} trajectories but u has {u.shape[1]}")
    times = beside(t if t.dim() == 2 else t[:, None], u, torch.float64)
    samples = (u if u.dim() == 3 else u[:, None]).to(torch.float64)
    return (times[1:] - times[:-1])[..., None], samples


def _rises(spans: Tensor, samples: Tensor) -> Tensor:
    return torch.where(spans != 0, samples[1:] - samples[:-1], 0.0)


def _moves_in_steps(spans: Tensor, samples: Tensor) -> Tensor:
    samples, lasting = samples.detach(), spans != 0
    rises = _rises(spans, samples)
    changes = rises.abs()
    # Three changes in a row in one direction trace a ramp or a pulse, however steep it is.
    middles = (rises * _shifted(rises, 1) > 0) & (rises * _shifted(rises, -1) > 0)
    ramps = middles | _shifted(middles, 1) | _shifted(middles, -1)
    jumps = (changes > _JUMP * (samples.amax(dim=0) - samples.amin(dim=0))) & ~ramps
    still = (lasting & (changes == 0)).sum(dim=0) > _STILL * lasting.sum(dim=0)
    return still & (2 * (changes * jumps).sum(dim=0) > changes.sum(dim=0))


def _cubics(spans: Tensor, samples: Tensor, interpolation: str) -> Tensor:
    first, rise = samples[:-1], _rises(spans, samples)
    zero = torch.zeros_like(rise)
    if interpolation == "hold":
        terms = [torch.where(spans < 0, samples[1:], first), zero, zero, zero]
    elif interpolation == "linear" or samples.shape[0] < 3:
        terms = [first + zero, rise, zero, zero]
    else:
        slopes = _spline_slopes(spans, _ratio(rise, spans, spans != 0))
        start, end = spans * slopes[:-1], spans * slopes[1:]
        terms = [first + zero, start, 3 * rise - 2 * start - end, start + end - 2 * rise]
    return torch.stack(terms, dim=-1)


def _spline_slopes(spans: Tensor, secants: Tensor) -> Tensor:
    """The spline's slope at each sample, from the intervals' lengths and mean slopes."""
    before, after = _sides(spans)
    secant_before, secant_after = _sides(secants)
    inner = (before != 0) & (after != 0)
    lower, upper = _ratio(after, before + after, inner), _ratio(before, before + after, inner)
    from_left = _sides(_first_slopes(spans, secants))[1]
    from_right = _sides(_first_slopes(spans.flip(0), secants.flip(0)).flip(0))[0]
    smooth = 1.5 * (lower * secant_before + upper * secant_after)
    return _solve(lower / 2, upper / 2, torch.where(inner, smooth, from_left + from_right))


def _first_slopes(spans: Tensor, secants: Tensor) -> Tensor:
    """At each interval's start, the slope of the polynomial through the next 2 to 4 samples."""
    second, third = _shifted(spans, 1), _shifted(spans, 2)
    has_three = (spans != 0) & (second != 0)
    bend = _ratio(_shifted(secants, 1) - secants, spans + second, has_three)
    twist = _ratio(_shifted(bend, 1) - bend, spans + second + third, has_three & (third != 0))
    return secants - spans * (bend - (spans + second) * twist)


def _solve(lower: Tensor, upper: Tensor, right: Tensor) -> Tensor:
    """Solves lower[i] x[i - 1] + x[i] + upper[i] x[i + 1] = right[i] by cyclic reduction."""
    for stride in [2**k for k in range(_REDUCTION_ROUNDS) if 2**k < right.shape[0]]:
        pivot = 1 - lower * _shifted(upper, -stride) - upper * _shifted(lower, stride)
        right = (right - lower * _shifted(right, -stride) - upper * _shifted(right, stride)) / pivot
        lower = -lower * _shifted(lower, -stride) / pivot
        upper = -upper * _shifted(upper, stride) / pivot
    return right


def _sides(intervals: Tensor) -> tuple[Tensor, Tensor]:
    """For each sample, the value of the interval before it and after it; zero past the ends."""
    padded = pad(intervals, (0, 0, 0, 0, 1, 1))
    return padded[:-1], padded[1:]


def _shifted(rows: Tensor, by: int) -> Tensor:
    """Row i of the result is row i + by, or zero past the ends."""
    return pad(rows, (0, 0, 0, 0, -by, by)) if rows.shape[0] else rows


def _ratio(numerator: Tensor, denominator: Tensor, defined: Tensor) -> Tensor:
    return torch.where(defined, numerator / torch.where(defined, denominator, 1.0), 0.0)
