"""Says whether fitted equations explain their data.

A verdict rests on three questions.

- Evidence: do the equations predict each next reading better than a random walk does, by more than
  their unknowns could by chance?
- Forecasts: do free runs beat a constant?
- Residuals: is what the equations leave white noise?

"Fits" needs a clear yes to all three, in every column that moves. "Does not fit" means a no to
either of the first two, in the columns taken together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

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
    walk_like: np.ndarray  # [columns]: whether it alone could be a walk, perhaps with a drift
    tested_range: np.ndarray  # [states + inputs, 2]: lowest and highest, in the user's units
    root_covariance: np.ndarray  # F [unknowns, any], with F @ F.T their covariance

    def reasons(self, names: Sequence[str]) -> list[str]:
        """Sentences on what kept the verdict from "fits", given the columns' names."""
        reasons = []
        if self.chance > _CLEAR:
            reasons.append("A random walk could be fitted as well as these data, by chance.")
        elif walks := ", ".join(compress(names, self.walk_like & ~self.unexplained)):
            reasons.append(f"A random walk with a drift could be fitted as well as {walks}.")
        if poor := ", ".join(compress(names, self.unexplained)):
            reasons.append(f"Held-out free runs of {poor} are no better than a constant.")
        return reasons


class _Errors(NamedTuple):
    """A column's squared errors in predicting each reading from those before it."""

    readings: int
    equations: float
    walk: float  # of a random walk that is read with noise
    drifting_walk: float  # of one that is read exactly, and has a steady drift


def judge(series: Series, fit: Estimate, trials: Trials, log_models: float = 0.0) -> Judgement:
    """`log_models` is the logarithm of the number of models from which this one was picked."""
    errors, shifts = trials.held_out(fit)
    variance = series.deviation[: series.columns] ** 2
    constant = np.minimum(trials.constant_error(), variance)
    exact = errors < NEGLIGIBLE**2 * variance
    moving = ~exact | (constant > NEGLIGIBLE**2 * variance)
    unexplained = ~exact & (errors >= constant)
    white, chance, useful = is_white(series, fit), 0.0, True
    walk_like = np.zeros_like(moving)
    if moving.any():
        chance, walk_like = _evidence(series, fit, moving, white, log_models)
        walk_like &= ~exact
        shares = np.minimum(errors / constant, 1)[moving]
        # A model that was not refitted has seen its test runs, so every column must pass.
        useful = (shares.mean() if fit.last else shares.max()) < _USEFUL**2
    if white and not useful:
        # Noise that nothing can forecast, or too few readings to spare some, are no fault of the
        # equations. With nothing held out, their runs must still beat a constant.
        useful = (trials.error(trials.forecast(fit.model)) < constant).any()

    if chance > _SOME or not useful:
        verdict = "does not fit"
    elif chance > _CLEAR or (walk_like | unexplained).any() or not (white or exact.all()):
        verdict = "approximate"
    else:
        verdict = "fits"
    tested, root = _tested_range(series, fit), root_covariance(series, fit, shifts)
    return Judgement(
        verdict, np.sqrt(errors / variance), unexplained, chance, walk_like, tested, root
    )


def _tested_range(series: Series, fit: Estimate) -> np.ndarray:
    """The range of the readings that the runs met, and of the rates and inputs along them."""
    readings = np.where(series.observed | series.exact, series.values, np.nan)
    states = np.hstack([readings[:, : series.columns], fit.path[:, series.columns :]])
    states = states[np.union1d(series.left, series.left + 1)]
    inputs = np.vstack([series.inputs[..., 0], series.inputs.sum(axis=-1)])
    limits = [np.r_[limit(states, 0), limit(inputs, 0)] for limit in (np.nanmin, np.nanmax)]
    return np.column_stack(limits) * series.scale[:, None]


