"""FlopCounterMode counts our ops as it counts the same layers written with PyTorch's own."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode, flop_registry

import tuckerops as tk
from tests.pytorch.cases import build, points


def flops(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def flops_without_hooks(function):
    """The counter's hooks on every module would keep the trainers from their own ops."""
    with FlopCounterMode(display=False) as counter:
        counter.mod_tracker.__exit__()
        function()
    return {op.__name__: count for op, count in counter.get_flop_counts()["Global"].items()}


def test_every_op_has_a_formula():
    names = {name.split(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    ours = {name.removeprefix("tuckerops::") for name in names if name.startswith("tuckerops::")}
    ours = {name for name in ours if not name.startswith("check_")}
    assert "evaluate" in ours
    assert {
        name for name in ours if getattr(torch.ops.tuckerops, name) not in flop_registry
    } == set()


LAYERS = {
    "pinet": (lambda: tk.PiNet(3, 2, 3, 4), [3]),
    "ncp": (lambda: tk.PiNet(3, 2, 2, 5, variant="ncp"), [3]),
    "polynet": (lambda: tk.PolyNet(3, 2, 3), [3]),
    "tucker": (lambda: tk.TuckerNet(3, 4, 2, 2, output_rank=3), [3]),
    "bilinear": (lambda: tk.Bilinear(3, 4, 5), [3, 4]),
    "multilinear": (lambda: tk.Multilinear([3, 4, 5], 6, 2, bias=True), [3, 4, 5]),
    "cp": (lambda: tk.Multilinear([3, 4], 6, 2, form="cp"), [3, 4]),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("of_inputs", [False, True])
def test_a_step_counts_as_the_references_matrix_products(name, of_inputs):
    make, sizes = LAYERS[name]
    layer, inputs = make(), [torch.randn(7, size, requires_grad=of_inputs) for size in sizes]
    y = layer(*inputs).detach()

    def step():
        nn.functional.mse_loss(layer(*inputs), y).backward()

    with tk.plan("reference"):
        expected = flops(lambda: layer(*inputs)), flops(step)
    assert (flops(lambda: layer(*inputs)), flops(step)) == expected
    assert (
        sum(flops_without_hooks(lambda: tk.mse_backward(layer, inputs, y)).values())
        == expected[1]
        > 0
    )


def test_a_solve_counts_each_evaluation_of_the_model():
    solve, y0 = build("rk4"), points(5).requires_grad_()
    one = flops(lambda: solve.model(y0).sum().backward())
    assert flops(lambda: solve(y0).sum().backward()) == 2 * 4 * one
    assert flops(lambda: build("dopri5")(y0).sum().backward()) > 0


def test_adam_counts_each_minibatch():
    model, x = tk.PiNet(3, 3, 2, 4).double(), points(50)
    counts = flops_without_hooks(
        lambda: tk.fit(model, x, x * x, optimizer="adam", steps=6, batch_size=20)
    )
    assert counts["adam_steps"] == 2 * flops(lambda: model(x).sum().backward())
    assert flops(model.polynomial) > 0
