"""The rows that an estimator learns from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_array

_MOST_REPEATS = 4  # on average, for whole-number weights to count as repeated rows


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
        """The same problem, however its rows were ordered or its repeats were written."""
        rows, largest = self, self.weight.max()
        if largest < 2**31 and (self.weight == np.rint(self.weight)).all():
            counts = self.weight.astype(np.int64)
            counts //= np.gcd.reduce(counts)
            if 1 < counts.mean() <= _MOST_REPEATS:
                rows = replace(self, weight=np.ones(len(self)))
                rows = rows.take(np.repeat(np.arange(len(self)), counts))
        return rows.take(np.lexsort((rows.weight, *rows.y.T, *rows.x.T)))

    def split(self, fraction: float, most: int, seed: int) -> tuple["Rows", "Rows"]:
        """Training and validation rows, at most `most` of each. Classes keep their shares."""
        order = np.random.default_rng(seed).permutation(len(self))
        if self.classify:
            order = order[
                np.argsort(self.y[order] @ np.arange(1, self.y.shape[1] + 1), kind="stable")
            ]
        count = min(max(round(fraction * len(self)), 1), len(self) - 1)
        held = np.zeros(len(self), bool)
        held[((np.arange(count) + 0.5) * len(self) / count).astype(int)] = True
        training, validation = (
            self.take(
                np.sort(part[np.linspace(0, len(part) - 1, min(most, len(part))).astype(int)])
            )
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


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    if isinstance(sample_weight, int | float):
        sample_weight = np.full(rows, sample_weight)
    weight = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weight.shape != (rows,):
        raise ValueError(f"sample_weight must have shape ({rows},), got {weight.shape}")
    if (weight < 0).any():
        raise ValueError("sample_weight must not be negative")
    if not weight.any():
        raise ValueError("sample_weight must not be all zero")
    return weight
