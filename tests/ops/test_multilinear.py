"""The multilinear op and the layer op behind the modules, against einsum in float64."""

import math
import random
import string

import pytest
import torch

import tuckerops as tk
from tests.ops.comparison import TOLERANCES, check, results, threads
from tuckerops.ops import multilinear
from tuckerops.ops.multilinear import composed_layer
from tuckerops.ops.multilinear_layer import fused_layer


def einsum(core, *vectors):
    modes = string.ascii_uppercase[: len(vectors)]
    y = torch.einsum(f"o{modes},...{modes[-1]}->...o{modes[:-1]}", core, vectors[-1])
    for k in reversed(range(len(vectors) - 1)):
        y = torch.einsum(f"...o{modes[: k + 1]},...{modes[k]}->...o{modes[:k]}", y, vectors[k])
    return y


def draw(*shapes, dtype=torch.float32):
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def core_and_vectors(sizes, batch, dtype=torch.float32):
    core, *vectors = draw(sizes, *[(*batch, size) for size in sizes[1:]], dtype=dtype)
    with torch.no_grad():
        core /= math.sqrt(core[0].numel())
    return [core, *vectors]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_random_shapes_and_subsets_of_gradients(instruction_set, dtype):
    choose = random.Random(1)
    for _ in range(30):
        modes = choose.randint(1, 4)
        pool = [1, 2, 3, 5, 8, 9, 16, 17, 37][: 12 - 2 * modes]
        sizes = [choose.choice(pool) for _ in range(modes + 1)]
        batch = choose.choice([(), (1,), (3, 5), (33,), (64,), (81,), (333,)])
        tensors = core_and_vectors(sizes, batch, dtype)
        for tensor in choose.sample(tensors, choose.randint(0, modes)):
            tensor.requires_grad_(False)
        check(multilinear, einsum, tensors)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("sizes", "batch"),
    [
        ((530, 7, 48), 70),
        ((9, 7, 529), 21),
        ((8, 270, 48), 35),
        ((1, 300, 261), 90),
        ((531, 601), 37),
        ((12, 9, 11, 32), 700),
    ],
)
def test_sizes_past_a_cache_block_on_one_thread_and_several(sizes, batch, count, dtype):
    with threads(count):
        check(multilinear, einsum, core_and_vectors(sizes, (batch,), dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_layers_with_factors_and_a_bias(instruction_set, dtype):
    choose = random.Random(2)
    for _ in range(16):
        modes, cp = choose.randint(1, 3), choose.random() < 0.5
        ranks = [choose.choice([1, 3, 8, 19]) for _ in range(modes + 1)]
        ranks = ranks[:1] * (modes + 1) if cp else ranks
        sizes = [choose.choice([2, 21, 140]) if cp or choose.random() < 0.7 else 0 for _ in ranks]
        features = [size or rank for size, rank in zip(sizes, ranks, strict=True)]
        shapes = [None if cp else ranks]
        shapes += [(size, rank) if size else None for size, rank in zip(sizes, ranks, strict=True)]
        shapes += [choose.choice([None, features[:1]])]
        batch = choose.choice([1, 50, 350])
        tensors = draw(*[(batch, size) for size in features[1:]], dtype=dtype)
        tensors += draw(*filter(None, shapes), dtype=dtype)
        for tensor in choose.sample(tensors, choose.randint(0, len(tensors) - 1)):
            tensor.requires_grad_(False)

        def fused(*given, modes=modes, shapes=shapes):
            weights = iter(given[modes:])
            inputs, held = given[:modes], [shape and next(weights) for shape in shapes]
            y = fused_layer(inputs, [x.shape[-1] for x in inputs], held)
            return composed_layer(inputs, held) if y is None else y

        check(fused, tk.plan("reference")(fused), tensors)


def test_kept_activations_serve_two_backward_passes_and_a_change_of_threads():
    layer = tk.Multilinear((130, 200), 5, 9, form="cp")
    inputs = draw((700, 130), (700, 200))
    y, wanted = layer(*inputs), [*inputs, *layer.parameters()]
    assert y.grad_fn.saved_tensors[-1].numel() >= 700 * 2 * 9
    first = torch.autograd.grad(y, wanted, y.detach(), retain_graph=True)
    with threads(3):
        second = torch.autograd.grad(y, wanted, y.detach())
    torch.testing.assert_close(first, second, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize(
    "make", [lambda: tk.Multilinear([130], 5, 9, form="cp"), lambda: tk.PiNet(130, 5, 2, 130)]
)
def test_kept_activations_may_come_back_unaligned(make, instruction_set):
    """As from a hook that packs saved tensors into one buffer."""
    layer, (x,), cotangent = make(), draw((40, 130)), torch.randn(40, 5)

    def moved(saved):
        return saved.new_empty(1 + saved.numel())[1:].view(saved.shape).copy_(saved)

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, moved):
        found = results(layer, [x], cotangent)
    assert all(map(torch.equal, found, results(layer, [x], cotangent)))


def test_many_modes():
    check(multilinear, einsum, core_and_vectors([3, *[2, 1] * 9], (5,), torch.float64))


@pytest.mark.parametrize(
    "batches",
    [
        [(4, 1), (1, 3), (4, 3)],
        [(), (5,), (5,)],
        [(1,), (), (1, 1)],
        [(2, 1), (3,), (2, 1)],
        [(2, 1), (5,), (2, 1)],
        [(0,), (1,), (0,)],
        [(2, 0)] * 3,
    ],
)
def test_leading_axes_broadcast(batches):
    shapes = [(*batch, size) for batch, size in zip(batches, (3, 4, 5), strict=True)]
    check(multilinear, einsum, draw((6, 3, 4, 5), *shapes, dtype=torch.float64))


def test_a_vector_that_is_seldom_repeated_stores_no_partial_sums():
    tensors = draw((8, 8, 8, 8), (50, 1, 8), (50, 2, 8), (50, 2, 8))
    check(multilinear, einsum, tensors)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), id):
        multilinear(*tensors)
    assert max(saved) == tensors[0].numel()


