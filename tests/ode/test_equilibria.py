import pytest
import torch

import tuckerops as tk

RATES = [[-0.3, 2.0], [-2.0, -0.1]]


def spiral(centre, dtype, device):
    """y' = RATES (y - centre)."""
    model = tk.PolyNet(2, 2, 1, dtype=dtype, device=device)
    rates = torch.tensor(RATES, dtype=dtype)
    model.coefficients.data[:] = torch.cat([-centre * rates.sum(dim=1, keepdim=True), rates], dim=1)
    return model


@pytest.mark.parametrize("plan", ["contract", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("centre", "offset"), [(0, 0), (0, 1e-12), (1, 0), (1, 1e-9)])
def test_the_gradient_at_rest_is_the_equations(plan, dtype, centre, offset, device):
    y0 = torch.full((2,), centre + offset, dtype=dtype, device=device, requires_grad=True)
    with tk.plan(plan):
        y = tk.odeint(spiral(centre, dtype, device), y0, y0.new_tensor([0, 10]))
    (found,) = torch.autograd.grad(y[-1, 0], y0)
    exact = torch.linalg.matrix_exp(10 * torch.tensor(RATES, dtype=torch.float64))[0]
    assert found.tolist() == pytest.approx(exact.tolist(), abs=1e-5)


def test_a_very_long_rest_stays_within_the_step_limit(device):
    y0 = torch.zeros(2, device=device)
    y = tk.odeint(spiral(0, torch.float32, device), y0, y0.new_tensor([0, 1e12]))
    assert not y.any()
