"""What only a real GPU can show: streams, graphs, other devices, huge tensors."""

import pytest
import torch
from torch.testing import assert_close

import tuckerops as tk
from tests.pytorch.cases import MODELS, Fed, build, points, value_and_gradients

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]
NAMES = [*MODELS, "rk4", "dopri5"]


def results(module, x, plan="contract"):
    """Detached, because an autograd graph that lives on ties its parameters to one stream."""
    with tk.plan(plan):
        y, gradients = value_and_gradients(module, x)
    return [y.detach(), *gradients]


def assert_identical(found, expected):
    assert_close(found, expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("name", NAMES)
def test_kernels_queue_behind_the_callers_stream(name):
    module, x = build(name, "cuda"), points(3000, device="cuda")
    expected, late = results(module, x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        found = results(module, late.copy_(x))
    torch.cuda.synchronize()
    assert_identical(found, expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("plan", ["contract", "expand"])
def test_a_graph_replays_on_changed_inputs_and_weights(name, plan):
    """A capture also fails on any wait, and on any memory that is not from torch's allocator."""
    module, x = build(name, "cuda"), points(3000, device="cuda")
    results(module, x, plan)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = results(module, x, plan)
    for _ in range(2):
        with torch.no_grad():
            x.copy_(points(3000))
            next(module.parameters()).mul_(0.9)
        graph.replay()
        assert_identical(found, results(module, x, plan))


def test_a_kernel_may_be_compiled_during_a_capture():
    module, x = tk.PolyNet(3, 13, 1, device="cuda"), torch.randn(10, 3, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), tk.plan("contract"), torch.cuda.graph(graph):
        y = module(x)
    graph.replay()
    assert_close(y, results(module, x, "reference")[0])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_tensors_on_a_device_that_is_not_current():
    module, x = build("tucker", "cuda:0"), points(100, device="cuda:0")
    expected = results(module, x)
    assert_identical(results(module.to("cuda:1"), x.to("cuda:1")), expected)
    assert torch.cuda.current_device() == 0


def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("this takes 17 GB of the GPU's memory")
    module, x = tk.TuckerNet(4, 4, 2, 2, device="cuda"), torch.randn(2**29 + 999, 4, device="cuda")
    with torch.no_grad(), tk.plan("contract"):
        assert_close(module(x)[-2000:], module(x[-2000:]))
    del x
    torch.cuda.empty_cache()


def test_running_out_of_memory_raises_torchs_error():
    x = torch.zeros(1, device="cuda").expand(2**38, 1)
    with pytest.raises(torch.OutOfMemoryError):
        tk.PolyNet(1, 4, 1, device="cuda")(x)


def test_a_model_too_large_for_the_kernels_takes_matrix_products():
    module, x = tk.PiNet(64, 64, 4, 128).cuda().double(), torch.randn(50, 64).cuda().double()
    assert_close(results(module, x, "auto"), results(module, x, "reference"))
    with pytest.raises(RuntimeError, match="does not fit"):
        results(module, x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tk.PiNet(3, 2, 3, 200),
        lambda: tk.TuckerNet(3, 2, 3, 20),
        lambda: tk.PolyNet(3, 400, 6),
        lambda: Fed(tk.Bilinear(3, 2, 40), 3, 2),
    ],
)
def test_a_graph_replays_the_wide_plan(make):
    module, x = make().cuda(), points(3000, device="cuda", dtype=torch.float32)
    results(module, x, "auto")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = results(module, x, "auto")
    x.mul_(0.9)
    graph.replay()
    assert_close(found, results(module, x, "auto"))


@pytest.mark.parametrize("samples", [600, 123_456], ids=["short epochs", "long epochs"])
@pytest.mark.parametrize("rank", [2, 70], ids=["fused", "wide"])
def test_adam_in_a_graph_takes_the_steps_of_the_cpu(rank, samples):
    x = torch.rand(samples, 3, dtype=torch.float64)

    def trained(device):
        torch.manual_seed(0)
        model = tk.TuckerNet(3, 3, 2, rank).to(device, x.dtype)
        data = x.to(device), (x * x.roll(1, 1)).to(device)
        tk.fit(model, *data, optimizer="adam", steps=500, lr=1e-3, batch_size=300)
        return list(model.parameters())

    assert_close(trained("cuda"), trained("cpu"), rtol=1e-5, atol=1e-6, check_device=False)
