"""When low rank pays: a planted cubic system of 32 variables, from fewer samples than monomials."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tuckerops as tk
from benchmarks.paper.common import Results, number, processor_seconds, table
from tuckerops.factorise.features import monomial_values

VARIABLES, DEGREE, RANK = 32, 3, 2
SAMPLES = (250, 500, 1000, 2000)


@cache
def planted() -> tuple[tk.TuckerNet, Tensor, Tensor]:
    """A system with normal weights, unlike a new model's; then training and test states."""
    torch.manual_seed(0)
    system = tk.TuckerNet(VARIABLES, VARIABLES, DEGREE, RANK).requires_grad_(False)
    system.core.normal_()
    system.factors.normal_(std=VARIABLES**-0.5)
    system.factor_bias.normal_()
    return system, *torch.randn(2, max(SAMPLES), VARIABLES)


def relative_errors(found: Tensor, exact: Tensor) -> list[float]:
    return ((found - exact).norm(dim=1) / exact.norm(dim=1)).tolist()


def outcome(coefficients: Tensor, seconds: float) -> dict[str, Any]:
    system, _, test = planted()
    rates = coefficients @ monomial_values(test.double().T, DEGREE)
    return {"errors": relative_errors(rates, system(test).T), "seconds": seconds}


def tucker_run(samples: int) -> dict[str, Any]:
    system, x, _ = planted()
    torch.manual_seed(1)
    model, y = tk.TuckerNet(VARIABLES, VARIABLES, DEGREE, RANK), system(x[:samples])
    seconds = processor_seconds(lambda: tk.fit(model, x[:samples], y))
    return outcome(torch.from_numpy(model.polynomial().coefficients), seconds)


def dense_run(samples: int) -> dict[str, Any]:
    """The smallest coefficients that fit the samples exactly."""
    system, x, _ = planted()
    design, y = monomial_values(x[:samples].double().T, DEGREE), system(x[:samples]).double()
    return outcome((design @ torch.linalg.solve(design.T @ design, y)).T, 0.0)


def run(results: Results, figures: Path) -> dict[str, str]:
    rows = []
    for samples in SAMPLES:
        dense, tucker = results.of(dense_run, samples), results.of(tucker_run, samples)
        medians = [number(np.median(each["errors"])) for each in (dense, tucker)]
        recovered = sum(error < 1e-3 for error in tucker["errors"])
        rows.append(
            [f"{samples:,}", *medians, f"{recovered} of {VARIABLES}", f"{tucker['seconds']:.0f}"]
        )
    header = ["Samples", "Full polynomial", "TuckerNet-2", "Equations within 0.1%", "s"]
    return {"low rank": table(header, rows)}
