"""Which work a fit gives to the CPU, and that torch's default device has no say in it."""

import numpy as np
import pytest
import torch

import tuckerops as tk
from tuckerops.training.session import Session

TIMES = np.linspace(0, 10, 60)
CIRCLE = np.column_stack([np.sin(TIMES), np.cos(TIMES)])


@pytest.mark.parametrize(
    ("width", "optimizer", "on_cpu"), [(2, "auto", True), (2, "adam", False), (40, "auto", False)]
)
def test_only_small_shooting_leaves_the_models_device(
    monkeypatch, device, width, optimizer, on_cpu
):
    moved, work_on_cpu = [], Session.work_on_cpu
    monkeypatch.setattr(Session, "work_on_cpu", lambda self: moved.append(work_on_cpu(self)))
    model = tk.PiNet(2, 2, 2, width, device=device)
    report = tk.fit_ode(model, TIMES, CIRCLE, optimizer=optimizer, steps=3)
    assert bool(moved) == on_cpu
    assert report.loss < report.initial_loss
    assert all(weight.device.type == device.type for weight in model.parameters())


def test_work_on_the_cpu_ignores_the_default_device():
    model = tk.TuckerNet(2, 2, 2, 2, dtype=torch.float64)
    with torch.device("meta"):
        assert tk.fit_ode(model, TIMES, CIRCLE).loss < 1e-12
        assert tk.discover(TIMES, CIRCLE, degree=1).verdict == "fits"
