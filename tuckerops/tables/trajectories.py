"""From tables to trajectories. Every column is used, or named in a note."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuckerops.messages import listing
from tuckerops.tables.cells import filled
from tuckerops.tables.long_format import find_variable, widened
from tuckerops.tables.names import TIME, is_named, without_unit
from tuckerops.tables.table import Table
from tuckerops.tables.time_column import is_row_index
from tuckerops.tables.time_parts import with_half_days
from tuckerops.tables.timeline import Roles, Timeline, read_timeline


@dataclass(frozen=True)
class Trajectories:
    """One entry of `t`, `y` and `u` per trajectory. `states` and `inputs` map names to columns."""

    timeline: Timeline
    states: dict[str, str]
    inputs: dict[str, str]
    t: list[np.ndarray]
    y: list[np.ndarray]
    u: list[np.ndarray]


def arrange(table: Table, roles: Roles, usual_unit: str | None = None) -> tuple[Table, Timeline]:
    """The table with a column for each variable, whatever its format, and its times."""
    table = with_half_days(table)
    states, inputs, ignored = map(table.find_present, (roles.states, roles.inputs, roles.ignore))
    free = [name for name in table.columns if name not in {*states, *inputs, *ignored}]
    # States that are columns already show that the table is not in the long format.
    variable = find_variable(table, roles, free) if roles.long or not states else None
    values = table.find_present([roles.values] if roles.values else [])
    candidates = [name for name in free if name != variable and name not in values]
    timeline = read_timeline(table, roles, candidates, variable, usual_unit)
    if variable is None:
        return table, timeline
    return widened(table, timeline, variable, roles, free)


def read_trajectories(tables: Sequence[Table], roles: Roles) -> Trajectories:
    """The first table settles the columns and the unit of time, and the others must match it."""
    first, timeline = arrange(tables[0], roles)
    arranged = [(first, timeline), *(arrange(table, roles, timeline.unit) for table in tables[1:])]
    states, inputs = (
        first.find_all(roles.states, "--states"),
        first.find_all(roles.inputs, "--inputs"),
    )
    # The long format may have used up a column that was to be ignored.
    ignore = [text for text in first.listed(roles.ignore) if not tables[0].find_present([text])]
    ignored = [*first.find_all(ignore, "--ignore"), *first.find_present(roles.ignore)]
    taken = [*states, *inputs, *dict.fromkeys(ignored), *_placing(timeline)]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise ValueError(f"column {twice[0]!r} is given two roles")
    judged = [] if states else [name for name in first.columns if name not in taken]
    states = states or _default_states(first, judged, [table for table, _ in arranged])

    t, values = [], []
    for table, own in arranged:
        if own.unit != timeline.unit:
            raise table.error(f"its times are not of the same kind as those of {first.path}")
        columns = table.require([*states, *inputs], f"to match {first.path}, it")
        note_unused(table, own, [*columns, *judged])
        numbers = np.column_stack([table.numbers(name) for name in columns])
        t += [own.times[rows] for rows in own.groups]
        values += [numbers[rows] for rows in own.groups]
    named = list(zip(_short_names([*states, *inputs]), [*states, *inputs], strict=True))
    count = len(states)
    y, u = [v[:, :count] for v in values], [v[:, count:] for v in values]
    return Trajectories(timeline, dict(named[:count]), dict(named[count:]), t, y, u)


def note_unused(table: Table, timeline: Timeline, used: Sequence[str | None]) -> None:
    unused = [name for name in table.columns if name not in {*used, *_placing(timeline)}]
    table.leave_out(unused, "not among the states or inputs")


def _placing(timeline: Timeline) -> list[str]:
    return [*timeline.columns, *filter(None, [timeline.experiment])]


def _default_states(table: Table, names: list[str], tables: list[Table]) -> list[str]:
    states = []
    for name in names:
        if reason := _why_not_a_state(table, name, tables):
            table.leave_out([name], reason)
        else:
            states.append(name)
    if not states:
        raise table.error(
            f"no column of measurements beside the time; it has {listing(map(repr, table.columns))}"
            "; if none of them is the time, give --step"
        )
    return states


def _why_not_a_state(table: Table, name: str, tables: list[Table]) -> str | None:
    kind = "date" if table.holds_dates(name) else table.kind(name)
    if kind != "number":
        return {"empty": "it is empty", "date": "it holds dates", "label": "it holds text"}[kind]
    if len({text for each in tables for text in filled(set(each.columns.get(name, ())))}) == 1:
        return "it is constant"
    if is_row_index(table, name) or is_named(name, TIME):
        return "it counts rows or time; list it in --states if it is a measurement"
    return None


def _short_names(columns: list[str]) -> list[str]:
    """Equations read better without units, where the names stay distinct."""
    short = [without_unit(name) for name in columns]
    return [s if short.count(s) == 1 else full for s, full in zip(short, columns, strict=True)]
