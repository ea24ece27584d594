"""Files with one row for each reading, such as `time, species, count`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tuckerops.messages import counted, listing
from tuckerops.tables.cells import caseless, is_missing
from tuckerops.tables.names import PERHAPS_VARIABLE, TIME, VALUE, VARIABLE, is_named
from tuckerops.tables.table import Table
from tuckerops.tables.time_column import is_row_index
from tuckerops.tables.timeline import Roles, Timeline, find_experiment

MAX_CELLS = 50_000_000


def find_variable(table: Table, roles: Roles, free: Sequence[str]) -> str | None:
    """The column that says what each row measures, if the table is in the long format."""
    if roles.long:
        return table.find(roles.long, "--long")
    experiment = find_experiment(table, roles, free)
    runs = table.labels(experiment) if experiment else np.zeros(len(table))
    times = [table.columns[name] for name in free if is_named(name, TIME)]
    repeats = bool(times) and len(set(zip(runs, *times, strict=True))) < len(table)
    has_values = roles.values or (repeats and any(is_named(name, VALUE) for name in free))
    for name in free:
        named = is_named(name, VARIABLE) or (has_values and is_named(name, PERHAPS_VARIABLE))
        if named and name != experiment and table.kind(name) == "label":
            pairs = {pair for pair in zip(runs, table.labels(name), strict=True) if pair[1]}
            if len(pairs) > len(set(runs)):
                return name
    if roles.values:
        raise table.error("--values needs --long, the column that says what each row measures")
    return None


def widened(
    table: Table, timeline: Timeline, variable: str, roles: Roles, free: Sequence[str]
) -> tuple[Table, Timeline]:
    """The same readings with a column for each variable and a row for each time."""
    rows = np.concatenate(timeline.groups)
    run = np.repeat(np.arange(len(timeline.groups)), list(map(len, timeline.groups)))
    codes, names = _variables(
        table, variable, rows, list(zip(run, timeline.times[rows], strict=True))
    )
    keys = pd.DataFrame({"run": run, "time": timeline.times[rows], "variable": codes})
    # The second reading of a variable at one time goes in a second row.
    keys["repeat"] = keys.groupby(list(keys)).cumcount()
    places = keys.groupby(["run", "time", "repeat"]).ngroup().to_numpy()
    firsts = np.unique(places, return_index=True)[1]
    if len(firsts) * len(names) > MAX_CELLS:
        raise table.error(f"{variable!r} names {len(names):,} variables, which is too many")

    long, taken = table.take(rows), [*timeline.columns, timeline.experiment]
    others = [name for name in long.columns if name != variable]
    shared = {name: _shared(long.columns[name], places, len(firsts)) for name in others}
    unsaid = [name for name in free if name not in taken and name != variable]
    value = _value_column(long, roles, variable, unsaid, [n for n in others if shared[n] is None])
    columns = {
        n: long.columns[n][firsts] if n in taken else shared[n] for n in others if n != value
    }
    kept = {name: cells for name, cells in columns.items() if cells is not None}
    if clash := [name for name in names if name in kept]:
        raise table.error(f"{clash[0]!r} is both a column and a value of {variable!r}: rename one")
    table.note(
        f"read {value!r} as {counted(len(names), 'variable')}, which {variable!r} names: "
        f"{listing(names)}; give --experiment {variable!r} if they are separate runs"
    )
    if lost := [name for name in columns if name not in kept]:
        table.leave_out(lost, f"each {variable!r} has its own")

    lines = {}
    for code, name in enumerate(names):
        own = codes == code
        kept[name], lines[name] = np.full(len(firsts), "", object), long.lines[firsts]
        kept[name][places[own]] = long.columns[value][own]
        lines[name][places[own]] = long.lines[own]
    wide = replace(long, columns=kept, lines=long.lines[firsts], cell_lines=lines)
    groups = np.split(np.arange(len(firsts)), np.flatnonzero(np.diff(run[firsts])) + 1)
    return wide, replace(timeline, times=timeline.times[rows[firsts]], groups=groups)


def _variables(
    table: Table, variable: str, rows: np.ndarray, moments: list[tuple[int, float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's variable as a number, and their names in the file's order.

    `Hare` is `hare` mistyped, unless both are read at one moment, as `S` and `s` might be.
    """
    labels = table.labels(variable)[rows]
    spellings: dict[str, list[str]] = {}
    for name, _ in Counter(labels).most_common():
        spellings.setdefault(caseless(name), []).append(name)
    for usual, *others in spellings.values():
        for other in others:
            own = {moments[row] for row in np.flatnonzero(labels == other)}
            if own.isdisjoint(moments[row] for row in np.flatnonzero(labels == usual)):
                table.note(f"read {other!r} as {usual!r} in column {variable!r}")
                labels[labels == other] = usual
    names = pd.unique(labels[np.argsort(rows)])
    return pd.Index(names).get_indexer(labels), names


def _shared(cells: np.ndarray, places: np.ndarray, count: int) -> np.ndarray | None:
    """One cell for each place, if the rows that go there agree, as on the day's temperature."""
    known = np.array([not is_missing(text) for text in cells])
    merged = np.full(count, "", object)
    merged[places[known]] = cells[known]
    return merged if (merged[places[known]] == cells[known]).all() else None


def _value_column(
    table: Table, roles: Roles, variable: str, names: list[str], differing: list[str]
) -> str:
    if roles.values:
        return table.find(roles.values, "--values")
    numbers = [name for name in names if table.kind(name) == "number"]
    readings = [name for name in numbers if not is_row_index(table, name)] or numbers
    readings = [name for name in readings if name in differing] or readings
    readings = [name for name in readings if is_named(name, VALUE)] or readings
    if not readings:
        raise table.error(f"no column of numbers holds the readings of each {variable!r}")
    if len(readings) > 1:
        raise table.error(
            f"{variable!r} seems to say what each row measures, but the readings could be in "
            f"{listing(map(repr, readings))}: choose with --values, or give --experiment "
            f"{variable!r} if it tells separate runs apart"
        )
    return readings[0]
