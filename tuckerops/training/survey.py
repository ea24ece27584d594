"""What trajectories tell before any model is fitted: their noise and their time scale."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tuckerops.training.trajectories import Trajectories

_ORDER = 6
_MOST_PROBES = 4096
# Sixth differences of white noise change sign 83% of the time, and those of a signal rarely.
_NOISY_SIGN_CHANGES = 0.65
_NEGLIGIBLE_NOISE = 1e-5
_GAP = 8
LONGEST_HORIZON = 1024


@dataclass(frozen=True)
class Survey:
    """For states of unit spread.

    Attributes:
        noise: [S], each state's measurement noise; all zero if there is none to speak of.
        reach: the samples over which the states move clearly further than their noise.
        rates: [S], the root mean square of each state's rate, per `time_unit`.
        time_unit: the time in which a state moves by about its spread.
    """

    noise: Tensor
    reach: int
    rates: Tensor
    time_unit: float

    @property
    def noisy(self) -> bool:
        return bool(self.noise.any())


def surveyed(trajectories: Trajectories, y: Tensor) -> Survey:
    """`y` [N, S] holds the standardised states."""
    t, remaining = trajectories.t, trajectories.remaining()
    noise, reach = _noise(t, y, remaining), 1
    while True:
        first = (remaining >= reach).nonzero()[:, 0]
        spans = t[first + reach] - t[first]
        usual = spans <= _GAP * spans.median()
        change = (y[first + reach] - y[first])[usual].square().mean(dim=0)
        clear = change.sum() >= min(100 * float(noise.square().sum()), 0.5 * len(noise))
        if clear or 2 * reach > min(int(remaining.max()), LONGEST_HORIZON):
            break
        reach *= 2
    if (noise.square() <= _NEGLIGIBLE_NOISE**2 * change).all():
        noise = torch.zeros_like(noise)
    rates = (change / spans[usual].square().mean()).sqrt()
    pace = float(rates.square().mean().sqrt()) or 1 / float(t.max())
    # A state that never moves is weighed like the others.
    return Survey(noise, reach, (rates / pace).where(rates > 1e-12 * pace, 1.0), 1 / pace)


def _noise(t: Tensor, y: Tensor, remaining: Tensor) -> Tensor:
    first = (remaining > _ORDER).nonzero()[:, 0]
    if len(first) < _ORDER:
        return torch.zeros_like(y[0])
    first = first[:: len(first) // _MOST_PROBES + 1]
    here, following = _differences(t, y, first), _differences(t, y, first + 1)
    products = here * following
    white = (products < 0).sum(dim=0) > _NOISY_SIGN_CHANGES * (products != 0).sum(dim=0)
    # A quantile ignores spikes, and a high one sees the steps of a coarsely rounded record.
    return here.abs().quantile(0.9, dim=0) / 1.645 * white


def _differences(t: Tensor, y: Tensor, first: Tensor) -> Tensor:
    """Divided differences [len(first), S], scaled to pass white noise at its own size."""
    index = first[:, None] + torch.arange(_ORDER + 1, device=first.device)
    times = t[index] - t[first, None]
    gaps = (times[:, :, None] - times[:, None]) / times[:, -1, None, None]
    gaps.diagonal(dim1=1, dim2=2).fill_(1)
    weights = 1 / gaps.prod(dim=2)
    return (weights[..., None] * y[index]).sum(dim=1) / weights.norm(dim=1, keepdim=True)


def without_gaps(trajectories: Trajectories, time_unit: float) -> Trajectories:
    """Cuts the trajectories where recording paused for longer than the states take to move."""
    spans = trajectories.spans
    longest = max(time_unit, _GAP * float(spans[trajectories.joined].median()))
    return replace(trajectories, joined=trajectories.joined & (spans <= longest))


def first_substeps(trajectories: Trajectories, survey: Survey) -> int:
    """For standard units: enough steps that a state moves a fifth of its spread in each."""
    y = trajectories.y
    moves = ((y.roll(-1, 0) - y).abs() - 6 * survey.noise)[trajectories.joined].amax(dim=1)
    large = moves.kthvalue(math.ceil(0.99 * len(moves))).values
    return max(1, min(32, math.ceil(5 * max(large, trajectories.spans.max()))))
