"""tk.mse_backward against mse_loss and autograd, on the reference."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import tuckerops as tk
from tests.pytorch.cases import MODELS, OurOps

MAKERS = MODELS | {
    "bilinear": lambda: tk.Bilinear(3, 4, 2),
    "full": lambda: tk.Multilinear([3, 4, 2], 2),
    "factors": lambda: tk.Multilinear([3, 4], 5, (3, 2, 3), bias=True),
    "inputs only": lambda: tk.Multilinear([3, 4], 2, (2, 3), bias=True),
    "cp": lambda: tk.Multilinear([3, 4, 2], 2, 5, form="cp"),
    "cp of one": lambda: tk.Multilinear([3], 2, 5, form="cp", bias=True),
}


def problem(name, batch=(9,), device="cpu"):
    model = MAKERS[name]().to(device, torch.float64)
    sizes = (3, 4) if name == "bilinear" else torch.tensor(model.in_features).view(-1).tolist()
    *inputs, y = [
        torch.randn(*batch, size, device=device, dtype=torch.float64)
        for size in (*sizes, model.out_features)
    ]
    return model, [x.requires_grad_() for x in inputs], y


def by_autograd(model, inputs, y):
    with tk.plan("reference"):
        loss = nn.functional.mse_loss(model(*inputs), y)
    loss.backward()
    return loss.detach()


def outcomes(model, inputs, y, prepare=lambda model, inputs: inputs, calls=1):
    """The losses and every .grad, by mse_backward and by autograd."""
    for step in (tk.mse_backward, by_autograd):
        own, leaves, targets = copy.deepcopy((model, inputs, y))
        given = prepare(own, leaves)
        losses = [step(own, given, targets) for _ in range(calls)]
        yield losses, [each.grad for each in (*leaves, targets, *own.parameters())]


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("batch", [(), (9,), (2, 1500)])
def test_it_adds_the_gradients_of_the_loss(name, batch, device):
    assert_close(*outcomes(*problem(name, batch, device), calls=2))


@pytest.mark.parametrize("name", MAKERS)
def test_it_is_one_native_call(name):
    model, inputs, y = problem(name)
    with OurOps() as recorded:
        loss = tk.mse_backward(model, inputs[0] if len(inputs) == 1 else inputs, y)
    assert [op.__name__.endswith("_mse.default") for op in recorded.calls] == [True]
    assert not loss.requires_grad


@pytest.mark.parametrize("name", MAKERS)
def test_any_one_tensor_may_be_the_only_one_trained(name):
    model, inputs, y = problem(name)
    tensors = [*inputs, y, *model.parameters()]
    for trained in tensors:
        for tensor in tensors:
            tensor.requires_grad_(tensor is trained)
        assert_close(*outcomes(model, inputs, y))


def first_weight(model):
    return next(model.named_parameters())


@pytest.mark.parametrize("name", ["tucker", "factors"])
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.register_forward_hook(lambda module, inputs, y: 2 * y),
        lambda model: first_weight(model)[1].register_hook(lambda gradient: 3 * gradient),
        lambda model: parametrizations.weight_norm(model, first_weight(model)[0]),
        lambda model: setattr(model, "forward", lambda *x: -type(model).forward(model, *x)),
    ],
    ids=["hook", "gradient hook", "parametrisation", "forward"],
)
def test_users_code_on_a_model_runs(name, change):
    def prepare(model, inputs):
        change(model)
        return inputs

    assert_close(*outcomes(*problem(name), prepare))


@pytest.mark.parametrize("name", ["pinet", "full"])
def test_gradients_flow_on_to_what_made_the_input(name):
    assert_close(*outcomes(*problem(name), lambda model, inputs: [x.tanh() for x in inputs]))


def test_inputs_that_broadcast_or_repeat():
    model, (x, *_), y = problem("full")
    assert_close(*outcomes(model, [x, torch.ones(4).double(), x[:1, :2].detach()], y))
    square = tk.Multilinear([3, 3], 2, dtype=torch.float64)
    assert_close(*outcomes(square, [x], y, lambda model, inputs: inputs * 2))


@pytest.mark.parametrize("name", ["tucker", "factors"])
def test_no_grad_loses_no_gradient_and_inference_mode_is_refused(name):
    model, inputs, y = problem(name)
    parametrizations.weight_norm(model, first_weight(model)[0])
    twin = copy.deepcopy(model)
    by_autograd(twin, inputs, y)
    with torch.inference_mode(), pytest.raises(RuntimeError, match="inference_mode"):
        tk.mse_backward(model, inputs, y)
    with torch.no_grad():
        tk.mse_backward(model, inputs, y)
    assert_close(*[[weight.grad for weight in each.parameters()] for each in (model, twin)])


def test_spectral_norm_takes_one_step_whichever_way_the_call_goes():
    model, (a, b), y = problem("factors")
    parametrizations.spectral_norm(model, "core")
    nn.init.normal_(model.parametrizations.core.original)
    assert_close(*outcomes(model, [a[:1].detach(), b], y))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: setattr(x, "grad_dtype", torch.float32),
        lambda x: setattr(x, "grad", torch.ones_like(x).to_sparse(1)),
    ],
    ids=["another dtype", "sparse"],
)
def test_a_grad_of_another_kind(change):
    def prepare(model, inputs):
        change(inputs[0])
        return inputs

    assert_close(*outcomes(*problem("bilinear"), prepare))


def test_any_other_module():
    _, inputs, y = problem("pinet")
    assert_close(*outcomes(nn.Linear(3, 2).double(), inputs, y))


@pytest.mark.parametrize("name", ["tucker", "cp"])
@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda x, y: (x, y[:, :1]), ValueError, "y must have the shape"),
        (lambda x, y: (x, y[:1]), ValueError, "y must have the shape"),
        (lambda x, y: (x, y.float()), TypeError, "y is torch.float32"),
        (lambda x, y: (x, y.to("meta")), ValueError, "y is on meta"),
        (lambda x, y: (x, y.tolist()), TypeError, "y must be a torch.Tensor"),
        (lambda x, y: ([x[0][:, 1:], *x[1:]], y), ValueError, "must have 3 features"),
        (lambda x, y: ([x[0].float(), *x[1:]], y), TypeError, "is torch.float32 but the weights"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(name, spoil, error, message):
    model, inputs, y = problem(name)
    with pytest.raises(error, match=message):
        tk.mse_backward(model, *spoil(inputs, y))
    assert all(weight.grad is None for weight in model.parameters())
