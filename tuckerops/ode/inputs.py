"""Sampled inputs u(t), as the piecewise cubics that the solvers evaluate."""

import torch
from torch import Tensor
from torch.nn.functional import pad

INTERPOLATIONS = ("cubic", "linear", "hold")

# Each round squares the coupling between the spline's equations, which starts at 1/2 or less.
_REDUCTION_ROUNDS = 6


def input_segments(t: Tensor, u: Tensor, interpolation: str = "cubic") -> Tensor:
    """Interpolates the samples u [T, U] or [B, T, U], taken at times t [T] or [B, T].

    Returns float64 [B or 1, T - 1, U, 4]: for each interval and input, the coefficients of
    1, s, s² and s³, where s runs from 0 at t[i] to 1 at t[i + 1]. Times may rise or fall.

    - "cubic" is a spline, exact for cubics. A repeated time starts a new spline, so it may mark
      a jump in the input, or pad a short trajectory.
    - "linear" joins the samples with straight lines.
    - "hold" keeps each sample until the next later time, whichever way t runs.
    """
    _check(t, u, interpolation)
    times = t.to(u.device, torch.float64)
    samples = u.to(torch.float64)
    spans = (times[..., 1:] - times[..., :-1])[..., None]
    first, last = samples[..., :-1, :], samples[..., 1:, :]
    rise = torch.where(spans != 0, last - first, 0.0)
    zero = torch.zeros_like(rise)
    if interpolation == "hold":
        terms = [torch.where(spans < 0, last, first), zero, zero, zero]
    elif interpolation == "linear" or t.shape[-1] < 3:
        terms = [first + zero, rise, zero, zero]
    else:
        slopes = _spline_slopes(spans, _ratio(rise, spans, spans != 0))
        start, end = spans * slopes[..., :-1, :], spans * slopes[..., 1:, :]
        terms = [first + zero, start, 3 * rise - 2 * start - end, start + end - 2 * rise]
    segments = torch.stack(terms, dim=-1)
    return segments if segments.dim() == 4 else segments[None]


def _check(t: Tensor, u: Tensor, interpolation: str) -> None:
    if interpolation not in INTERPOLATIONS:
        raise ValueError(f"interpolation must be one of {INTERPOLATIONS}, got {interpolation!r}")
    if t.dim() not in (1, 2) or u.dim() not in (2, 3) or u.shape[-2] != t.shape[-1]:
        raise ValueError(
            "u must hold one row of inputs for each time in t: expected t [T] or [B, T] and "
            f"u [T, U] or [B, T, U], got t {list(t.shape)} and u {list(u.shape)}"
        )
    if t.dim() == 2 and u.dim() == 3 and 1 != t.shape[0] != u.shape[0] != 1:
        raise ValueError(f"t has {t.shape[0]} trajectories but u has {u.shape[0]}")


def _spline_slopes(spans: Tensor, secants: Tensor) -> Tensor:
    """The spline's slope at each sample, from the intervals' lengths and mean slopes."""
    before, after = _sides(spans)
    secant_before, secant_after = _sides(secants)
    inner = (before != 0) & (after != 0)
    lower, upper = _ratio(after, before + after, inner), _ratio(before, before + after, inner)
    from_left = _sides(_first_slopes(spans, secants))[1]
    from_right = _sides(_first_slopes(spans.flip(-2), secants.flip(-2)).flip(-2))[0]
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
    for stride in [2**k for k in range(_REDUCTION_ROUNDS) if 2**k < right.shape[-2]]:
        pivot = 1 - lower * _shifted(upper, -stride) - upper * _shifted(lower, stride)
        right = (right - lower * _shifted(right, -stride) - upper * _shifted(right, stride)) / pivot
        lower = -lower * _shifted(lower, -stride) / pivot
        upper = -upper * _shifted(upper, stride) / pivot
    return right


def _sides(intervals: Tensor) -> tuple[Tensor, Tensor]:
    """For each sample, the value of the interval before it and after it; zero past the ends."""
    padded = pad(intervals, (0, 0, 1, 1))
    return padded[..., :-1, :], padded[..., 1:, :]


def _shifted(rows: Tensor, by: int) -> Tensor:
    """Row i of the result is row i + by, or zero past the ends."""
    return pad(rows, (0, 0, -by, by))


def _ratio(numerator: Tensor, denominator: Tensor, defined: Tensor) -> Tensor:
    return torch.where(defined, numerator / torch.where(defined, denominator, 1.0), 0.0)
