"""The Kalman filter with which multiple shooting eliminates the path. See kernels/kalman.h."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

_gains = torch.ops.tuckerops.kalman_gains.default
_innovations = torch.ops.tuckerops.kalman_innovations.default
_multipliers = torch.ops.tuckerops.kalman_multipliers.default


class KalmanFilter(NamedTuple):
    """For x ← transitions[k] x + b[k] + process noise on L links, after which x is read as zero."""

    transitions: Tensor  # [L, S, S]
    bounds: Tensor  # [pieces + 1]: the links at which x starts afresh, then L
    gains: Tensor
    weights: Tensor  # [L, S]: 1 / the deviation of each reading's forecast; 0 if it is not read

    @classmethod
    def of(
        cls, transitions: Tensor, bounds: Tensor, start: Tensor, process: Tensor, reading: Tensor
    ) -> tuple[Self, Tensor]:
        """The filter, and roots U [L, S, S] of its covariances U Uᵀ.

        The standard deviations are those of each piece's start [pieces, S], of the process noise
        [L, S], and of the readings [L, S], which is negative where a state is not read.
        """
        roots, gains, weights = _gains(transitions, bounds, start, process, reading)
        return cls(transitions, bounds, gains, weights), roots

    def part(self, links: slice, device: torch.device) -> Self:
        """The same gains on a run of links, whose first piece starts from zero."""
        bounds = self.bounds.clamp(links.start, links.stop).unique() - links.start
        parts = self.transitions[links], bounds, self.gains[links], self.weights[links]
        return type(self)(*(each.to(device) for each in parts))

    def innovations(self, b: Tensor) -> tuple[Tensor, Tensor]:
        """For columns b [L, S, C]: the standardised forecast errors, and the filtered means."""
        return _innovations(*self, b)

    def multipliers(self, innovations: Tensor) -> Tensor:
        """The transpose of the map from b to the innovations."""
        return _multipliers(*self, innovations)[0]
