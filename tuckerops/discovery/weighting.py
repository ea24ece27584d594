"""Learns from a fit's residuals which readings deserve less weight, or none."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import chdtri

from tuckerops.discovery.censoring import (
    clipping_notes,
    missed_sides,
    resolution,
    tied_sides,
    with_bounds,
)
from tuckerops.discovery.search import Outcome, Search
from tuckerops.estimation.noise import correlation_time
from tuckerops.estimation.validation import NEGLIGIBLE
from tuckerops.series.measurements import Measurements
from tuckerops.series.nodes import NOISE_FLOOR
from tuckerops.symbolic.notation import text_name

# Outliers can hide smaller ones, and uneven noise, so the residuals are examined this often.
_PASSES = 3
# An outlier's residual is this many times the median of so many around it: 8 standard deviations.
_FAR, _AROUND = 12.0, 41
# More outliers than this in a row, or than this share of a column, are a misfit.
_LONGEST_RUN, _MOST_OUTLIERS = 5, 0.05
# A gap of this many usual steps may be left out, if each column keeps this share of its readings.
_LONG_GAP, _LEAST_KEPT = 20, 0.3
# How often even noise may be taken for uneven.
_FALSE_ALARM = 1e-5
# Sizes of a reading, over its column's, at which noise may turn from constant to proportional.
_KNEES = 10.0 ** np.arange(0, -7, -0.5)


def reweighted_search(search: Search, data: Measurements) -> tuple[Outcome, list[str]]:
    """Searches again if the residuals call for other weights, and notes what changed."""
    outcome, notes = _screened_search(search, data)
    tied = tied_sides(data, outcome)
    missed = missed_sides(data, tied, outcome)
    if data.weighted:
        return outcome, notes + clipping_notes(data, missed, "The given weights keep them.")
    terms = len(outcome.fit.model.terms)
    if (tied != missed).any() and terms > 1:
        # Enough terms can mimic a limit. Fewer then do for the other readings, and miss the ties.
        trial, trial_notes = _censored_search(search, data, tied)
        simpler = len(trial.fit.model.terms) < terms and (trial.white or not outcome.white)
        if simpler and (missed_sides(data, tied, trial) == tied).all():
            return trial, trial_notes
    if missed.any():
        trial, trial_notes = _censored_search(search, data, missed)
        worse = len(trial.fit.model.terms) > terms or not trial.white
        if not (outcome.white and worse) or trial.far_closer_than(outcome):
            return trial, trial_notes
    return outcome, notes


def _censored_search(
    search: Search, data: Measurements, sides: np.ndarray
) -> tuple[Outcome, list[str]]:
    outcome, notes = _screened_search(search, _with_weights(data, data.weights * (sides == 0)))
    notes = clipping_notes(data, sides, "They count only as bounds.") + notes
    return with_bounds(data, sides, outcome), notes


def _screened_search(search: Search, data: Measurements) -> tuple[Outcome, list[str]]:
    """Deals with long gaps, outliers and uneven noise."""
    first = search(data)
    outcome, notes = first, list[str]()
    given = used = data.weights
    dropouts = np.concatenate([_dropouts(each) for each in data.split(given)])
    complete = given * ~dropouts[:, None]
    kept = np.count_nonzero(complete, axis=0) / np.count_nonzero(given, axis=0)
    if not outcome.white and _LEAST_KEPT < kept.min() < 1:
        trial = search(_with_weights(data, complete))
        if trial.white:
            return trial, ["Stretches in which a column is missing for long were left out."]
    for _ in range(0 if data.weighted else _PASSES):
        variance, outliers = _residual_pattern(data, outcome)
        weights = np.where(outliers, 0.0, given / variance)
        if _alike(weights, used):
            break
        readings = np.where(outliers, np.nan, data.values)
        spread = variance / np.where(given > 0, given, 1.0)
        spread /= np.exp(np.log(spread).mean(axis=0))
        if ((weights > 0) & (used == 0)).any():
            # Readings come back that only looked wrong beside worse equations.
            trial = outcome.refitted(readings, spread)
        elif _kicked(outcome) and not outcome.refitted(readings, spread).far_closer_than(outcome):
            break
        else:
            trial = search(_with_weights(data, weights))
            if not (trial.white or (outliers.any() and trial.far_closer_than(outcome))):
                break
        outcome, used, notes = trial, weights, _notes(data, variance, outliers)
    # Equations that do not fit cannot show a reading to be wrong.
    if notes and outcome.judgement.verdict == "does not fit":
        return first, []
    return outcome, notes


def _kicked(outcome: Outcome) -> bool:
    """Whether useful equations need process noise, whose larger kicks look like outliers."""
    return outcome.fit.process_noise > 0 and outcome.judgement.verdict != "does not fit"


def _dropouts(cells: np.ndarray) -> np.ndarray:
    """[T]: the rows in a long gap of some column, where a chaotic path cannot be guessed."""
    rows = np.zeros(len(cells), dtype=bool)
    for weights in cells.T:
        read = np.flatnonzero(weights)
        steps = np.diff(read, append=len(rows))
        if len(read):
            for k in np.flatnonzero(steps > _LONG_GAP * np.median(steps)):
                rows[read[k] + 1 : read[k] + steps[k]] = True
    return rows


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the same cells count, and no cell's share of its column differs by more than e."""
    logs = np.log(first / second)
    spans = np.nanmax(logs, axis=0) - np.nanmin(logs, axis=0)
    return bool((spans < 1).all())


