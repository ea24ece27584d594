"""Systems with known equations, integrated by SciPy."""

import numpy as np
import sympy
import torch
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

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


def true_coefficients(system, variables, degree):
    symbols = sympy.symbols(f"x:{variables}")
    return tk.Polynomial.from_sympy(system(*symbols), symbols).dense(degree)


def coefficient_error(model, system):
    truth = true_coefficients(system, model.in_features, model.degree)
    return np.abs(model.polynomial().coefficients - truth).max()


def most_likely(system, degree, t, y, noise, start):
    """The dense coefficients and their standard errors, by SciPy's least squares from the truth."""
    truth = true_coefficients(system, len(start), degree)
    model = tk.PolyNet(len(start), len(start), degree, dtype=torch.float64).requires_grad_(False)

    def residuals(point):
        coefficients, y0 = torch.tensor(point).split([truth.size, len(start)])
        model.coefficients.copy_(coefficients.view(truth.shape))
        path = tk.odeint(model, y0, t, method="rk4", options={"substeps": 4})
        return ((path.numpy() - y) / noise).ravel()

    found = least_squares(residuals, np.r_[truth.ravel(), start], x_scale="jac")
    errors = np.sqrt(np.linalg.inv(found.jac.T @ found.jac).diagonal())
    return (each[: truth.size].reshape(truth.shape) for each in (found.x, errors))
