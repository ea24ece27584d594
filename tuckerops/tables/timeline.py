"""Each row's time, and which rows make one trajectory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tuckerops.messages import counted, listing
from tuckerops.tables.dates import SECONDS, packed_format
from tuckerops.tables.names import EXPERIMENT, TIME, is_named, without_unit
from tuckerops.tables.rows import SAMPLE_ROWS
from tuckerops.tables.table import Table
from tuckerops.tables.time_column import ADVICE, find_time, is_row_index
from tuckerops.tables.time_parts import (
    Moments,
    check_no_wrap,
    given_time,
    holds_clock,
    joined_time,
    time_parts,
)


@dataclass(frozen=True)
class Roles:
    """What the user says that the columns are for. The reader works out whatever is left out."""

    time: str | None = None
    step: float | None = None
    time_unit: str | None = None
    experiment: str | None = None
    long: str | None = None
    values: str | None = None
    states: Sequence[str] = ()
    inputs: Sequence[str] = ()
    ignore: Sequence[str] = ()


@dataclass(frozen=True)
class Timeline:
    """A table's times, and the rows of each trajectory in order of time.

    `columns` give the time; there are none if it is counted in steps. Dates count in `unit`.
    """

    columns: tuple[str, ...]
    experiment: str | None
    unit: str | None
    times: np.ndarray
    groups: list[np.ndarray]

    @property
    def time(self) -> str:
        return " + ".join(self.columns) or "t"


def find_experiment(table: Table, roles: Roles, names: Sequence[str]) -> str | None:
    if roles.experiment:
        return table.find(roles.experiment, "--experiment")
    return next((name for name in names if is_named(name, EXPERIMENT)), None)


def read_timeline(
    table: Table,
    roles: Roles,
    free: Sequence[str],
    variable: str | None = None,
    usual_unit: str | None = None,
) -> Timeline:
    """Looks for the time and the experiment among the `free` columns.

    Args:
        variable: in the long format, the column that says what each row measures.
        usual_unit: what dates are counted in, unless `roles` says.
    """
    experiment = find_experiment(table, roles, free)
    free = [name for name in free if name != experiment]
    keys = [name for name in (experiment, variable) if name]
    runs = _grouped(table, np.arange(len(table)), keys)
    columns, times, unit = _times(table, roles, free, runs, usual_unit)

    untimed = np.isnan(times)
    if untimed.all():
        raise table.error(f"no row has a time in {listing(map(repr, columns))}: {ADVICE}")
    if untimed.any():
        rows, line = counted(untimed.sum(), "row"), table.lines[untimed][0]
        table.note(f"left out {rows} with no time, from line {line}")
    timed = np.flatnonzero(~untimed)
    for name in keys:
        if len(blank := timed[pd.isna(table.labels(name)[timed])]):
            raise table.error(f"line {table.lines[blank[0]]} has no value for {name!r}")
    groups = _without_lone_rows(table, _grouped(table, timed, keys[: bool(experiment)]), experiment)
    groups = [rows[np.argsort(times[rows], kind="stable")] for rows in groups]
    timeline = Timeline(columns, experiment, unit, times, groups)
    others = [name for name in free if name not in columns]
    _check_repeats(table, timeline, _grouped(table, timed, keys), [] if experiment else others)
    return timeline


def _grouped(table: Table, rows: np.ndarray, keys: Sequence[str]) -> list[np.ndarray]:
    """The rows that share their labels in the key columns, in the file's order."""
    if not keys:
        return [rows]
    labels = pd.DataFrame({name: table.labels(name)[rows] for name in keys})
    codes = labels.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
    return np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])


def _without_lone_rows(
    table: Table, groups: list[np.ndarray], experiment: str | None
) -> list[np.ndarray]:
    if experiment is None:
        return groups
    alone = [repr(table.columns[experiment][rows[0]]) for rows in groups if len(rows) == 1]
    if len(alone) == len(groups):
        raise table.error(f"no two rows have the same {experiment!r}, so it names no trajectories")
    if alone:
        rows = counted(len(alone), "row")
        table.note(f"left out {rows}, each alone in its {experiment!r}: {listing(alone)}")
    return [rows for rows in groups if len(rows) > 1]


