"""The generated CUDA source, through the real launcher, against the reference.

Each test runs on the emulator, and again on a real GPU where there is one.
"""

import math
import threading

import pytest
import torch

import tuckerops as tk
from tests.cuda.cases import (
    DOUBLE,
    PAPER,
    SHARED,
    SINGLE,
    SMALL,
    WIDE,
    check_model,
    random_weights,
    rotate,
)
from tests.cuda.devices import EMULATED
from tests.ops import hard_rows
from tests.ops.cases import assert_close, assert_matches_reference
from tuckerops import ops
from tuckerops.ops import Architecture
from tuckerops.ops.losses import (
    AdamState,
    Quadratic,
    Samples,
    Windows,
    adam_steps,
    loss_and_gradient,
)
from tuckerops.ops.methods import BLEW_UP, SOLVED

pytestmark = pytest.mark.usefixtures("gpu")


def flat_weights(architecture, dtype):
    return torch.cat([each.detach().flatten() for each in random_weights(architecture, dtype)])


def check_loss(architecture, weights, data, plan="contract"):
    with ops.plan(plan):
        found = loss_and_gradient(architecture, weights, data)
    with ops.plan("reference"):
        expected = loss_and_gradient(architecture, weights, data)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, slack=2)


# Each case names the part of the launch plan that it is there for.
@pytest.mark.parametrize(
    ("architecture", "dtype", "samples", "wants_input", "expected"),
    [
        (SMALL, SINGLE, 700, True, {"held": True, "parts": 1}),
        (PAPER, SINGLE, 300, False, {"held": True, "parts": 4}),
        (PAPER, SINGLE, 300, True, {"held": True, "parts": 4}),
        (Architecture.tucker(5, 3, 3, 6), DOUBLE, 77, True, {"held": False, "parts": 3}),
        (PAPER, SINGLE, 2100, True, {"held": False, "slots": 2, "parts": 1}),
        (Architecture.pinet(4, 3, 2, 13), SINGLE, 2050, True, {"held": False, "slots": 2}),
        (SHARED, DOUBLE, 130, True, {"held": False}),
        (Architecture.tucker(2, 5, 4, [3, 1, 2, 2], output_rank=2), SINGLE, 4200, True, {}),
        (WIDE, SINGLE, 70, True, {"held": False}),
        (Architecture.pinet(2, 1, 3, 2, variant="ccp"), DOUBLE, 33, True, {"held": True}),
        (Architecture.pinet(4, 2, 4, 7, variant="ncp"), DOUBLE, 31, True, {"held": False}),
        (Architecture.pinet(1, 8, 2, 9, variant="ncp_skip"), SINGLE, 65, False, {}),
        (Architecture.polynomial(4, 4, 4), SINGLE, 200, False, {"held": True, "parts": 4}),
        (Architecture.polynomial(6, 3, 3), DOUBLE, 50, True, {"held": False}),
        (Architecture.polynomial(2, 2, 0), SINGLE, 5, True, {}),
    ],
)
def test_models(gpu, extension, architecture, dtype, samples, wants_input, expected):
    launch = (dtype == DOUBLE, architecture.code, samples, EMULATED)
    plan = extension.describe("EvaluateBackward", *launch, wants_input=wants_input)
    assert {name: plan[name] for name in expected} == expected
    x = torch.randn(gpu * samples, architecture.in_features, dtype=dtype)
    check_model(architecture, x, frozen=() if wants_input else (0,))


def test_a_batch_of_several_launches(gpu, extension):
    architecture = Architecture.tucker(32, 8, 1, 2)
    launch = ("EvaluateBackward", True, architecture.code, 500, EMULATED)
    plan = extension.describe(*launch, wants_input=True)
    assert (plan["parts"], plan["launch_samples"]) == (8, 256)
    check_model(architecture, torch.randn(gpu * 256 + 45, 32, dtype=DOUBLE))


def test_the_input_gradient_of_a_loss_is_summed_over_the_outputs():
    model, x, y = tk.TuckerNet(4, 4, 4, 3), torch.randn(150, 4), torch.randn(150, 4)
    tk.mse_backward(model, x.requires_grad_(), y)
    with ops.plan("reference"):
        (expected,) = torch.autograd.grad((model(x) - y).square().mean(), x)
    assert_close(x.grad, expected, slack=2)


def test_batches_that_are_empty_ragged_or_larger_than_the_grid(gpu):
    for samples in (0, 1, 32, 129, gpu * 1500):
        check_model(SMALL, torch.randn(samples, 3))


