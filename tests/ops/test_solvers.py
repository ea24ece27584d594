import random

import pytest
import torch

from tests.ops.cases import (
    DTYPES,
    FUSED_PLANS,
    architectures,
    assert_close,
    assert_matches_reference,
    random_architecture,
    random_weights,
)
from tuckerops import ops
from tuckerops.ops import Architecture
from tuckerops.ops.methods import BAD_TIMES, BLEW_UP, METHODS, SOLVED, STIFF, TOO_MANY_STEPS

MODELS = architectures(2, 2)
ADAPTIVE = ["dopri5", "tsit5", "dop853"]
LINE = Architecture.polynomial(1, 1, 2)


def random_problem(draw, architecture, dtype, device, batch):
    """Starts, uneven times that may be shared or run backwards, and any inputs."""
    states, times = architecture.out_features, draw.randint(1, 5)
    y0 = 0.5 * torch.randn(batch, states, dtype=dtype, device=device)
    grids = draw.choice([(), (batch,)])
    t = draw.choice([-0.1, 0.1]) * torch.rand(times, *grids, dtype=torch.float64).cumsum(0) + 3
    shape = (times - 1, draw.choice([1, batch]), architecture.in_features - states, 4)
    inputs = 0.3 * torch.randn(shape, dtype=dtype, device=device) if shape[2] else None
    return y0.requires_grad_(), t, inputs


def random_ode(seed, device):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    states, drives, dtype = draw.randint(1, 4), draw.choice([0, 0, 1, 2]), draw.choice(DTYPES)
    architecture = random_architecture(draw, states + drives, states)
    y0, t, inputs = random_problem(
        draw, architecture, dtype, device, draw.choice([0, 1, 3, 17, 70])
    )
    plan = "contract" if drives else draw.choice(FUSED_PLANS)
    return (
        draw,
        architecture,
        [y0, *random_weights(architecture, dtype, device, 0.5)],
        t,
        inputs,
        plan,
    )


@pytest.mark.parametrize("seed", range(40))
def test_fixed_steps_match_the_reference(seed, device, instruction_set):
    draw, architecture, tensors, t, inputs, plan = random_ode(seed, device)
    options = {
        "inputs": inputs,
        "method": draw.choice(list(METHODS)),
        "substeps": draw.randint(1, 3),
    }

    def solve(y0, *weights):
        return ops.runge_kutta(architecture, weights, y0, t, **options)

    assert_matches_reference(solve, tensors, plan, slack=4)


@pytest.mark.parametrize("seed", range(20))
def test_adaptive_steps_match_the_reference(seed, device, instruction_set):
    draw, architecture, tensors, t, inputs, plan = random_ode(seed, device)
    single = tensors[0].dtype == torch.float32
    tolerance = 1e-7 if single else 1e-13
    options = {
        "inputs": inputs,
        "method": draw.choice(ADAPTIVE),
        "rtol": tolerance,
        "atol": tolerance,
    }

    def solve(y0, *weights):
        y, status, reached = ops.adaptive_solve(architecture, weights, y0, t, **options)
        assert (status == SOLVED).all()
        assert (reached.cpu() == t[-1]).all()
        return y

    assert_matches_reference(solve, tensors, plan, slack=4 if single else 1000)


