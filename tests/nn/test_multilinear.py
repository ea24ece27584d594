"""tk.Multilinear against TensorLy's own reconstruction of its tensors."""

import numpy as np
import pytest
import tensorly
import torch
from tensorly import decomposition
from torch.testing import assert_close

import tuckerops as tk

FORMS = {
    "full": {},
    "tucker": {"rank": 3},
    "inputs only": {"rank": (2, 3, 4)},
    "every rank": {"rank": (6, 2, 3, 4), "bias": True},
    "cp": {"rank": 7, "form": "cp", "bias": True},
}


def dense(tensor, inputs):
    modes = "ijkl"[: len(inputs)]
    equation = f"q{modes},{','.join('...' + mode for mode in modes)}->...q"
    return torch.einsum(equation, torch.as_tensor(tensor), *inputs)


@pytest.mark.parametrize("sizes", [(4, 6), (5, 3, 4), (1, 4, 2, 5), (2, 3, 2, 4, 3)])
@pytest.mark.parametrize("form", ["tucker", "cp"])
def test_from_tensorlys_decompositions(sizes, form):
    tensor = np.random.default_rng(0).normal(size=sizes)
    if form == "tucker":
        found = decomposition.tucker(tensor, [min(2, size) for size in sizes], n_iter_max=3)
    else:
        found = tensorly.random.random_cp(sizes, 3, normalise_factors=True, random_state=0)
    state = torch.get_rng_state()
    layer = tk.Multilinear.from_factors(*found)
    assert torch.equal(torch.get_rng_state(), state)
    inputs = [torch.randn(7, size, dtype=torch.float64) for size in sizes[1:]]
    assert layer.form == form
    assert_close(layer(*inputs), dense(found.to_tensor(), inputs))
    assert_close(tk.Multilinear.from_factors(tensor)(*inputs), dense(tensor, inputs))


def test_from_a_partial_tucker_tensor():
    tensor = np.random.default_rng(0).normal(size=(5, 3, 4))
    (core, factors), _ = decomposition.partial_tucker(tensor, [2, 3], modes=[1, 2], n_iter_max=3)
    layer = tk.Multilinear.from_factors(core, [None, *factors])
    inputs = [torch.randn(7, size, dtype=torch.float64) for size in (3, 4)]
    whole = tensorly.tenalg.multi_mode_dot(core, factors, [1, 2])
    assert_close(layer(*inputs), dense(whole, inputs))


@pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)
def test_a_layer_is_rebuilt_from_its_own_factors(options):
    layer = tk.Multilinear(np.array([4, 5, 6]), 2, **options | {"bias": False})
    rebuilt = tk.Multilinear.from_factors(layer.core, layer.factors if options else None)
    assert rebuilt.config() == layer.config()
    assert_close(rebuilt.state_dict(), layer.state_dict())


def test_from_factors_copies_tensors_and_takes_cp_without_weights():
    factors = [torch.randn(size, 3) for size in (2, 4, 5)]
    layer, inputs = tk.Multilinear.from_factors(None, factors), [torch.randn(4), torch.randn(5)]
    expected = dense(tensorly.cp_to_tensor((None, [each.numpy() for each in factors])), inputs)
    factors[1].zero_()
    assert_close(layer(*inputs), expected)
    assert all(weight.requires_grad for weight in layer.parameters())


@pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("batches", [[(6,)] * 3, [()] * 3, [(2, 1), (3,), (2, 3)], [(0,)] * 3])
def test_values_and_gradients_equal_those_of_the_whole_tensor(options, batches, device):
    where = {"device": device, "dtype": torch.float64}
    layer = tk.Multilinear([4, 5, 6], 2, **options, **where)
    pairs = zip(batches, (4, 5, 6), strict=True)
    inputs = [torch.randn(*batch, size, **where, requires_grad=True) for batch, size in pairs]
    bias = 0 if layer.bias is None else torch.nn.init.normal_(layer.bias)
    with tensorly.backend_context("pytorch"):
        if layer.core is None:
            whole = tensorly.cp_to_tensor((None, layer.factors))
        else:
            modes = [mode for mode, each in enumerate(layer.factors) if each is not None]
            factors = [layer.factors[mode] for mode in modes]
            whole = tensorly.tenalg.multi_mode_dot(layer.core, factors, modes)
    found = [
        (y, torch.autograd.grad(y.sin().sum(), [*inputs, *layer.parameters()]))
        for y in (layer(*inputs), dense(whole, inputs) + bias)
    ]
    assert_close(*found)


@pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)
def test_a_new_layer_has_outputs_of_about_unit_size(options):
    layer = tk.Multilinear([40, 30, 20], 50, **options)
    y = layer(*[torch.randn(500, size) for size in layer.in_features])
    assert 0.3 < y.square().mean() < 3
    assert tk.Multilinear(**layer.config()).load_state_dict(layer.state_dict())


@pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)
def test_half_precision_is_as_in_a_linear_layer(options, device):
    layer = tk.Multilinear([4, 5, 6], 2, **options, device=device)
    inputs = [torch.randn(50, size, device=device) for size in layer.in_features]
    exact = layer(*inputs)
    with torch.autocast(device.type, torch.bfloat16):
        cast = layer(inputs[0].bfloat16(), *inputs[1:])
    cast.sum().backward()
    assert {weight.grad.dtype for weight in layer.parameters()} == {torch.float32}
    for y in (cast, layer.bfloat16()(*[x.bfloat16() for x in inputs])):
        assert y.dtype == torch.bfloat16
        assert (y - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)
def test_every_form_compiles_whole_and_broadcasts(options):
    torch.compiler.reset()
    layer = tk.Multilinear([4, 5, 6], 2, **options)
    inputs = torch.randn(7, 1, 4), torch.randn(3, 5), torch.randn(7, 3, 6)
    compiled = torch.compile(layer, backend="eager", fullgraph=True, dynamic=True)
    assert_close(compiled(*inputs), layer(*inputs))


def test_an_exported_layer_serves_axes_that_happen_to_be_equal():
    layer, (n, m) = tk.Multilinear([3, 4], 5), torch.export.dims("n", "m")
    example, axes = (torch.randn(5, 3), torch.randn(6, 5, 4)), ({0: n}, {0: m, 1: n})
    program = torch.export.export(layer, example, dynamic_shapes=[axes])
    inputs = torch.randn(7, 3), torch.randn(7, 7, 4)
    assert_close(program.module()(*inputs), dense(layer.core, inputs))


@pytest.mark.parametrize("options", [{}, {"rank": 2}, {"rank": 2, "form": "cp"}])
@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        ([], TypeError, "takes 2 inputs, got 1"),
        ([[1.0] * 4], TypeError, r"inputs\[1\] must be a torch.Tensor"),
        ([torch.ones(2, 5)], ValueError, r"inputs\[1\] must have 4 features"),
        ([torch.ones(())], ValueError, r"inputs\[1\] must have 4 features"),
        ([torch.ones(3, 4)], ValueError, r"inputs\[1\] do not broadcast"),
        ([torch.ones(2, 4).double()], TypeError, r"inputs\[1\] is torch.float64"),
        ([torch.ones(2, 4, device="meta")], ValueError, r"inputs\[1\] is on meta"),
    ],
)
def test_a_wrong_input_is_named(options, second, error, message):
    with pytest.raises(error, match=message):
        tk.Multilinear([3, 4], 2, **options)(torch.ones(2, 3), *second)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tk.Multilinear(3, 2), "in_features must be a sequence"),
        (lambda: tk.Multilinear({3, 9}, 2), "in_features must be a sequence"),
        (lambda: tk.Multilinear(np.array(3), 2), "in_features must be a sequence"),
        (lambda: tk.Multilinear([3, 3], 2, torch.tensor(0.5)), "rank must be"),
        (lambda: tk.Multilinear.from_factors(np.ones(2), [None, np.ones((3, 2))]), "core must"),
        (lambda: tk.Multilinear([], 2), "in_features must have"),
        (lambda: tk.Multilinear([3, 0], 2), "in_features must be between"),
        (lambda: tk.Multilinear([3, 3], 2.5), "out_features must be an integer"),
        (lambda: tk.Multilinear([3, 3], 2, [2]), "rank must be one number"),
        (lambda: tk.Multilinear([3, 3], 2, form="cp"), "rank must be an integer"),
        (lambda: tk.Multilinear([3, 3], 2, form="train"), "form must be one of"),
        (lambda: tk.Multilinear([3, 3], 2, dtype=torch.int32), "dtype must be"),
        (lambda: tk.Multilinear([1000] * 4, 2), "limit is"),
        (lambda: tk.Multilinear.from_factors(np.ones(2), [np.ones((3, 2))]), "factors must hold"),
        (lambda: tk.Multilinear.from_factors(np.ones(3), [np.ones((3, 2))] * 2), "core must have"),
        (lambda: tk.Multilinear.from_factors(None, [np.ones(2)] * 2), r"factors\[0\] must be a"),
        (lambda: tk.Multilinear.from_factors(np.ones((2, 2)) * 1j), "core must be real"),
        (lambda: tk.Multilinear.from_factors("core"), "core must be an array"),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
