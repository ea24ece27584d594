"""A long solve is a series of launches, and waits only where it may.

A backward pass of several legs is too slow to emulate, so tests/native/cpu_test.cpp has those.
"""

import pytest
import torch
from torch.testing import assert_close

import tuckerops as tk
from tests.ode.systems import X, Y, field

F64 = torch.float64


@pytest.mark.parametrize("return_status", [False, True])
def test_fixed_steps_are_cut_into_legs(emulate, return_status):
    controls, model = emulate(), field([Y, -X], [X, Y])
    y0, t = torch.tensor([0, 1], dtype=F64), torch.tensor([0, 0.3, 0.7, 1], dtype=F64)
    options = {"substeps": 50_001}
    y = tk.odeint(model, y0, t, method="heun2", options=options, return_status=return_status)
    assert_close(y[0] if return_status else y, torch.stack([t.sin(), t.cos()], dim=1))
    assert (controls.launches, controls.waits) == (2, not return_status)


def test_sensitivities_are_cut_into_legs(emulate):
    controls, rate = emulate(), torch.tensor([[0, 0.5]], dtype=F64)
    problem = (rate, 1, torch.full((1, 1), 3.0, dtype=F64), torch.tensor([0, 2.0]))
    found = tk.ops.sensitivities(*problem, terms=[1], method="heun2", substeps=160_000)
    assert controls.launches == 2
    assert [each[1].item() / torch.e for each in found] == pytest.approx([3, 1, 6], rel=1e-9)


def test_a_status_is_returned_without_waiting(emulate):
    controls, y0 = emulate(), torch.ones(1, dtype=F64, requires_grad=True)
    y, _ = tk.odeint(field([X], [X]), y0, [0, 1], return_status=True)
    assert controls.launches == 1
    assert torch.autograd.grad(y[-1], y0)[0].item() == pytest.approx(torch.e)
    assert controls.waits == 0
