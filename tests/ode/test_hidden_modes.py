"""Derivatives of solves whose solution does not excite every mode, against exact ones."""

import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import tuckerops as tk
from tests.ode.systems import U, X, Y, field, grid

F64 = torch.float64


def linear(matrix, **placement):
    """y' = matrix @ [1, y]."""
    model = tk.PolyNet(len(matrix), len(matrix), 1, **{"dtype": F64, **placement})
    model.coefficients.data[:] = matrix
    return model


def exact_solution(matrix, y0, t):
    generator = torch.cat([torch.zeros_like(matrix[:1]), matrix])
    return torch.matrix_exp(t[:, None, None] * generator)[:, 1:] @ torch.cat([y0.new_ones(1), y0])


def on_slow_modes(seed, fastest=300):
    """A system with slow modes and fast ones, which decay or ring, and a start without the fast."""
    torch.manual_seed(seed)
    slow, size = 1 + seed % 2, 4 + seed % 2
    rates = torch.zeros(size, size, dtype=F64)
    rates[:slow] = 2 * torch.rand(slow, size) - 1
    rates[:slow, :slow] = torch.diag(-0.05 - 0.15 * torch.rand(slow))
    first, second = (fastest / 10) ** torch.rand(2)
    damping = second * 0.001 ** torch.rand(())
    rates[slow, slow] = -first
    rates[-2:, -2:] = torch.tensor([[-damping, second], [-second, -damping]]) * (seed % 3 > 0)
    y0 = torch.zeros(size, dtype=F64)
    y0[:slow] = (0.5 + torch.rand(slow)) * 100 ** (2 * torch.rand(()) - 1) * (seed % 5 > 0)
    if seed % 4 == 3:
        basis = torch.eye(size, dtype=F64) + 0.2 * torch.randn(size, size, dtype=F64).clamp(-1, 1)
        rates, y0 = basis @ rates @ basis.inverse(), basis @ y0
    return torch.cat([torch.zeros(size, 1), rates], dim=1), y0


def assert_near(found, exact, tolerance=1e-4):
    for ours, theirs in zip(found, exact, strict=True):
        assert (ours.cpu() - theirs).abs().max() <= tolerance * theirs.abs().max()


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize(
    ("method", "dtype"),
    [("dop853", F64), *itertools.product(["dopri5", "tsit5"], [torch.float32, F64])],
)
def test_linear_systems_on_their_slow_modes(seed, method, dtype, device):
    matrix, y0 = (each.to(dtype).double().requires_grad_() for each in on_slow_modes(seed))
    model, t = linear(matrix, dtype=dtype, device=device), grid(0, 20, 3)
    start = y0.detach().to(device, dtype).requires_grad_()
    y, exact = tk.odeint(model, start, t, method=method), exact_solution(matrix, y0, t)
    for time in (1, 2):
        weights = torch.randn_like(y0)
        assert_near(
            torch.autograd.grad(y[time], [start, model.coefficients], weights.to(y), True),
            torch.autograd.grad(exact[time], [y0, matrix], weights, True),
        )


def by_reference(solve, y0):
    with tk.plan("reference"):
        return torch.autograd.functional.jacobian(solve, y0)


def by_dual_tensors(solve, y0):
    with torch.no_grad(), forward_ad.dual_level():
        duals = forward_ad.make_dual(y0.repeat(len(y0), 1), torch.eye(len(y0), dtype=F64))
        return forward_ad.unpack_dual(solve(duals)).tangent.T


