"""The rows that an estimator learns from."""

from dataclasses import dataclass, replace

import numpy as np

_SMALL_TABLE = 32  # distinct rows
_MANY_REPEATS = 8  # of the average row
_COMPLETE = 0.9  # the share of the possible inputs that the table has
_AFRESH = 0.25  # how often targets differ at the same inputs, over how often any two do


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
    Equal rows then count as copies only if their numbers are not what chance would give.
    """
    cell, target = _first_equal(x), _first_equal(y)
    original, own = _first_equal(np.column_stack([cell, target])), np.arange(len(x))
    distinct, counts = np.unique(original, return_counts=True)
    if len(distinct) == len(x):
        return own
    # A table that is repeated as a whole is judged as it was before.
    cells, repeats = x[np.unique(cell)], int(np.gcd.reduce(counts))
    if repeats > 1 and len(distinct) > _SMALL_TABLE and not _only_recalled(cells, len(distinct)):
        sets = np.argsort(original, kind="stable")
        kept = sets[::repeats]
        return kept[originals(x[kept], y[kept])][np.argsort(sets) // repeats]
    sizes, differing = _disagreement(cell, original)
    if differing.mean() > _AFRESH * _disagreement(0 * cell, target)[1][0]:
        # The same inputs are often seen with different targets, so they were measured afresh.
        copied = len(x) < _MANY_REPEATS * len(distinct) and _purer_when_few(sizes, differing)
        by_chance = not copied and len(np.unique(target)) <= len(distinct) / 2
    else:
        # The target follows from the inputs. With few possible inputs, that is a lookup table.
        crowded = _occupancy(cells) > 0.05
        by_chance = crowded and len(distinct) <= max(_SMALL_TABLE, len(x) / _MANY_REPEATS)
    return own if by_chance else original


def _only_recalled(cells: np.ndarray, distinct: int) -> bool:
    """Whether the distinct inputs have one target each, and repeats are all there is to learn from.

    That is so if no other inputs are possible, or if one column all but names the row.
    """
    levels = max(len(np.unique(column)) for column in cells.T)
    return len(cells) == distinct and (_occupancy(cells) > _COMPLETE or 4 * levels > distinct)


def _disagreement(group: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The size of each group of several rows, and the chance that two of them differ in value.

    Both are given as the index of the first row that is equal. A value lies in one group only.
    """
    sizes = np.bincount(group)
    values, counts = np.unique(value, return_counts=True)
    alike = np.bincount(group[values], counts * (counts - 1.0), len(sizes))[sizes > 1]
    sizes = sizes[sizes > 1]
    return sizes, 1 - alike / (sizes * (sizes - 1.0))


def _purer_when_few(sizes: np.ndarray, differing: np.ndarray) -> bool:
    """Fresh readings differ as often in a small group as in a large one. Copies fill small ones."""
    small = sizes <= np.median(sizes)
    if min(small.sum(), (~small).sum()) < 2:
        return False
    few, many = differing[small], differing[~small]
    error = np.sqrt(few.var(ddof=1) / len(few) + many.var(ddof=1) / len(many))
    return bool(many.mean() - few.mean() > max(4 * error, many.mean() / 5))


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
