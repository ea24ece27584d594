"""Turns one array, tensor or pandas object into numbers, and reads the labels that it carries."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

DURATIONS = (datetime.timedelta, np.timedelta64)
_CALENDAR = (datetime.date, np.datetime64, *DURATIONS)


def as_numbers(value: Any, argument: str) -> np.ndarray:
    """A float64 copy of an array, tensor or table, with NaN for missing and masked cells."""
    if is_dated(value):
        raise TypeError(f"{argument} must hold real numbers, not dates or durations")
    try:
        if isinstance(value, torch.Tensor):
            value = (value.double() if value.is_floating_point() else value).numpy(force=True)
        if hasattr(value, "to_numpy"):
            value = value.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.iscomplexobj(value):
            raise TypeError("they are complex")
        array = np.ma.array(value, dtype=np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise TypeError(f"{argument} must hold real numbers in equal rows: {error}") from None
    if np.isinf(array).any():
        raise ValueError(f"{argument} holds an infinite value; mark a missing cell with NaN")
    return array


def is_dated(value: Any) -> bool:
    """Whether value holds dates or durations."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and is_dated(value[0])
    if isinstance(value, torch.Tensor) or not hasattr(value, "shape") or not value.size:
        return isinstance(value, _CALENDAR)
    return isinstance(np.asarray(value[:1] if value.shape else value).flat[0], _CALENDAR)


def elapsed(value: Any, since: Any, unit: np.timedelta64 | None = None) -> np.ndarray:
    """Dates or durations, counted in `unit` (days by default) from the earliest of `since`."""
    import pandas as pd

    def moments(each: Any) -> Any:
        cells = np.ravel(each)
        if isinstance(cells[0], DURATIONS):
            return pd.to_timedelta(cells)
        return pd.to_datetime(cells, utc=getattr(cells[0], "tzinfo", None) is not None)

    counts = (moments(value) - moments(since).min()) / (unit or np.timedelta64(1, "D"))
    return counts.to_numpy(copy=True).reshape(np.shape(value))


def as_times(value: Any, unit: np.timedelta64 | None = None) -> np.ndarray:
    """Times [T], or [T, B] with a column for each trajectory. Dates count from the earliest."""
    times = elapsed(value, value, unit) if is_dated(value) else as_numbers(value, "t")
    if times.ndim == 2 and times.shape[1] == 1:
        times = times[:, 0]
    if times.ndim not in (1, 2) or times.size == 0 or np.isnan(times).any():
        raise ValueError(f"t must have shape [T] and no missing value, got {list(times.shape)}")
    across = times.ndim == 2 and (np.diff(times, axis=1) > 0).all()
    if across and (times.shape[1] > len(times) or (np.diff(times, axis=0) <= 0).any()):
        raise ValueError(
            f"t of shape {list(times.shape)} seems to have a row for each trajectory. Time is "
            "the first axis of every array; transpose it, or pass a list of trajectories"
        )
    return times


def as_columns(value: Any, rows: int, argument: str) -> np.ndarray:
    """[rows, columns]. A single column may come without its axis."""
    array = as_numbers(value, argument)
    if array.ndim not in (1, 2) or len(array) != rows or array.size == 0:
        raise ValueError(
            f"{argument} must have shape [{rows}, columns], a row per time, got {list(array.shape)}"
        )
    return array.reshape(rows, -1)


def column_labels(table: Any) -> list[str] | None:
    """The names that a DataFrame or Series carries, unless they are just positions."""
    labels: list[Any]
    labels = list(table.columns) if hasattr(table, "columns") else [getattr(table, "name", None)]
    return labels if all(isinstance(label, str) for label in labels) else None


def by_name(table: Any, names: Sequence[Any], argument: str, *aliases: Sequence[str] | None) -> Any:
    """A DataFrame's columns, or a dict's or Series's entries, in the order of `names`.

    It may use one of the lists `aliases` instead. With none of those labels it is kept as it is.
    A list of such tables is matched one by one.
    """
    if isinstance(table, list | tuple) and table and hasattr(table[0], "keys"):
        return [by_name(each, names, argument, *aliases) for each in table]
    labels = list(table.keys()) if hasattr(table, "keys") else []
    wanted = max(names, *(each or () for each in aliases), (), key=lambda n: len({*n} & {*labels}))
    missing = [name for name in wanted if name not in labels]
    if len(missing) == len(wanted) and not isinstance(table, dict):
        return table
    if missing:
        raise ValueError(f"{argument} is labelled {labels}, and lacks {missing}")
    if isinstance(table, dict):
        return np.stack([as_numbers(table[name], argument) for name in wanted], axis=-1)
    return table[list(wanted)]


def in_row_order(table: Any, like: Any, argument: str, *, target: bool = False) -> Any:
    """A pandas object's rows in the order of `like`, if its index has all of that one's labels.

    An index 0, 1, 2, ... may label the rows or only count them, so against the same numbers in
    another order it is refused. That of `like` is trusted, except by a `target`: inputs are
    commonly renumbered when they are scaled.
    """
    if not (hasattr(table, "iloc") and hasattr(like, "iloc")):
        return table
    own, wanted = table.index, like.index
    if own.equals(wanted) or not wanted.isin(own).all():
        return table
    doubted = (own, wanted) if target else (own,)
    if not own.is_unique or any(np.array_equal(each, np.arange(len(like))) for each in doubted):
        raise ValueError(
            f"the index of {argument} is in another order than the other rows', so they could be "
            f"matched by label or by position: pass {argument}.loc[index].to_numpy() to match "
            f"them to that index, or {argument}.to_numpy()"
        )
    return table.reindex(wanted)


def filled(times: np.ndarray, cells: np.ndarray, run: np.ndarray | None = None) -> np.ndarray:
    """cells [N, C] with straight lines across their gaps, within each run [N].

    A run's first and last values are held outwards, and a column that is empty in it stays so.
    """
    rows, columns = np.nonzero(np.isnan(cells))
    if len(rows) == 0:
        return cells
    run = np.zeros(len(times)) if run is None else run
    index, known = np.arange(len(times))[:, None], ~np.isnan(cells)
    before = np.maximum.accumulate(np.where(known, index, 0))[rows, columns]
    after = np.minimum.accumulate(np.where(known, index, len(times) - 1)[::-1])[::-1][rows, columns]
    low, high = (
        np.where(run[at] == run[rows], cells[at, columns], np.nan) for at in (before, after)
    )
    span = np.where(np.isnan(high - low), 1.0, times[after] - times[before])
    line = low + (high - low) * ((times[rows] - times[before]) / span)
    result = cells.copy()
    result[rows, columns] = np.where(np.isnan(line), np.fmax(low, high), line)
    return result