@pytest.mark.parametrize("layout", ["transposed", "misaligned", "padded", "repeated"])
def test_strided_inputs(layout):
    x = {
        "transposed": torch.randn(4, 45).T,
        "misaligned": torch.randn(181)[1:].view(45, 4),
        "padded": torch.randn(45, 6)[:, :4],
        "repeated": torch.randn(4).expand(45, 4),
    }[layout]
    check_model(PAPER, x, frozen=(0,))


@pytest.mark.parametrize("frozen", [(1, 2), (1, 2, 3)], ids=["only a bias", "only the input"])
def test_frozen_weights(frozen):
    check_model(PAPER, torch.randn(140, 4), frozen=frozen)


@pytest.mark.parametrize("architecture", [SMALL, Architecture.pinet(3, 2, 3, 4)])
def test_expansion_with_samples_far_from_the_others(architecture):
    x = torch.randn(300, 3, dtype=DOUBLE)
    x[[1, 2]] *= 30
    check_model(architecture, x, "expand")


def test_an_expansion_that_fits_only_the_forward_pass(extension):
    architecture = Architecture.tucker(7, 1, 5, 1)
    launch = ("EvaluateBackward", True, architecture.code, 40, EMULATED)
    assert extension.describe(*launch, expanded=True) is None
    check_model(architecture, torch.randn(40, 7, dtype=DOUBLE), "expand")


def test_rows_beside_a_root_go_through_the_factors():
    model, root, mean = hard_rows.squared_distance_squared()
    x, _ = hard_rows.batch_around(root, mean, rows=1000, near=8)
    cotangent = torch.randn(1000, 1)
    found = hard_rows.values_and_slopes(model, x, cotangent, "expand")
    factored = hard_rows.values_and_slopes(model, x, cotangent, "reference")
    exact = hard_rows.values_and_slopes(model.double(), x.double(), cotangent, "reference")
    for results in zip(found, factored, exact, strict=True):
        hard_rows.assert_rows_are_accurate(*results)


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture.tucker(2, 1, 2, 2, output_rank=2),
        Architecture.pinet(1, 1, 2, 3, variant="ncp_skip"),
    ],
)
def test_coefficient_jacobian(architecture):
    weights = random_weights(architecture)
    with ops.plan("reference"):
        expected = ops.coefficient_jacobian(architecture, weights)
    assert_close(ops.coefficient_jacobian(architecture, weights), expected)


@pytest.mark.parametrize(
    ("architecture", "plan"), [(PAPER, "contract"), (PAPER, "expand"), (SHARED, "contract")]
)
def test_sample_loss(architecture, plan):
    inputs, outputs = architecture.in_features, architecture.out_features
    data = Samples(torch.randn(300, inputs), torch.randn(300, outputs), torch.rand(outputs))
    check_loss(architecture, flat_weights(architecture, SINGLE), data, plan)


@pytest.mark.parametrize("architecture", [SMALL, Architecture.pinet(3, 2, 3, 8)])
def test_window_loss(architecture):
    states, drives = architecture.out_features, architecture.in_features - architecture.out_features
    t = 0.1 * torch.rand(3, 40, dtype=DOUBLE).cumsum(0)
    inputs = torch.rand(2, 40, drives, 4) if drives else None
    data = Windows(torch.rand(3, 40, states), t, torch.rand(2, 40, 1), inputs, "rk4", 2)
    check_loss(architecture, flat_weights(architecture, SINGLE), data)


@pytest.mark.parametrize("architecture", [SMALL, Architecture.polynomial(4, 5, 4)])
def test_quadratic_loss(architecture):
    anchor, slope = torch.randn(2, architecture.out_features, architecture.monomials)
    root = torch.randn(architecture.monomials, architecture.monomials)
    data = Quadratic(anchor, slope, root @ root.T, torch.ones(()))
    check_loss(architecture, flat_weights(architecture, SINGLE), data)


