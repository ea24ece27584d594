"""Weights for a record with bursts of motion that are too quick for its sampling."""

from dataclasses import replace

import numpy as np

from tuckerops.series.nodes import Series, with_rates
from tuckerops.series.smoothing import differences

_WIDTH = 5  # samples in a fourth difference
# The smoothest readings are taken to be no better than this share of their column's deviation.
_LEAST_ERROR = 1e-3
# Differences within three standard deviations are noise.
_USUAL = 9.0
# Links whose variance is this many times the usual are left out. However little they count, trial
# equations overflow on them, as on the spikes of Roessler's system at eight samples a turn.
_BURST = 1000.0


def discounting_bursts(series: Series) -> Series:
    """The readings unsmoothed, each trusted only as far as the record around it is smooth."""
    columns = series.columns
    readings, deviation = series.values[:, :columns], series.deviation[:columns]
    nodes, weights = differences(series.times, series.piece, _WIDTH)
    if len(nodes) == 0:
        return series
    squares = (np.einsum("kwc,kw->kc", readings[nodes], weights) / deviation) ** 2
    least = np.maximum(np.median(squares, axis=0), _LEAST_ERROR**2)
    # A burst in one column spoils the others' equations too.
    bursts = np.repeat(np.maximum(squares - _USUAL * least, 0).max(axis=1), _WIDTH)
    around = np.bincount(nodes.ravel(), bursts, len(readings)) / _WIDTH
    on_links = np.maximum(around[series.left], around[series.left + 1])
    kept = on_links <= max(_BURST * least.min(), np.median(on_links))
    smooth, middle = with_rates(series.times, series.piece, readings, series.order)
    per_unit = series.scale[columns : series.states].reshape(-1, columns) / series.scale[:columns]
    units = np.r_[np.ones(columns), per_unit.ravel() * series.time_scale]
    return replace(
        series,
        spread=np.tile(1 + around[:, None] / least, series.order) * series.spread,
        smooth=np.where(series.exact, series.values, smooth / units),
        noise=np.tile(np.sqrt(least), series.order) * series.deviation,
        noise_ratios=None,
        left=series.left[kept],
        steps=series.steps[kept],
        middle=middle[kept] / units,
        inputs=series.inputs[kept],
    )
