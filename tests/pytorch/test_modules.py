"""The models and solves behave as other modules do."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close

from tests.pytorch import cases
from tests.pytorch.cases import CLOSE, build, points, reference, value_and_gradients


@pytest.mark.parametrize("name", [*cases.MODELS, *cases.SOLVES])
def test_autocast_keeps_float32(name, device):
    module, x = build(name, device, torch.float32), points(5, device=device, dtype=torch.bfloat16)
    with torch.autocast(device.type, torch.bfloat16):
        y, (_, *gradients) = value_and_gradients(module, x)
        by_reference = reference(module, x)
    expected, (_, *expected_gradients) = value_and_gradients(module, x.float())
    assert_close((y, gradients, by_reference), (expected, expected_gradients, expected))


@pytest.mark.parametrize("name", [*cases.MODELS, "rk4"])
def test_half_precision_weights(name, device):
    module, x = build(name, device, torch.bfloat16), points(5, device=device, dtype=torch.bfloat16)
    y, gradients = value_and_gradients(module, x)
    assert {each.dtype for each in (y, *gradients)} == {torch.bfloat16}
    assert_close(y.double(), module.double()(x.double()), rtol=0.05, atol=0.05)


def test_inference_mode(module, x):
    with torch.inference_mode():
        y = copy.deepcopy(module)(x.clone())
    assert not y.requires_grad
    assert_close(y, module(x))


@pytest.mark.parametrize("name", cases.CASES)
def test_the_meta_device(name):
    module, x = build(name), points(2, 4)
    shape = module(x).shape
    y, gradients = value_and_gradients(module.to("meta"), x.to("meta"))
    assert y.is_meta
    assert y.shape == shape
    assert [each.shape for each in gradients[1:]] == [each.shape for each in module.parameters()]


@pytest.mark.parametrize("name", cases.CASES)
def test_copies_and_saved_weights(name):
    module, x, file = build(name), points(4), io.BytesIO()
    torch.save(module.state_dict(), file)
    file.seek(0)
    with torch.device("meta"):
        loaded = cases.CASES[name]()
    loaded.load_state_dict(torch.load(file, weights_only=True), assign=True)
    copies, y = [loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module))], module(x)
    nn.init.zeros_(next(module.parameters()))
    assert all(torch.equal(each(x), y) for each in copies)


def test_each_parameter_may_be_the_only_one_trained(module, x):
    _, (for_x, *expected) = value_and_gradients(module, x)
    module.requires_grad_(False)
    assert not module(x).requires_grad
    assert_close(value_and_gradients(module, x)[1], [for_x])
    for weight, gradient in zip(module.parameters(), expected, strict=True):
        weight.requires_grad_(True)
        module(x).sin().sum().backward()
        assert_close(weight.grad, gradient)
        weight.requires_grad_(False)


@pytest.mark.parametrize("name", ["tucker", "rk4"])
@pytest.mark.parametrize("optimiser", ["SGD", "AdamW", "RMSprop", "Adafactor", "LBFGS"])
def test_optimisers(name, optimiser):
    def train(module):
        chosen = getattr(torch.optim, optimiser)(module.parameters(), lr=1e-3)

        def closure():
            chosen.zero_grad()
            loss = module(x).square().mean()
            loss.backward()
            return loss

        return [chosen.step(closure).item() for _ in range(2)], list(module.parameters())

    module, x = build(name), points(20)
    expected = reference(train, copy.deepcopy(module))
    losses, weights = train(module)
    assert losses[1] < losses[0]
    assert_close((losses, weights), expected, **CLOSE)


def test_parametrised_weights(x, device):
    solve = build("rk4", device)
    parametrizations.weight_norm(solve.model, "core")
    assert_close(value_and_gradients(solve, x), reference(value_and_gradients, solve, x))
