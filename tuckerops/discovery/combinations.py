"""How the parameters of given equations set the coefficients, and the way back.

The data see parameters only through *combinations* such as k/m, a*b or k^2, in which the
coefficients are linear. A combination that can vary on its own is fitted as a plain unknown, so
`-k/m*x` is fitted exactly as `-k*x` is, and the parameters are solved for afterwards. Combinations
that are tied together, as a and 1/a are, are fitted through as few parameters as can move them.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import null_space, qr
from scipy.optimize import least_squares

# Singular values under this share of the largest are zero but for rounding.
_RANK_TOLERANCE = 1e-9
_COMPLEX_STEP = 1e-100
_NEWTON_STEPS, _RANDOM_STARTS = 20, 8
# A combination is met to this share of its size.
_EXACT = 1e-8


class Combinations:
    """n functions of P parameters. `evaluate` maps a batch [P, any] to [n, any].

    Attributes:
        free: [n] whether a combination can vary while the others stay.
        moving: the parameters through which the other combinations are fitted.
        undetermined: [P] whether a parameter can vary while every combination stays.
    """

    def __init__(self, evaluate: Callable[[np.ndarray], np.ndarray], count: int) -> None:
        self.evaluate = evaluate
        self.generic = self._generic_point(count)
        values, slopes = self.at(self.generic)
        self.linear = np.allclose(slopes, self.at(1.1 * self.generic)[1], rtol=1e-12, atol=0)
        balanced = _unit_columns(_unit_columns(slopes).T).T
        self.undetermined, self.free = _dependent(balanced), ~_dependent(balanced.T)

        def linear_in_power(power: int) -> np.ndarray:
            """[P]: whether the combinations are linear in this power of each parameter alone."""
            doubled = self.generic[:, None] * 2.0 ** (np.eye(count) / power)
            change = self.evaluate(doubled) - values[:, None]
            return np.isclose(change, slopes * self.generic / power, rtol=1e-6, atol=0).all(axis=0)

        self._divisors = linear_in_power(-1)
        # Where there is a choice, the parameters to move are the first that act linearly.
        preferred = balanced * np.where(linear_in_power(1), 1, 1e-2) * np.linspace(1, 0.9, count)
        self._independent = _independent(preferred)
        self.moving = _independent(preferred[~self.free])
        self.unknowns = int(self.free.sum()) + len(self.moving)

    def _generic_point(self, count: int) -> np.ndarray:
        """Parameters with no special values, at which every combination is finite and varies."""
        rng = np.random.default_rng(0)
        for spread in np.linspace(0, 6, 200):
            point = rng.uniform(1, 2, count) * 10 ** (spread * rng.uniform(-1, 1, count))
            values, slopes = self.at(point)
            if np.isfinite(values).all() and np.isfinite(slopes).all() and slopes.any(axis=1).all():
                return point
        raise ValueError("it has no finite value for positive parameters")

    def values(self, parameters: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.evaluate(parameters[:, None])[:, 0]

    def at(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The combinations [n] and their derivatives [n, P]."""
        # A step along the imaginary axis differentiates to rounding error.
        steps = _COMPLEX_STEP * np.where(parameters == 0, 1.0, np.abs(parameters))
        with np.errstate(all="ignore"):
            slopes = self.evaluate(parameters[:, None] + 1j * np.diag(steps)).imag / steps
        return self.values(parameters), slopes

    def to_unknowns(self, parameters: np.ndarray) -> np.ndarray:
        """What is fitted: the free combinations, then the moving parameters."""
        return np.r_[self.values(parameters)[self.free], parameters[self.moving]]

    def from_unknowns(
        self, unknowns: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The combinations [n], and their derivatives by the unknowns.

        `parameters` [P] supplies those that are not moving.
        """
        plain, parameters = self.free.sum(), parameters.copy()
        parameters[self.moving] = unknowns[plain:]
        values, slopes = self.at(parameters)
        values[self.free], slopes[self.free] = unknowns[:plain], 0.0
        return values, np.hstack([np.eye(len(values))[:, self.free], slopes[:, self.moving]])

    def solve(self, wanted: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, bool]:
        """Parameters that give these combinations [n], and whether they really do.

        `least` [n] is a size below which a combination makes no difference.
        """
        sizes = np.abs(wanted) + least
        if self.linear:
            return self.chained_back(self.generic, wanted[:, None], sizes)[:, 0], True
        parameters = self.closest(np.diag(1 / (_EXACT * sizes)), wanted, sizes)
        return parameters, bool((np.abs(self.values(parameters) - wanted) < _EXACT * sizes).all())

    def chained_back(
        self, parameters: np.ndarray, changes: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray:
        """The parameters' changes [P, k] behind small changes [n, k] of the combinations."""
        slopes = self.at(parameters)[1][:, self._independent] / sizes[:, None]
        norms = _norms(slopes)
        solution = np.linalg.lstsq(slopes / norms, changes / sizes[:, None], rcond=None)[0]
        result = np.zeros((len(parameters), changes.shape[1]))
        result[self._independent] = solution / norms[:, None]
        return result

    def closest(self, metric: np.ndarray, wanted: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The parameters with the least |metric @ (combinations - wanted)|², of several starts.

        A difference of 1 in that sum is negligible. `sizes` [n] are the combinations' rough sizes.
        """
        scale, own = self._sized(sizes), self._independent

        def descend(start: np.ndarray) -> tuple[float, np.ndarray]:
            def point(shares: np.ndarray) -> np.ndarray:
                parameters = start * scale
                parameters[own] = shares * scale[own]
                return parameters

            def residual(shares: np.ndarray) -> np.ndarray:
                return metric @ (self.values(point(shares)) - wanted)

            def jacobian(shares: np.ndarray) -> np.ndarray:
                return metric @ np.nan_to_num(self.at(point(shares))[1][:, own]) * scale[own]

            if not np.isfinite(residual(start[own])).all():
                return np.inf, start * scale
            first = start[own]
            steps = np.where(first == 0, 1.0, np.abs(first))
            found = least_squares(residual, first, jacobian, x_scale=steps, xtol=1e-13, max_nfev=60)
            return 2 * found.cost, point(found.x)

        def starts() -> Iterator[np.ndarray]:
            yield self._newton(scale, wanted, sizes) / scale
            # A descent cannot take a divisor through infinity, so each sign is tried in turn.
            for flipped in range(len(scale)):
                signs = np.where(best < 0, -1.0, 1.0)
                signs[flipped] *= -1
                yield signs
            rng = np.random.default_rng(0)
            shape = _RANDOM_STARTS, len(scale)
            yield from 10 ** rng.normal(size=shape) * rng.choice([-1, 1, 1], shape)

        lowest, best = descend(np.ones(len(scale)))
        for start in starts():
            if lowest < 1:
                break
            cost, parameters = descend(start)
            # On a tie the earlier start wins, so that parameters are positive where they can be.
            if cost < 0.999 * lowest - 1 or cost < 1:
                lowest, best = cost, parameters
        return best

    def _newton(self, parameters: np.ndarray, wanted: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Undamped steps, which jump across the valleys of products such as (1 - p)*g."""
        for _ in range(_NEWTON_STEPS):
            misses = wanted - self.values(parameters)
            step = self.chained_back(parameters, misses[:, None], sizes)[:, 0]
            # A divisor takes the same step in its reciprocal.
            trial = np.where(
                self._divisors, parameters / (1 - step / parameters), parameters + step
            )
            if not np.isfinite(np.column_stack(self.at(trial)) / sizes[:, None]).all():
                break
            parameters = trial
        return parameters

    def _sized(self, sizes: np.ndarray) -> np.ndarray:
        """Positive parameters that give combinations of these sizes, and are otherwise near 1."""
        pull = 1e-3 * np.eye(len(self.generic))

        def misses(logs: np.ndarray) -> np.ndarray:
            return np.r_[np.log(np.abs(self.values(np.exp(logs))) / sizes), pull @ logs]

        def jacobian(logs: np.ndarray) -> np.ndarray:
            values, slopes = self.at(np.exp(logs))
            return np.vstack([np.nan_to_num(slopes * np.exp(logs) / values[:, None]), pull])

        return np.exp(least_squares(misses, np.log(self.generic), jacobian, max_nfev=50).x)


def _norms(matrix: np.ndarray) -> np.ndarray:
    """Each column's largest entry in size, or 1 for a column of zeros."""
    peaks = np.abs(matrix).max(axis=0, initial=0)
    return np.where(peaks > 0, peaks, 1.0)


def _unit_columns(matrix: np.ndarray) -> np.ndarray:
    return matrix / _norms(matrix)


def _dependent(matrix: np.ndarray) -> np.ndarray:
    """Whether each column is a sum of multiples of the others."""
    if matrix.size == 0:
        return np.ones(matrix.shape[1], dtype=bool)
    return np.linalg.norm(null_space(matrix, _RANK_TOLERANCE), axis=1) > 1e3 * _RANK_TOLERANCE


def _independent(matrix: np.ndarray) -> np.ndarray:
    """The positions of as few columns as span them all."""
    if matrix.size == 0:
        return np.empty(0, dtype=int)
    rank = matrix.shape[1] - null_space(matrix, _RANK_TOLERANCE).shape[1]
    return np.sort(qr(matrix, mode="r", pivoting=True)[1][:rank])
