"""The levels of each input, and the position of a value among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

QUANTIZERS = ("blend", "quantile", "lloyd-max")
_EVEN_PART = 0.3  # of the blend: quantiles alone leave long tails with too few levels
_LLOYD_STEPS = 500


def _spaced(values: np.ndarray, mass: np.ndarray, at: np.ndarray, even_part: float) -> np.ndarray:
    """The points `at` in [0, 1] of a scale that is partly the rank and partly the value."""
    mass = np.minimum(mass, 2 * mass.sum() / len(at))  # a common value needs only one level
    rank = np.cumsum(mass) - mass / 2
    rank = (rank - rank[0]) / (rank[-1] - rank[0])
    low, high = np.interp([0.002, 0.998], rank, values)
    even = (np.clip(values, low, high) - low) / (high - low) if high > low else rank
    return np.interp(at, (1 - even_part) * rank + even_part * even, values)


def _lloyd_max(values: np.ndarray, mass: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Moves each level to the mean of the values nearest to it, until none changes sides."""
    origin = values[len(values) // 2]
    total, moment = (np.append(0, np.cumsum(part)) for part in (mass, mass * (values - origin)))
    cells = np.array([])
    for _ in range(_LLOYD_STEPS):
        inner = np.searchsorted(values, (levels[1:] + levels[:-1]) / 2)
        previous, cells = cells, np.unique(np.concatenate([[0], inner, [len(values)]]))
        if np.array_equal(previous, cells):
            break
        levels = origin + np.diff(moment[cells]) / np.diff(total[cells])
    return levels


def fit_levels(
    x: np.ndarray, weight: np.ndarray, count: int, quantizer: str, ends: bool, shift: float = 0.0
) -> np.ndarray:
    """At most `count` increasing levels; the values themselves if there are no more than that.

    With `ends` the outer quantiles are the extremes, and the others move by `shift` of a step.
    """
    known = ~np.isnan(x)
    values, which = np.unique(x[known], return_inverse=True)
    if len(values) <= count:
        return values if len(values) else np.zeros(1)
    mass = np.bincount(which, weight[known])
    at = (np.arange(count) + 0.5) / count
    if ends and quantizer != "lloyd-max":
        at = np.concatenate([[0], (np.arange(1, count - 1) + shift) / (count - 1), [1]])
    levels = _spaced(values, mass, at, 0.0 if quantizer == "quantile" else _EVEN_PART)
    return np.unique(_lloyd_max(values, mass, levels) if quantizer == "lloyd-max" else levels)


@dataclass(frozen=True)
class Grid:
    levels: Sequence[np.ndarray]  # for a nominal input, the indices of the categories seen
    nominal: Sequence[bool]
    interpolate: bool

    @property
    def sizes(self) -> list[int]:
        return [len(levels) for levels in self.levels]

    def positions(self, x: np.ndarray) -> np.ndarray:
        """[rows, inputs]: i + t between levels i and i + 1, or the number of levels if unknown."""
        result = np.empty(x.shape)
        for mode, (levels, nominal) in enumerate(zip(self.levels, self.nominal, strict=True)):
            values = np.ascontiguousarray(x[:, mode])
            position = np.interp(values, levels, np.arange(len(levels)))
            unknown = ~np.isin(values, levels) if nominal else np.isnan(values)
            position = position if self.interpolate else np.rint(position)
            result[:, mode] = np.where(unknown, len(levels), position)
        return result
