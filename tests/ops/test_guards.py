"""Bad arguments raise, both through the public ops and through the raw ones."""

import random
import threading

import pytest
import torch

from tests.ops.cases import architectures, random_weights
from tuckerops import ops
from tuckerops.ops import Architecture, plans
from tuckerops.ops.losses import Windows

RAW = torch.ops.tuckerops
REFUSAL = (ValueError, RuntimeError)  # torch chooses how a C++ exception arrives
TUCKER = Architecture.tucker(3, 3, 2, 2)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.ones(5, 4).double(), ValueError, "x must have 3 features"),
        (torch.ones(()).double(), ValueError, "x has too few dimensions"),
        (torch.ones(5, 3), TypeError, "x is torch.float32 but the weights are torch.float64"),
        (torch.ones(5, 3).long(), TypeError, "x is torch.int64"),
        (torch.ones(5, 3, device="meta").double(), ValueError, "x is on meta"),
        ([1.0, 2.0, 3.0], TypeError, "x must be a torch.Tensor"),
    ],
)
def test_a_bad_input_is_named(x, error, message):
    with pytest.raises(error, match=message):
        ops.evaluate(TUCKER, random_weights(TUCKER), x)


def test_a_bad_weight_is_named():
    core, factors, bias = random_weights(TUCKER)
    x = torch.ones(3).double()
    with pytest.raises(ValueError, match=r"factors must have shape \(3, 4, 3\)"):
        ops.tucker(x, core, factors.mT, bias)
    with pytest.raises(TypeError, match="factor_bias must have the dtype"):
        ops.tucker(x, core, factors, bias.float())
    with pytest.raises(ValueError, match="coefficients must have shape"):
        ops.polynomial(x, torch.ones(2, 11).double())
    with pytest.raises(ValueError, match="mix_weight must have shape"):
        ops.pinet(x, *random_weights(Architecture.pinet(3, 1, 2, 2, variant="ccp")))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Architecture.tucker(50, 50, 12, 20),
        lambda: Architecture.tucker(2, 2, 17, 1),
        lambda: Architecture.pinet(2, 2, 4, 60_000),
        lambda: Architecture.polynomial(100, 1, 6),
        lambda: ops.coefficients(Architecture.pinet(100, 1, 6, 2), []),
    ],
)
def test_sizes_past_the_limits_are_refused(make):
    with pytest.raises(ValueError, match=r"limit|between"):
        make()


def test_a_forced_plan_that_cannot_serve_raises():
    architecture = Architecture.pinet(100, 1, 6, 2)
    arguments = (architecture, random_weights(architecture), torch.ones(2, 100).double())
    assert ops.evaluate(*arguments).shape == (2, 1)
    with ops.plan("expand"), pytest.raises(REFUSAL, match="expansion is too large"):
        ops.evaluate(*arguments)
    with pytest.raises(ValueError, match="plan must be one of"), ops.plan("fastest"):
        pass


def test_a_plan_is_forced_in_its_own_thread_and_block_only():
    seen = []
    with ops.plan("reference"):
        thread = threading.Thread(target=lambda: seen.append(plans.forced.plan))
        thread.start()
        thread.join()
        seen.append(plans.forced.plan)
    assert [*seen, plans.forced.plan] == [plans.AUTO, plans.REFERENCE, plans.AUTO]


@pytest.mark.parametrize("plan", ["auto", "contract", "expand", "reference"])
def test_only_the_reference_plan_avoids_the_native_ops(plan):
    weights = random_weights(TUCKER)
    with torch.profiler.profile() as profile:
        with ops.plan(plan):
            y = ops.evaluate(TUCKER, weights, torch.ones(9, 3).double())
        y.sum().backward()
    native = {event.name for event in profile.events() if event.name.startswith("tuckerops::")}
    expected = {"tuckerops::evaluate", "tuckerops::evaluate_backward"}
    assert native == (set() if plan == "reference" else expected)


def raw_calls(architecture):
    """Each raw op as a function of its tensors, with tensors that it accepts."""
    weights = [weight.detach() for weight in random_weights(architecture)]
    flat, code = torch.cat([weight.flatten() for weight in weights]), architecture.code

    def small(*shape):
        return 0.1 * torch.rand(shape, dtype=torch.float64)

    solve = [small(5, 2), small(4, 5).cumsum(0), small(3, 5, 1, 4), *weights]
    windows = [solve[0], small(3, 5, 2), small(3, 5, 2), *solve[1:3]]
    return [
        (lambda *t: RAW.evaluate(t, code, 2), [small(5, 3), *weights]),
        (
            lambda g, *t: RAW.evaluate_backward(t, g, 255, code, 1),
            [small(5, 2), small(5, 3), *weights],
        ),
        (lambda *t: RAW.runge_kutta(t, code, 0, 3, 2), solve),
        (
            lambda g, *t: RAW.runge_kutta_backward(t, g, 255, code, 0, 3, 2),
            [small(4, 5, 2), *solve],
        ),
        (lambda *t: RAW.adaptive_solve(t, code, 0, 5, 1e-6, 1e-6, 99, False), solve),
        (lambda w, *t: RAW.loss_and_gradient(w, Windows.kind, t, code, 0, 3, 1), [flat, *windows]),
        (
            lambda v, s, *t: RAW.adam_steps(
                v, s, small(2), Windows.kind, t, code, 0, 3, 1, 2, 0, 0.9, 0.99, 1e-8
            ),
            [flat.repeat(5, 1), small(3), *windows],
        ),
    ]


@pytest.mark.parametrize("name", ["tucker-ranks", "pinet-v1", "polynomial"])
def test_raw_ops_refuse_every_inconsistent_tensor(name):
    spoilers = [
        lambda tensor: torch.cat([tensor, tensor, tensor], dim=-1),
        lambda tensor: tensor[..., :0],
        lambda tensor: tensor.float(),
        lambda tensor: tensor.long(),
    ]
    for call, tensors in raw_calls(architectures(3, 2)[name]):
        call(*tensors)
        with pytest.raises(REFUSAL):
            call(*tensors[:-1])
        for index, tensor in enumerate(tensors):
            for spoil in spoilers:
                with pytest.raises(REFUSAL):
                    call(*tensors[:index], spoil(tensor), *tensors[index + 1 :])


@pytest.mark.parametrize("seed", range(20))
def test_raw_ops_refuse_a_damaged_architecture(seed):
    draw = random.Random(seed)
    code = list(TUCKER.code)
    code[draw.randrange(len(code))] = draw.choice([-1, 70_000, 2**31, 2**62, -(2**63)])
    tensors = [torch.ones(2, 3).double(), *random_weights(TUCKER)]
    with torch.no_grad(), pytest.raises(REFUSAL, match="must be between"):
        RAW.evaluate(tensors, code, 0)


def test_a_result_too_large_for_memory_raises_torchs_error():
    with pytest.raises(torch.OutOfMemoryError):
        ops.polynomial(torch.zeros(1).expand(2**50, 1), torch.zeros(4, 2))
