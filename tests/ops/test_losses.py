import pytest
import torch

from tests.ops.cases import DTYPES, FUSED_PLANS, architectures, assert_close, random_weights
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

MODELS = architectures(3, 3)


def flat_weights(architecture, dtype, device):
    weights = random_weights(architecture, dtype, device)
    return torch.cat([weight.detach().flatten() for weight in weights])


def random_data(kind, architecture, like, count=75):
    def draw(*shape):
        return 0.5 * torch.randn(shape, dtype=like.dtype, device=like.device)

    states, drives = architecture.out_features, architecture.in_features - architecture.out_features
    if kind == "samples":
        return Samples(draw(count, architecture.in_features), draw(count, states), draw(states))
    if kind == "quadratic":
        root = draw(architecture.monomials, architecture.monomials)
        size = (states, architecture.monomials)
        return Quadratic(draw(*size), 0.1 * draw(*size), root @ root.T, 1 + draw() ** 2)
    t = 0.1 * torch.rand(4, count, dtype=torch.float64, device=like.device).cumsum(0)
    inputs = draw(3, count, drives, 4) if drives else None
    return Windows(draw(4, count, states), t, draw(3, count, 1), inputs, "rk4", 2)


@pytest.mark.parametrize("architecture", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("kind", ["samples", "windows", "quadratic"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_loss_and_gradient_match_the_reference(architecture, kind, dtype, device, instruction_set):
    weights = flat_weights(architecture, dtype, device)
    data = random_data(kind, architecture, weights)
    with ops.plan("reference"):
        expected = loss_and_gradient(architecture, weights, data)
    for plan in FUSED_PLANS:
        with ops.plan(plan):
            found = loss_and_gradient(architecture, weights, data)
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize("plan", [*FUSED_PLANS, "reference"])
def test_adam_is_torchs_adam(plan, device):
    architecture = MODELS["tucker"]
    weights = flat_weights(architecture, torch.float64, device)
    data = random_data("samples", architecture, weights)
    state = AdamState.start(weights, torch.ones_like(weights))
    with ops.plan(plan):
        found = [
            adam_steps(architecture, state, data, weights.new_full((5,), 0.3), 75) for _ in "ab"
        ]

    optimiser, seen = torch.optim.Adam([weights.requires_grad_()], lr=0.3), []
    for _ in range(10):
        optimiser.zero_grad()
        with ops.plan("reference"):
            y = ops.evaluate(architecture, architecture.unflatten(weights), data.x)
        loss = (data.scale * (y - data.y)).square().mean()
        loss.backward()
        seen.append((loss.item(), weights.detach().clone()))
        optimiser.step()
    assert torch.cat(found).tolist() == pytest.approx([loss for loss, _ in seen], rel=1e-8)
    torch.testing.assert_close(state.weights, weights.detach())
    torch.testing.assert_close(state.best_weights, min(seen, key=lambda each: each[0])[1])


@pytest.mark.parametrize("kind", ["samples", "windows", "quadratic"])
def test_minibatches_and_frozen_weights_match_the_reference(kind, device):
    architecture = Architecture.pinet(3, 2, 2, 3)
    weights = flat_weights(architecture, torch.float64, device)
    data = random_data(kind, architecture, weights)
    rate_scale = torch.arange(len(weights), device=device) % 3

    def trained(plan):
        state = AdamState.start(weights, rate_scale)
        with ops.plan(plan):
            losses = adam_steps(architecture, state, data, torch.linspace(0.01, 0.02, 5), 32, 4)
        return losses, state.vectors, state.scalars

    found = trained("contract")
    torch.testing.assert_close(found, trained("reference"))
    assert torch.equal(found[1][0, ::3], weights[::3])