@pytest.mark.parametrize("steps", [3, 4])
def test_adam(steps):
    weights = flat_weights(PAPER, SINGLE)
    data = Samples(torch.randn(90, 4), torch.randn(90, 4), torch.ones(4))

    def trained(plan):
        state = AdamState.start(weights, torch.ones_like(weights))
        with ops.plan(plan):
            losses = adam_steps(PAPER, state, data, torch.full((steps,), 0.01), 40)
        return losses, state.vectors, state.scalars

    torch.testing.assert_close(trained("contract"), trained("reference"), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("architecture", "dtype", "method", "plan"),
    [
        (SMALL, SINGLE, "rk4", "contract"),
        (SMALL, DOUBLE, "heun2", "expand"),
        (Architecture.tucker(4, 3, 3, 3), DOUBLE, "tsit5", "contract"),
    ],
)
def test_fixed_steps(architecture, dtype, method, plan):
    t = 0.1 * torch.rand(3, 35, dtype=DOUBLE).cumsum(0)
    inputs = torch.rand(2, 1, 1, 4, dtype=dtype) if architecture.in_features == 4 else None

    def solve(y0, *weights):
        return ops.runge_kutta(architecture, weights, y0, t, inputs=inputs, method=method)

    y0 = torch.randn(35, 3, dtype=dtype, requires_grad=True)
    assert_matches_reference(solve, [y0, *random_weights(architecture, dtype)], plan, slack=4)


@pytest.mark.parametrize(
    ("architecture", "method"), [(SMALL, "dopri5"), (Architecture.pinet(4, 3, 2, 3), "tsit5")]
)
def test_adaptive_steps(architecture, method):
    t = 0.2 * torch.rand(3, 35, dtype=DOUBLE).cumsum(0)
    inputs = torch.rand(2, 35, 1, 4, dtype=DOUBLE) if architecture.in_features == 4 else None
    options = {"inputs": inputs, "method": method, "rtol": 1e-9, "atol": 1e-9}

    def solve(y0, *weights):
        return ops.adaptive_solve(architecture, weights, y0, t, **options)[0]

    y0 = 0.5 * torch.randn(35, 3, dtype=DOUBLE)
    tensors = [y0.requires_grad_(), *random_weights(architecture)]
    assert_matches_reference(solve, tensors, "contract", slack=1e5)


@pytest.mark.parametrize("states", [1, 13], ids=["held", "staged"])
def test_a_long_solves_gradient_does_not_drift(states):
    # With y' = a + B y at zero, every step adds the same term, which is what drifts most.
    architecture = Architecture.polynomial(states, states, 1)
    coefficients = torch.zeros(states, 1 + states, requires_grad=True)
    y0, t = torch.full((1, states), 0.7), torch.tensor([0, 1.0])
    substeps = 30_000 if states == 1 else 3000
    y = ops.runge_kutta(architecture, [coefficients], y0, t, method="euler", substeps=substeps)
    (found,) = torch.autograd.grad(y[-1].sum(), coefficients)
    assert_close(found, torch.tensor([1] + [0.7] * states).expand_as(found), slack=0.25)


def test_more_steps_than_one_level_of_checkpoints():
    rate, sine, _ = rotate(10, rtol=1e-10, atol=1e-10)
    assert torch.autograd.grad(sine, rate)[0].item() == pytest.approx(10 * math.cos(10), rel=1e-7)


def test_a_blow_up_harms_neither_the_others_nor_the_gradient():
    square = torch.tensor([[0.0, 0, 1]], requires_grad=True)
    problem = (Architecture.polynomial(1, 1, 2), [square], torch.tensor([[1.0], [-1]]))
    y, status, _ = ops.adaptive_solve(*problem, torch.tensor([0, 0.5, 2]), rtol=1e-5)
    assert status.tolist() == [BLEW_UP, SOLVED]
    (gradient,) = torch.autograd.grad(y[2, 1, 0] + y[1, 0, 0], square)
    assert gradient[0, 2].item() == pytest.approx(2 / 9 + 2, rel=1e-3)


@pytest.mark.parametrize(("drives", "dtype"), [(0, SINGLE), (1, DOUBLE)])
def test_sensitivities(drives, dtype):
    (coefficients,) = random_weights(Architecture.polynomial(2 + drives, 2, 2), dtype)
    problem = (coefficients, 2, torch.randn(37, 2, dtype=dtype), torch.tensor([0, 0.1, 0.3]))
    inputs = torch.rand(2, 37, drives, 4, dtype=dtype) if drives else None
    for terms in (None, [], [11, 0, 4]):
        found = ops.sensitivities(*problem, terms=terms, inputs=inputs)
        with ops.plan("reference"):
            expected = ops.sensitivities(*problem, terms=terms, inputs=inputs)
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs)


def test_gradients_repeat_bit_for_bit_and_from_other_threads():
    weights = flat_weights(PAPER, SINGLE)
    data, found = Samples(torch.randn(900, 4), torch.randn(900, 4), torch.ones(4)), []
    threads = [
        threading.Thread(target=lambda: found.append(loss_and_gradient(PAPER, weights, data)[1]))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(found) == 3
    assert all(torch.equal(each, found[0]) for each in found)
