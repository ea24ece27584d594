"""Systems with known equations, integrated by SciPy."""

import numpy as np
import sympy
from scipy.integrate import solve_ivp

import tuckerops as tk


def rabinovich_fabrikant(x, y, z):
    return [
        y * (z - 1 + x**2) + 0.87 * x,
        x * (3 * z + 1 - x**2) + 0.87 * y,
        -2 * z * (1.1 + x * y),
    ]


def lorenz(x, y, z):
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


def predator_prey(x, y):
    return [1.1 * x - 0.4 * x * y, 0.1 * x * y - 0.4 * y]


def duffing(x, v, force):
    return [v, -0.3 * v - x - 0.5 * x**3 + force]


def solved(system, start, t, *drives):
    def field(time, state):
        return system(*state, *(drive(time) for drive in drives))

    return solve_ivp(field, (t[0], t[-1]), start, "DOP853", t, rtol=1e-12, atol=1e-12).y.T


def coefficient_error(model, system):
    symbols = sympy.symbols(f"x:{model.in_features}")
    truth = tk.Polynomial.from_sympy(system(*symbols), symbols).dense(model.degree)
    return np.abs(model.polynomial().coefficients - truth).max()
