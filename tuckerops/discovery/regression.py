"""One Gauss-Newton step: the defects, weighted by their own error covariance.

Were every node moved onto its reading, link k would miss by

    r[k] + G[k] step = A[k] e[k] - e[k + 1] + w[k],

where A and G are the derivatives by the link's start and by the unknowns, e is the readings' noise
and w a disturbance of the dynamics. That covariance is block tridiagonal, so whitening takes linear
time, and least squares on what is left is the fit of whole trajectories with the path eliminated.

`memory` sets w: the path forgets its past in about that many samples. A short memory forgives
wrong equations and tames chaos; EXACT makes each trajectory one unbroken solution.
"""

import numpy as np
from scipy.linalg import cholesky_banded, lapack, solve_triangular

from tuckerops.discovery.defects import Defects
from tuckerops.discovery.grid import NOISE_FLOOR, Grid

EXACT = float("inf")
# A missing cell is a reading of the present estimate, with this many times the noise.
_VAGUE = 300.0
# The least disturbance, as a share of a column's deviation. It absorbs integration error.
_LEAST_DISTURBANCE = 0.01 * NOISE_FLOOR
_RIDGE = 1e-11
_BLOCK_OPERATIONS = 2e9


class Regression:
    """Minimise |residual + step @ design|², with residual [L * S] and design [unknowns, L * S]."""

    def __init__(
        self, grid: Grid, defects: Defects, path: np.ndarray, noise: np.ndarray, memory: float
    ) -> None:
        self._grid, self._by_start = grid, defects.by_start
        self.cell_variance = noise**2 * grid.spread
        self._variance = self.cell_variance * np.where(grid.observed, 1.0, _VAGUE**2) * ~grid.exact
        self._disturbance = self.cell_variance[grid.left + 1] * (grid.steps[:, None] / memory**2)
        self._disturbance += (_LEAST_DISTURBANCE * grid.deviation) ** 2
        self._offsets = np.where(grid.observed | grid.exact, grid.values - path, 0.0)
        self._factor = self._cholesky()
        carried = np.einsum("kij,kj->ki", defects.by_start, self._offsets[grid.left])
        misses = defects.misses + carried - self._offsets[grid.left + 1]
        self.residual = self._solve(misses.reshape(1, -1))[0]
        self.design = self._solve(defects.by_unknown)

    def _cholesky(self) -> np.ndarray:
        grid, size = self._grid, self._grid.states
        own = np.arange(size)
        carried = self._by_start * self._variance[grid.left, None, :]
        blocks = np.zeros((len(grid.left), 3 * size, size))
        blocks[:, :size] = carried @ self._by_start.transpose(0, 2, 1)
        blocks[:, own, own] += self._variance[grid.left + 1] + self._disturbance
        blocks[:-1, size : 2 * size] = -carried[1:] * grid.joined[:, None, None]
        band = blocks[:, own[:, None] + np.arange(2 * size), own[:, None]].reshape(-1, 2 * size).T
        band[0] *= 1 + 1e-13  # so that rounding cannot make it indefinite
        return cholesky_banded(band, lower=True, check_finite=False)

    def _solve(self, rows: np.ndarray, transposed: bool = False) -> np.ndarray:
        if len(rows) == 0:
            return rows
        return lapack.dtbtrs(self._factor, rows.T, uplo="L", trans="T" if transposed else "N")[0].T

    def path_step(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The path's move [N, S] that leaves this residual, and each state's sum of squares [S]."""
        left = self._grid.left
        multipliers = self._solve(residual[None], transposed=True).reshape(len(left), -1)
        pull = np.zeros_like(self._offsets)
        pull[left] = np.einsum("kij,ki->kj", self._by_start, multipliers)
        pull[left + 1] -= multipliers
        errors = self._variance * pull
        squares = (errors * pull).sum(axis=0) + (self._disturbance * multipliers**2).sum(axis=0)
        return self._offsets - errors, squares


class Triangle:
    """A least-squares problem reduced to |matrix @ (step * norms) + target|².

    The columns have length 1, and a slight ridge keeps them independent.
    """

    def __init__(self, design: np.ndarray, residual: np.ndarray) -> None:
        count = len(design)
        norms = np.sqrt(np.einsum("ij,ij->i", design, design))
        self.norms = np.where(norms > 0, norms, 1.0)
        factor = np.asfortranarray(np.diag(np.r_[np.full(count, _RIDGE), 0.0]))
        # In blocks of rows, so that Ctrl-C gets its turn.
        rows = int(min(2048, _BLOCK_OPERATIONS / (count + 1) ** 2))
        for start in range(0, len(residual), rows):
            part = slice(start, start + rows)
            block = np.vstack([design[:, part] / self.norms[:, None], residual[part]]).T
            factor = lapack.dtpqrt(0, min(count + 1, 8 + count // 40), factor, block, 1, 1)[0]
        self.matrix, self.target = factor[:count, :count], factor[:count, count]

    def step(self) -> np.ndarray:
        return -solve_triangular(self.matrix, self.target, check_finite=False) / self.norms

    def root_covariance(self) -> np.ndarray:
        """F, where F @ F.T is the covariance of `step`."""
        return np.linalg.inv(self.matrix) / self.norms[:, None]


def estimate_noise(grid: Grid, noise: np.ndarray, squares: np.ndarray, unknowns: int) -> np.ndarray:
    """Each state's noise [S], from the sums of squares [S] that a fit with `noise` left."""
    columns = grid.columns
    counts = grid.observed.sum(axis=0).astype(float)
    if not counts[columns:].any():
        squares, counts = squares.reshape(-1, columns).sum(axis=0), counts[:columns]
    size = len(counts)
    counts *= max(grid.freedom - unknowns, 1) / counts.sum()
    totals, deviation = squares * noise[:size] ** 2 + 1e-300, grid.deviation[:size]
    if grid.noise_ratios is not None and size == columns:
        variance = grid.noise_ratios**2 * (totals / grid.noise_ratios**2).sum() / counts.sum()
        variance *= max(1.0, ((NOISE_FLOOR * deviation) ** 2 / variance).min())
    else:
        # Two imaginary readings of typical relative noise stop a short column from fitting itself.
        typical = np.exp(np.log(totals / counts / deviation**2).mean()) * deviation**2
        variance = np.maximum((totals + 2 * typical) / (counts + 2), (NOISE_FLOOR * deviation) ** 2)
    return np.resize(np.sqrt(variance) / deviation, grid.states) * grid.deviation


def autocorrelation(grid: Grid, residual: np.ndarray) -> np.ndarray:
    """[lags, columns] from lag 0, for a whitened residual of variance about 1.

    Less variance than that means that it lies under the noise floor, where it counts for less.
    """
    series = residual.reshape(-1, grid.states)[:, : grid.columns]
    readings = grid.observed[grid.left + 1, : grid.columns].sum(axis=0)
    spectrum = np.abs(np.fft.rfft(series, 2 << len(series).bit_length(), axis=0)) ** 2
    sums = np.fft.irfft(spectrum, axis=0)[: len(series) // 4 + 2]
    return sums / np.maximum(sums[0], 0.5 * readings + 1e-9)


def correlation_time(grid: Grid, residual: np.ndarray) -> float:
    """How many residuals are worth one independent one (Bartlett), from lags beyond chance."""
    squares = autocorrelation(grid, residual)[1:] ** 2
    chance = 9 / len(grid.left)
    return float(1 + 2 * np.maximum(squares - chance, 0).sum(axis=0).mean())
