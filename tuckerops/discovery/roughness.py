"""Where the readings jump about more than their neighbours do."""

from dataclasses import replace

import numpy as np

from tuckerops.series.nodes import Series, with_rates
from tuckerops.series.smoothing import differences

_WIDTH = 5
# The calmest readings are taken to be no better than this share of their column's deviation.
_LEAST_ERROR = 1e-3


def calm_series(series: Series) -> Series:
    """The readings unsmoothed, each trusted only as far as the record around it is smooth."""
    columns = series.columns
    readings, deviation = series.values[:, :columns], series.deviation[:columns]
    nodes, weights = differences(series.times, series.piece, _WIDTH)
    if len(nodes) == 0:
        return series
    squares = (np.einsum("kwc,kw->kc", readings[nodes], weights) / deviation) ** 2
    least = np.maximum(np.median(squares, axis=0), _LEAST_ERROR**2)
    # A burst in one column spoils the others' equations too.
    bursts = np.repeat(np.maximum(squares - 9 * least, 0).max(axis=1), _WIDTH)
    around = np.bincount(nodes.ravel(), bursts, len(readings)) / _WIDTH
    spread = np.tile(1 + around[:, None] / least, series.order) * series.spread
    smooth, middle = with_rates(series.times, series.piece, readings, series.order)
    per_unit = series.scale[columns : series.states].reshape(-1, columns) / series.scale[:columns]
    units = np.r_[np.ones(columns), per_unit.ravel() * series.time_scale]
    smooth = np.where(series.exact, series.values, smooth / units)
    noise = np.tile(np.sqrt(least), series.order) * series.deviation
    return replace(
        series, spread=spread, smooth=smooth, middle=middle / units, noise=noise, noise_ratios=None
    )
