"""Remark 2.2: what it costs to turn a model into equations, beside SymPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import sympy
import torch

import tuckerops as tk
from benchmarks.paper.common import Results, number, polynomial_model, processor_seconds, table

# (model, variables, degree)
WITH_SYMPY = [
    ("TuckerNet-2", 3, 3),
    ("TuckerNet-3", 4, 4),
    ("TuckerNet-3", 4, 5),
    ("TuckerNet-4", 5, 4),
    ("PiNet-8", 4, 4),
    ("PiNet-12", 4, 4),
]
GROWTH = [(name, d, 4) for name in ("TuckerNet-4", "PiNet-16", "PiNet-64") for d in (4, 8, 16, 32)]


def symbolic(model: torch.nn.Module, x: np.ndarray, expand: Callable[[Any], Any]) -> np.ndarray:
    """The model's recursion on symbols, expanded after every layer, which keeps it small."""
    weights = [weight.detach().numpy().astype(object) for weight in model.weights()]
    expanded = np.vectorize(expand, otypes=[object])
    if isinstance(model, tk.TuckerNet):
        state, forms = weights[0], weights[1] @ x + weights[2]
        for form in reversed(np.split(forms, model.degree, axis=1)):
            state = expanded(state.reshape(len(state), -1, model.rank) @ form[:, :, None])
        return state.ravel()
    inputs, input_biases, output, output_bias, mixes, mix_biases = weights
    state = 0
    for form, mix, bias in zip(inputs @ x + input_biases, mixes, mix_biases, strict=True):
        state = expanded(mix @ expanded(form * (state + 1)) + bias)
    return expanded(output @ state + output_bias)


def seconds_of(work: Callable[[], Any]) -> float:
    """The least processor time of five calls, or of one that is slow."""
    first = processor_seconds(work)
    return first if first > 0.3 else min(processor_seconds(work) for _ in range(5))


def timing(name: str, d: int, degree: int, with_sympy: bool) -> dict[str, float]:
    torch.manual_seed(0)
    model = polynomial_model(name, d, degree, torch.float64)
    ours = model.polynomial()
    times = {"ours": seconds_of(model.polynomial), "monomials": len(ours.exponents)}
    if not with_sympy:
        return times
    symbols = sympy.symbols(f"x:{d}")
    generators = np.empty(d, dtype=object)
    generators[:] = sympy.ring(symbols, sympy.RR)[1:]
    ways = {"expand": (np.array(symbols), sympy.expand), "ring": (generators, lambda p: p)}
    for way, (x, expand) in ways.items():
        found = []

        def work(x: np.ndarray = x, expand: Any = expand, found: list[Any] = found) -> None:
            sympy.core.cache.clear_cache()
            found[:] = symbolic(model, x, expand)

        times[way] = seconds_of(work)
        theirs = tk.Polynomial.from_sympy([p.as_expr() for p in found], symbols)
        np.testing.assert_allclose(theirs.dense(degree), ours.coefficients, atol=1e-12)
    return times


def run(results: Results, figures: Path) -> dict[str, str]:
    def against(times: dict[str, float], way: str) -> str:
        return f"{number(1e3 * times[way])} ({number(times[way] / times['ours'])}x)"

    compared = []
    for case in WITH_SYMPY:
        times = results.of(timing, *case, True)
        compared.append(
            [*case, number(1e3 * times["ours"]), against(times, "expand"), against(times, "ring")]
        )
    growth: dict[str, list[str]] = {}
    for name, d, degree in GROWTH:
        milliseconds = 1e3 * results.of(timing, name, d, degree, False)["ours"]
        growth.setdefault(name, [name]).append(number(milliseconds))
    header = ["Model", "d", "n", "`polynomial()`, ms", "`sympy.expand`, ms", "`sympy.ring`, ms"]
    sizes = [f"d = {d}" for d in sorted({d for _, d, _ in GROWTH})]
    return {
        "recovery": table(header, compared),
        "growth": table(["Model", *sizes], growth.values()),
    }
