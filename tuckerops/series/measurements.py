"""The arguments that `discover` and `fit_ode` share, checked and sorted into one table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tuckerops.series.arrays import (
    DURATIONS,
    as_numbers,
    as_times,
    by_name,
    column_labels,
    elapsed,
    filled,
    in_row_order,
    is_dated,
)

WEIGHTINGS = ("uniform", "relative")


@dataclass(frozen=True)
class Measurements:
    """R trajectories end to end, in the user's units. Times increase strictly within each."""

    trajectory: np.ndarray  # [N]: the trajectory that holds each row
    times: np.ndarray  # [N]
    values: np.ndarray  # [N, columns], NaN where missing
    weights: np.ndarray  # [N, columns], 0 where missing
    inputs: np.ndarray  # [N, U]
    start_times: np.ndarray  # [R]
    starts: np.ndarray  # [R, order * columns]: the state at those times, NaN where not known
    names: tuple[str, ...]
    input_names: tuple[str, ...]
    # Whether the weights also say how the columns compare, which leaves one noise level to find.
    common_noise: bool
    weighted: bool  # whether the user chose the weights
    dated: bool  # whether the times are days, counted from dates

    @property
    def order(self) -> int:
        return self.starts.shape[1] // len(self.names)

    @cached_property
    def first(self) -> np.ndarray:
        """[R]: each trajectory's first row."""
        return np.flatnonzero(np.diff(self.trajectory, prepend=-1))

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """An array [N, ...] cut into its trajectories."""
        return np.split(rows, self.first[1:])


def read_measurements(
    t: Any,
    y: Any,
    u: Any = None,
    *,
    weights: Any = None,
    order: int = 1,
    t0: Any = None,
    y0: Any = None,
    names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
) -> Measurements:
    """Reads the arguments as `discover` documents them."""
    listed = _is_list(t, 1) or _is_list(y, 2) or _lists_columns(t, y)
    tables = list(y) if listed and isinstance(y, list | tuple) else [y]
    if _is_list(t, 1) and (tables[0] is y or len(tables) != len(t)):
        raise ValueError(f"t holds {len(t)} trajectories, so y must be a list of {len(t)} arrays")
    count = len(tables)
    clocks = list(t) if _is_list(t, 1) else [t] * count
    input_tables = _each(u, count, "u") if listed and _is_list(u, 1) else [u] * count
    given = _each(weights, count, "weights") if listed and _is_list(weights, 1) else None
    labels = column_labels(tables[0])

    parts: list[tuple[np.ndarray, ...]] = []
    origins = []
    for clock, table, input_table, weight in zip(
        clocks, tables, input_tables, given or [weights] * count, strict=True
    ):
        clock, input_table, weight = (
            in_row_order(each, table, argument)
            for each, argument in [(clock, "t"), (input_table, "u"), (weight, "weights")]
        )
        times = as_times(clock)
        values = _batch(_columns_like(tables[0], table, "y"), times, None, "y")
        inputs = np.empty((*values.shape[:2], 0))
        if input_table is not None:
            inputs = _batch(
                _columns_like(input_tables[0], input_table, "u"), times, values.shape[1], "u"
            )
        if not parts:
            state_names = _names(names, _own(table, clock, values, times), "x", values, "names")
            own = _own(input_table, clock, inputs, times)
            own_input_names = _names(input_names, own, "u", inputs, "input_names")
        if (values.shape[2], inputs.shape[2]) != (len(state_names), len(own_input_names)):
            raise ValueError("every y, and every u, must have the same number of columns")
        weight = by_name(weight, labels or state_names, "weights", state_names)
        times = np.broadcast_to(times.reshape(len(times), -1), values.shape[:2])
        parts.append((times[..., None], values, _weights(weight, values), inputs))
        origins += [clock] * values.shape[1]
    if shared := set(state_names) & set(own_input_names):
        raise ValueError(f"names and input_names both hold {shared.pop()!r}")
    if len({is_dated(clock) for clock in clocks}) > 1:
        raise ValueError("t holds dates for some trajectories and numbers for others")

    lengths = np.concatenate([np.full(part[1].shape[1], len(part[1])) for part in parts])
    trajectory, times, readings, cell_weights, input_cells = _merged(
        np.repeat(np.arange(len(lengths)), lengths), *map(_end_to_end, zip(*parts, strict=True))
    )
    first = times[np.flatnonzero(np.diff(trajectory, prepend=-1))]
    weighted = weights is not None
    return Measurements(
        trajectory,
        times,
        readings,
        cell_weights,
        input_cells,
        _start_times(t0, y0, first, origins),
        _starts(y0, len(first), state_names, labels, order),
        state_names,
        own_input_names,
        common_noise=weighted and not (isinstance(weights, str) and weights == "relative"),
        weighted=weighted,
        dated=is_dated(clocks[0]),
    )


