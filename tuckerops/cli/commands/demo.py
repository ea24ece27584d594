"""tuckerops demo: learn the Rabinovich-Fabrikant equations from 600 points of one trajectory."""

import time
from argparse import Namespace
from typing import Any

import numpy as np
import sympy
import torch
import torchdiffeq

import tuckerops as tk
from tuckerops.cli.console import progress, show, show_json
from tuckerops.cli.outputs import check_outputs, write_figure
from tuckerops.cli.plots import attractor_figure

GAMMA, ALPHA = 0.87, 1.1
START = (1.0, 0.0, 0.5)
POINTS, TRAINING_END, PLOT_END = 600, 30.0, 90.0
NAMES, RATES = ("x", "y", "z"), ("x'", "y'", "z'")
NEGLIGIBLE = 1e-6
TOLERANCES: dict[str, Any] = {"method": "dopri5", "rtol": 1e-10, "atol": 1e-12}


def rates(x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
    return (
        y * (z - 1 + x**2) + GAMMA * x,
        x * (3 * z + 1 - x**2) + GAMMA * y,
        -2 * z * (ALPHA + x * y),
    )


def true_trajectory(t: torch.Tensor) -> torch.Tensor:
    def field(_: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        return state.new_tensor(rates(*state.tolist()))

    return torchdiffeq.odeint(field, t.new_tensor(START), t, **TOLERANCES)


def run(options: Namespace) -> None:
    check_outputs(options, [])
    symbols = sympy.symbols(NAMES)
    truth = tk.Polynomial.from_sympy(rates(*symbols), symbols, RATES)
    step = TRAINING_END / (POINTS - 1)
    t = step * torch.arange(round(PLOT_END / step) + 1, dtype=torch.float64)

    with progress("demo") as report, torch.random.fork_rng(devices=[]):
        report("integrating the true system")
        y = true_trajectory(t)
        report("training")
        torch.manual_seed(options.seed)
        model = tk.TuckerNet(3, 3, degree=3, rank=3, dtype=torch.float64)
        began = time.perf_counter()
        fit = tk.fit_ode(model, t[:POINTS], y[:POINTS])
        seconds = time.perf_counter() - began
        report("plotting")
        with torch.no_grad():
            free_run = tk.odeint(model, y[0], t, **TOLERANCES)
        figure = attractor_figure(t.numpy(), free_run.numpy(), NAMES, y.numpy(), TRAINING_END)
        figure.suptitle("Rabinovich–Fabrikant: the true system and the learned TuckerNet")
        write_figure(options.plot, figure)

    learned = model.polynomial().renamed(NAMES, RATES)
    if options.out:
        tk.save(model, options.out)
    summary = {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "seconds": seconds,
        "loss": fit.loss,
        "coefficient_error": np.abs(learned.dense(3) - truth.dense(3)).max(),
        "true": str(truth).splitlines(),
        "learned": learned.pruned(NEGLIGIBLE).to_text(9).splitlines(),
        "plot": str(options.plot),
    }
    (show_json if options.json else _show)(summary)


def _show(summary: dict[str, Any]) -> None:
    show(
        f"Trained a TuckerNet of degree 3 and rank 3 ({summary['parameters']} parameters) "
        f"in {summary['seconds']:.1f} s,",
        f"on {POINTS} points of the Rabinovich-Fabrikant system up to t = {TRAINING_END:g}.",
    )
    for true, learned in zip(summary["true"], summary["learned"], strict=True):
        show("", f"true     {true}", f"learned  {learned}")
    show(
        "",
        f"Largest coefficient error: {summary['coefficient_error']:.1e}, "
        f"counting the learned terms under {NEGLIGIBLE:g} that are not shown.",
        f"Both systems up to t = {PLOT_END:g}: {summary['plot']}",
    )
