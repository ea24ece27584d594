"""The wide plan on CUDA against the reference in float64.

On a GPU the tests run with Triton and without. On the CPU they run the cuBLAS path's code, or the
Triton kernels if its interpreter is on, as test_triton.py arranges.
"""

import os
import random

import pytest
import torch

import tuckerops as tk
from tests.cuda.devices import REAL_GPU
from tuckerops.ops import Architecture, plans, wide_cuda
from tuckerops.ops.reference import models
from tuckerops.ops.reference.multilinear import multilinear as reference
from tuckerops.ops.wide_cuda import cublas, launching, tiling

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
PATHS = [pytest.param(("cpu", INTERPRETED), id="interpreted" if INTERPRETED else "cpu")]
PATHS += [
    pytest.param(("cuda", triton), id=name, marks=pytest.mark.gpu)
    for triton, name in [(True, "triton"), (False, "cublas")] * len(REAL_GPU)
]


@pytest.fixture(params=PATHS)
def launched(request, monkeypatch):
    """Makes new tensors on the path's device. The names of the kernels launched, if it has any."""
    (device, triton), names, launch = request.param, [], launching.launch
    if device == "cpu" or not triton:
        monkeypatch.setattr(launching, "processors", lambda tensor: 3 * triton)
    monkeypatch.setattr(launching, "launch", lambda *a, **k: (names.append(a[0]), launch(*a, **k)))
    monkeypatch.setattr(cublas, "_MOST_ELEMENTS", 1000)
    with torch.device(device):
        yield names if triton else None


def assert_near(found, exact, roundings):
    for ours, right in zip(found, exact, strict=True):
        assert ours.shape == right.shape
        assert (ours - right).norm() <= roundings * torch.finfo(ours.dtype).eps * right.norm()


def exactly(function, tensors, gradient):
    leaves = [each.detach().double().requires_grad_() for each in tensors]
    y = function(leaves)
    return y, *torch.autograd.grad(y, leaves, gradient.double(), materialize_grads=True)


def check_contraction(tensors, wanted):
    y = wide_cuda.multilinear(tensors)
    gradient = torch.randn_like(y)
    found = [y, *wide_cuda.multilinear_backward(tensors, gradient, wanted)]
    value, *gradients = exactly(lambda each: reference(*each), tensors, gradient)
    exact = [value, *[each for i, each in enumerate(gradients) if wanted >> i & 1]]
    assert_near(found, exact, 8 if y.itemsize > 2 else 2)
    assert all(each.is_contiguous() and each.dtype == tensors[0].dtype for each in found)


@pytest.mark.parametrize(
    ("sizes", "batch", "dtype"),
    [
        ((20, 5, 70), (150,), torch.float32),
        ((70, 3, 40), (2, 9), torch.float16),
        ((1, 33, 20), (), torch.float32),
        ((3, 18, 2, 17), (33,), torch.float32),
        ((2, 3, 2, 3, 2, 3), (20,), torch.float16),
        ((40, 2, 3), (1500,), torch.float32),
        ((17, 50, 16), (5,), torch.float32),
    ],
)
def test_the_contraction_and_its_gradients(sizes, batch, dtype, launched):
    vectors = [torch.randn(*batch, size, dtype=dtype) for size in sizes[1:]]
    check_contraction([torch.randn(sizes, dtype=dtype), *vectors], 2 ** len(sizes) - 1)
    assert launched is None or set(launched) == {"partials", "core_gradient"}


