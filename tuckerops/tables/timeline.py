"""From a table to time series: which column is time, and which rows belong together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuckerops.messages import listing
from tuckerops.tables.cells import label
from tuckerops.tables.dates import SECONDS, is_clock
from tuckerops.tables.table import Table, without_unit

# A capital T is left out: it is as often a temperature.
_TIME_NAME = re.compile(
    r"t|(?i:(?:time|date|zeit|temps|tiempo)(?:[ _]?(?:stamp|time|s|ms|sec|min|h|days?))?"
    r"|(?:year|month|week|day|hour|minute|second)s?)"
)
_EXPERIMENT_NAME = re.compile(r"(?i:(?:experiment|trial|run|trajectory|replicate)(?:[ _]?id)?)")


def is_time_name(name: str) -> bool:
    return _TIME_NAME.fullmatch(without_unit(name)) is not None


def is_row_counter(table: Table, name: str) -> bool:
    """Whether the column just counts the lines: 0, 1, 2, ... or 1, 2, 3, ..."""
    texts = table.columns[name]
    first = label(texts[0])
    return first in {"0", "1"} and all(
        label(text) == str(number) for number, text in enumerate(texts, int(first))
    )


@dataclass(frozen=True)
class Timeline:
    """A table's times, and the rows of each experiment in order of time."""

    time: str
    experiment: str | None
    unit: str | None
    times: np.ndarray
    groups: list[np.ndarray]


def read_timeline(
    table: Table,
    time: str | None = None,
    experiment: str | None = None,
    unit: str | None = None,
    reserved: Sequence[str] = (),
    usual_unit: str | None = None,
) -> Timeline:
    """`reserved` columns are neither time nor experiment. Dates are counted in `usual_unit`."""
    free = [name for name in table.columns if name not in reserved]
    chosen = time is not None
    if experiment:
        experiment = table.find(experiment, "--experiment")
    else:
        experiment = next((name for name in free if _EXPERIMENT_NAME.fullmatch(name)), None)
    time = _time_column(table, time, [name for name in free if name != experiment])
    times, unit = _times(table, time, unit, usual_unit)
    groups = _groups(table, times, experiment)
    if is_clock(table.columns[time][0]) and unit:
        for rows in groups:
            times[rows] = _past_midnight(times[rows], SECONDS["day"] / SECONDS[unit])
        times -= times[np.concatenate(groups)].min()
    if not chosen and not is_time_name(time) and unit is None:
        _check_looks_like_time(table, time, [times[rows] for rows in groups])
    if experiment is None:
        _check_one_experiment(table, time, free)
    groups = [_sorted_rows(table, time, times, rows) for rows in groups]
    return Timeline(time, experiment, unit, times, groups)


def _time_column(table: Table, wanted: str | None, names: list[str]) -> str:
    if wanted:
        return table.find(wanted, "--time")
    if not names:
        raise table.error("no column is left to be the time: give --time")
    named = [name for name in names if is_time_name(name)]
    # Beside "year" or "date", a column called "time" that never repeats is the finer clock.
    distinct = [name for name in named if len(set(table.columns[name])) == len(table)]
    # An exported row index stands before the time.
    indexed = len(names) > 2 and is_row_counter(table, names[0]) and _is_even(table, names[1])
    return (distinct or named or names[indexed:])[0]


def _is_even(table: Table, name: str) -> bool:
    """Whether the column holds dates, or numbers that rise in equal steps."""
    if (kind := table.kind(name)) != "number":
        return kind == "date"
    steps = np.diff(table.numbers(name))
    return len(steps) > 1 and bool(np.ptp(steps) < 1e-3 * steps.mean())


def _past_midnight(times: np.ndarray, day: float) -> np.ndarray:
    """Adds a day wherever the clock falls back, if that leaves only ordinary steps there."""
    steps = np.diff(times)
    falls = steps < 0
    if falls.all() or (steps[falls] + day > min(3 * steps.max(), day / 2)).any():
        return times
    return times + day * np.cumsum(np.r_[False, falls]) if (steps > -day).all() else times


