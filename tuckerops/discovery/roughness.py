"""Where the readings jump about more than their neighbours do."""

from dataclasses import replace

import numpy as np

from tuckerops.discovery.grid import Grid, with_rates
from tuckerops.discovery.smoothing import differences

_WIDTH = 5
# The calmest readings are taken to be no better than this share of their column's deviation.
_LEAST_ERROR = 1e-3


def calm_grid(grid: Grid) -> Grid:
    """The readings unsmoothed, each trusted only as far as the record around it is smooth."""
    columns = grid.columns
    readings, deviation = grid.values[:, :columns], grid.deviation[:columns]
    nodes, weights = differences(grid.times, grid.piece, _WIDTH)
    if len(nodes) == 0:
        return grid
    squares = (np.einsum("kwc,kw->kc", readings[nodes], weights) / deviation) ** 2
    least = np.maximum(np.median(squares, axis=0), _LEAST_ERROR**2)
    # A burst in one column spoils the others' equations too.
    bursts = np.repeat(np.maximum(squares - 9 * least, 0).max(axis=1), _WIDTH)
    around = np.bincount(nodes.ravel(), bursts, len(readings)) / _WIDTH
    spread = np.tile(1 + around[:, None] / least, grid.order) * grid.spread
    smooth, middle = with_rates(grid.times, grid.piece, readings, grid.order)
    per_unit = grid.scale[columns : grid.states].reshape(-1, columns) / grid.scale[:columns]
    units = np.r_[np.ones(columns), per_unit.ravel() * grid.time_scale]
    smooth = np.where(grid.exact, grid.values, smooth / units)
    noise = np.tile(np.sqrt(least), grid.order) * grid.deviation
    return replace(
        grid, spread=spread, smooth=smooth, middle=middle / units, noise=noise, noise_ratios=None
    )
