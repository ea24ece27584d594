"""Ridge regressions written as CSID models, for tables too noisy or too wide to support curves.

A sum of effects a_n is the limit of (Π(1 + ε a_n) - Π(1 - ε a_n)) / 2ε, which has rank 2. A model
of the target's logarithm is Π exp(a_n), which has rank 1. Both are saved, plotted and evaluated
like any other start.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuckerops.csid.data import Rows
from tuckerops.csid.levels import Grid
from tuckerops.csid.starts import Start, bounds, unbounded
from tuckerops.ops.csid import MAX_RANK, padded_rank
from tuckerops.ops.csid.design import level_shares

_EPSILON = 3e-3  # the error of the rank-2 form is about ε², relative to the target's deviation
_PENALTIES = np.logspace(-8, 4, 37)  # times the number of rows
_CURVE_LEVELS = 64  # for an exponential
_REACH = 100  # widths of the training range, past each end, over which a line goes on
_MOST_LABELS = 256  # of all the nominal inputs together; each is a column of the regression


@dataclass(frozen=True)
class Baseline:
    start: Start  # constant past the training range, like a sampled one
    alone: Start  # for when no curve beats it: if it is linear, this one extrapolates
    errors: np.ndarray  # [rows, outputs]: on each row, of the regression fitted without it


@dataclass(frozen=True)
class _Input:
    """One input as centred columns of the regression: itself, or one for each label."""

    values: np.ndarray  # the distinct ones, in order
    nominal: bool
    mean: np.ndarray
    scale: float

    @classmethod
    def of(cls, x: np.ndarray, weight: np.ndarray, nominal: bool) -> "_Input":
        known = ~np.isnan(x)
        values, which = np.unique(x[known], return_inverse=True)
        if len(values) < 2:
            return cls(values if len(values) else np.zeros(1), True, np.ones(1), np.inf)
        shares = np.bincount(which, weight[known]) / weight[known].sum()
        if nominal:
            return cls(values, True, shares, 0.5)
        mean, span = shares @ values, np.ptp(values)
        return cls(values, False, mean, span * np.sqrt(shares @ ((values - mean) / span) ** 2))

    def columns(self, x: np.ndarray) -> np.ndarray:
        raw = x[:, None] == self.values if self.nominal else x[:, None]
        return np.where(np.isnan(x)[:, None], 0, (raw - self.mean) / self.scale)

    def levels(self, count: int, reach: float) -> np.ndarray:
        if self.nominal:
            return self.values
        low, high = self.values[[0, -1]]
        outer = low - reach * (high - low), high + reach * (high - low)
        return np.union1d(np.linspace(low, high, count), outer)


class _Ridge:
    """Ridge regression, with the penalty that minimises each output's leave-one-out error."""

    def __init__(self, columns: np.ndarray, weight: np.ndarray) -> None:
        self.weight, self.root = weight, np.sqrt(weight)[:, None]
        self.u, self.singular, self.vt = np.linalg.svd(self.root * columns, full_matrices=False)
        squares = self.singular[:, None] ** 2
        self.kept = squares / (squares + _PENALTIES * len(weight))
        leverage = self.u**2 @ self.kept + weight[:, None] / weight.sum()
        self.inflation = 1 / np.maximum(1 - leverage, 1e-12)

    def fit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slopes [columns, outputs] and leave-one-out errors, for a target of mean 0."""
        slopes, errors = [], []
        for target in (self.root * y).T:
            along = self.u.T @ target
            left_out = (self.u @ (self.kept * along[:, None]) - target[:, None]) * self.inflation
            best = np.square(left_out).sum(axis=0).argmin()
            slopes.append(along * self.kept[:, best] / np.maximum(self.singular, 1e-100) @ self.vt)
            errors.append(left_out[:, best])
        return np.transpose(slopes), np.transpose(errors) / self.root


def applies(rows: Rows, nominal: Sequence[bool]) -> bool:
    labels = sum(len(np.unique(x)) for x in rows.x.T[list(nominal)])
    return not rows.classify and 2 * rows.y.shape[1] <= MAX_RANK and labels <= _MOST_LABELS


def fit(rows: Rows, nominal: Sequence[bool]) -> Baseline:
    """The linear model, or the log-linear one if the targets are positive and likelier under it."""
    inputs = [_Input.of(x, rows.weight, own) for x, own in zip(rows.x.T, nominal, strict=True)]
    columns = np.hstack([each.columns(x) for each, x in zip(inputs, rows.x.T, strict=True)])
    ridge, outputs = _Ridge(columns, rows.weight), rows.y.shape[1]

    def average(values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=0, weights=rows.weight)

    mean, scale = rows.units()
    slopes, errors = ridge.fit((rows.y - mean) / rows.error_scale())
    if (rows.y > 0).all() and scale.all():
        logs = np.log(rows.y) - np.log(scale)
        log_slopes, log_errors = ridge.fit(logs - average(logs))
        if _log_is_better(logs, log_errors, errors, rows.weight):
            # The mean is above the exponential of the mean logarithm (Duan's smearing estimate).
            smear = average(np.exp(-log_errors))
            grid, effects = _effects(inputs, log_slopes, nominal, _CURVE_LEVELS, 0)
            output = np.diag(np.exp(average(logs)) * smear * scale)
            limits = bounds(rows, float(np.sqrt(average(log_errors**2).mean())) + 1e-12)
            start = _start(rows, grid, list(map(np.exp, effects)), output, 0 * mean, limits)
            return Baseline(start, start, rows.y * (np.exp(log_errors) * smear - 1))

    def line(reach: float) -> Start:
        grid, effects = _effects(inputs, slopes, nominal, 2, reach)
        factors = [1 + _EPSILON * np.hstack([effect, -effect]) for effect in effects]
        output = np.hstack([np.diag(scale), -np.diag(scale)]) / (2 * _EPSILON)
        return _start(rows, grid, factors, output, mean, unbounded(outputs))

    return Baseline(line(0), line(_REACH), errors * scale)


def _log_is_better(
    logs: np.ndarray, log_errors: np.ndarray, errors: np.ndarray, weight: np.ndarray
) -> bool:
    """Box and Cox's comparison of likelihoods, unless the squared errors clearly disagree."""
    share = weight / weight.sum()
    with np.errstate(all="ignore"):  # a wild prediction overflows, and loses
        gain = np.log(share @ errors**2 / (share @ log_errors**2)) / 2 - share @ logs
        as_given = np.exp(logs) * (np.exp(log_errors) * (share @ np.exp(-log_errors)) - 1)
        excess = share * (as_given**2 - errors**2).sum(axis=1)
        harmless = excess.sum() < min(2 * np.linalg.norm(excess), (share @ errors**2).sum())
    return bool(gain.sum() > 0 and harmless)


