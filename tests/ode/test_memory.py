"""The adjoint's memory does not grow with the number of steps."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import tuckerops as tk
from tests.ode import systems
from tests.ode.systems import X, Y

PEAK_GROWTH = """
import resource, torch, tuckerops as tk
model = tk.PolyNet(2, 2, 1, dtype=torch.float64)
model.coefficients.data = torch.tensor([[0, 0, 1], [0, -1, 0]]).double()
y0 = torch.randn(16, 2, dtype=torch.float64)

def peak(scale):
    t = torch.tensor([0, 0.377, 1], dtype=torch.float64) * scale
    tk.odeint(model, y0, t, method="euler", options={"step_size": 1e-3}).sum().backward()
    tk.odeint(model, y0, t, rtol=1e-12, atol=1e-12).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

short = peak(1)
print((peak(1500.0005) - short) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux")
def test_peak_memory_of_a_long_solve():
    # Keeping the 1.5 million fixed steps would take 366 MiB, and the adaptive stages 190 MiB.
    run = subprocess.run([sys.executable, "-c", PEAK_GROWTH], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout) < 32


@pytest.mark.parametrize(
    "settings",
    [{"rtol": 1e-13, "atol": 1e-13}, {"method": "rk4", "options": {"substeps": 150_001}}],
)
def test_gradients_stay_right_when_steps_are_replayed(settings, device):
    model, t = systems.field([Y, -X], [X, Y], device=device), systems.grid(0, 400, 3, device)
    y0 = torch.randn(3, 2, dtype=torch.float64, device=device, requires_grad=True)
    matrix = model.coefficients[:, 1:]
    exact = torch.stack([y0 @ torch.matrix_exp(time * matrix).T for time in t])
    ours, expected = [
        systems.gradients(y, model, y0) for y in (tk.odeint(model, y0, t, **settings), exact)
    ]
    assert_close((ours[0][:, 1:], ours[1]), (expected[0][:, 1:], expected[1]), rtol=1e-7, atol=1e-7)