@pytest.mark.parametrize("seed", range(8))
def test_any_modes_strides_and_choice_of_gradients(seed, launched):
    draw = random.Random(seed)
    sizes = [draw.choice([1, 2, 3, 5, 17]) for _ in range(draw.randint(2, 5))]
    batch = draw.randint(1, 40)
    core = torch.randn(sizes[::-1]).permute(*reversed(range(len(sizes))))
    vectors = [torch.randn(size, 2 * batch).T[::2] for size in sizes[1:]]
    vectors[0] = vectors[0][:1].expand(batch, -1)
    check_contraction([core, *vectors], draw.randrange(1, 2 ** len(sizes)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes(dtype, launched):
    if INTERPRETED and dtype == torch.bfloat16:
        pytest.skip("Triton's interpreter has no bfloat16 arithmetic")
    check_contraction([torch.randn(shape, dtype=dtype) for shape in [(9, 8, 7), (6, 8), (6, 7)]], 7)


def test_no_samples(launched):
    tensors = [torch.ones(shape) for shape in [(2, 3, 4), (0, 3), (0, 4)]]
    y = wide_cuda.multilinear(tensors)
    assert y.shape == (0, 2)
    assert not wide_cuda.multilinear_backward(tensors, y, 1)[0].any()


def test_a_sample_that_is_not_finite_spoils_no_other(launched):
    core, first, second = torch.randn(5, 6, 7), torch.randn(3, 6), torch.randn(3, 7)
    first[1, 2], second[1, 0] = torch.inf, torch.nan
    y = wide_cuda.multilinear([core, first, second])
    for each in (y, *wide_cuda.multilinear_backward([core, first, second], torch.ones(3, 5), 6)):
        assert each.isfinite().all(1).tolist() == [True, False, True]


ARCHITECTURES = [
    Architecture.tucker(5, 3, 3, (4, 2, 17)),
    Architecture.tucker(5, 2, 1, 3),
    Architecture.tucker(6, 4, 2, (18, 3), shared_factors=True, output_rank=20, bias=False),
    *[
        Architecture.pinet(4, 3, degree, 70, variant=variant)
        for variant in ("v1", "ccp", "ncp", "ncp_skip")
        for degree in (1, 3)
    ],
    *[Architecture.polynomial(3, 2, degree) for degree in (0, 1, 2, 4)],
]


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda each: str(each.code))
@pytest.mark.parametrize("batch", [(), (0,), (2, 21)])
def test_the_models_and_their_gradients(architecture, batch, launched):
    shapes = [(*batch, architecture.in_features), *architecture.weight_shapes.values()]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with torch.autocast(tensors[0].device.type, torch.bfloat16):
        y = wide_cuda.evaluate(architecture, tensors[1:], tensors[0])
    gradient = torch.randn_like(y)
    found = [y, *torch.autograd.grad(y, tensors, gradient)]
    exact = exactly(
        lambda each: models.evaluate(architecture, each[1:], each[0]), tensors, gradient
    )
    assert y.dtype == torch.float32
    assert_near(found, exact, 50)
    if launched is not None and architecture.degree > 1 and y.numel():
        assert launched


@pytest.mark.parametrize(
    "architecture", [ARCHITECTURES[k] for k in (0, 4, -1)], ids=lambda a: a.kind
)
def test_transforms_second_derivatives_and_compilation(architecture, launched):
    weights = [torch.randn(shape).double() for shape in architecture.weight_shapes.values()]
    x = torch.randn(4, architecture.in_features).double().requires_grad_()

    def derivatives(evaluate):
        def model(x):
            return evaluate(architecture, weights, x)

        (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        jacobians = torch.vmap(torch.func.jacfwd(model))(x)
        return jacobians, torch.vmap(model)(x), *torch.autograd.grad(slope.square().sum(), x)

    assert_near(derivatives(wide_cuda.evaluate), derivatives(models.evaluate), 1000)
    if not INTERPRETED:
        torch.compiler.reset()
        compiled = torch.compile(wide_cuda.evaluate, backend="eager", fullgraph=True)
        assert_near(
            [compiled(architecture, weights, x)], [models.evaluate(architecture, weights, x)], 1000
        )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_takes_the_same_steps_as_by_the_reference(mode, launched, monkeypatch):
    def trained(plan):
        torch.manual_seed(0)
        model, x = tk.PiNet(3, 2, 3, 5).double(), torch.randn(30, 3).double()
        with tk.plan(plan), mode():
            tk.fit(model, x, x[:, :2] * x[:, 1:], optimizer="adam", steps=4, batch_size=20)
        return list(model.parameters())

    expected, calls, own = trained("reference"), [], wide_cuda.evaluate
    monkeypatch.setattr(plans, "serves", lambda *_: False)
    monkeypatch.setattr(plans, "goes_wide", lambda _: True)
    monkeypatch.setattr(wide_cuda, "evaluate", lambda *a: calls.append(a[1][0].grad_fn) or own(*a))
    assert_near(trained("auto"), expected, 1e6)
    assert len([each for each in calls if each is not None]) >= 4


def test_passes_give_each_wanted_axis_once():
    draw = random.Random(0)
    for _ in range(500):
        sizes = tuple(draw.choice([1, 2, 8, 16, 30, 200]) for _ in range(draw.randint(2, 7)))
        axes = range(1, len(sizes))
        wanted = draw.choice([(0,), tuple(sorted(draw.sample(axes, draw.randint(1, len(axes)))))])
        passes = tiling.passes(sizes, wanted)
        assert sorted(k for each in passes for k in each.given) == list(wanted)
        for each in passes:
            assert sorted(each.looped + each.inner + each.outer) == list(range(len(sizes)))
    assert len(tiling.passes((64, 64, 64, 64), (1, 2, 3))) == 1