def _times(
    table: Table, roles: Roles, free: list[str], runs: list[np.ndarray], usual_unit: str | None
) -> tuple[tuple[str, ...], np.ndarray, str | None]:
    """The columns that give the time, each row's time, and its unit if that is known."""
    given = table.find_all([roles.time] if roles.time else [], "--time")
    if roles.step:
        if len(given) > 1 or (given and table.kind(given[0]) != "number"):
            raise table.error("with --step, --time must be one column that counts the steps")
        counts = table.numbers(given[0]) if given else _row_counts(table, runs)
        return tuple(given), roles.step * counts, roles.time_unit
    if len(given) > 1:
        moments = given_time(table, given)
    else:
        time = given[0] if given else find_time(table, free, runs)
        parts = time_parts(table, list(dict.fromkeys([time, *free])))
        joined = joined_time(table, time, parts, runs, bool(given))
        if joined is None and table.kind(time) == "number" and not table.holds_dates(time):
            if roles.time_unit:
                raise table.error(f"--time-unit is for dates, and {time!r} holds numbers")
            numbers = table.numbers(time)
            if not given:
                _check_order(table, time, numbers, parts, runs)
                check_no_wrap(table, time, numbers, parts, runs)
                _check_not_packed(table, time, numbers, runs[0])
            return (time,), numbers, None
        moments = joined or _dates(table, time, runs)
        # Beside a date, a number called "time" may be the time of day, as 830 or 8.5.
        for name in () if given or joined else free:
            if without_unit(name).lower() == "time" and table.kind(name) == "number":
                _check_order(table, name, table.numbers(name), parts, runs)
    unit = roles.time_unit or usual_unit or moments.unit
    seconds = moments.seconds - np.fmin.reduce(moments.seconds)
    return moments.columns, seconds / SECONDS[unit], unit


def _row_counts(table: Table, runs: list[np.ndarray]) -> np.ndarray:
    """Each row's place in its run. A row that may have been taken out would shift the rest."""
    whole, counts = table.whole, np.empty(len(table))
    places = np.searchsorted(whole.lines, table.lines)
    lines = table.lines - np.searchsorted(whole.remarks, table.lines)
    first = next(iter(table.columns))
    index = table.numbers(first) if is_row_index(table, first) else places
    spacing = np.diff(whole.lines).min(initial=2)
    for rows in runs:
        counts[rows] = np.arange(len(rows))
        if len(rows) < 2:
            continue
        steps, numbered = np.diff(places[rows]), np.diff(index[rows])
        doubts = {
            "a line is blank or left out": np.diff(lines[rows]) > spacing * steps,
            "rows are not chosen": (steps > steps.min()) & (len(table) < len(whole)),
            f"{first!r} jumps": numbered != np.median(numbered / steps) * steps,
        }
        for cause, doubtful in doubts.items():
            if doubtful.any():
                raise table.error(
                    f"{cause} before line {table.lines[rows[1:][doubtful][0]]}, so --step cannot "
                    "tell how much time passed there: keep one row for each step, with NA for a "
                    "missing reading, or name a column that counts the steps with --time"
                )
    return counts


def _dates(table: Table, name: str, runs: list[np.ndarray]) -> Moments:
    clock = holds_clock(table, name)
    if not table.holds_dates(name):
        cell = f"{table.columns[name][0]!r} on line {table.lines[0]}"
        if clock:
            raise table.error(
                f"column {name!r} could hold hours or minutes ({cell}): "
                "give --date-format '%H:%M' or '%M:%S'"
            )
        raise table.error(
            f"column {name!r} holds neither numbers nor dates ({cell}), so it cannot be the time: "
            "give --time, --step or --date-format"
        )
    seconds = np.array(table.seconds(name))
    if clock:
        for rows in runs:
            rows = rows[~np.isnan(seconds[rows])]
            seconds[rows] = _past_midnight(seconds[rows])
    return Moments((name,), seconds, "s" if clock else "day")


