"""Tables 1 and 2: learning a random polynomial from its values on a grid."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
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
from tuckerops.ops.monomials import monomial_exponents

REPETITIONS = 10
ADAM_STEPS, PERCEPTRON_STEPS, BATCH = 20_000, 5000, 256
TEST_POINTS, TEST_EDGE = 10_000, 6.0

# (variables, degree) -> model -> the published training and test errors, where there are any.
PUBLISHED: dict[tuple[int, int], dict[str, tuple[str, str]]] = {
    (4, 4): {
        "PiNet-8": ("0.0153", "1.953"),
        "PiNet-12": ("0.0001", "0.0020"),
        "TuckerNet-2": ("22.53", "517.6"),
        "TuckerNet-3": ("0.0015", "0.1067"),
        "PolyNet": ("", ""),
        "MLP": ("6.864", "56,960"),
    },
    (4, 5): {
        "PiNet-8": ("989.0", "120,446"),
        "PiNet-12": ("9.677", "3,776"),
        "TuckerNet-2": ("16,504", "91,594"),
        "TuckerNet-3": ("4.030", "1,373.7"),
        "PolyNet": ("", ""),
        "MLP": ("", ""),
    },
    (5, 4): {
        "PiNet-10": ("212.9", "5,884"),
        "PiNet-15": ("0.493", "76.50"),
        "PiNet-20": ("0.004", "0.9939"),
        "PiNet-25": ("1e-7", "1e-6"),
        "TuckerNet-3": ("61.07", "2,925"),
        "TuckerNet-4": ("0.005", "0.12259"),
        "PolyNet": ("", ""),
        "MLP": ("", ""),
    },
}


@cache
def problem(d: int, degree: int) -> dict[str, tuple[Tensor, Tensor]]:
    """One target for all repetitions, as in the paper, which differ in the model's start."""
    rng, exponents = np.random.default_rng([d, degree]), monomial_exponents(d, degree)
    target = tk.Polynomial(exponents, rng.normal(size=(d, len(exponents))))
    grid = torch.cartesian_prod(*[torch.linspace(-4, 4, 10, dtype=torch.float64)] * d)
    test = torch.from_numpy(rng.uniform(-TEST_EDGE, TEST_EDGE, (TEST_POINTS, d)))
    return {"train": (grid, target(grid)), "test": (test, target(test))}


@torch.no_grad()
def errors(predict: Callable[[Tensor], Tensor], d: int, degree: int) -> dict[str, float]:
    sets = problem(d, degree).items()
    return {name: (predict(x) - y).square().mean().item() for name, (x, y) in sets}


def polynomial_run(name: str, d: int, degree: int, optimizer: str, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    adam = optimizer == "adam"
    dtype = torch.float32 if adam else torch.float64
    model = polynomial_model(name, d, degree, dtype)
    x, y = (each.to(dtype) for each in problem(d, degree)["train"])
    options = {"steps": ADAM_STEPS, "batch_size": BATCH} if adam else {}
    seconds = processor_seconds(
        lambda: tk.fit(model, x, y, optimizer=optimizer, seed=seed, **options)
    )
    return errors(model.double(), d, degree) | {"seconds": seconds, "size": parameter_count(model)}


def perceptron_run(d: int, degree: int, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    model = perceptron([d, 100, 100, 100, 100, d], torch.nn.ReLU)
    x, y = (each.float() for each in problem(d, degree)["train"])

    def predict(points: Tensor, spreads: tuple[Tensor, Tensor] = (x.std(), y.std())) -> Tensor:
        return model(points.float() / spreads[0]) * spreads[1]

    def loss() -> Tensor:
        batch = torch.randint(len(x), (BATCH,))
        return (predict(x[batch]) - y[batch]).square().mean()

    seconds = processor_seconds(lambda: train_perceptron(model, loss, PERCEPTRON_STEPS, 3e-3))
    return errors(predict, d, degree) | {"seconds": seconds, "size": parameter_count(model)}


def cells(runs: list[dict[str, Any]]) -> list[str]:
    train, test, seconds = (
        np.array([run[key] for run in runs]) for key in ("train", "test", "seconds")
    )
    # A spread says nothing of errors that are all rounding.
    spread = f" ± {number(train.std(ddof=1))}" if train.mean() > 1e-15 else ""
    return [number(train.mean()) + spread, number(test.mean()), f"{seconds.mean():.2g}"]


def row(results: Results, name: str, d: int, degree: int) -> list[str]:
    seeds = range(REPETITIONS)
    if name == "MLP":
        adam, default = [results.of(perceptron_run, d, degree, seed) for seed in seeds], []
    else:
        adam, default = (
            [results.of(polynomial_run, name, d, degree, optimizer, seed) for seed in seeds]
            for optimizer in ("adam", "auto")
        )
    ours = cells(adam) + (cells(default) if default else [""] * 3)
    return [name, f"{adam[0]['size']:,}", *PUBLISHED[d, degree][name], *ours]


def run(results: Results, figures: Path) -> dict[str, str]:
    header = ["Model", "Weights", "Paper: train", "test"]
    header += ["Adam: train", "test", "s", "Default: train", "test", "s"]
    return {
        f"d{d} n{degree}": table(header, [row(results, name, d, degree) for name in models])
        for (d, degree), models in PUBLISHED.items()
    }
