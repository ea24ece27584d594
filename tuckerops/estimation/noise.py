"""What the residuals say about the noise: its size in each column, and its correlation."""

import numpy as np
from scipy.special import chdtri

from tuckerops.series.nodes import NOISE_FLOOR, Series

# Wrong equations spoil every column: none is trusted beyond this share of the worst misfit.
_SPILL = 0.1
# Misfits within this factor of the worst count as equal to it.
_ALIKE = 4.0
# With fewer readings a column, misfit cannot be told from noise.
_SHORT = 15


def estimate_noise(
    series: Series, noise: np.ndarray, squares: np.ndarray, shares: np.ndarray, unknowns: int
) -> np.ndarray:
    """Each state's noise [S], from the sums of squares [S] that a fit with `noise` left.

    shares [S] are in proportion to the sums expected if `noise` were right.
    """
    columns = series.columns
    if not series.observed[:, columns:].any():
        squares, shares = (each.reshape(-1, columns).sum(axis=0) for each in (squares, shares))
    size = len(shares)
    counts = shares * max(series.freedom - unknowns, 1) / shares.sum() + 1e-9
    totals, deviation = squares * noise[:size] ** 2 + 1e-300, series.deviation[:size]
    floor = (NOISE_FLOOR * deviation) ** 2
    if series.noise_ratios is not None and size == columns:
        variance = series.noise_ratios**2 * (totals / series.noise_ratios**2).sum() / counts.sum()
        variance *= max(1.0, (floor / variance).min())
    else:
        unit = deviation**2
        # Two imaginary readings of typical noise stop a short column from fitting itself.
        typical = np.exp(np.log(totals / counts / unit).mean())
        relative = (totals / unit + 2 * typical) / (counts + 2)
        relative *= (totals / unit / relative).sum() / counts.sum()
        relative = _pooled(relative, counts)
        if np.ptp(relative) > 0 and series.freedom > _SHORT * size:
            relative = _shared_misfit(relative, series.noise[:size] ** 2 / unit)
        variance = np.maximum(relative * unit, floor)
    return np.resize(np.sqrt(variance) / deviation, series.states) * series.deviation


def _pooled(variance: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One variance for all, unless they differ by more than chance (Bartlett's statistic)."""
    common = variance @ counts / counts.sum()
    statistic = counts @ np.log(common / variance)
    chance = chdtri(max(len(variance) - 1, 1), 0.05)
    return (
        variance
        if statistic > 2 * chance
        else common * (variance / common) ** max(statistic / chance - 1, 0)
    )


def _shared_misfit(variance: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Evens out what the columns' relative variances hold beyond the readings' own scatter.

    That part is misfit. Left alone, the fit would blame it all on one column and follow the rest,
    which doubles the error on the cylinder wake.
    """
    misfit = np.maximum(variance - 2 * scatter, 0)
    worst = misfit.max()
    if worst == 0:
        return variance
    shared = np.clip(_ALIKE**2 * misfit, _SPILL**2 * worst, worst)
    return variance - misfit + shared * np.mean(misfit / shared, where=misfit > 0)


def autocorrelation(series: Series, residual: np.ndarray) -> np.ndarray:
    """[lags, columns] from lag 0, for a whitened residual of variance about 1.

    Less variance than that means that it lies under the noise floor, where it counts for less.
    """
    columns = residual.reshape(-1, series.states)[:, : series.columns]
    readings = series.observed[series.left + 1, : series.columns].sum(axis=0)
    spectrum = np.abs(np.fft.rfft(columns, 2 << len(columns).bit_length(), axis=0)) ** 2
    sums = np.fft.irfft(spectrum, axis=0)[: len(columns) // 4 + 2]
    return sums / np.maximum(sums[0], 0.5 * readings + 1e-9)


def correlation_time(series: Series, residual: np.ndarray) -> float:
    """How many residuals are worth one independent one (Bartlett), from lags beyond chance."""
    squares = autocorrelation(series, residual)[1:] ** 2
    chance = 9 / len(series.left)
    return float(1 + 2 * np.maximum(squares - chance, 0).sum(axis=0).mean())
