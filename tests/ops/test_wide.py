"""Wide TuckerNets and PiNets on the CPU, against the reference in float64."""

import pytest
import torch

import tuckerops as tk
from tests.ops.cases import random_weights
from tests.ops.comparison import check, threads
from tuckerops import ops
from tuckerops.ops import Architecture
from tuckerops.ops.architecture import LIMITS

WIDE = {
    "groups": Architecture.tucker(29, 131, 2, [5, 4]),
    "groups-kept": Architecture.tucker(130, 3, 3, [3, 12, 11], output_rank=21, bias=False),
    "shared": Architecture.tucker(24, 67, 3, [7, 5, 16], shared_factors=True),
    "shared-kept": Architecture.tucker(140, 5, 2, [23, 32], shared_factors=True, output_rank=37),
    "linear": Architecture.tucker(300, 13, 1, 9),
    **{
        variant: Architecture.pinet(131, 18, 3, 150, variant=variant)
        for variant in ("v1", "ccp", "ncp", "ncp_skip")
    },
    "ncp-2": Architecture.pinet(24, 5, 2, 200, variant="ncp"),
    "v1-2": Architecture.pinet(24, 40, 2, 300),
    "ncp-short": Architecture.pinet(24, 3, 4, 103, variant="ncp"),
}


def tensors_for(architecture, samples, dtype):
    x = torch.randn(samples, architecture.in_features, dtype=dtype, requires_grad=True)
    return [x, *random_weights(architecture, dtype)]


def check_model(architecture, tensors):
    def evaluate(x, *weights):
        return ops.evaluate(architecture, weights, x)

    check(tk.plan("contract")(evaluate), tk.plan("reference")(evaluate), tensors)


@pytest.mark.parametrize("name", WIDE)
def test_values_and_gradients(instruction_set, name):
    for samples, count, dtype in [(41, 3, torch.float32), (403, 1, torch.float64)]:
        with threads(count):
            check_model(WIDE[name], tensors_for(WIDE[name], samples, dtype))


@pytest.mark.parametrize("name", ["groups", "shared-kept", "v1", "ncp"])
def test_each_gradient_alone(name):
    tensors = tensors_for(WIDE[name], 330, torch.float32)
    for wanted in tensors:
        for tensor in tensors:
            tensor.requires_grad_(tensor is wanted)
        with threads(2):
            check_model(WIDE[name], tensors)


@pytest.mark.parametrize(
    "build",
    [
        lambda: tk.PiNet(131, 18, 3, 150),
        lambda: tk.TuckerNet(29, 131, 2, 5),
        lambda: tk.TuckerNet(29, 7, 2, 32, shared_factors=True, output_rank=33),
    ],
)
def test_the_fused_loss(build):
    model = build().double()
    x = torch.randn(403, model.in_features, dtype=torch.float64, requires_grad=True)
    y, wanted = torch.randn(403, model.out_features).double(), [x, *model.parameters()]
    with tk.plan("reference"):
        loss = torch.nn.functional.mse_loss(model(x), y)
    with tk.plan("contract"), threads(2):
        found = tk.mse_backward(model, x, y)
    expected = [loss, *torch.autograd.grad(loss, wanted)]
    torch.testing.assert_close([found, *[each.grad for each in wanted]], expected)


def test_only_costly_activations_are_kept_and_the_backward_pass_reads_them():
    def forward(architecture):
        x, *weights = tensors_for(architecture, 64, torch.float32)
        return ops.evaluate(architecture, weights, x), x, len(weights)

    y, _, weights = forward(WIDE["ncp-short"])
    assert len(y.grad_fn.saved_tensors) == 1 + weights
    y, x, _ = forward(WIDE["ccp"])
    kept = y.grad_fn.saved_tensors[-1]
    assert kept.numel() == 16 + 64 * 3 * 150
    before = torch.autograd.grad(y.sum(), x, retain_graph=True)[0]
    kept.data[16:] *= 2
    assert not torch.allclose(torch.autograd.grad(y.sum(), x)[0], before)


def test_samples_past_the_bound_on_kept_activations_are_computed_again():
    model = tk.PiNet(128, 1, 2, 2050, variant="ccp").requires_grad_(False)
    x = torch.randn(33_000, 128, requires_grad=True)
    with tk.plan("contract"):
        y = model(x)
    assert y.grad_fn.saved_tensors[-1].numel() == 16 + LIMITS["kept"] < 33_000 * 2 * 2050
    last = x[-700:].detach().requires_grad_()
    with tk.plan("reference"):
        (expected,) = torch.autograd.grad(model(last).sum(), last)
    found = torch.autograd.grad(y.sum(), x)[0][-700:]
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5 * expected.abs().max().item())


def test_a_pass_that_kept_nothing_useful_is_computed_again():
    architecture, native = WIDE["ccp"], torch.ops.tuckerops
    tensors = [each.detach() for each in tensors_for(architecture, 3, torch.float32)]
    y, kept = native.evaluate_keeping(tensors, architecture.code, 0)
    assert not kept[:16].any()
    tensors = [each.detach() for each in tensors_for(architecture, 64, torch.float32)]
    y, kept = native.evaluate_keeping(tensors, architecture.code, 0)
    found = native.evaluate_keeping_backward([*tensors, kept.zero_()], y, 3, architecture.code, 0)
    assert all(
        map(torch.equal, found, native.evaluate_backward(tensors, y, 3, architecture.code, 0))
    )


def test_a_model_that_keeps_activations_compiles_exports_and_transforms():
    model, x = tk.PiNet(130, 2, 2, 130, variant="ccp").double(), torch.randn(70, 130).double()

    def gradient(function, x, **options):
        x = x.clone().requires_grad_()
        return x, torch.autograd.grad(function(x).square().sum(), x, **options)[0]

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(model, (x,), dynamic_shapes=[batch]).module()
    for rows in (x, x[:41]):
        expected = torch.func.grad(lambda rows: model(rows).square().sum())(rows)
        for function in (model, compiled, exported, torch.vmap(model)):
            torch.testing.assert_close(gradient(function, rows)[1], expected)
    second = []
    for plan in ("auto", "reference"):
        with tk.plan(plan):
            leaf, first = gradient(model, x, create_graph=True)
        second.append(torch.autograd.grad(first.square().sum(), leaf))
    torch.testing.assert_close(*second)