def _residual_pattern(data: Measurements, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """For every cell of the stacked data: its relative variance, and whether it is an outlier."""
    series, fit, nodes = outcome.series, outcome.fit, outcome.series.row_nodes
    assert fit.residual is not None
    path = fit.path[nodes, : series.columns]
    residuals = outcome.residuals(data.values) / series.scale[: series.columns]
    counted = np.isfinite(residuals)
    scattered = fit.process_noise == 0 and correlation_time(series, fit.residual) < 2
    variance, outliers = np.ones_like(path), np.zeros_like(counted)
    for column in range(series.columns):
        rows = np.flatnonzero(counted[:, column])
        if len(rows) < _AROUND / 2:
            continue
        # However well a row of zero counts is fitted, a count of one among them is no surprise.
        rounding = resolution(data.values[rows, column]) / series.scale[column] / np.sqrt(12)
        floor = max(rounding, NOISE_FLOOR * series.deviation[column])
        sizes = np.maximum(np.abs(residuals[rows, column]), floor)
        least = max(_FAR * rounding, NEGLIGIBLE * series.deviation[column])
        far = _outliers(residuals[rows, column], least)
        if scattered:
            squares = np.full(len(path), np.nan)
            squares[rows[~far]] = sizes[~far] ** 2
            variance[:, column] = _variance(squares, path[:, column], series.trajectory[nodes])
            # Where the noise is larger, as at the top of a decay, so is what counts as far.
            far &= _outliers(residuals[rows, column] / np.sqrt(variance[rows, column]), 0.0)
        outliers[rows[far], column] = True
    return variance, outliers


def _outliers(residuals: np.ndarray, least: float) -> np.ndarray:
    """The few residuals that are large and stand alone. A misfit would spread over many."""
    sizes = np.abs(residuals)
    usual = median_filter(sizes, min(_AROUND, len(sizes)), mode="mirror")
    alone = np.abs(residuals - median_filter(residuals, _LONGEST_RUN * 2 + 1, mode="mirror"))
    far = (sizes > np.maximum(_FAR * usual, least)) & (alone > sizes / 2)
    return far & (far.mean() <= _MOST_OUTLIERS)


def _variance(squares: np.ndarray, signal: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """Noise is even, grows with the signal, or differs by trajectory: the likeliest, if clear."""
    known = np.isfinite(squares)

    def cost(variance: np.ndarray, parameters: int) -> float:
        fitted = np.log(np.mean(squares[known] / variance[known])) * known.sum()
        return (
            fitted
            + np.log(variance[known]).sum()
            + chdtri(1 + parameters, _FALSE_ALARM) * (parameters > 0)
        )

    # Two imaginary readings of the common noise keep a short trajectory from claiming none.
    sums = np.bincount(trajectory, np.nan_to_num(squares)) + 2 * squares[known].mean()
    levels = sums / (np.bincount(trajectory, known) + 2)
    patterns = [(np.ones_like(signal), 0), (levels[trajectory], len(levels) - 1)]
    # The variance of counts grows as the signal, and that of relative errors as its square.
    patterns += [(knee**p + np.abs(signal) ** p, 1) for knee in _KNEES for p in (1, 2)]
    best = min(patterns, key=lambda pattern: cost(*pattern))[0]
    return best / best.min()


def _with_weights(data: Measurements, weights: np.ndarray) -> Measurements:
    return replace(data, values=np.where(weights > 0, data.values, np.nan), weights=weights)


def _notes(data: Measurements, variance: np.ndarray, outliers: np.ndarray) -> list[str]:
    notes = []
    if uneven := [text_name(data.names[j]) for j in np.flatnonzero(variance.max(axis=0) > 1)]:
        notes.append(f"The noise of {', '.join(uneven)} is uneven, so noisier readings count less.")
    if outliers.any():
        cells = np.argwhere(outliers)
        places = [f"{text_name(data.names[j])} at t = {data.times[i]:.10g}" for i, j in cells[:3]]
        more = f" and {len(cells) - 3} more" if len(cells) > 3 else ""
        notes.append(f"Left out as outliers: {', '.join(places)}{more}.")
    return notes
