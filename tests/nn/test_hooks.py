"""Whatever reads a model's weights sees those that a call would use."""

import copy
import pickle
import warnings

import pytest
import torch
from torch.nn import utils
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import tuckerops as tk


def own_hook(model, name):
    model.raw = model._parameters.pop(name)
    model.register_forward_pre_hook(
        lambda layer, args, kwargs: setattr(layer, name, layer.raw.tanh().to(args[0])),
        with_kwargs=True,
    )
    setattr(model, name, model.raw.tanh())


CHANGES = {
    "pruning": lambda model, name: prune.l1_unstructured(model, name, 0.5),
    "weight norm": utils.weight_norm,
    "spectral norm": utils.spectral_norm,
    "parametrisation": parametrizations.weight_norm,
    "own hook": own_hook,
}
LAYERS = {
    "TuckerNet": (lambda: tk.TuckerNet(2, 2, 2, 2), "factors", 1),
    "PiNet": (lambda: tk.PiNet(2, 2, 2, 3), "output_weight", 1),
    "PolyNet": (lambda: tk.PolyNet(2, 2, 2), "coefficients", 1),
    "Bilinear": (lambda: tk.Bilinear(2, 2, 3), "weight", 2),
    "Multilinear": (lambda: tk.Multilinear([2, 2], 3, 2), "core", 2),
}


def trained(kind, change):
    """A layer just after an optimiser's step and a change of dtype, and inputs for it."""
    make, name, count = LAYERS[kind]
    layer, inputs = make(), torch.randn(count, 8, 2)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        CHANGES[change](layer, name)
    layer(*inputs).square().mean().backward()
    torch.optim.SGD(layer.parameters(), 0.05).step()
    return layer.double().eval(), inputs.double()


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_saved_layer_is_the_one_that_a_call_uses(kind, change, tmp_path):
    layer, inputs = trained(kind, change)
    with torch.inference_mode():
        tk.save(layer, tmp_path / "layer.tk")
    loaded = tk.load(tmp_path / "layer.tk")
    assert_close(loaded(*inputs), layer(*inputs))
    assert all(weight.requires_grad for weight in loaded.parameters())


READERS = {
    "polynomial": lambda model, x: model.polynomial()(x),
    "weights": lambda model, x: tk.ops.evaluate(model.architecture, model.weights(), x),
    "copy": lambda model, x: copy.deepcopy(model)(x),
    "odeint": lambda model, x: tk.odeint(model, x, x.new_tensor([0, 1]), method="euler")[1] - x,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["TuckerNet", "PiNet", "PolyNet"])
def test_readers_agree_with_a_call(kind, change, reader):
    model, (x,) = trained(kind, change)
    assert_close(READERS[reader](model, x), model(x))


def test_a_pruned_model_can_be_pickled_and_trained_on():
    model, (x,) = trained("TuckerNet", "pruning")
    twin = pickle.loads(pickle.dumps(model))
    for each in (model, twin):
        each.zero_grad()
        tk.ops.coefficients(each.architecture, each.weights()).sum().backward()
    assert model.factors_orig.grad.any()
    assert_close(twin.factors_orig.grad, model.factors_orig.grad)
    assert_close(twin(x), model(x))


def test_reading_changes_no_state_and_runs_no_hook_needlessly():
    model, _ = trained("PolyNet", "spectral norm")
    before = copy.deepcopy(model.train().state_dict())
    model.polynomial()
    assert model.training
    assert_close(model.state_dict(), before, rtol=0, atol=0)

    plain, calls = tk.PolyNet(2, 2, 2), []
    plain.register_forward_pre_hook(lambda *_: calls.append(1))
    plain.polynomial()
    assert not calls
