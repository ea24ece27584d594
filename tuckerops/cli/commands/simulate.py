"""tuckerops simulate"""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import tuckerops as tk
from tuckerops.cli.console import note, show_json
from tuckerops.cli.outputs import check_outputs, write_figure, write_table
from tuckerops.cli.reading import column_roles, in_order, named_values, read_file
from tuckerops.discovery import Discovery
from tuckerops.messages import listing
from tuckerops.nn.base import PolynomialModule
from tuckerops.tables.trajectories import arrange, note_unused

DEFAULT_POINTS = 1001
MAX_VALUES = 50_000_000


class Run(NamedTuple):
    """Times [T], inputs [T, U] if any, what is known of the start, and any data [T, states]."""

    t: np.ndarray
    u: np.ndarray | None
    start: dict[str, float]
    measured: np.ndarray | None = None
    time_name: str = "t"


@dataclass(frozen=True)
class System:
    states: Sequence[str]
    inputs: Sequence[str]
    order: int
    solve: Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]
    fitted: Run | None = None
    time_unit: str | None = None


def run(options: Namespace) -> None:
    check_outputs(options, [options.model, options.data], table=True)
    system = _load_system(options.model)
    plan = _run_of_file(system, options) if options.data else _run_of_options(system, options)
    given = named_values(options.start, system.states, "--start") if options.start else {}
    if options.data and (unknown := [n for n in system.states if n not in plan.start | given]):
        raise ValueError(
            f"{options.data} does not give the start of {listing(map(repr, unknown))}: "
            "give it with --start, or begin later with --rows"
        )
    start = in_order(plan.start | given, system.states, "--start")
    times, firsts, positions = np.unique(plan.t, return_index=True, return_inverse=True)
    y = system.solve(start, times, None if plan.u is None else plan.u[firsts])[positions]

    errors = _errors(system.states, y, plan.measured)
    if options.out or not options.json:
        time = plan.time_name + "_" * (plan.time_name in system.states)
        write_table(options.out, {time: plan.t, **dict(zip(system.states, y.T, strict=True))})
    if options.json:
        show_json({"names": system.states, "t": plan.t, "y": y, "rmse": errors or None})
    elif errors:
        note("RMSE against the file: " + ", ".join(f"{n} {e:.4g}" for n, e in errors.items()))
    if options.plot:
        from tuckerops.cli.plots import run_figure

        figure = run_figure(plan.t, y, system.states, plan.measured, plan.time_name)
        write_figure(options.plot, figure)


def _load_system(path: Path) -> System:
    saved = tk.load(path)
    if isinstance(saved, Discovery):
        columns, fitted = (saved.state_names, saved.input_names), _fitted_run(saved)
        return System(*columns, saved.order, saved.simulate, fitted, saved.time_unit)
    if not isinstance(saved, tk.Polynomial | PolynomialModule):
        raise ValueError(f"{path} holds a {type(saved).__name__}, which is for `tuckerops predict`")
    if saved.in_features != saved.out_features:
        raise ValueError(
            f"{path} maps {saved.in_features} variables to {saved.out_features} outputs, "
            "so it is not one rate for each state"
        )
    model: PolynomialModule
    if isinstance(saved, tk.Polynomial):
        model, names = tk.PolyNet.from_polynomial(saved), list(saved.names)
    else:
        model, names = saved.double(), [f"x{j}" for j in range(saved.in_features)]

    @torch.no_grad()
    def solve(start: np.ndarray, t: np.ndarray, _: Any) -> np.ndarray:
        return tk.odeint(model, torch.tensor(start), torch.tensor(t)).numpy()

    return System(names, [], 1, solve)


def _fitted_run(saved: Discovery) -> Run:
    t, u = saved.times[0], saved.inputs[0]
    if saved.start_times[0] < t[0]:
        t, u = np.r_[saved.start_times[0], t], np.vstack([u[:1], u])
    start = dict(zip(saved.state_names, saved.starts[0], strict=True))
    return Run(t, u if saved.input_names else None, start)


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