def _axes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + _axes(value[0]) if value else 1
    return getattr(value, "ndim", 0)


def _is_list(value: Any, axes: int) -> bool:
    """Whether value is a list of arrays that have at least so many axes."""
    return isinstance(value, list | tuple) and _axes(value) > axes


def _lists_columns(t: Any, y: Any) -> bool:
    """Whether y lists one-column trajectories on the times t, and not the rows of one."""
    return _is_list(y, 1) and _axes(t) == 1 and len(y) != len(t) == len(y[0])


def _each(value: Any, count: int, argument: str) -> list[Any]:
    if len(value) != count:
        raise ValueError(f"{argument} must be a list of {count} arrays, one per trajectory")
    return list(value)


def _columns_like(first: Any, table: Any, argument: str) -> Any:
    """One trajectory's table, with its columns in the order of the first trajectory's."""
    if hasattr(first, "columns") and hasattr(table, "columns"):
        wanted, own = list(first.columns), list(table.columns)
        if own != wanted and Counter(own) == Counter(wanted):
            return table[wanted]
    labels, own_labels = column_labels(first), column_labels(table)
    if labels and own_labels and own_labels != labels:
        raise ValueError(f"every {argument} must have the columns {labels}, got {own_labels}")
    return table


def _batch(value: Any, times: np.ndarray, count: int | None, argument: str) -> np.ndarray:
    """[T, B, columns]. Inputs without the axis B serve all `count` trajectories."""
    array, rows = as_numbers(value, argument), len(times)
    shape = array.shape
    if times.ndim == 2 and shape == times.shape:
        array = array[..., None]
    elif array.ndim in (1, 2):
        array = array.reshape(len(array), 1, shape[1] if array.ndim == 2 else 1)
    batch = count or (times.shape[1] if times.ndim == 2 else 0)
    if array.ndim == 3 and array.size and len(array) == rows:
        if not batch or array.shape[1] == batch:
            return array
        if count and array.shape[1] == 1:
            return np.broadcast_to(array, (rows, count, array.shape[2]))
    raise ValueError(
        f"{argument} must have shape [T, columns] or [T, trajectories, columns], a row per time, "
        f"got {list(shape)} with t of shape {list(times.shape)}. Time is the first axis of every "
        "array; transpose one that has its trajectories first, or pass a list of them"
    )


def _own(table: Any, clock: Any, cells: np.ndarray, times: np.ndarray) -> list[str | None]:
    """The columns' labels. `np.sin(frame.t)` is still labelled t, which is no name for it."""
    time_names = column_labels(clock) or ([] if hasattr(table, "columns") else ["t", "time"])
    return [
        None if label in time_names and not np.array_equal(column, times) else label
        for label, column in zip(column_labels(table) or [], cells[:, 0].T, strict=False)
    ]


def _names(
    given: Sequence[str] | None, own: list[str | None], stem: str, cells: np.ndarray, argument: str
) -> tuple[str, ...]:
    count = cells.shape[2]
    default = ["u"] if (stem, count) == ("u", 1) else [f"{stem}{j}" for j in range(count)]
    if given is None:
        given = [label or name for label, name in zip(own or default, default, strict=True)]
    names = tuple(map(str, [given] if isinstance(given, str) else given))
    if len(names) != count or len(set(names)) != count or "" in names:
        raise ValueError(
            f"{argument} must hold {count} distinct, non-empty names, got {list(names)}"
        )
    if set(names) == set(own) and list(names) != own:
        raise ValueError(f"{argument} would swap the table's own names {own}; reorder its columns")
    return names


