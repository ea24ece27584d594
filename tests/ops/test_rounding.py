"""No plan, long sum or long run may cost float32 its accuracy."""

import math

import pytest
import torch

from tests.ops.cases import (
    DTYPES,
    FUSED_PLANS,
    architectures,
    assert_close,
    assert_matches_reference,
    random_weights,
)
from tuckerops import ops
from tuckerops.ops import Architecture

MODELS = architectures(3, 2)
each_plan = pytest.mark.parametrize("plan", FUSED_PLANS)


@each_plan
def test_a_million_float32_samples_sum_accurately_and_repeatably(plan, device):
    architecture = MODELS["tucker"]
    x = torch.rand(1_000_000, 3, device=device)

    def gradients(dtype):
        torch.manual_seed(1)
        weights = [each.to(device, dtype) for each in random_weights(architecture)]
        with ops.plan(plan):
            y = ops.evaluate(architecture, weights, x.to(dtype))
        return torch.autograd.grad(y.sum(), weights)

    for first, again, exact in zip(*map(gradients, [torch.float32, *DTYPES]), strict=True):
        assert torch.equal(first, again)
        assert_close(first, exact)


@pytest.mark.parametrize("plan", ["auto", "expand"])
@pytest.mark.parametrize("spread", ["near", "two clusters", "outliers"])
def test_expansion_keeps_float32_accuracy_far_from_the_origin(plan, spread, device):
    architecture = Architecture.tucker(3, 3, 4, 3)
    core, factors, bias = (each.detach() for each in random_weights(architecture, device=device))
    factors = (factors * 16).round() / 16  # so that the factors themselves lose nothing
    weights = [
        each.float() for each in (core, factors, (bias * 16).round() / 16 - 1000 * factors.sum(2))
    ]
    x = 1000 + (torch.randn(50_000, 3, device=device) * 64).round() / 64
    if spread == "two clusters":
        x[::2] -= 2000
    if spread == "outliers":
        x[200:] -= 1000
    with ops.plan(plan):
        found = ops.evaluate(architecture, weights, x)
    with ops.plan("reference"):
        exact = ops.evaluate(architecture, [each.double() for each in weights], x.double())
    near = (x > 900).all(dim=1)
    assert_close(found[near], exact[near])
    assert_close(found, exact)


def well(centre, degree, dtype, device):
    """y = -z - zⁿ, where z = x - centre."""
    core = torch.zeros(1, *[2] * degree, dtype=dtype, device=device)
    core[(0,) * (degree + 1)] = core[(0, 0, *[1] * (degree - 1))] = -1
    factors, bias = core.new_tensor([[[1], [0]] * degree]), core.new_tensor([[-centre, 1] * degree])
    return Architecture.tucker(1, 1, degree, 2), [core, factors, bias]


def test_expansion_serves_ordinary_samples_and_solves(device):
    architecture, t = architectures(3, 3)["tucker"], torch.tensor([0, 0.3], device=device)
    weights = random_weights(architecture, torch.float32, device)
    x = torch.randn(200, 3, device=device)

    def results(plan):
        with ops.plan(plan):
            y = ops.evaluate(architecture, weights, x)
            end = ops.runge_kutta(architecture, weights, x, t)[1]
        return [y, end, *(torch.autograd.grad(each.sum(), weights[0])[0] for each in (y, end))]

    # An expansion that is refused gives the factors' result, bit for bit.
    for expanded, contracted in zip(results("expand"), results("contract"), strict=True):
        assert not torch.equal(expanded, contracted)
        assert_close(expanded, contracted)


def test_a_few_samples_near_a_multiple_root_keep_their_digits(device):
    architecture, weights = well(300, 3, torch.float32, device)
    x = 1000 * torch.randn(2000, 1, device=device)
    x[:300] = 301 + torch.rand(300, 1, device=device)
    with ops.plan("expand"):
        found = ops.evaluate(architecture, weights, x)
    z = x.double()[:300] - 300
    assert_close(found[:300], -z - z**3)


@pytest.mark.parametrize("core_size", [0, 1])
def test_gradients_do_not_cancel_where_the_outputs_would_hide_it(core_size, device):
    architecture, (core, *rest) = well(100, 4, torch.float32, device)
    core[0, 1, 1, 1, 1] = 1e9
    x = 100 + torch.randn(2000, 1, device=device)
    assert_matches_reference(
        lambda x, *weights: ops.evaluate(architecture, weights, x),
        [x, (core_size * core).requires_grad_(), *rest],
        "expand",
    )


@pytest.mark.parametrize(
    ("centre", "degree", "dtype"),
    [(300, 3, torch.float32), (30, 5, torch.float32), (1e5, 3, torch.float64)],
)
def test_a_solve_comes_to_rest_far_from_its_starts(centre, degree, dtype, device):
    architecture, weights = well(centre, degree, dtype, device)
    y0 = centre * (0.27 + 0.02 * torch.rand(64, 1, dtype=dtype, device=device))
    with ops.plan("expand"):
        y, status, _ = ops.adaptive_solve(architecture, weights, y0, y0.new_tensor([0, 20]))
    assert not status.any()
    torch.testing.assert_close(y[-1], torch.full_like(y0, centre), rtol=1e-6, atol=0)


@pytest.mark.parametrize(("batch", "steps"), [(8192, 1000), (1, 30_000)])
def test_gradients_of_long_solves_do_not_drift(batch, steps, device):
    coefficients = torch.tensor([[0.5, -0.3]], device=device, requires_grad=True)
    y0, t = torch.ones(batch, 1, device=device), torch.tensor([0, 1.0], device=device)
    y = ops.runge_kutta(Architecture.polynomial(1, 1, 1), [coefficients], y0, t, substeps=steps)
    (found,) = torch.autograd.grad(y[-1].mean(), coefficients)
    a, b = exact = torch.tensor([0.5, -0.3], dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(b.exp() + a / b * b.expm1(), exact)
    assert found[0].tolist() == pytest.approx(expected.tolist(), rel=1e-4)


def test_a_large_models_gradient_does_not_drift_over_many_samples():
    architecture = Architecture.polynomial(40, 16, 2)
    weights = random_weights(architecture, torch.float32)
    x = torch.rand(1, 40)
    found, once = (
        torch.autograd.grad(ops.evaluate(architecture, weights, each).mean(), weights)[0]
        for each in (x.expand(200_000, 40), x)
    )
    assert_close(found, once)


@pytest.mark.parametrize(("start", "width"), [(1000.1, 1e-3), (86400.3, 0.1), (1e6, 0.01)])
def test_a_short_pulse_after_a_long_step_is_integrated_whole(start, width, device):
    t = torch.tensor([0, start, start + width, start + 1], dtype=torch.float64, device=device)
    held = torch.zeros(3, 1, 1, 4, device=device)
    held[1, 0, 0, 0] = 1 / width
    weights, y0 = [held.new_tensor([[0, 0, 1]])], held.new_zeros(1, 1)
    y, _, _ = ops.adaptive_solve(Architecture.polynomial(2, 1, 1), weights, y0, t, inputs=held)
    assert math.isclose(y[-1], 1, rel_tol=1e-5)