ROUTES = {
    "reference": by_reference,
    "dual tensors": by_dual_tensors,
    "jacfwd": lambda solve, y0: func.jacfwd(solve)(y0),
    "jacrev of vmap": lambda solve, y0: func.jacrev(lambda y: func.vmap(solve)(y[None])[0])(y0),
    "create_graph": lambda solve, y0: torch.autograd.functional.jacobian(solve, y0, True),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_every_route_to_a_derivative(route):
    matrix = torch.tensor([[0, -0.2, 1], [0, 0, -6]], dtype=F64)
    model, y0 = linear(matrix), torch.tensor([3, 0], dtype=F64)
    found = route(lambda y0: tk.odeint(model, y0, [0, 6], rtol=1e-5)[-1], y0)
    assert_near([found], [torch.matrix_exp(6 * matrix[:, 1:])])


@pytest.mark.parametrize("plan", ["contract", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, F64])
@pytest.mark.parametrize(("centre", "offset"), [(0, 0), (0, 1e-12), (1, 1e-9), (1024, 0)])
def test_a_decayed_gradient_at_rest_keeps_its_digits(plan, dtype, centre, offset, device):
    rates = torch.tensor([[0, 1], [-4, -3]], dtype=F64)
    matrix = torch.cat([-centre * rates[:, :1], rates], dim=1)
    y0 = torch.tensor([centre + offset, 0], dtype=dtype, device=device, requires_grad=True)
    with tk.plan(plan):
        y = tk.odeint(linear(matrix, dtype=dtype, device=device), y0, [0, 8])
    assert_near(torch.autograd.grad(y[-1, 0], y0), [torch.matrix_exp(8 * rates)[0]])


@pytest.mark.parametrize("rate", [3, 10, 40, 200])
@pytest.mark.parametrize("driven", [False, True])
def test_weights_that_would_drive_an_empty_state(rate, driven, device):
    # The state y stays zero, but a weight on x³ or on the switching input would fill it.
    rates = [(U if driven else 0) - X / 2 - X**3 / 4 + Y, -rate * Y]
    model = field(rates, [X, Y, U][: 2 + driven], device=device)
    t, y0 = grid(0, 12, 25, device), torch.tensor([1.5, 0], dtype=F64, device=device)
    u = (t // 1.5 % 2)[:, None] if driven else None
    y = tk.odeint(model, y0, t, u=u)
    fine = tk.odeint(model, y0, t, u=u, method="rk4", options={"substeps": 2000})
    for entry in [(4, 1), (7, 1), (-1, 0)]:
        found, exact = (
            torch.autograd.grad(each[entry], model.coefficients, retain_graph=True)[0].cpu()
            for each in (y, fine)
        )
        assert_near([found], [exact])


@pytest.mark.parametrize("plan", ["contract", "expand"])
def test_a_factorised_model_at_a_steady_state(plan, device):
    equations = field([Y - X / 10, 10 * (1 - Y**2)], [X, Y]).polynomial()
    model = tk.TuckerNet.from_polynomial(equations, device=device)
    y0 = torch.tensor([[2, 1]], dtype=F64, device=device, requires_grad=True)
    with tk.plan(plan):
        y = tk.odeint(model, y0, [0, 15])
    exact = torch.matrix_exp(15 * torch.tensor([[-0.1, 1], [0, -20]], dtype=F64))
    assert_near(torch.autograd.grad(y[-1, 0, 0], y0), [exact[:1]])


def test_a_tiny_seed_grows_on_time(device):
    y0, t = torch.tensor([1e-12], dtype=F64, device=device), grid(0, 30, 2, device)
    y = tk.odeint(field([X * (1 - X)], [X], device=device), y0, t)
    assert y[-1].item() == pytest.approx(torch.sigmoid(t[-1] + y0.log()).item(), rel=1e-5)


def test_a_gradient_that_cannot_be_resolved_is_refused(device):
    model = linear(torch.tensor([[0, -1, 0], [0, 0, -1e9]]), device=device)
    y0 = torch.tensor([[1, 0], [2, 0]], dtype=F64, device=device, requires_grad=True)
    t = torch.tensor([[0, 0], [1e-8, 5]], dtype=F64)
    y = tk.odeint(model, y0, t)
    with pytest.raises(RuntimeError, match="gradient of trajectory 1 needs too many steps"):
        torch.autograd.grad(y.sum(), y0, retain_graph=True)
    assert torch.autograd.grad(y[:, 0].sum(), y0)[0].isfinite().all()
    y, _ = tk.odeint(model, y0, t, return_status=True)
    assert torch.autograd.grad(y.sum(), y0)[0].isnan().all(dim=1).tolist() == [False, True]
    y = tk.odeint(model, y0[1], [0, 5], options={"max_num_steps": 100})
    assert torch.autograd.grad(y.sum(), y0, create_graph=True)[0][1].isnan().all()


@pytest.mark.parametrize(
    "settings", [{}, {"method": "rk4"}, {"method": "rk4", "options": {"step_size": 0.01}}]
)
@pytest.mark.parametrize("driven", [False, True])
@pytest.mark.parametrize("times", [[1.0, 1], [1.0, 1, 1], [0, 0.01, 0.01, 0.02]])
def test_the_time_gradient_of_an_empty_interval_is_the_slope(settings, driven, times):
    model = field([(U if driven else 3) - 2 * X], [X, U][: 1 + driven])
    t = torch.tensor(times, dtype=F64, requires_grad=True)
    u = torch.full((len(t),), 3.0) if driven else None
    y = tk.odeint(model, torch.ones(1, dtype=F64), t, u=u, **settings)
    index = len(t) // 2
    expected = torch.zeros_like(t)
    expected[0], expected[index] = 2 * y[index].item() - 3, 3 - 2 * y[index].item()
    torch.testing.assert_close(torch.autograd.grad(y[index], t)[0], expected, rtol=0, atol=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, F64])
@pytest.mark.parametrize("factor", [1e-9, 1e5, 1e9])
def test_the_states_units_change_neither_the_gradient_nor_its_steps(dtype, factor, device):
    rates = torch.tensor([[-0.2, 1, 0], [0, -0.5, 6], [0, -6, -0.5]], dtype=F64)
    units = torch.tensor([factor, 1, 1 / factor], dtype=F64)
    matrix = torch.cat([torch.zeros(3, 1), units[:, None] * rates / units], dim=1)
    y0 = torch.tensor([factor, 0, 0], dtype=dtype, device=device, requires_grad=True)
    for plan in ("contract", "reference"):
        with tk.plan(plan):  # The reference's steps, which include the derivative's, are limited.
            model = linear(matrix, dtype=dtype, device=device)
            y = tk.odeint(model, y0, [0, 3], options={"max_num_steps": 400})
        (found,) = torch.autograd.grad(y[-1, 0], y0)
        assert_near([found.cpu() * units / factor], [torch.matrix_exp(3 * rates)[0]])
