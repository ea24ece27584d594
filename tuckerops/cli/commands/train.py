"""tuckerops train: fit a polynomial network as the right-hand side of an ODE."""

from argparse import Namespace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import tuckerops as tk
from tuckerops.cli.console import note, progress, show, show_json
from tuckerops.cli.outputs import check_outputs, write_figure
from tuckerops.cli.reading import data_heading, data_summary, read_files
from tuckerops.cli.systems import free_run
from tuckerops.messages import listing
from tuckerops.nn import PolynomialModule
from tuckerops.series.arrays import filled
from tuckerops.series.measurements import Measurements, read_measurements
from tuckerops.storage.dynamics import Dynamics

DEGREES = (1, 2, 3)
# A TuckerNet of rank features + 1 can be any polynomial. Past this, its core grows too fast.
MAX_TUCKER_RANK = 8
# A higher degree must cut the held-out error to this share to be worth its parameters.
CLEARLY_BETTER = 0.8
MAX_SHOWN_MONOMIALS, NEGLIGIBLE_TERM = 60, 1e-3
MAX_PANELS = 12


class Trained(NamedTuple):
    model: PolynomialModule
    report: Any

    @property
    def error(self) -> float:
        return float(np.mean(np.square(self.report.holdout_error)) ** 0.5)


def run(options: Namespace) -> None:
    check_outputs(options, options.files)
    if options.rank and options.model == "poly":
        raise ValueError("--rank is for --model tucker or pinet: a PolyNet has no rank")
    file = read_files(options)
    inputs = file.u if file.inputs else None
    data = read_measurements(
        file.t, file.y, inputs, names=list(file.states), input_names=list(file.inputs) or None
    )
    arguments = {
        "t": file.t,
        "y": [pd.DataFrame(y, columns=data.names) for y in file.y],
        "u": [pd.DataFrame(u, columns=data.input_names) for u in inputs] if inputs else None,
        "interpolation": options.interpolation,
        "weights": options.weights,
        "steps": options.steps,
        "seed": options.seed,
    }
    tried = _train_degrees(data, arguments, options)
    best = _best(tried)
    starts, sizes = best.report.starts, np.nanmax(np.abs(data.values), axis=0)
    record = Dynamics(
        list(data.names),
        list(data.input_names),
        file.timeline.unit,
        best.report.interpolation,
        np.where(sizes > 0, sizes, 1.0),
        starts[0],
        data.split(data.times)[0],
        data.split(data.inputs)[0],
    )
    best.model.dynamics = record  # type: ignore[assignment]

    summary = _summary(best, tried, data)
    if options.out:
        tk.save(best.model, options.out)
    if options.json:
        show_json(summary | {"data": data_summary(file), "out": options.out and str(options.out)})
    else:
        show(*data_heading(file), *_lines(summary), "")
        show(f"Saved: {options.out}" if options.out else "Not saved: give --out to keep the model.")
    if options.plot:
        from tuckerops.discovery.plot import plot_free_runs

        title = f"Verdict: {best.report.verdict}"
        if len(data.names) > MAX_PANELS:
            title += f" (the first {MAX_PANELS} of {len(data.names)} states)"
        runs = data.split(data.times), data.split(data.values), data.split(data.inputs)
        solve, names = partial(free_run, best.model, record), data.names[:MAX_PANELS]
        figure = plot_free_runs(solve, names, title, *runs, starts, data.times[data.first])
        write_figure(options.plot, figure)


def _train_degrees(
    data: Measurements, arguments: dict[str, Any], options: Namespace
) -> list[Trained]:
    """The degree that was asked for, or ever higher ones until one fits."""
    tried: list[Trained] = []
    for degree in [options.degree] if options.degree else DEGREES:
        model = _new_model(data, degree, options)
        architecture = model.architecture
        unknowns = min(architecture.weight_count, architecture.monomials * model.out_features)
        if tried and unknowns > np.isfinite(data.values).sum() / 2:
            break
        try:
            report = _train(model, arguments)
        except ValueError as error:
            if not tried:
                raise
            note(f"could not train degree {degree}: {error}")
            break
        tried.append(Trained(model, report))
        if report.verdict == "fits":
            break
    return tried