@pytest.mark.parametrize("architecture", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("plan", FUSED_PLANS)
def test_the_adjoint_is_exact(architecture, plan, device):
    y0 = torch.randn(2, 2, dtype=torch.float64, device=device, requires_grad=True)
    t = torch.tensor([[0, 0.1, 0.15], [1, 0.9, 0.9]]).T

    def solve(y0, *weights):
        return ops.runge_kutta(architecture, weights, y0, t, substeps=2)

    tensors = [y0, *random_weights(architecture, device=device)]
    with ops.plan(plan):
        assert torch.autograd.gradcheck(solve, tensors)
        assert torch.autograd.gradgradcheck(solve, tensors, fast_mode=True)


@pytest.mark.parametrize("adaptive", [False, True])
def test_gradients_survive_more_steps_than_the_tape_holds(adaptive, device):
    # A rotation by the angle w t, whose derivative by w is known.
    rate = torch.tensor(1.0, dtype=torch.float64, device=device, requires_grad=True)
    weights = [rate * rate.new_tensor([[0, 0, -1], [0, 1, 0]])]
    problem = (Architecture.polynomial(2, 2, 1), weights, rate.new_tensor([[1, 0]]))
    t = rate.new_tensor([0, 700, 1000])
    if adaptive:
        y = ops.adaptive_solve(*problem, t, rtol=1e-12, atol=1e-12)[0]
    else:
        y = ops.runge_kutta(*problem, t, substeps=200_003)
    (gradient,) = torch.autograd.grad(y[:, 0, 1].sum(), rate)
    assert gradient.item() == pytest.approx(float((t * t.cos()).sum()), rel=1e-6)


@pytest.mark.parametrize("plan", ["contract", "reference"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_blow_up_harms_neither_the_others_nor_the_gradient(plan, dtype, device):
    square = torch.tensor([[0, 0, 1]], dtype=dtype, device=device, requires_grad=True)
    y0, t = square.new_tensor([[1], [-1]]), square.new_tensor([0, 0.5, 2])
    with ops.plan(plan):
        y, status, reached = ops.adaptive_solve(LINE, [square], y0, t, rtol=1e-6)
    assert status.tolist() == [BLEW_UP, SOLVED]
    assert reached.tolist() == pytest.approx([1, 2], abs=1e-4)
    exact = y.new_tensor([[1, -1], [2, -2 / 3], [torch.nan, -1 / 3]])
    torch.testing.assert_close(y[..., 0], exact, rtol=1e-4, atol=0, equal_nan=True)
    (gradient,) = torch.autograd.grad(y[2, 1, 0] + y[1, 0, 0], square)
    assert gradient[0, 2].item() == pytest.approx(2 / 9 + 2, rel=1e-3)


@pytest.mark.parametrize("plan", ["contract", "reference"])
def test_stiffness_and_the_step_limit_are_reported(plan, device):
    decay = torch.tensor([[1e9, -1e9, 0]], dtype=torch.float64, device=device)
    problem = (LINE, [decay], decay.new_zeros(1, 1), torch.tensor([0.0, 10]))
    with ops.plan(plan):
        assert ops.adaptive_solve(*problem)[1].item() == STIFF
        assert ops.adaptive_solve(*problem, max_steps=20)[1].item() == TOO_MANY_STEPS


@pytest.mark.parametrize("seed", range(12))
def test_sensitivities_match_the_reference(seed, device, instruction_set):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    states, degree, dtype = draw.randint(1, 4), seed % 4, draw.choice(DTYPES)
    architecture = Architecture.polynomial(states + draw.choice([0, 1]), states, degree)
    y0, t, inputs = random_problem(draw, architecture, dtype, device, draw.choice([1, 5, 45]))
    (coefficients,) = random_weights(architecture, dtype, device)
    terms = [None, [], [coefficients.numel() - 1, 0]][seed % 3]
    options = {
        "terms": terms,
        "inputs": inputs,
        "method": draw.choice(list(METHODS)),
        "substeps": 2,
    }
    with ops.plan("contract"):
        found = ops.sensitivities(coefficients, degree, y0, t, **options)
    with ops.plan("reference"):
        expected = ops.sensitivities(coefficients.double(), degree, y0.double(), t, **options)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("plan", ["contract", "reference"])
def test_bad_times_fail_only_their_own_trajectory(plan, device):
    decay = torch.tensor([[0, -1, 0]], dtype=torch.float64, device=device, requires_grad=True)
    t = decay.new_tensor([[0, 1, 2], [0, 2, 1], [0, torch.nan, 2], [0, 1, torch.inf], [0, 1, 0]]).T
    with ops.plan(plan):
        y, status, reached = ops.adaptive_solve(LINE, [decay], decay.new_ones(5, 1), t)
    assert status.tolist() == [SOLVED] + 4 * [BAD_TIMES]
    assert reached.tolist() == [2, 0, 0, 0, 0]
    assert y[1:, 1:].isnan().all()
    (gradient,) = torch.autograd.grad(y[-1].sum(), decay)
    assert gradient[0, 1].item() == pytest.approx(2 * torch.e**-2, rel=1e-6)
