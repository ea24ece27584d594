"""tuckerops simulate"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuckerops.cli.console import note, show_json
from tuckerops.cli.outputs import check_outputs, write_figure, write_table
from tuckerops.cli.reading import column_roles, in_order, named_values, read_file
from tuckerops.cli.systems import Run, System, load_system
from tuckerops.messages import listing
from tuckerops.tables.trajectories import arrange, note_unused

DEFAULT_POINTS = 1001
MAX_VALUES = 50_000_000


def run(options: Namespace) -> None:
    check_outputs(options, [options.model, options.data], table=True)
    system = load_system(options.model)
    asked = _run_of_file(system, options) if options.data else _run_of_options(system, options)
    given = named_values(options.start, system.states, "--start") if options.start else {}
    if options.data and (unknown := [n for n in system.states if n not in asked.start | given]):
        raise ValueError(
            f"{options.data} does not give the start of {listing(map(repr, unknown))}: "
            "give it with --start, or begin later with --rows"
        )
    start = in_order(asked.start | given, system.states, "--start")
    times, firsts, positions = np.unique(asked.t, return_index=True, return_inverse=True)
    y = system.solve(start, times, None if asked.u is None else asked.u[firsts])[positions]

    errors = _errors(system.states, y, asked.measured)
    if options.out or not options.json:
        time = asked.time_name + "_" * (asked.time_name in system.states)
        write_table(options.out, {time: asked.t, **dict(zip(system.states, y.T, strict=True))})
    if options.json:
        show_json({"names": system.states, "t": asked.t, "y": y, "rmse": errors or None})
    elif errors:
        note("RMSE against the file: " + ", ".join(f"{n} {e:.4g}" for n, e in errors.items()))
    if options.plot:
        from tuckerops.cli.plots import run_figure

        figure = run_figure(asked.t, y, system.states, asked.measured, asked.time_name)
        write_figure(options.plot, figure)


def _run_of_options(system: System, options: Namespace) -> Run:
    fitted = system.fitted
    if fitted is None and options.until is None:
        raise ValueError("give --start and --until, or --data: this file holds no fitted run")
    first, last = (fitted.t[0], fitted.t[-1]) if fitted else (0.0, 0.0)
    begin = first if options.start_time is None else options.start_time
    end = begin + (last - first) if options.until is None else options.until
    if not -np.inf < begin < end < np.inf:
        raise ValueError(f"--until must be finite and after the start time, {begin:g}; got {end:g}")
    points = options.points or DEFAULT_POINTS
    if points * len(system.states) > MAX_VALUES:
        raise ValueError(f"--points is limited to {MAX_VALUES // len(system.states):,}")
    t, start = np.linspace(begin, end, points), fitted.start if fitted else {}

    if options.inputs:
        return Run(t, _constant_inputs(system, options.inputs, points), start)
    if fitted is None or fitted.u is None:
        return Run(t, None, start)
    if (options.start_time, options.until, options.points) != (None, None, None):
        raise ValueError(
            f"the equations are driven by {listing(system.inputs)}: "
            "give constant --inputs, or a file of them with --data"
        )
    return fitted


def _constant_inputs(system: System, text: str, points: int) -> np.ndarray:
    if not system.inputs:
        raise ValueError("--inputs was given, but the equations have none")
    values = in_order(named_values(text, system.inputs, "--inputs"), system.inputs, "--inputs")
    return np.tile(values, (points, 1))


def _run_of_file(system: System, options: Namespace) -> Run:
    if (options.start_time, options.until, options.points) != (None, None, None):
        raise ValueError("--data gives the times: pick them with --rows, not --until or --points")
    if options.time_unit and system.time_unit not in {None, options.time_unit}:
        raise ValueError(f"the model counts time in {system.time_unit}: leave out --time-unit")
    table = read_file(options.data, options)
    # Here --inputs gives values, and the model says which columns it needs.
    roles = replace(
        column_roles(options),
        states=list(filter(None, map(table.lookup, system.states))),
        inputs=list(filter(None, map(table.lookup, system.inputs))),
    )
    table, timeline = arrange(table, roles, system.time_unit)
    inputs = [] if options.inputs else table.require(system.inputs, "the model")
    states = [table.lookup(name) for name in system.states]
    note_unused(table, timeline, [*states, *inputs])
    if timeline.unit and not (system.time_unit or options.time_unit):
        raise table.error(f"{timeline.time!r} holds dates: give the equations' --time-unit")
    if len(timeline.groups) > 1:
        raise table.error(f"it holds several runs: pick one with --where {timeline.experiment}=...")
    rows = timeline.groups[0]
    t, gap = timeline.times[rows], np.full(len(table), np.nan)
    measured = np.column_stack([table.numbers(n) if n else gap for n in states])[rows]
    u = np.column_stack([table.numbers(name) for name in inputs])[rows] if inputs else None
    if options.inputs:
        u = _constant_inputs(system, options.inputs, len(t))
    start = dict(zip(system.states, _first_state(t, measured, system.order), strict=True))
    return Run(t, u, {n: x for n, x in start.items() if np.isfinite(x)}, measured, timeline.time)


def _first_state(t: np.ndarray, measured: np.ndarray, order: int) -> np.ndarray:
    """The first row, with rates that were not measured taken from the first three rows."""
    if order == 1 or len(set(t[:3])) < 3:
        return measured[0]
    positions, rates = np.split(measured[:3], 2, axis=1)
    slopes = np.gradient(positions, t[:3], axis=0, edge_order=2)[0]
    return np.concatenate([positions[0], np.where(np.isnan(rates[0]), slopes, rates[0])])


def _errors(names: Sequence[str], y: np.ndarray, measured: np.ndarray | None) -> dict[str, float]:
    if measured is None:
        return {}
    squares = zip(names, (y - measured).T ** 2, strict=True)
    return {name: float(np.nanmean(s) ** 0.5) for name, s in squares if np.isfinite(s).any()}
