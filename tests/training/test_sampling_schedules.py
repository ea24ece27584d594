"""Records whose samples are few, or come in bursts or in many short runs."""

import numpy as np
import torch
from scipy.integrate import solve_ivp

import tuckerops as tk
from tuckerops.series.measurements import read_measurements
from tuckerops.series.nodes import build_series


def predator_prey(t, y):
    return np.array([1.1 * y[0] - 0.4 * y[0] * y[1], 0.1 * y[0] * y[1] - 0.4 * y[1]])


def solution(t, start):
    return solve_ivp(predator_prey, (0, t[-1]), start, t_eval=t, rtol=1e-8, atol=1e-8).y.T


def fitted(t, y):
    """The verdict, and the relative error of the rates."""
    model = tk.PolyNet(2, 2, 2, dtype=torch.float64)
    verdict, points = tk.fit_ode(model, t, y).verdict, y.reshape(-1, 2)
    rates = predator_prey(0, points.T).T
    errors = model(torch.from_numpy(points)).detach().numpy() - rates
    return verdict, np.linalg.norm(errors) / np.linalg.norm(rates)


def test_the_steps_between_triplicates_are_no_breaks():
    t = (0.4 * np.arange(75)[:, None] + [0, 0.001, 0.002]).ravel()
    y = solution(t, [10, 5]) + 0.05 * np.random.default_rng(0).normal(size=(len(t), 2))
    verdict, error = fitted(t, y)
    assert verdict == "fits"
    assert error < 0.02
    assert np.count_nonzero(tk.discover(t, y).polynomial.coefficients) == 4


def test_short_runs_with_unrelated_starts_stay_apart():
    t, starts = 0.1 * np.arange(4), np.random.default_rng(0).uniform(1, 10, (20, 2))
    y = np.vstack([solution(t, start) for start in starts])
    clock = (100 * np.arange(20)[:, None] + t).ravel()
    assert len(build_series(read_measurements(clock, y), "cubic").pieces) == 20


def test_noise_is_noticed_in_runs_too_short_to_smooth():
    rng, t = np.random.default_rng(0), 0.1 * np.arange(5)
    y = np.stack([solution(t, start) for start in rng.uniform(1, 10, (200, 2))], axis=1)
    verdict, error = fitted(t, y + 0.05 * rng.normal(size=y.shape))
    assert verdict == "fits"
    assert error < 0.02


def test_readings_that_any_model_could_meet_give_no_small_held_out_error():
    t = np.array([0, 0.2, 0.4])
    report = tk.fit_ode(tk.PolyNet(2, 2, 2, dtype=torch.float64), t, solution(t, [10, 5]))
    assert report.verdict == "does not fit"
    assert report.holdout_error.min() > 1
