"""Readings at which a sensor was saturated. They only say that the truth lies beyond its limit."""

import numpy as np
from scipy.special import erfcx

from tuckerops.discovery.search import Outcome
from tuckerops.estimation.validation import NEGLIGIBLE
from tuckerops.series.measurements import Measurements
from tuckerops.symbolic.notation import text_name

# A limit is read at least this often, and twice as often as each of so many values next to it.
_TIES, _NEIGHBOURS = 3, 5
# In standard deviations of the noise: a path that passes a limit by more than the first learns
# nothing from it, and one that falls short by more than the second has met a code such as -999.
_BEYOND, _SHORT = 2.0, 8.0
# Noise cut off at a detection limit needs these to come within a third of a standard error.
_NEWTON_STEPS = 3


def resolution(readings: np.ndarray) -> float:
    """The step to which a column was rounded. One or two distinct gaps do not show it."""
    gaps = np.diff(np.unique(readings))
    return float(gaps.min()) if len(gaps) > 2 else 0.0


def tied_sides(data: Measurements, outcome: Outcome) -> np.ndarray:
    """[N, columns]: 1 for the readings tied at a column's top, -1 at its bottom, else 0."""
    sides = np.zeros(data.values.shape, dtype=int)
    readings = np.where(np.isnan(outcome.readings), np.nan, data.values)
    # Experiments may well share a start.
    readings[data.first] = np.nan
    for j, column in enumerate(readings.T):
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        if len(values) < 2 * (_NEIGHBOURS + 1):
            continue
        for side in (1, -1):
            (limit, *_), (ties, *others) = values[::-side], counts[::-side][: _NEIGHBOURS + 1]
            if ties >= max(_TIES, 2 * max(others)):
                sides[data.values[:, j] == limit, j] = side
    return sides


def missed_sides(data: Measurements, sides: np.ndarray, outcome: Outcome) -> np.ndarray:
    """The ties that a fit misses or never reaches. Others may be a steady state, or zero counts."""
    missed, residuals = sides.copy(), outcome.residuals(data.values)
    for j in np.flatnonzero(sides.any(axis=0)):
        readings = data.values[np.isfinite(outcome.readings[:, j]), j]
        rounding = max(resolution(readings), NEGLIGIBLE * readings.std())
        for cells in (sides[:, j] == 1, sides[:, j] == -1):
            misses = residuals[cells & np.isfinite(residuals[:, j]), j]
            if misses.size and np.mean(misses**2) <= rounding**2:
                missed[cells, j] = 0
    return missed


def with_bounds(data: Measurements, sides: np.ndarray, first: Outcome) -> Outcome:
    """Refits an outcome that left the clipped readings out, with each of them as a bound.

    A bound becomes the reading and the weight that give Newton's step on the Tobit likelihood.
    """
    series, outcome = first.series, first
    cells = np.ix_(series.row_nodes, np.arange(series.columns))
    scale, spread = series.scale[: series.columns], series.spread[cells]
    for _ in range(_NEWTON_STEPS):
        noise = outcome.fit.noise[: series.columns] * scale * np.sqrt(spread)
        residuals = outcome.residuals(data.values)
        shortfall = sides * residuals / noise
        bounds = (sides != 0) & (shortfall > -_BEYOND) & (shortfall < _SHORT)
        if not bounds.any():
            break
        hazard = np.sqrt(2 / np.pi) / erfcx(shortfall / np.sqrt(2))
        readings = data.values - residuals + sides * noise / (hazard - shortfall)
        outcome = outcome.refitted(
            np.where(bounds, readings, first.readings),
            spread / np.where(bounds, hazard * (hazard - shortfall), 1.0),
        )
    return outcome


def clipping_notes(data: Measurements, sides: np.ndarray, consequence: str) -> list[str]:
    return [
        f"{text_name(name)} stays at {data.values[cells, j][0]:.10g} in {cells.sum()} readings, "
        f"as a saturated sensor does. {consequence}"
        for j, name in enumerate(data.names)
        for cells in (sides[:, j] == 1, sides[:, j] == -1)
        if cells.any()
    ]
