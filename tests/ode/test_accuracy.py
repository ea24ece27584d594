"""Against exact solutions."""

import math

import pytest
import torch
from torch.testing import assert_close

import tuckerops as tk
from tests.ode import systems
from tests.ode.systems import FIXED_ORDERS, TIGHT, U, X, grid, limit_cycle, limit_cycle_solution

ADAPTIVE = ["dopri5", "tsit5", "dop853"]


@pytest.mark.parametrize("method", ADAPTIVE)
@pytest.mark.parametrize("end", [8.0, -2.0])
@pytest.mark.parametrize("rtol", [1e-4, 1e-7, 1e-10])
def test_dense_output_follows_the_tolerance(method, end, rtol, device):
    y0, t = systems.inside_the_cycle(37, device), grid(0.5, end, 301, device)
    y = tk.odeint(limit_cycle(device=device), y0, t, method=method, rtol=rtol, atol=rtol / 100)
    assert rtol / 1000 < (y - limit_cycle_solution(y0, t)).abs().max() < 30 * rtol


@pytest.mark.parametrize(("method", "order"), FIXED_ORDERS.items())
@pytest.mark.parametrize("end", [1.0, -1.0])
def test_convergence_order_of_fixed_steps(method, order, end, device):
    model, y0 = limit_cycle(device=device), systems.inside_the_cycle(5, device)
    t = grid(0, end, 2, device)
    solves = [tk.odeint(model, y0, t, method=method, options={"substeps": n}) for n in (64, 128)]
    coarse, fine = [(y - limit_cycle_solution(y0, t)).norm().item() for y in solves]
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize(
    ("method", "order", "steps"), [("dopri5", 5, 100), ("tsit5", 5, 100), ("dop853", 8, 20)]
)
def test_convergence_order_of_adaptive_methods(method, order, steps):
    model, t = limit_cycle(), grid(0, 4, 2)
    y0, errors = torch.tensor([[0.3, 0.2]], dtype=torch.float64), []
    for substeps in (steps, 2 * steps):
        problem = (model.architecture, model.weights(), y0, t)
        y = tk.ops.runge_kutta(*problem, method=method, substeps=substeps)
        errors.append((y - limit_cycle_solution(y0, t)).norm().item())
    assert math.log2(errors[0] / errors[1]) > order - 0.3


@pytest.mark.parametrize("method", [*ADAPTIVE, "rk4"])
def test_gradients_match_those_of_the_exact_solution(method, device):
    y0, t = systems.inside_the_cycle(4, device).requires_grad_(), grid(0, 2, 201, device)
    y = tk.odeint(limit_cycle(device=device), y0, t, method=method, **TIGHT)
    ours, exact = [
        torch.autograd.grad(each.sin().sum(), y0) for each in (y, limit_cycle_solution(y0, t))
    ]
    assert_close(ours, exact, rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "options"), [("dopri5", None), ("tsit5", None), ("rk4", {"step_size": 0.005})]
)
def test_each_trajectory_has_its_own_grid_and_direction(method, options, device):
    y0 = systems.inside_the_cycle(6, device)
    spans = torch.rand(6, 9, dtype=torch.float64) * torch.tensor([1.0, -0.2]).repeat(3)[:, None]
    spans[2, 5:] = 0
    t = spans.cumsum(1).T.to(device)
    y = tk.odeint(limit_cycle(device=device), y0, t, method=method, options=options, **TIGHT)
    assert_close(y, limit_cycle_solution(y0, t), rtol=0, atol=1e-8)


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
@pytest.mark.parametrize(("interpolation", "order"), [("hold", 1), ("linear", 2), ("cubic", 4)])
def test_convergence_order_of_sampled_inputs(method, interpolation, order, device):
    model, errors = systems.field([U - X], [X, U], device=device), []
    amplitude = torch.tensor([[1.0], [-2.0]], dtype=torch.float64, device=device)
    for count in (101, 201):
        t = grid(0, 6, count, device)
        u = (amplitude * t.sin()).T[..., None]
        y = tk.odeint(model, -amplitude / 2, t, u=u, interpolation=interpolation, method=method)
        errors.append((y[..., 0].T - amplitude * (t.sin() - t.cos()) / 2).abs().max().item())
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("interpolation", ["hold", "linear", "cubic"])
def test_solving_backwards_retraces_a_driven_solve(interpolation):
    model, t = systems.field([U - X**3], [X, U]), grid(0, 1, 12)
    u, y0 = torch.randn(12, 1, dtype=torch.float64), torch.tensor([0.3], dtype=torch.float64)
    y = tk.odeint(model, y0, t, u=u, interpolation=interpolation, **TIGHT)
    back = tk.odeint(model, y[-1], t.flip(0), u=u.flip(0), interpolation=interpolation, **TIGHT)
    assert_close(back.flip(0), y, rtol=0, atol=1e-8)


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_times_and_inputs_have_gradients(method):
    model = systems.field([U * X - X**3], [X, U])
    t, u = grid(0, 0.6, 5).requires_grad_(), grid(-1, 2, 5).cos().requires_grad_()
    y0 = torch.tensor([0.7], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda y0, t, u: tk.odeint(model, y0, t, u=u, method=method, **TIGHT),
        (y0, t, u),
        eps=1e-4,
        fast_mode=True,
    )


@pytest.mark.parametrize("method", ADAPTIVE)
@pytest.mark.parametrize("start", [0.0, 1e9])
def test_float32_at_the_default_tolerances(method, start, device):
    y0, t = systems.inside_the_cycle(50, device), grid(start, start + 20, 40, device)
    y = tk.odeint(limit_cycle(device=device, dtype=torch.float32), y0.float(), t, method=method)
    assert y.dtype == torch.float32
    assert_close(y.double(), limit_cycle_solution(y0, t), rtol=0, atol=2e-5)


@pytest.mark.parametrize("plan", ["contract", "expand", "reference"])
@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_every_plan_solves_a_factorised_model(plan, method, device):
    model = tk.TuckerNet.from_polynomial(limit_cycle().polynomial(), device=device)
    y0, t = systems.inside_the_cycle(3, device), grid(0, 0.5, 21, device)
    with tk.plan(plan):
        y = tk.odeint(model, y0, t, method=method)
    assert_close(y, limit_cycle_solution(y0, t), rtol=0, atol=1e-6)
