"""Experiments whose inputs are of different kinds."""

import numpy as np
import torch

import tuckerops as tk


def test_a_step_test_and_a_sweep_each_keep_their_own_interpolation(tmp_path):
    """y' = u - y from rest, with u a step at t = 2 and then sin(t)."""
    t = np.arange(60) / 4
    u = [(t >= 2).astype(float), np.sin(t)]
    y = [-np.expm1(-np.maximum(t - 2, 0)), (np.sin(t) - np.cos(t) + np.exp(-t)) / 2]
    model = tk.PolyNet(2, 1, 1, dtype=torch.float64)
    tk.fit_ode(model, [t, t], y, u=u)
    np.testing.assert_allclose(model.polynomial().coefficients, [[0, -1, 1]], atol=1e-4)

    tk.save(tk.discover([t, t], y, u=u), tmp_path / "lag.tk")
    result = tk.load(tmp_path / "lag.tk")
    for inputs, expected in zip(u, y, strict=True):
        np.testing.assert_allclose(result.simulate([0], t, inputs)[:, 0], expected, atol=1e-3)
