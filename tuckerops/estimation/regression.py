"""One Gauss-Newton step: the defects, weighted by their own error covariance.

Were every node moved onto its reading, link k would miss by

    r[k] + G[k] step = A[k] e[k] - e[k + 1] + w[k],

where A and G are the derivatives by the link's start and by the unknowns, e is the readings' noise
and w a disturbance of the dynamics. That covariance is block tridiagonal, so whitening takes linear
time, and least squares on what is left is the fit of whole trajectories with the path eliminated.

`process_noise` is the size of w in a typical step, over that of e. Some forgives wrong equations
and tames chaos; none makes each trajectory one unbroken solution.
"""

import numpy as np
from scipy.linalg import cholesky_banded, lapack, solve_triangular

from tuckerops.estimation.defects import Defects
from tuckerops.estimation.noise import estimate_noise
from tuckerops.series.nodes import NOISE_FLOOR, Series

# A missing cell is a reading of the present estimate, with this many times the noise.
_VAGUE = 300.0
# The least disturbance, as a share of a column's deviation. It absorbs integration error.
_LEAST_DISTURBANCE = 0.01 * NOISE_FLOOR
_RIDGE = 1e-11
_BLOCK_OPERATIONS = 2e9
_PROBE_VALUES = 2000


class Regression:
    """Minimise |residual + step @ design|², with residual [L * S] and design [unknowns, L * S]."""

    def __init__(
        self,
        series: Series,
        defects: Defects,
        path: np.ndarray,
        noise: np.ndarray,
        process_noise: float,
    ) -> None:
        self._series, self._by_start, self._process_noise = series, defects.by_start, process_noise
        self._noise, self.cell_variance = noise, noise**2 * series.spread
        nominal = self.cell_variance * np.where(series.observed, 1.0, _VAGUE**2)
        self._variance = nominal * ~series.exact
        self._disturbance = self.cell_variance[series.left + 1] * (
            series.steps[:, None] * process_noise**2
        )
        self._disturbance += (_LEAST_DISTURBANCE * series.deviation) ** 2
        self._offsets = np.where(series.observed | series.exact, series.values - path, 0.0)
        self._factor = self._cholesky()
        # The likelihood's log determinant, less the readings' own. Without it, equations that
        # magnify errors enough would seem to explain any data.
        self.volume = float(
            2 * np.log(self._factor[0]).sum() - np.log(nominal[series.left + 1]).sum()
        )
        carried = np.einsum("kij,kj->ki", defects.by_start, self._offsets[series.left])
        misses = defects.misses + carried - self._offsets[series.left + 1]
        self.residual = self._solve(misses.reshape(1, -1))[0]
        self.design = self._solve(defects.by_unknown)

    def _cholesky(self) -> np.ndarray:
        series, size = self._series, self._series.states
        own = np.arange(size)
        carried = self._by_start * self._variance[series.left, None, :]
        blocks = np.zeros((len(series.left), 3 * size, size))
        blocks[:, :size] = carried @ self._by_start.transpose(0, 2, 1)
        blocks[:, own, own] += self._variance[series.left + 1] + self._disturbance
        blocks[:-1, size : 2 * size] = -carried[1:] * series.joined[:, None, None]
        band = blocks[:, own[:, None] + np.arange(2 * size), own[:, None]].reshape(-1, 2 * size).T
        band[0] *= 1 + 1e-13  # so that rounding cannot make it indefinite
        return cholesky_banded(band, lower=True, check_finite=False)

    def _solve(self, rows: np.ndarray, transposed: bool = False) -> np.ndarray:
        if len(rows) == 0:
            return rows
        return lapack.dtbtrs(self._factor, rows.T, uplo="L", trans="T" if transposed else "N")[0].T

    def _errors(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The readings' errors [n, N, S] behind residuals [n, L * S], and sums of squares [S]."""
        series = self._series
        multipliers = self._solve(residuals, transposed=True).reshape(-1, *series.middle.shape)
        pull = np.zeros((len(residuals), *self._offsets.shape))
        pull[:, series.left] = np.einsum("kij,nki->nkj", self._by_start, multipliers)
        pull[:, series.left + 1] -= multipliers
        errors = self._variance * pull
        squares = np.einsum("nkj,nkj->j", errors * series.observed, pull)
        return errors, squares + np.einsum(
            "nkj,nkj->j", self._disturbance * multipliers, multipliers
        )

    def path_step(self, residual: np.ndarray) -> np.ndarray:
        """The path's move [N, S] that leaves this residual."""
        return self._offsets - self._errors(residual[None])[0][0]

    def noise(self, residual: np.ndarray, unknowns: int) -> np.ndarray:
        """The noise [S] that this residual shows, if so many unknowns were fitted to leave it."""
        shares = self._series.observed.sum(axis=0)
        if self._process_noise > 0:
            # A disturbed path can trade one column's errors for another's. Random signs show
            # how the sum of squares should divide (Hutchinson's estimate of a trace).
            shape = min(1 + _PROBE_VALUES // len(residual), 32), len(residual)
            shares = self._errors(np.random.default_rng(0).integers(2, size=shape) * 2.0 - 1)[1]
        squares = self._errors(residual[None])[1]
        return estimate_noise(self._series, self._noise, squares, shares, unknowns)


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
