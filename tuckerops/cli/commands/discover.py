"""tuckerops discover"""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np

import tuckerops as tk
from tuckerops.cli.console import note, progress, show, show_json
from tuckerops.cli.outputs import check_outputs, write_figure, write_text
from tuckerops.cli.reading import named_values, read_file
from tuckerops.messages import listing
from tuckerops.tables import Table
from tuckerops.tables.table import without_unit
from tuckerops.tables.timeline import Timeline, is_row_counter, is_time_name, read_timeline


@dataclass(frozen=True)
class Measurements:
    """One entry of `t`, `y` and `u` per trajectory. `states` and `inputs` map names to columns."""

    timeline: Timeline
    states: dict[str, str]
    inputs: dict[str, str]
    t: list[np.ndarray]
    y: list[np.ndarray]
    u: list[np.ndarray]


def run(options: Namespace) -> None:
    check_outputs(options, options.files)
    data = read_measurements(options)
    with progress("discover") as report:
        result = tk.discover(
            data.t,
            data.y,
            names=list(data.states),
            u=data.u if data.inputs else None,
            input_names=list(data.inputs) or None,
            progress=report,
            **_knowledge(options, list(data.states)),
        )
    result.time_unit = data.timeline.unit
    if options.json:
        show_json({**result.summary(), "data": _description(data)})
    else:
        show(*_heading(data), "", str(result))
    if options.out:
        tk.save(result, options.out)
    if options.python:
        write_text(options.python, result.to_python())
    if options.latex:
        write_text(options.latex, result.to_latex() + "\n")
    if options.plot:
        write_figure(options.plot, result.plot())


def read_measurements(options: Namespace) -> Measurements:
    """The first file settles the columns, and the others must have them too."""
    tables = [read_file(path, options) for path in options.files]
    first = tables[0]
    states, inputs, ignored = (
        first.find_all(getattr(options, option), f"--{option}")
        for option in ("states", "inputs", "ignore")
    )
    reserved = [*states, *inputs, *ignored]
    given = options.time, options.experiment, options.time_unit
    timelines = [read_timeline(table, *given, reserved) for table in tables]
    taken = [*reserved, *filter(None, [timelines[0].time, timelines[0].experiment])]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise ValueError(f"column {twice[0]!r} is given two roles")
    states = states or _default_states(first, [n for n in first.columns if n not in taken], tables)

    t, values = [], []
    for table, timeline in zip(tables, timelines, strict=True):
        if timeline.unit != timelines[0].unit:
            raise table.error(f"its times are not of the same kind as those of {first.path}")
        columns = table.require([*states, *inputs], f"to match {first.path}, it")
        numbers = np.column_stack([table.numbers(name) for name in columns])
        t += [timeline.times[rows] for rows in timeline.groups]
        values += [numbers[rows] for rows in timeline.groups]
    named = list(zip(_short_names([*states, *inputs]), [*states, *inputs], strict=True))
    count = len(states)
    y, u = [v[:, :count] for v in values], [v[:, count:] for v in values]
    return Measurements(timelines[0], dict(named[:count]), dict(named[count:]), t, y, u)


def _default_states(table: Table, names: list[str], tables: list[Table]) -> list[str]:
    states = []
    for name in names:
        if reason := _why_not_a_state(table, name, tables):
            note(f"left out column {name!r}: {reason}")
        else:
            states.append(name)
    if not states:
        raise table.error(
            f"no column of measurements beside the time; it has {listing(map(repr, table.columns))}"
        )
    return states


def _why_not_a_state(table: Table, name: str, tables: list[Table]) -> str | None:
    kind = table.kind(name)
    if kind != "number":
        return {"empty": "it is empty", "date": "it holds dates", "label": "it holds text"}[kind]
    if len({text for each in tables for text in each.columns.get(name, ()) if text}) == 1:
        return "it is constant"
    if is_row_counter(table, name) or is_time_name(name):
        return "it counts rows or time; list it in --states if it is a measurement"
    return None


def _short_names(columns: list[str]) -> list[str]:
    """Equations read better without units, where the names stay distinct."""
    short = [without_unit(name) for name in columns]
    return [s if short.count(s) == 1 else full for s, full in zip(short, columns, strict=True)]


def _knowledge(options: Namespace, states: list[str]) -> dict[str, Any]:
    plain = ("max_terms", "order", "weights", "interpolation")
    known = {name: getattr(options, name) for name in plain}
    known |= {"degree": options.degree or "auto", "t0": options.start_time}
    if options.start:
        names = states + [f"{name}'" for name in states] * (options.order - 1)
        given = named_values(options.start, names, "--start")
        known["y0"] = [given.get(name, np.nan) for name in names]
    if options.equation:
        known["equations"] = _equations(options.equation, states, options.order)
    return known


def _equations(texts: list[str], states: list[str], order: int) -> dict[str, str]:
    primes, equations = "'" * order, {}
    for text in texts:
        left, _, right = text.partition("=")
        name = left.strip().removesuffix(primes).strip("`")
        if name not in states or name in equations:
            raise ValueError(
                f"--equation must read NAME{primes} = ..., once for each NAME among "
                f"{listing(states)}; got {text!r}"
            )
        equations[name] = right.strip()
    return equations


def _description(data: Measurements) -> dict[str, Any]:
    return {
        "rows": sum(map(len, data.t)),
        "trajectories": len(data.t),
        "time": data.timeline.time,
        "time_unit": data.timeline.unit,
        "experiment": data.timeline.experiment,
        "states": data.states,
        "inputs": data.inputs,
    }


def _heading(data: Measurements) -> list[str]:
    timeline, runs = data.timeline, len(data.t)
    rows = f"{sum(map(len, data.t)):,}" + (f" in {runs} trajectories" if runs > 1 else "")
    unit = f" (unit: {timeline.unit}, from the first row)" if timeline.unit else ""
    lines = [f"Rows: {rows}", f"Time: {timeline.time}{unit}"]
    lines.append(f"States: {listing(data.states.values())}")
    return lines + [f"Inputs: {listing(data.inputs.values())}"] * bool(data.inputs)
