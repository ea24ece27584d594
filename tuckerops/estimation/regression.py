"""One Gauss-Newton step of multiple shooting, as a least-squares problem in the unknowns alone.

Were the path moved onto its readings, link k would miss the next node by

    r[k] + G[k] step = A[k] e[k] - e[k + 1] + w[k],

where A and G are the derivatives by the link's start and by the unknowns, e is the path's error
and w the process noise. A Kalman filter turns these misses into independent ones, in linear time.
Least squares on those is the fit of whole trajectories, with the path eliminated.

`process_noise` is the size of w in a typical step, over the readings' noise. Some forgives wrong
equations and tames chaos; none makes each trajectory one unbroken solution.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tuckerops.estimation.defects import Defects
from tuckerops.estimation.noise import estimate_noise
from tuckerops.estimation.observation import Observation
from tuckerops.ops.kalman import KalmanFilter
from tuckerops.series.nodes import NOISE_FLOOR, Series

# The least process noise, as a share of a column's deviation. It absorbs integration error.
_LEAST_PROCESS_NOISE = 0.01 * NOISE_FLOOR
# Random probes, of this many values in all, estimate how the residual divides between columns.
_PROBE_VALUES = 2000


class Regression:
    """Minimise |residual + step @ design|², with residual [L * S] and design [K, L * S]."""

    def __init__(
        self,
        series: Series,
        defects: Defects,
        path: np.ndarray,
        noise: np.ndarray,
        process_noise: float,
    ) -> None:
        self._series, self._defects, self._noise = series, defects, noise
        self._disturbed = process_noise > 0
        self.observation = observation = Observation(series, noise)
        ends, self._offsets = series.left + 1, observation.offsets(path)
        self._process = np.hypot(
            process_noise * np.sqrt(series.steps[:, None]) * observation.cell_noise[ends],
            _LEAST_PROCESS_NOISE * series.deviation,
        )
        noises = observation.start_noise, self._process, observation.reading_noise[ends]
        self._filter, roots = KalmanFilter.of(
            *map(torch.from_numpy, (defects.by_start, series.bounds, *noises))
        )
        self._roots = roots.numpy()
        # The likelihood's log determinant, less the readings' own. Without it, equations that
        # magnify errors enough would seem to explain any data.
        shrinkage = self._filter.weights.numpy() * observation.cell_noise[ends]
        shrinkage = shrinkage[observation.read[ends]]
        self.volume = -2 * np.log(shrinkage).sum() - observation.start_volume
        carried = np.einsum("kij,kj->ki", defects.by_start, self._offsets[series.left])
        self._misses = defects.misses + carried - self._offsets[ends]
        self.residual = self._filtered(self._misses)[0]

    def _filtered(self, misses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        innovations, means = self._filter.innovations(torch.from_numpy(misses[..., None]))
        return innovations.numpy().ravel(), means.numpy()[..., 0]

    def _blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """This rank's part of the design [links, S, K], in blocks, on the field's device."""
        means = None
        for links, block in self._defects.blocks():
            whole = len(block) == len(self._misses) and block.is_cpu
            part = self._filter if whole else self._filter.part(links, block.device)
            if means is not None and self._series.joined[links.start - 1]:
                block[0] += part.transitions[0] @ means[-1]
            innovations, means = part.innovations(block)
            yield links, innovations

    @cached_property
    def design(self) -> np.ndarray:
        """The design whole, for those who compare its columns. `sums` needs far less memory."""
        return torch.cat([block for _, block in self._blocks()]).flatten(0, 1).numpy().T

    def sums(self, groups: np.ndarray | None = None) -> np.ndarray:
        """The normal equations [K + 1, K + 1]: the Gram matrix of the design and the residual.

        With a group number for each link, they are summed for each group: [groups, K + 1, K + 1].
        """
        count, size = 1 if groups is None else groups.max() + 1, self._defects.unknowns + 1
        sums = torch.zeros(count, size, size, dtype=torch.float64, device=self._defects.device)
        residual = torch.from_numpy(self.residual).view(*self._misses.shape, 1)
        for links, block in self._blocks():
            rows = torch.cat([block, residual[links].to(block.device)], dim=2)
            for group, total in enumerate(sums):
                own = rows if groups is None else rows[np.flatnonzero(groups[links] == group)]
                total += _gram(own.flatten(0, 1))
        result = self._defects.ranks.sum(sums).numpy(force=True)
        return result[0] if groups is None else result

    def after(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residual that a step of the unknowns leaves, and the path's move [N, S] with it."""
        series = self._series
        residual, means = self._filtered(self._misses + self._defects.along(step))
        pull = self._pulls(residual[:, None])[1][..., 0]
        move, first = self._offsets.copy(), series.left[series.bounds[:-1]]
        move[first] -= self.observation.start_noise**2 * pull[first]
        spread = np.einsum("kji,kj->ki", self._roots, pull[series.left + 1])
        move[series.left + 1] += means - np.einsum("kij,kj->ki", self._roots, spread)
        return residual, move

    def _pulls(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of |residuals [L * S, n]|² / 2 by misses [L, S, n] and starts [N, S, n]."""
        given = torch.from_numpy(residuals.reshape(*self._misses.shape, -1))
        by_miss = self._filter.multipliers(given).numpy()
        by_start = np.zeros((*self._offsets.shape, residuals.shape[1]))
        by_start[self._series.left] = self._defects.by_start.transpose(0, 2, 1) @ by_miss
        return by_miss, by_start

    def _squares(self, residuals: np.ndarray) -> np.ndarray:
        """[S]: each state's part of the sum of the squares of residuals [L * S, n]."""
        series, (by_miss, by_reading) = self._series, self._pulls(residuals)
        by_reading[series.left + 1] -= by_miss
        errors = by_reading * self.observation.reading_noise.clip(min=0)[..., None]
        disturbances = by_miss * self._process[..., None]
        return np.add(*(np.einsum("kjn,kjn->j", each, each) for each in (errors, disturbances)))

    def noise(self, residual: np.ndarray, unknowns: int) -> np.ndarray:
        """The noise [S] that this residual shows, if so many unknowns were fitted to leave it."""
        shares = self._series.observed.sum(axis=0)
        if self._disturbed:
            # A disturbed path can trade one column's errors for another's. Random signs show
            # how the sum of squares should divide (Hutchinson's estimate of a trace).
            shape = min(1 + _PROBE_VALUES // len(residual), 32), len(residual)
            shares = self._squares(np.random.default_rng(0).integers(2, size=shape).T * 2.0 - 1)
        squares = self._squares(residual[:, None])
        return estimate_noise(self._series, self._noise, squares, shares, unknowns)


def _gram(rows: Tensor) -> Tensor:
    if not rows.is_cpu:
        return rows.T @ rows
    array = rows.numpy()  # NumPy works out only half of a symmetric product.
    return torch.from_numpy(array.T @ array)
