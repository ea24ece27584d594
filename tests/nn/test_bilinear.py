"""tk.Bilinear and tk.accelerate against nn.Bilinear."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close

import tuckerops as tk
from tests.pytorch.cases import OurOps


def twins(*sizes, **options):
    made = []
    for kind in (tk.Bilinear, nn.Bilinear):
        torch.manual_seed(3)
        made.append(kind(*sizes, **options))
    return made


def results(layer, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = layer(*inputs)
    return y, *torch.autograd.grad(y.sin().sum(), [*inputs, *layer.parameters()])


def is_fused(layer, *inputs):
    with OurOps() as recorded:
        layer(*inputs)
    return bool(recorded.calls)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("batch", [(), (1,), (37,), (2, 3, 4), (0,), (2, 0)])
def test_it_is_the_same_layer(batch, bias, device):
    ours, theirs = twins(5, 19, 7, bias=bias, device=device, dtype=torch.float64)
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert repr(ours) == repr(theirs)
    inputs = [torch.randn(*batch, size, device=device).double() for size in (5, 19)]
    assert_close(results(ours, *inputs), results(theirs, *inputs))
    assert is_fused(ours, *inputs)


@pytest.mark.parametrize(
    "inputs",
    [
        (torch.ones(2, 3), torch.ones(2, 5)),
        (torch.ones(2, 2), torch.ones(2, 4)),
        (torch.ones(2, 3), torch.ones(1, 4)),
        (torch.ones(2, 3), torch.ones(4)),
        (torch.ones(()), torch.ones(())),
        (torch.ones(3).double(), torch.ones(4)),
        (torch.ones(3).long(), torch.ones(4).long()),
        ([1.0, 2.0, 3.0], torch.ones(4)),
    ],
)
def test_it_raises_the_same_errors(inputs):
    caught = []
    for layer in twins(3, 4, 5):
        with pytest.raises((RuntimeError, IndexError, TypeError)) as error:
            layer(*inputs)
        caught.append((error.type, str(error.value)))
    assert caught[0] == caught[1]


def test_an_input_on_another_device_is_named():
    with pytest.raises(RuntimeError, match="input2 is on meta"):
        tk.Bilinear(3, 4, 5)(torch.ones(3), torch.ones(4, device="meta"))


def test_no_outputs():
    assert tk.Bilinear(3, 2, 0)(torch.ones(4, 3), torch.ones(4, 2)).shape == (4, 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_it_can_be_scripted_and_traced():
    layer, inputs = tk.Bilinear(3, 4, 5), (torch.randn(2, 3), torch.randn(2, 4))
    tools = (torch.jit.script, torch.fx.symbolic_trace, lambda each: torch.jit.trace(each, inputs))
    for tool in tools:
        assert_close(tool(layer)(*inputs), layer(*inputs))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_the_dtypes_of_a_linear_layer(dtype, device):
    layer = tk.Bilinear(200, 30, 8, device=device)
    inputs = torch.randn(9, 200, device=device), torch.randn(9, 30, device=device).to(dtype)
    with torch.autocast(device.type, dtype):
        y, *gradients = results(layer, *inputs)
    assert y.dtype == dtype
    assert [each.dtype for each in gradients] == [torch.float32, dtype, *[torch.float32] * 2]
    exact = layer.double()(*[x.double() for x in inputs])
    # Sums in half precision, of 6,000 terms, would be many times further off.
    assert (y - exact).norm() < 1.5 * torch.finfo(dtype).eps * exact.norm()


def test_accelerate_keeps_everything_but_the_class():
    class Own(nn.Bilinear):
        pass

    plain, normed, pruned = (nn.Bilinear(3, 4, 2) for _ in range(3))
    parametrizations.weight_norm(normed)
    plain.register_forward_hook(lambda module, inputs, y: 2 * y)
    net = nn.ModuleList([plain, nn.Sequential(plain), normed, Own(3, 4, 2)]).eval()
    before, inputs = copy.deepcopy(net), (torch.randn(5, 3), torch.randn(5, 4))
    net.append(prune.l1_unstructured(pruned, "weight", 0.5))
    parameters, expected = list(net.parameters()), results(pruned, *inputs)

    assert tk.accelerate(net) is net
    assert all(a is b for a, b in zip(net.parameters(), parameters, strict=True))
    assert net[0] is net[1][0]
    assert not net[0].training
    assert [is_fused(net[k], *inputs) for k in (0, 2, 3, 4)] == [True, True, False, True]
    assert not is_fused(before[2], *inputs)
    for k in (0, 2):
        assert_close(results(net[k], *inputs), results(before[k], *inputs))
    assert_close(results(pruned, *inputs), expected)
    assert type(parametrize.remove_parametrizations(normed, "weight")) is tk.Bilinear
    assert type(tk.accelerate(nn.Bilinear(1, 1, 1))) is tk.Bilinear