def _effects(
    inputs: Sequence[_Input], slopes: np.ndarray, nominal: Sequence[bool], count: int, reach: float
) -> tuple[Grid, list[np.ndarray]]:
    """Each input's levels, and its term of the regression there, [levels, outputs]."""
    grid = Grid([each.levels(count, reach) for each in inputs], nominal, True)
    columns = [each.columns(levels) for each, levels in zip(inputs, grid.levels, strict=True)]
    own = np.split(slopes, np.cumsum([part.shape[1] for part in columns])[:-1])
    return grid, list(map(np.matmul, columns, own))


def _start(
    rows: Rows,
    grid: Grid,
    factors: Sequence[np.ndarray],
    output: np.ndarray,
    bias: np.ndarray,
    limits: np.ndarray,
) -> Start:
    positions, rank = grid.positions(rows.x).T, output.shape[1]
    shares = [level_shares(at, rows.weight, n) for at, n in zip(positions, grid.sizes, strict=True)]
    table = np.vstack([np.vstack([a, p[:-1] @ a]) for a, p in zip(factors, shares, strict=True)])
    padding = [(0, 0), (0, padded_rank(rank) - rank)]
    table, output = np.pad(table, padding, constant_values=1), np.pad(output, padding)
    return Start(grid, table[:, None], output[None], bias[None], limits, np.hstack(shares), rank)
