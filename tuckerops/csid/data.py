"""The rows that an estimator learns from."""

from dataclasses import dataclass, replace

import numpy as np

_SMALL_TABLE = 32  # distinct rows
_MANY_REPEATS = 8  # of the average row


@dataclass(frozen=True)
class Rows:
    x: np.ndarray  # [M, inputs], as `columns.encode` gives it
    y: np.ndarray  # [M, outputs]: numbers, or with `classify` 1 for the row's class and else 0
    weight: np.ndarray  # [M]
    classify: bool

    def __len__(self) -> int:
        return len(self.x)

    def take(self, index: np.ndarray) -> "Rows":
        """Those rows, with weights of mean 1."""
        weight = self.weight[index] / self.weight[index].max()
        return replace(self, x=self.x[index], y=self.y[index], weight=weight / weight.mean())

    def canonical(self) -> "Rows":
        """The same problem, however its rows were ordered or its repeats were written.

        Copies of a row become one row with the sum of their weights. Left apart, they would look
        like measurements without noise, and validation would reward remembering them.
        """
        order = np.lexsort((self.weight, *self.y.T, *self.x.T))
        _, first, group = np.unique(originals(self.x[order], self.y[order]), True, True)
        # A power of two keeps the sums finite without rounding them.
        weight = np.bincount(group, np.ldexp(self.weight[order], -np.frexp(self.weight.max())[1]))
        weight = weight / weight.max()
        kept = order[first]
        return replace(self, x=self.x[kept], y=self.y[kept], weight=weight / weight.mean())

    def split(self, fraction: float, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation indices, at most `most` of each. Classes keep their shares."""
        order = np.random.default_rng(seed).permutation(len(self))
        if self.classify:
            order = order[
                np.argsort(self.y[order] @ np.arange(1, self.y.shape[1] + 1), kind="stable")
            ]
        count = min(max(round(fraction * len(self)), 1), len(self) - 1)
        held = np.zeros(len(self), bool)
        held[((np.arange(count) + 0.5) * len(self) / count).astype(int)] = True
        training, validation = (
            np.sort(part[np.linspace(0, len(part) - 1, min(most, len(part))).astype(int)])
            for part in (order[~held], order[held])
        )
        return training, validation

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """Each output's mean and standard deviation; the latter is 0 if it is constant."""
        size = np.maximum(np.abs(self.y).max(axis=0), np.finfo(float).tiny)  # squares may overflow
        mean = np.average(self.y / size, axis=0, weights=self.weight)
        variance = np.average((self.y / size - mean) ** 2, axis=0, weights=self.weight)
        return mean * size, np.where(np.ptp(self.y, axis=0) > 0, np.sqrt(variance) * size, 0.0)

    def error_scale(self) -> np.ndarray:
        """What to divide each output's errors by, to compare them."""
        scale = np.ones(self.y.shape[1]) if self.classify else self.units()[1]
        return np.where(scale > 0, scale, np.inf)


def originals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each row of the numbers x and y, the index of the row that it copies, or its own.

    Where inputs and targets take few values, independent observations are often equal by chance.
    Then no row counts as a copy.
    """
    cell, target = _first_equal(x), _first_equal(y)
    original, own = _first_equal(np.column_stack([cell, target])), np.arange(len(x))
    distinct = np.flatnonzero(original == own)
    if len(distinct) == len(x):
        return own
    if np.mean(np.bincount(cell[distinct])[cell] > 1) > 0.1:
        # The same inputs are often seen with different targets, so they were measured afresh.
        by_chance = len(np.unique(target)) <= len(distinct) / 2
    else:
        # The target follows from the inputs. With few possible inputs, that is a lookup table.
        crowded = _occupancy(x[np.unique(cell)]) > 0.05
        by_chance = crowded and len(distinct) <= max(_SMALL_TABLE, len(x) / _MANY_REPEATS)
    return own if by_chance else original


def _first_equal(values: np.ndarray) -> np.ndarray:
    """For each row, the index of the first that equals it. NaN equals NaN."""
    plain = np.ascontiguousarray(np.where(np.isnan(values), np.inf, values + 0.0))
    keys = plain.view(f"V{plain[0].nbytes}")[:, 0]
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first[which]


def _occupancy(x: np.ndarray) -> float:
    """How many of these rows would equal a given one by chance, if the columns were independent."""
    chance = np.ones(len(x))
    for column in x.T:
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        chance *= counts[which] / len(x)
    return float(chance.sum())
