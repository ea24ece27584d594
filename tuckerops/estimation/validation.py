"""Tests a fit by free runs on held-out data, and by what its residuals look like."""

import numpy as np
from scipy.special import chdtri

from tuckerops.estimation.defects import choose_substeps, free_runs
from tuckerops.estimation.field import Field
from tuckerops.estimation.fitting import Estimate
from tuckerops.estimation.noise import autocorrelation, correlation_time
from tuckerops.series.nodes import NOISE_FLOOR, Series

_FOLDS = 8
# A run that escapes counts as this many deviations off.
_FAR = 4.0
# Under this share of a column's deviation, an error is too small for its pattern to matter.
NEGLIGIBLE = 1e-3


class Trials:
    """The data cut into windows, each a free run from the fitted state at its start."""

    def __init__(self, series: Series, fit: Estimate) -> None:
        self._series, self._path = series, fit.path
        runs = [
            run
            for piece in series.pieces
            for run in np.array_split(piece, max(1, round(len(piece) / series.horizon)))
        ]
        self.windows = np.full((len(runs), max(map(len, runs))), -1)
        for row, run in zip(self.windows, runs, strict=True):
            row[: len(run)] = run
        ends = series.left[self.windows] + 1
        self._readings = series.values[ends, : series.columns]
        self._counted = series.observed[ends, : series.columns] & (self.windows >= 0)[..., None]
        needed = choose_substeps(series, fit.model, fit.path, fit.noise)
        self._substeps = int(np.quantile(needed, 0.999, method="higher"))

    def forecast(self, model: Field, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        states = free_runs(self._series, model, self._path, self.windows[rows], self._substeps)
        return states.transpose(1, 0, 2)[..., : self._series.columns]

    def error(self, forecast: np.ndarray) -> np.ndarray:
        """[columns] mean squared error. A run that escapes counts as far off, not as infinite."""
        limit = _FAR * self._series.deviation[: self._series.columns]
        misses = np.fmin(np.abs(forecast - self._readings), limit)
        return (misses**2 * self._counted).sum(axis=(0, 1)) / np.maximum(
            self._counted.sum(axis=(0, 1)), 1
        )

    def overall(self, errors: np.ndarray) -> float:
        """Mean squared errors [columns] as one root mean square, over the columns' deviations."""
        return float(np.sqrt((errors / self._series.deviation[: len(errors)] ** 2).mean()))

    def held_out(self, fit: Estimate) -> tuple[np.ndarray, np.ndarray]:
        """Runs each fold of windows with the unknowns refitted, in one step, to the other folds.

        Returns the errors [columns], and how far each fold moved the unknowns [unknowns, folds].
        """
        series, folds = self._series, min(_FOLDS, len(self.windows))
        most = (_FAR * series.deviation[: series.columns]) ** 2
        if fit.last is None:
            # It cannot be refitted, so generalised cross-validation allows for its unknowns.
            # Close readings repeat each other: those that the smoother averages out do not count.
            scatter = ((series.values - series.smooth) / series.noise) ** 2 / series.spread
            independent = max(series.freedom - scatter.sum(), 1)
            spare = max(1 - len(fit.model.unknowns) / independent, 0.0)
            errors = self.error(self.forecast(fit.model))
            return np.minimum(errors / spare**2, most) if spare else most, np.empty((0, 0))
        fold = np.arange(len(self.windows)) % folds
        shifts = fit.last.shifts(np.repeat(fold, (self.windows >= 0).sum(axis=1)))
        if series.freedom <= len(fit.model.unknowns):
            # The unknowns can meet every reading, so none is really held out.
            return most, shifts
        forecast = np.empty((*self.windows.shape, series.columns))
        for index, shift in enumerate(shifts.T):
            forecast[fold == index] = self.forecast(fit.model.moved(shift), fold == index)
        return self.error(forecast), shifts

    def constant_error(self) -> np.ndarray:
        """The error of forecasting the mean or no change, whichever is better."""
        series = self._series
        starts = self._path[series.left[self.windows[:, :1]], : series.columns]
        mean = series.values[:, : series.columns].mean(axis=0)
        return np.minimum(self.error(starts), self.error(mean))


def as_trained(series: Series, model: Field, path: np.ndarray, substeps: int) -> Estimate:
    """What can be said of a model that some other optimiser fitted, from its steps off `path`."""
    ends, links = series.left + 1, np.arange(len(series.left))[:, None]
    misses = free_runs(series, model, path, links, substeps)[0] - series.values[ends]
    misses = np.fmin(np.abs(misses), _FAR * series.deviation) * series.observed[ends]
    misses /= np.sqrt(series.spread[ends])
    noise = np.sqrt((misses**2).sum(axis=0) / np.maximum(series.observed[ends].sum(axis=0), 1))
    noise = np.maximum(noise, NOISE_FLOOR * series.deviation)
    return Estimate(model, path, noise, 1.0, volume=0.0, residual=(misses / noise).ravel())


def is_white(series: Series, fit: Estimate) -> bool:
    """Whether unbroken solutions leave residuals that pass Ljung and Box's test at 0.1%."""
    if fit.process_noise > 0 or fit.residual is None:
        return False
    rows = len(series.left)
    lags = autocorrelation(series, fit.residual)[1:21]
    pairs = np.maximum(rows - 1 - np.arange(len(lags)), 1)
    statistic = rows * (rows + 2) * (lags**2 / pairs[:, None]).sum(axis=0)
    return bool(statistic.max() < chdtri(len(lags), 1e-3 / series.columns))


def root_covariance(series: Series, fit: Estimate, shifts: np.ndarray) -> np.ndarray:
    """F [unknowns, any], with F @ F.T their covariance. `shifts` are from `Trials.held_out`."""
    if fit.last is None or fit.residual is None:
        return shifts
    root = fit.last.triangle.root_covariance()
    if is_white(series, fit):
        return root
    # Correlated residuals make the textbook errors too small; a block jackknife is not.
    inflated = root * np.sqrt(correlation_time(series, fit.residual))
    jackknife = (shifts - shifts.mean(axis=1, keepdims=True)) * np.sqrt(1 - 1 / shifts.shape[1])
    ratio = (jackknife**2).sum(axis=1) / (inflated**2).sum(axis=1)
    return inflated * np.sqrt(np.maximum(ratio, 1.0))[:, None]
