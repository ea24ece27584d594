"""Figure 1: the Rabinovich-Fabrikant system, learned up to t = 30 and run freely to t = 90."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import sympy
import torch
from matplotlib.figure import Figure
from torch import Tensor

import tuckerops as tk
from benchmarks.paper.common import (
    Results,
    number,
    parameter_count,
    perceptron,
    polynomial_model,
    processor_seconds,
    table,
    train_perceptron,
)
from tuckerops.cli.commands.demo import PLOT_END, POINTS, TRAINING_END, rates, true_trajectory

MODELS = ("TuckerNet-2", "TuckerNet-3", "PiNet-2", "PiNet-8", "PolyNet")
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {"optimizer": "adam", "substeps": 1, "horizon": 1, "steps": 20_000},
    "default": {},
}
SEEDS = 5
VALID_ERROR = 0.1
STEP = TRAINING_END / (POINTS - 1)
TIMES = STEP * torch.arange(round(PLOT_END / STEP) + 1, dtype=torch.float64)


@cache
def truth() -> Tensor:
    return true_trajectory(TIMES)


def outcome(model: torch.nn.Module, free_run: Tensor, seconds: float) -> dict[str, Any]:
    spread = truth().var(dim=0).sum().sqrt()
    close = (free_run - truth()).norm(dim=1) <= VALID_ERROR * spread
    valid = TIMES[close.cumprod(0).sum() - 1].item()
    x = free_run[:, 0].tolist()
    return {"size": parameter_count(model), "valid": valid, "seconds": seconds, "x": x}


def polynomial_run(name: str, recipe: str, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    model, y = polynomial_model(name, 3, 3, torch.float64), truth()
    options = RECIPES[recipe] | {"seed": seed}
    seconds = processor_seconds(lambda: tk.fit_ode(model, TIMES[:POINTS], y[:POINTS], **options))
    with torch.no_grad():
        free_run = tk.ops.runge_kutta(
            model.architecture, model.weights(), y[:1], TIMES, substeps=64
        )
    symbols = sympy.symbols("x y z")
    exact = tk.Polynomial.from_sympy(rates(*symbols), symbols).dense(3)
    error = np.abs(model.polynomial().coefficients - exact).max()
    return outcome(model, free_run[:, 0], seconds) | {"error": error}


def runge_kutta_step(field: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
    first = field(y)
    second = field(y + STEP / 2 * first)
    third = field(y + STEP / 2 * second)
    return y + STEP / 6 * (first + 2 * (second + third) + field(y + STEP * third))


def perceptron_run(seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    model, y = perceptron([3, 100, 3], torch.nn.Tanh), truth()[:POINTS].float()

    def loss() -> Tensor:
        return ((runge_kutta_step(model, y[:-1]) - y[1:]) / STEP).square().mean()

    steps = RECIPES["paper"]["steps"]
    seconds = processor_seconds(lambda: train_perceptron(model, loss, steps, 1e-2))
    states = [y[0]]
    with torch.no_grad():
        for _ in TIMES[1:]:
            states.append(runge_kutta_step(model, states[-1]))
    return outcome(model, torch.stack(states), seconds)


def true_run() -> dict[str, Any]:
    return {"x": truth()[:, 0].tolist()}


def draw(
    runs: dict[tuple[str, str], list[dict[str, Any]]], true_x: list[float], path: Path
) -> None:
    names = [*MODELS, "MLP"]
    figure = Figure(figsize=(11, 9), layout="constrained")
    axes = figure.subplots(len(names), len(RECIPES), sharex=True, sharey=True)
    for (name, recipe), (first, *_) in runs.items():
        panel = axes[names.index(name), list(RECIPES).index(recipe)]
        panel.axvspan(0, TRAINING_END, color="0.93", label="training data")
        panel.plot(TIMES, true_x, color="0.55", linewidth=2, label="true x(t)")
        panel.plot(
            TIMES, first["x"], color="C3", linewidth=0.9, label="learned, run freely from t = 0"
        )
        title = f"{name}, {recipe} recipe: valid to t = {first['valid']:.0f}"
        panel.set_title(title, fontsize=10, loc="left")
    margin = 0.4 * np.ptp(true_x)
    axes[0, 0].set(xlim=(0, PLOT_END), ylim=(min(true_x) - margin, max(true_x) + margin))
    axes[-1, -1].axis("off")
    axes[-1, -1].legend(*axes[0, 0].get_legend_handles_labels(), loc="center", frameon=False)
    axes[-1, 0].set_xlabel("t")
    axes[-2, 1].tick_params(labelbottom=True)
    figure.savefig(path, dpi=100)


def row(name: str, recipe: str, runs: list[dict[str, Any]]) -> list[str]:
    def summary(key: str, show: Callable[[float], str]) -> str:
        values = [run[key] for run in runs if key in run]
        if not values:
            return ""
        least, middle, most = map(show, np.quantile(values, [0, 0.5, 1]))
        return middle if least == most else f"{middle} ({least} to {most})"

    seconds = f"{np.median([run['seconds'] for run in runs]):.2g}"
    errors, valid = summary("error", number), summary("valid", "{:.0f}".format)
    return [name, runs[0]["size"], recipe, errors, valid, seconds]


def run(results: Results, figures: Path) -> dict[str, str]:
    runs = {
        (name, recipe): [results.of(polynomial_run, name, recipe, seed) for seed in range(SEEDS)]
        for name in MODELS
        for recipe in RECIPES
    }
    runs["MLP", "paper"] = [results.of(perceptron_run, 0)]
    draw(runs, results.of(true_run)["x"], figures / "rabinovich-fabrikant.png")
    header = ["Model", "Weights", "Recipe", "Coefficient error", "Valid until t", "s"]
    return {"trajectories": table(header, [row(*key, each) for key, each in runs.items()])}