def _times(
    table: Table, name: str, unit: str | None, usual_unit: str | None
) -> tuple[np.ndarray, str | None]:
    kind = table.kind(name)
    if kind == "number":
        if unit:
            raise table.error(f"--time-unit is for dates, and {name!r} holds numbers")
        return table.numbers(name), None
    if kind == "date" or (kind == "label" and table.format.date_format):
        seconds = table.seconds(name)
        unit = unit or usual_unit or ("s" if is_clock(table.columns[name][0]) else "day")
        return (seconds - np.nanmin(seconds)) / SECONDS[unit], unit
    raise table.error(
        f"column {name!r} holds neither numbers nor dates ({table.columns[name][0]!r} on line "
        f"{table.lines[0]}), so it cannot be the time: give --time, or --date-format"
    )


def _groups(table: Table, times: np.ndarray, experiment: str | None) -> list[np.ndarray]:
    untimed = np.isnan(times)
    if untimed.any():
        table.note(
            f"left out {untimed.sum()} row(s) with no time, from line {table.lines[untimed][0]}"
        )
    rows = np.flatnonzero(~untimed)
    if experiment is None:
        return [rows]
    groups: dict[str, list[int]] = {}
    for row, name in zip(rows.tolist(), table.labels(experiment)[rows], strict=True):
        if name is None:
            raise table.error(f"line {table.lines[row]} has no value for {experiment!r}")
        groups.setdefault(name, []).append(row)
    alone = [repr(name) for name, group in groups.items() if len(group) == 1]
    if len(alone) == len(groups):
        raise table.error(f"no two rows have the same {experiment!r}, so it names no trajectories")
    if alone:
        table.note(f"left out each {experiment!r} that has only one row: {listing(alone)}")
    return [np.array(group) for group in groups.values() if len(group) > 1]


def _check_looks_like_time(table: Table, name: str, series: list[np.ndarray]) -> None:
    """Sorting a table by one of its measurements would give nonsense with no warning."""
    for times in series:
        steps, gaps = np.diff(times), np.diff(np.unique(times))
        monotone = (steps >= 0).all() or (steps <= 0).all()
        if not monotone and np.ptp(gaps) > 0.2 * gaps.mean():
            raise table.error(
                f"the first column, {name!r}, is not in order, so it may not be the time: "
                "name the time column with --time"
            )


def _check_one_experiment(table: Table, time: str, names: list[str]) -> None:
    times = table.columns[time]
    if len(set(times)) > 0.9 * len(table):
        return
    for name in names:
        labels = table.columns[name]
        if 3 * len(set(labels)) <= len(table) == len(set(zip(labels, times, strict=True))):
            raise table.error(
                f"{time!r} repeats, and {name!r} tells the repeats apart: give --experiment "
                f"{name!r} if they are separate runs, or --ignore it if they measure one run"
            )


def _sorted_rows(table: Table, name: str, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    ordered = rows[np.argsort(times[rows], kind="stable")]
    repeats = np.flatnonzero(np.diff(times[ordered]) == 0)
    # A few repeats are repeated measurements. Many, out of order, are separate runs mixed up.
    restarts = np.flatnonzero(np.diff(times[rows]) < 0)
    if len(restarts) and _separate_runs(times[rows], restarts):
        line = table.lines[rows[restarts[0] + 1]]
        raise table.error(
            f"{name!r} starts again on line {line}: if the file holds several experiments, "
            "name the column that tells them apart with --experiment; if not, sort it"
        )
    if len(repeats):
        first, second = table.lines[ordered[repeats[0] : repeats[0] + 2]]
        table.note(
            f"{len(repeats)} row(s) repeat a time, as lines {first} and {second} do; "
            "they count as repeated measurements, unless --experiment tells them apart"
        )
    return ordered


def _separate_runs(times: np.ndarray, restarts: np.ndarray) -> bool:
    """Whether the rows are long rising runs that repeat each other's times."""
    return len(times) >= 4 * (len(restarts) + 1) and len(np.unique(times)) < 0.9 * len(times)
