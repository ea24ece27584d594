"""Textbook systems, written from their formulas, and seeded noisy records of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from scipy.integrate import solve_ivp

import tuckerops as tk


@dataclass(frozen=True)
class Form:
    """Equations in x, y, z and w, the true values of their parameters, and one experiment."""

    text: str  # right-hand sides, with semicolons between them
    parameters: dict[str, float]
    start: list[float]
    end: float
    fewest: int  # samples that still resolve the motion

    @property
    def equations(self) -> list[str]:
        return self.text.split("; ")

    @property
    def names(self) -> list[str]:
        return list("xyzw"[: len(self.start)])

    @cached_property
    def truth(self) -> tk.Polynomial:
        sides = [sympy.sympify(side).subs(self.parameters) for side in self.equations]
        return tk.Polynomial.from_sympy(sides, sympy.symbols(self.names))

    def solved(self, times: np.ndarray) -> np.ndarray:
        field = sympy.lambdify(["t", sympy.symbols(self.names)], self.truth.to_sympy())
        return solve_ivp(
            field, (0, times[-1]), self.start, "DOP853", times, rtol=1e-10, atol=1e-12
        ).y.T

    def record(self, rows: int, noise: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Even times, and readings with noise as a share of each column's standard deviation."""
        times = np.linspace(0, self.end, rows)
        clean = self.solved(times)
        errors = np.random.default_rng(seed).standard_normal(clean.shape)
        return times, clean + noise * clean.std(axis=0) * errors

    def has_the_terms_of(self, result: tk.Discovery) -> bool:
        return np.array_equal(result.polynomial.dense(5) != 0, self.truth.dense(5) != 0)


FORMS = {
    "decay": Form("-k*x", {"k": 0.8}, [5], 5, 8),
    "cooling": Form("k*(a - x)", {"k": 0.3, "a": 21}, [90], 12, 8),
    "dimerisation": Form("-k*x^2", {"k": 0.5}, [2], 6, 8),
    "logistic": Form("r*x*(1 - x/c)", {"r": 1.5, "c": 400}, [10], 8, 8),
    "chain": Form("-a*x; a*x - b*y", {"a": 1, "b": 0.4}, [10, 0], 8, 8),
    "epidemic": Form("-b*x*y; b*x*y - g*y", {"b": 0.9, "g": 0.25}, [0.98, 0.02], 22, 10),
    "spring": Form("y; -k*x - c*y", {"k": 3, "c": 0.3}, [1, 0], 9, 16),
    "predator and prey": Form(
        "a*x - b*x*y; c*x*y - d*y", {"a": 0.5, "b": 0.025, "c": 0.027, "d": 0.9}, [33, 5], 20, 20
    ),
    "van der Pol": Form("y; m*(1 - x^2)*y - k*x", {"m": 1.2, "k": 1}, [0.5, 0], 18, 40),
    "double well": Form("y; a*x - b*x^3 - c*y", {"a": 1, "b": 1, "c": 0.2}, [2, 0], 20, 40),
    "Brusselator": Form("a - (b + 1)*x + x^2*y; b*x - x^2*y", {"a": 1, "b": 2.6}, [1, 1], 20, 60),
    "Lorenz": Form(
        "s*(y - x); x*(r - z) - y; x*y - b*z", {"s": 10, "r": 28, "b": 8 / 3}, [-5, -3, 25], 10, 100
    ),
    "Roessler": Form(
        "-y - z; x + a*y; b + z*(x - c)", {"a": 0.2, "b": 0.2, "c": 5.7}, [4, -6, 0.1], 50, 120
    ),
    "Halvorsen": Form(
        "-a*x - b*(y + z) - y^2; -a*y - b*(z + x) - z^2; -a*z - b*(x + y) - x^2",
        {"a": 1.4, "b": 4},
        [-5, 0, 0],
        12,
        120,
    ),
    "Sprott B": Form("a*y*z; x - y; b - x*y", {"a": 1, "b": 1}, [0.5, 0.2, 0.1], 50, 100),
    "Lorenz-Stenflo": Form(
        "s*(y - x) + c*w; x*(r - z) - y; x*y - b*z; -x - s*w",
        {"s": 2, "r": 26, "b": 0.7, "c": 1.5},
        [1, 2, 20, -1],
        20,
        120,
    ),
}
