"""Says whether fitted equations explain their data.

A verdict rests on three questions.

- Evidence: do the equations predict each next reading better than a random walk does, by more than
  their unknowns could by chance?
- Forecasts: do free runs beat a constant?
- Residuals: is what the equations leave white noise?

"Fits" needs a clear yes to all three. "Does not fit" means a no to either of the first two.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.linalg import lapack
from scipy.special import fdtrc

from tuckerops.estimation.fitting import Estimate
from tuckerops.estimation.validation import NEGLIGIBLE, Trials, is_white, root_covariance
from tuckerops.series.nodes import NOISE_FLOOR, Series

# The p-values of clear evidence and of some. benchmarks/discovery_verdicts.py measures the rates
# of wrong verdicts that follow from them.
_CLEAR, _SOME = 0.001, 0.05
# Useful held-out runs have at most this share of the error of a constant forecast.
_USEFUL = 0.6
# The variance of a random walk's step over that of a reading, from pure noise to a pure walk.
_STEP_VARIANCES = 10.0 ** np.r_[-9, -4:2, 3]


@dataclass(frozen=True)
class Judgement:
    verdict: str
    errors: np.ndarray  # [columns]: held-out root mean square error over the column's deviation
    unexplained: np.ndarray  # [columns]: whether a constant forecasts it as well
    chance: float  # how often a random walk would be fitted as well
    tested_range: np.ndarray  # [states + inputs, 2]: lowest and highest, in the user's units
    root_covariance: np.ndarray  # F [unknowns, any], with F @ F.T their covariance

    def reasons(self, names: Sequence[str]) -> list[str]:
        """Sentences on what kept the verdict from "fits", given the columns' names."""
        reasons = []
        if self.chance > _CLEAR:
            reasons.append("A random walk could be fitted as well as these data, by chance.")
        if poor := ", ".join(compress(names, self.unexplained)):
            reasons.append(f"Held-out free runs of {poor} are no better than a constant.")
        return reasons


def judge(series: Series, fit: Estimate, trials: Trials, log_models: float = 0.0) -> Judgement:
    """`log_models` is the logarithm of the number of models from which this one was picked."""
    errors, shifts = trials.held_out(fit)
    variance = series.deviation[: series.columns] ** 2
    constant = np.minimum(trials.constant_error(), variance)
    exact = errors < NEGLIGIBLE**2 * variance
    moving = ~exact | (constant > NEGLIGIBLE**2 * variance)
    unexplained = ~exact & (errors >= constant)
    white, chance, useful = is_white(series, fit), 0.0, True
    if moving.any():
        # Bonferroni's correction for the search.
        chance = np.exp(min(np.log(_p_value(series, fit, moving, white)) + log_models, 0.0))
        useful = np.minimum(errors / constant, 1)[moving].mean() < _USEFUL**2
    if white and not useful:
        # Noise that nothing can forecast, or too few readings to spare some, are no fault of the
        # equations. With nothing held out, their runs must still beat a constant.
        useful = (trials.error(trials.forecast(fit.model)) < constant).any()

    if chance > _SOME or not useful:
        verdict = "does not fit"
    elif chance > _CLEAR or unexplained.any() or not (white or exact.all()):
        verdict = "approximate"
    else:
        verdict = "fits"
    tested, root = _tested_range(series, fit), root_covariance(series, fit, shifts)
    return Judgement(verdict, np.sqrt(errors / variance), unexplained, float(chance), tested, root)


def _tested_range(series: Series, fit: Estimate) -> np.ndarray:
    """The range of the readings that the runs met, and of the rates and inputs along them."""
    readings = np.where(series.observed | series.exact, series.values, np.nan)
    states = np.hstack([readings[:, : series.columns], fit.path[:, series.columns :]])
    states = states[np.union1d(series.left, series.left + 1)]
    inputs = np.vstack([series.inputs[..., 0], series.inputs.sum(axis=-1)])
    limits = [np.r_[limit(states, 0), limit(inputs, 0)] for limit in (np.nanmin, np.nanmax)]
    return np.column_stack(limits) * series.scale[:, None]


def _p_value(series: Series, fit: Estimate, moving: np.ndarray, white: bool) -> float:
    """An F test of the equations against a random walk in each moving column.

    It compares their errors in predicting each reading from those before it.
    """
    assert fit.residual is not None
    freedom = series.freedom - len(fit.model.unknowns)
    residual, ends = fit.residual.reshape(-1, series.states), series.left + 1
    # In these units the squares add up to the degrees of freedom that the fit has left.
    residual = residual * np.sqrt(max(freedom, 0) / ((residual**2).sum() + 1e-300))
    gains, counts = [], []
    for j in np.flatnonzero(moving):
        links = np.flatnonzero(series.observed[ends, j])
        error = np.mean(residual[links, j] ** 2)
        if not white:
            # Equations that miss something get the walk's freedom to drift.
            drifting = _walk_error(series, ends[links], residual[links, j], np.ones(len(links)))
            error = min(error, drifting)
        error *= fit.noise[j] ** 2 * np.exp(fit.volume / series.freedom)
        nodes = np.flatnonzero((series.observed | series.exact)[:, j])
        walk = _walk_error(series, nodes, series.values[nodes, j], series.spread[nodes, j])
        floor = (NOISE_FLOOR * series.deviation[j]) ** 2
        if len(links) and walk < np.inf:
            gains.append(np.log((walk + floor) / (error + floor)))
            counts.append(len(links))
    if freedom <= 0 or not gains:
        return 1.0
    unknowns = max(len(fit.model.unknowns), 1)
    statistic = np.expm1(np.average(gains, weights=counts)) * freedom / unknowns
    return float(fdtrc(unknowns, freedom, statistic)) if statistic > 0 else 1.0


def _walk_error(series: Series, nodes: np.ndarray, values: np.ndarray, spread: np.ndarray) -> float:
    """The typical squared error in predicting each value from those before it, with no equations.

    The values are taken for a random walk that is read with noise, in the likeliest mixture of the
    two (the local level model). Their differences then have a tridiagonal covariance.
    """
    later = np.flatnonzero(np.diff(series.piece[nodes]) == 0) + 1
    if len(later) < 2:
        return np.inf
    changes, steps = np.diff(values)[later - 1], np.diff(series.times[nodes])[later - 1]
    shared = -spread[later[:-1]] * (np.diff(later) == 1)
    errors = []
    for step_variance in _STEP_VARIANCES:
        own = spread[later - 1] + spread[later] * (1 + step_variance * steps)
        pivots, _, solved, _ = lapack.dptsv(own, shared, changes)
        errors.append(np.mean(changes * solved) * np.exp(np.log(pivots / spread[later]).mean()))
    return float(min(errors))
