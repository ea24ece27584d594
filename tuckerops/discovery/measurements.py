"""The user's arrays, tensors and tables, checked and sorted into trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

WEIGHTINGS = ("uniform", "relative")


@dataclass(frozen=True)
class Trajectory:
    """One experiment in the user's units, with strictly increasing times."""

    times: np.ndarray  # [T]
    values: np.ndarray  # [T, columns], NaN where missing
    weights: np.ndarray  # [T, columns], 0 where missing
    inputs: np.ndarray  # [T, U]


@dataclass(frozen=True)
class Measurements:
    trajectories: list[Trajectory]
    names: tuple[str, ...]
    input_names: tuple[str, ...]
    # Whether the weights also say how the columns compare, which leaves one noise level to find.
    common_noise: bool
    weighted: bool  # whether the user chose the weights


def as_numbers(value: Any, argument: str) -> np.ndarray:
    """A float64 copy of an array, tensor or table, with NaN for missing cells."""
    if isinstance(value, torch.Tensor):
        value = (value.double() if value.is_floating_point() else value).numpy(force=True)
    try:
        if hasattr(value, "to_numpy"):
            value = value.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.iscomplexobj(value):
            raise TypeError("they are complex")
        array = np.ma.array(value, dtype=np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must hold real numbers in equal rows: {error}") from None
    if np.isinf(array).any():
        raise ValueError(f"{argument} holds an infinite value; mark a missing cell with NaN")
    return array


def as_times(value: Any) -> np.ndarray:
    """[T]. Dates count in days from the earliest, and durations in days."""
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        value = (value - value.min()) / np.timedelta64(1, "D")
    times = as_numbers(value, "t")
    if times.ndim == 2 and times.shape[1] == 1:
        times = times[:, 0]
    if times.ndim != 1 or len(times) == 0 or np.isnan(times).any():
        raise ValueError(f"t must have shape [T] and no missing value, got {list(times.shape)}")
    return times


def as_columns(value: Any, rows: int, argument: str) -> np.ndarray:
    array = as_numbers(value, argument)
    if array.ndim not in (1, 2) or len(array) != rows or array.size == 0:
        raise ValueError(
            f"{argument} must have shape [{rows}, columns], a row per time, got {list(array.shape)}"
        )
    return array.reshape(rows, -1)


def read_measurements(
    t: Any,
    y: Any,
    u: Any,
    weights: Any,
    names: Sequence[str] | None,
    input_names: Sequence[str] | None,
) -> Measurements:
    times, tables = _experiments(t, y)
    count = len(tables)
    alone = tables[0] is y
    labels, values = _stacked(tables, times, "y")
    input_labels, inputs = None, [np.empty((len(each), 0)) for each in times]
    if u is not None:
        input_labels, inputs = _stacked([u] if alone else _each(u, count, "u"), times, "u")

    columns, driven = values[0].shape[1], inputs[0].shape[1]
    default_inputs = ["u"] if driven == 1 else [f"u{j}" for j in range(driven)]
    state_names = _names(names, labels or [f"x{j}" for j in range(columns)], "names")
    drive_names = _names(input_names, input_labels or default_inputs, "input_names")
    if shared := set(state_names) & set(drive_names):
        raise ValueError(f"names and input_names both hold {shared.pop()!r}")

    per_table = not alone and isinstance(weights, list | tuple) and np.ndim(weights[0]) == 2
    given = _each(weights, count, "weights") if per_table else [weights] * count
    cell_weights = [_weights(*pair) for pair in zip(given, values, strict=True)]
    trajectories = [
        _merged(*parts) for parts in zip(times, values, cell_weights, inputs, strict=True)
    ]
    _check_coverage(trajectories, state_names)
    relative = isinstance(weights, str) and weights == "relative"
    weighted = weights is not None
    return Measurements(trajectories, state_names, drive_names, weighted and not relative, weighted)


def _is_nested(value: Any, depth: int) -> bool:
    """Whether value has more than `depth` levels, as an array or as a ragged list."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and (depth == 0 or _is_nested(value[0], depth - 1))
    return getattr(value, "ndim", 0) > depth


def _experiments(t: Any, y: Any) -> tuple[list[np.ndarray], list[Any]]:
    column = getattr(t, "shape", ())[1:] == (1,)
    if _is_nested(t, 1) and not column:
        return [as_times(each) for each in t], _each(y, len(t), "y")
    if _is_nested(y, 2):
        return [as_times(t)] * len(y), list(y)
    return [as_times(t)], [y]


def _each(value: Any, count: int, argument: str) -> list[Any]:
    if hasattr(value, "columns") or not _is_nested(value, 1) or len(value) != count:
        raise ValueError(f"{argument} must be a list of {count} arrays, one per trajectory")
    return list(value)


def _labels(table: Any) -> list[str] | None:
    """The names that a DataFrame or Series carries, unless they are just positions."""
    labels: list[Any]
    labels = list(table.columns) if hasattr(table, "columns") else [getattr(table, "name", None)]
    return labels if all(isinstance(label, str) for label in labels) else None


def _stacked(
    tables: list[Any], times: list[np.ndarray], argument: str
) -> tuple[list[str] | None, list[np.ndarray]]:
    labels, arrays = _labels(tables[0]), []
    for table, each in zip(tables, times, strict=True):
        own = _labels(table)
        if labels and own and own != labels:
            if sorted(own) != sorted(labels):
                raise ValueError(f"every {argument} must have the columns {labels}, got {own}")
            table = table[labels]
        arrays.append(as_columns(table, len(each), argument))
    if len({array.shape[1] for array in arrays}) > 1:
        raise ValueError(f"every {argument} must have the same number of columns")
    return labels, arrays


def _names(given: Sequence[str] | None, default: list[str], argument: str) -> tuple[str, ...]:
    if isinstance(given, str):
        given = [given]
    names = tuple(map(str, default if given is None else given))
    if len(names) != len(default) or len(set(names)) != len(names) or "" in names:
        raise ValueError(
            f"{argument} must hold {len(default)} distinct, non-empty names, got {list(names)}"
        )
    return names


def _weights(weights: Any, values: np.ndarray) -> np.ndarray:
    if isinstance(weights, str) and weights not in WEIGHTINGS:
        raise ValueError(f"weights must be an array or one of {WEIGHTINGS}, got {weights!r}")
    if isinstance(weights, str) and weights == "relative":
        size = np.abs(np.nan_to_num(values))
        # A zero is no more precise than the smallest other reading.
        least = size.min(axis=0, where=size > 0, initial=np.inf)
        cells = np.maximum(size, np.where(np.isfinite(least), least, 1.0)) ** -2.0
    elif weights is None or isinstance(weights, str):
        cells = np.ones_like(values)
    else:
        cells = _broadcast_weights(as_numbers(weights, "weights"), values)
    return np.where(np.isnan(values), 0.0, cells)


def _broadcast_weights(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    rows, columns = values.shape
    if cells.shape == (rows,) and rows != columns:
        cells = cells[:, None]
    if cells.shape not in {(), (columns,), (rows, 1), (1, columns), (rows, columns)}:
        raise ValueError(
            f"weights must have shape [{rows}, {columns}], [{rows}] or [{columns}], "
            f"got {list(cells.shape)}"
        )
    if not ((cells >= 0) | np.isnan(values)).all():
        raise ValueError("weights must not be negative or missing")
    return cells


def _merged(
    times: np.ndarray, values: np.ndarray, weights: np.ndarray, inputs: np.ndarray
) -> Trajectory:
    """Sorts the rows. Readings at one time become their mean, with their weights summed."""
    distinct, row = np.unique(times, return_inverse=True)

    def means(cells: np.ndarray, cell_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums, totals = np.zeros((2, len(distinct), cells.shape[1]))
        np.add.at(sums, row, np.nan_to_num(cells) * cell_weights)
        np.add.at(totals, row, cell_weights)
        return sums / np.where(totals > 0, totals, np.nan), totals

    drive, _ = means(inputs, np.isfinite(inputs) * 1.0)
    if np.isnan(drive).all(axis=0).any():
        raise ValueError("u has a column with no value in some trajectory")
    return Trajectory(distinct, *means(values, weights), filled(distinct, drive))


def filled(times: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """cells [T, C] with straight lines across its gaps. An empty column stays empty."""
    result = cells.copy()
    for column in result.T:
        known = np.isfinite(column)
        if known.any():
            column[~known] = np.interp(times[~known], times[known], column[known])
    return result


def _check_coverage(trajectories: list[Trajectory], names: tuple[str, ...]) -> None:
    if min(len(each.times) for each in trajectories) < 2:
        raise ValueError("every trajectory needs at least 2 distinct times")
    counts = sum((each.weights > 0).sum(axis=0) for each in trajectories)
    for name, count in zip(names, np.asarray(counts), strict=True):
        if count < 4:
            raise ValueError(f"every column needs at least 4 values; {name!r} has {count}")
