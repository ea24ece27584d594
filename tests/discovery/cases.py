"""Noisy measurements of known systems, and comparison with their equations."""

import numpy as np
import sympy

import tuckerops as tk
from tests.training.systems import predator_prey, solved

T = np.linspace(0, 30, 200)


def noisy(clean, level, seed=0):
    noise = np.random.default_rng(seed).standard_normal(clean.shape)
    return clean + level * clean.std(axis=0) * noise


def pelts(level=0.02, t=T, start=(10, 5), seed=0):
    return noisy(solved(predator_prey, start, t), level, seed)


def true_coefficients(system, variables, degree):
    symbols = sympy.symbols(f"x:{variables}")
    return tk.Polynomial.from_sympy(system(*symbols), symbols).dense(degree)


def assert_finds(result, system, rtol):
    """Exactly the true terms, each coefficient within rtol."""
    truth = true_coefficients(system, result.polynomial.in_features, 5)
    found = result.polynomial.dense(5)
    np.testing.assert_allclose(found, truth, rtol=rtol, err_msg=str(result))