@pytest.mark.parametrize("sizes", [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
def test_empty_cores(sizes):
    y = multilinear(*draw(sizes, (5, sizes[1]), (5, sizes[2])))
    assert torch.equal(y, torch.zeros(5, sizes[0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_any_strides(dtype):
    def strided(contract):
        return lambda core, a, b: contract(core.transpose(0, 2), a.T, b[:1, ::2].expand(70, -1))

    tensors = draw((20, 18, 17), (18, 70), (3, 40), dtype=dtype)
    check(strided(multilinear), strided(einsum), tensors)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_bad_sample_spoils_only_itself(instruction_set, dtype):
    core, a, b = core_and_vectors((9, 7, 17), (37,), dtype)
    cotangent = torch.ones(37, 9, dtype=dtype)
    y, _, ga, gb = results(multilinear, [core, a, b], cotangent)
    with torch.no_grad():
        a[-1, 0], b[-1, 1] = math.inf, math.nan
    spoilt = results(multilinear, [core, a, b], cotangent)
    for found, wanted in zip([spoilt[0], *spoilt[2:]], [y, ga, gb], strict=True):
        assert torch.equal(found[:-1], wanted[:-1])
    assert spoilt[0][-1].isnan().all()
    assert spoilt[1][:, 1:, 2:].isfinite().all()


def test_bfloat16_rounds_results_as_torch_does(instruction_set):
    values = [0, 1, 3, 1.0078125, 1.0234375, -1.5, 3e38, math.inf, -math.inf, math.nan]
    for count in (3, 7, len(values), 2 * len(values)):
        core = torch.tensor((2 * values)[-count:], dtype=torch.bfloat16)[:, None]
        x = torch.tensor([[1.5], [1.0078125], [-3]], dtype=torch.bfloat16)
        torch.testing.assert_close(multilinear(core, x), x * core.T, rtol=0, atol=0, equal_nan=True)


def test_results_repeat_bit_for_bit():
    for sizes, batch in [((16, 16, 16), 3000), ((64, 64, 64), 40)]:
        tensors, cotangent = core_and_vectors(sizes, (batch,)), torch.randn(batch, sizes[0])
        with threads(3):
            runs = [results(multilinear, tensors, cotangent) for _ in range(2)]
        assert all(map(torch.equal, *runs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_long_sum_does_not_drift(dtype):
    core, count = torch.ones(3, 1, 1, dtype=dtype, requires_grad=True), 2_000_000
    a, b = (torch.full((1, 1), value, dtype=dtype).expand(count, 1) for value in (0.1, 1))
    multilinear(core, a, b).sum().backward()
    exact = a[0].double().expand(3, 1, 1) * count
    torch.testing.assert_close(core.grad.double(), exact, atol=0, rtol=TOLERANCES[dtype] / 2)


@pytest.mark.parametrize("outputs", [1, 4])
def test_second_derivatives_and_transforms(outputs):
    tensors = core_and_vectors((outputs, 2, 3), (3,), torch.float64)
    assert torch.autograd.gradcheck(
        multilinear, tensors, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(multilinear, tensors)
    core, a, b = tensors
    for axes, given in [((None, 0, None), (core, a, b[0])), ((0, None, None), (core[None], a, b))]:
        mapped = [torch.vmap(function, axes)(*given) for function in (multilinear, einsum)]
        torch.testing.assert_close(*mapped)


def test_the_ops_agree_with_their_fakes():
    checks = ("test_schema", "test_faketensor")
    tensors = core_and_vectors((4, 2, 3), (2, 3))
    torch.library.opcheck(torch.ops.tuckerops.multilinear, (tensors,), test_utils=checks)
    tensors = draw((20, 130), (3, 5), (130, 5))
    for keeps in (False, True):
        arguments = (tensors, 1, 0b110, keeps)
        torch.library.opcheck(torch.ops.tuckerops.multilinear_layer, arguments, test_utils=checks)


def test_autocast_is_that_of_a_linear_layer():
    tensors = core_and_vectors((4, 2, 3), (5,))
    with torch.autocast("cpu"):
        y = multilinear(*tensors)
        assert multilinear(*[each.double() for each in tensors]).dtype == torch.float64
    assert torch.equal(y, multilinear(*[each.bfloat16() for each in tensors]))
    assert torch.autograd.grad(y.sum(), tensors[0])[0].dtype == torch.float32


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (0, [1.0], TypeError, "core must be a torch.Tensor"),
        (0, torch.ones(4, 2), ValueError, "core must have an output axis"),
        (0, torch.ones(4, 2, 3, dtype=torch.int64), TypeError, "core must be a real floating"),
        (1, torch.ones(5, 3), ValueError, r"vectors\[0\] must have 2 features"),
        (1, torch.ones(()), ValueError, r"vectors\[0\] must have 2 features"),
        (2, torch.ones(4, 3), ValueError, r"axes of vectors\[1\] do not broadcast"),
        (2, torch.ones(5, 3).double(), TypeError, r"vectors\[1\] is torch.float64"),
        (2, torch.ones(5, 3, device="meta"), ValueError, r"vectors\[1\] is on meta"),
    ],
)
def test_errors_name_the_argument(position, value, error, message):
    arguments = core_and_vectors((4, 2, 3), (5,))
    arguments[position] = value
    with pytest.raises(error, match=message):
        multilinear(*arguments)


def test_the_native_ops_check_their_own_tensors():
    native = torch.ops.tuckerops
    core, a, b = (each.detach() for each in core_and_vectors((4, 2, 3), (5,)))
    for tensors in ([], [core], [core, a], [core, b, a], [core, a, b[:4]], [core, a, b.double()]):
        with pytest.raises((RuntimeError, ValueError)):
            native.multilinear(tensors)
    with pytest.raises((RuntimeError, ValueError), match="the gradient"):
        native.multilinear_backward([core, a, b], torch.ones(5, 3), 7)
    with pytest.raises((RuntimeError, ValueError), match="kept activations"):
        native.multilinear_layer_backward([a, b, core, a], torch.ones(5, 4), 7, 2, 1, True)