def _past_midnight(seconds: np.ndarray) -> np.ndarray:
    """Adds a day wherever the clock falls back, if that leaves only ordinary steps there."""
    steps, day = np.diff(seconds), SECONDS["day"]
    falls = steps < 0
    if falls.all() or (steps[falls] + day > min(3 * steps.max(), day / 2)).any():
        return seconds
    return seconds + day * np.cumsum(np.r_[False, falls]) if (steps > -day).all() else seconds


def _check_order(
    table: Table, time: str, times: np.ndarray, parts: dict[str, str], runs: list[np.ndarray]
) -> None:
    """Refuses a time that disagrees with the dates or years: it is only a part of the time."""
    for part in ("date", "year", "month", "day"):
        if parts.get(part, time) == time or table.kind(name := parts[part]) == "label":
            continue
        larger = table.seconds(name) if part == "date" else table.numbers(name)
        for rows in runs:
            rows = rows[~np.isnan(times[rows] + larger[rows])]
            cyclic = part in {"month", "day"} and (np.diff(larger[rows]) < 0).any()
            by_time = larger[rows[np.lexsort((larger[rows], times[rows]))]]
            if not cyclic and (np.diff(by_time) < 0).any():
                raise table.error(
                    f"{time!r} and {name!r} put the rows in different orders: give --experiment "
                    f"{name!r} if each {part} is a separate run, or --ignore the one that is not "
                    "the time; if they make the time together, join them in one column"
                )


def _check_not_packed(table: Table, time: str, times: np.ndarray, rows: np.ndarray) -> None:
    """As a number, the time from 0950 to 1000 is five times that from 0940 to 0950."""
    rows = rows[~np.isnan(times[rows])][:SAMPLE_ROWS]
    rows = rows[np.unique(times[rows], return_index=True)[1]]
    if date_format := packed_format(table.columns[time][rows].tolist(), times[rows]):
        raise table.error(
            f"{time!r} jumps as the digits of a date or a clock do: give their order, as in "
            f"--date-format '{date_format}', or --time {time!r} if it is a plain number"
        )


def _check_repeats(
    table: Table, timeline: Timeline, runs: list[np.ndarray], others: list[str]
) -> None:
    """Allows a few repeated times, as repeated measurements. Refuses what look like mixed runs."""
    times, time = timeline.times, timeline.time
    repeats = []
    for rows in runs:
        ordered = rows[np.argsort(times[rows], kind="stable")]
        again = np.flatnonzero(np.diff(times[ordered]) == 0)
        repeats += [table.lines[ordered[place : place + 2]] for place in again]
        restarts = np.flatnonzero(np.diff(times[rows]) < 0)
        many = len(again) >= 0.1 * len(rows)
        long_runs = len(restarts) > 0 and len(rows) >= 4 * (len(restarts) + 1)
        for name in others if many or long_runs else ():
            labels = table.columns[name][rows]
            distinct = len(set(zip(labels, times[rows], strict=True))) == len(rows)
            in_blocks = np.array_equal(np.flatnonzero(labels[1:] != labels[:-1]), restarts)
            if (many and distinct and 3 * len(set(labels)) <= len(rows)) or (
                long_runs and in_blocks
            ):
                raise table.error(_told_apart(time, name))
        if many and long_runs:
            raise table.error(
                f"{time!r} starts again on line {table.lines[rows[restarts[0] + 1]]}: if the file "
                "holds several experiments, name the column that tells them apart with "
                "--experiment; if it has a row for each variable, give --long; if not, sort it"
            )
    if repeats:
        table.note(
            f"a time is repeated in {counted(len(repeats), 'row')}, as on lines {repeats[0][0]} "
            f"and {repeats[0][1]}; they count as repeated measurements, unless --experiment "
            "tells them apart"
        )


def _told_apart(time: str, name: str) -> str:
    other = (
        "join the two in one column if they make the time together"
        if is_named(name, TIME)
        else f"--long {name!r} if it says which variable a row measures"
    )
    return (
        f"{time!r} repeats, and {name!r} tells the repeats apart: give --experiment {name!r} if "
        f"they are separate runs, {other}, or --ignore it if they measure one run"
    )