def _train(model: PolynomialModule, arguments: dict[str, Any]) -> tk.FitReport:
    with progress(f"training degree {model.degree}") as tell:
        return tk.fit_ode(
            model, callback=lambda step, loss: tell(f"step {step:,}, loss {loss:.3g}"), **arguments
        )


def _best(tried: list[Trained]) -> Trained:
    if tried[-1].report.verdict == "fits":
        return tried[-1]
    useful = [each for each in tried if each.report.verdict != "does not fit"] or tried
    least = min(each.error for each in useful)
    return next((each for each in useful if CLEARLY_BETTER * each.error <= least), useful[0])


def _new_model(data: Measurements, degree: int, options: Namespace) -> PolynomialModule:
    states = len(data.names)
    features = states + len(data.input_names)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        if options.model == "poly":
            return tk.PolyNet(features, states, degree, dtype=torch.float64)
        if options.model == "pinet":
            rank = options.rank or degree * (features + 1)
            return tk.PiNet(features, states, degree, rank, dtype=torch.float64)
        rank = options.rank or min(features + 1, MAX_TUCKER_RANK)
        return tk.TuckerNet(features, states, degree, rank, dtype=torch.float64)


def _summary(best: Trained, tried: list[Trained], data: Measurements) -> dict[str, Any]:
    model, report = best
    return {
        "model": type(model).__name__,
        "degree": model.degree,
        "rank": None if isinstance(model, tk.PolyNet) else max(model.architecture.ranks),
        "parameters": model.architecture.weight_count,
        "verdict": report.verdict,
        "holdout_error": dict(zip(data.names, report.holdout_error.tolist(), strict=True)),
        "notes": report.notes,
        "interpolation": report.interpolation,
        "status": report.status,
        "steps": report.steps,
        "loss": report.loss,
        "tried": [
            {"degree": m.degree, "verdict": r.verdict, "holdout_error": r.holdout_error.max()}
            for m, r in tried
        ],
        "equations": _equations(model, data),
    }


def _equations(model: PolynomialModule, data: Measurements) -> list[str] | None:
    """The model multiplied out, where that is short enough to read."""
    if model.architecture.monomials > MAX_SHOWN_MONOMIALS:
        return None
    points = np.hstack([filled(data.times, data.values, data.trajectory), data.inputs])
    points = points[np.isfinite(points).all(axis=1)]
    rates = [f"{name}'" for name in data.names]
    polynomial = model.polynomial().renamed(data.names + data.input_names, rates)
    shown = polynomial.pruned(NEGLIGIBLE_TERM, points) if len(points) else polynomial
    return shown.to_text(6).splitlines()


def _lines(summary: dict[str, Any]) -> list[str]:
    errors = summary["holdout_error"]
    worst = max(errors, key=errors.get)
    rank = f" and rank {summary['rank']}" if summary["rank"] else ""
    lines = [
        f"Model: {summary['model']} of degree {summary['degree']}{rank}, "
        f"with {summary['parameters']:,} parameters"
    ]
    if summary["equations"]:
        hidden = f"Terms under {NEGLIGIBLE_TERM:.1%} of their rate are not shown."
        lines += ["", *summary["equations"], hidden]
    lines += [
        "",
        f"Verdict: {summary['verdict']}. Held-out free runs miss by up to "
        f"{100 * errors[worst]:.3g}% of a column's standard deviation, in {worst}.",
        *summary["notes"],
    ]
    if summary["status"] != "converged":
        lines.append(f"Training stopped after {summary['steps']:,} steps: {summary['status']}.")
    if len(tried := summary["tried"]) > 1:
        each = (f"{t['degree']} ({100 * t['holdout_error']:.3g}%)" for t in tried)
        lines.append(f"Degrees tried, with their held-out errors: {listing(each)}.")
    return lines