def _evidence(
    series: Series, fit: Estimate, moving: np.ndarray, white: bool, log_models: float
) -> tuple[float, np.ndarray]:
    """F tests of the equations against random walks in the moving columns.

    Returns the p-value of all the columns together, and the mask of those that fail alone. Without
    that, one good column would vouch for any equation of another.
    """
    unknowns, alone = len(fit.model.unknowns), np.zeros_like(moving)
    freedom = series.freedom - unknowns
    columns = _prediction_errors(series, fit, moving, white) if freedom > 0 else {}
    if not columns:
        return 1.0, alone

    def p_value(gain: float, share: float) -> float:
        spent, left = max(share * unknowns, 1), share * freedom
        p = fdtrc(spent, left, np.expm1(gain) * left / spent) if gain > 0 else 1.0
        # Bonferroni's correction for the search.
        return float(np.exp(min(np.log(p) + share * log_models, 0.0))) if p else 0.0

    total, gain = sum(errors.readings for errors in columns.values()), 0.0
    for j, (readings, equations, walk, drifting_walk) in columns.items():
        share = readings / total
        gain += share * np.log(walk / equations)
        # A true straight line beats a drifting walk only twofold, so some evidence has to do.
        alone[j] = (
            p_value(np.log(walk / equations), share) > _CLEAR
            or p_value(np.log(drifting_walk / equations), share) > _SOME
        )
    return p_value(gain, 1.0), alone


def _prediction_errors(
    series: Series, fit: Estimate, moving: np.ndarray, white: bool
) -> dict[int, _Errors]:
    """By column, for the moving ones that have enough readings."""
    assert fit.residual is not None
    freedom = series.freedom - len(fit.model.unknowns)
    residual, ends = fit.residual.reshape(-1, series.states), series.left + 1
    # In these units the squares add up to the degrees of freedom that the fit has left.
    residual = residual * np.sqrt(freedom / ((residual**2).sum() + 1e-300))
    columns = {}
    for j in np.flatnonzero(moving):
        links = np.flatnonzero(series.observed[ends, j])
        nodes = np.flatnonzero((series.observed | series.exact)[:, j])
        walks = _walk_errors(series, nodes, series.values[nodes, j], series.spread[nodes, j])
        if not len(links) or walks[0] == np.inf:
            continue
        error = np.mean(residual[links, j] ** 2)
        if not white:
            # Equations that miss something get the walk's freedom to wander.
            wandering, _ = _walk_errors(
                series, ends[links], residual[links, j], np.ones(len(links))
            )
            error = min(error, wandering)
        error *= fit.noise[j] ** 2 * np.exp(fit.volume / series.freedom)
        floor = (NOISE_FLOOR * series.deviation[j]) ** 2
        columns[int(j)] = _Errors(len(links), *(each + floor for each in (error, *walks)))
    return columns


def _walk_errors(
    series: Series, nodes: np.ndarray, values: np.ndarray, spread: np.ndarray
) -> tuple[float, float]:
    """The typical squared errors in predicting each value from those before it, with no equations.

    The first takes the values for a random walk that is read with noise, in the likeliest mixture
    of the two (the local level model). Their differences then have a tridiagonal covariance. The
    second takes them for a pure walk with a steady drift.
    """
    later = np.flatnonzero(np.diff(series.piece[nodes]) == 0) + 1
    if len(later) < 2:
        return np.inf, np.inf
    changes, steps = np.diff(values)[later - 1], np.diff(series.times[nodes])[later - 1]
    shared = -spread[later[:-1]] * (np.diff(later) == 1)

    def error(misses: np.ndarray, step_variance: float) -> float:
        own = spread[later - 1] + spread[later] * (1 + step_variance * steps)
        pivots, _, solved, _ = lapack.dptsv(own, shared, misses)
        return float(np.mean(misses * solved) * np.exp(np.log(pivots / spread[later]).mean()))

    drift = np.average(changes / steps, weights=steps / spread[later])
    drifting = error(changes - drift * steps, _STEP_VARIANCES[-1]) * len(later) / (len(later) - 1)
    return min(error(changes, each) for each in _STEP_VARIANCES), drifting