def _weights(weights: Any, values: np.ndarray) -> np.ndarray:
    """A weight for each of the cells [T, B, columns]."""
    if isinstance(weights, str) and weights not in WEIGHTINGS:
        raise ValueError(f"weights must be an array or one of {WEIGHTINGS}, got {weights!r}")
    rows, batch, columns = values.shape
    if isinstance(weights, str) and weights == "relative":
        size = np.abs(np.nan_to_num(values))
        # A zero is no more precise than the smallest other reading.
        least = size.min(axis=0, where=size > 0, initial=np.inf)
        cells = np.maximum(size, np.where(np.isfinite(least), least, 1.0)) ** -2.0
    elif weights is None or isinstance(weights, str):
        cells = np.ones(())
    else:
        cells = as_numbers(weights, "weights")
        # A pandas Series runs along the rows unless it is labelled with the columns' names.
        along = hasattr(weights, "keys") and not isinstance(next(iter(weights.keys())), str)
        if cells.shape == (rows,) and (rows != columns or along):
            cells = cells[:, None]
        allowed = {(), (columns,), (rows, 1), (1, columns), (rows, columns), (rows, batch, columns)}
        if cells.shape not in allowed:
            raise ValueError(
                f"weights must have shape as y, [{rows}] or [{columns}], got {list(cells.shape)}"
            )
        cells = cells[:, None] if cells.ndim == 2 else cells
        if not ((cells >= 0) | np.isnan(values)).all():
            raise ValueError("weights must not be negative or missing")
    return np.where(np.isnan(values), 0.0, cells)


def _end_to_end(batches: Sequence[np.ndarray]) -> np.ndarray:
    return np.vstack([b.swapaxes(0, 1).reshape(len(b) * b.shape[1], b.shape[2]) for b in batches])


def _merged(
    trajectory: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    inputs: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Sorts the rows. Readings at one time become their mean, with their weights summed."""
    times = times[:, 0]
    if not ((np.diff(times) > 0) | (np.diff(trajectory) > 0)).all():
        order = np.lexsort((times, trajectory))
        times = times[order]
        first = np.flatnonzero(np.r_[True, (np.diff(times) > 0) | (np.diff(trajectory) > 0)])

        def means(cells: np.ndarray, cell_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sums = np.add.reduceat((np.nan_to_num(cells) * cell_weights)[order], first)
            totals = np.add.reduceat(cell_weights[order], first)
            return sums / np.where(totals > 0, totals, np.nan), totals

        (values, weights), (inputs, _) = (
            means(values, weights),
            means(inputs, ~np.isnan(inputs) * 1),
        )
        trajectory, times = trajectory[first], times[first]
    inputs = filled(times, inputs, trajectory)
    if np.isnan(inputs).any():
        raise ValueError("u has a column with no value in some trajectory")
    return trajectory, times, np.where(weights > 0, values, np.nan), weights, inputs


def _start_times(t0: Any, y0: Any, first: np.ndarray, clocks: list[Any]) -> np.ndarray:
    if t0 is None:
        return first
    if y0 is None:
        raise ValueError("t0 needs y0, the state at that time")
    times = np.ravel(t0) if is_dated(t0) else as_numbers(t0, "t0")
    if times.shape in {(), (1,), first.shape}:
        times = np.broadcast_to(times, len(first))
        if is_dated(t0):
            try:
                if not is_dated(clocks[0]):
                    raise TypeError("t holds numbers")
                times = np.array([elapsed(*pair) for pair in zip(times, clocks, strict=True)])
            except TypeError as error:
                raise TypeError(f"t0 must be the same kind of time as t: {error}") from None
        elif is_dated(clocks[0]) and isinstance(np.ravel(clocks[0])[0], DURATIONS):
            # Durations are counted from the earliest, and a number of days from their own zero.
            times = times + [elapsed(np.timedelta64(0, "s"), clock) for clock in clocks]
        if (times <= first).all():
            return times.copy()
    raise ValueError("t0 must be one time, or one per trajectory, and not after the first of t")


def _starts(
    y0: Any, count: int, names: tuple[str, ...], labels: list[str] | None, order: int
) -> np.ndarray:
    states = [name + "'" * n for n in range(order) for name in names]
    starts = np.full((count, len(states)), np.nan)
    if y0 is not None:
        given = np.atleast_2d(as_numbers(by_name(y0, names, "y0", labels, states), "y0"))
        sizes = len(names), len(states)
        if given.ndim > 2 or len(given) not in (1, count) or given.shape[1] not in sizes:
            raise ValueError(
                f"y0 must have shape [{len(states)}] or [{count}, {len(states)}], "
                f"got {list(np.shape(y0))}"
            )
        starts[:, : given.shape[1]] = given
    return starts
