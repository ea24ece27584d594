"""The Triton kernels without a GPU: values in Triton's interpreter, and their machine code."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.cuda.devices import H100
from tuckerops.ops import Architecture, wide_cuda
from tuckerops.ops.wide_cuda import launching

triton = pytest.importorskip("triton")
LEAST_SHARED_BYTES = 99 << 10  # of a block, on any GPU from sm_80 on


def test_values_in_the_interpreter():
    """Triton reads the variable when it is imported, so this takes a process of its own."""
    values = Path(__file__).with_name("test_values.py")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-k", "interpreted", values]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()


@pytest.fixture(params=[80, 90])
def compiled(request, monkeypatch):
    """Each launch is compiled as it would be on that GPU, and not run. The list of the results."""
    from triton.backends.compiler import GPUTarget

    from tuckerops.ops.wide_cuda import kernels

    def launch(name, programs, device, *arguments, **options):
        results.append(getattr(kernels, name).warmup(*arguments, grid=(programs,), **options))

    results = []
    driver = SimpleNamespace(
        get_current_device=lambda: request.param,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(launching, "processors", lambda tensor: H100[1])
    monkeypatch.setattr(launching, "launch", launch)
    return results


def check_resources(kernel, folder):
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", folder / "kernel.cubin"]
    usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"STACK:0 .*LOCAL:0 ", usage), f"{kernel.name} spills: {usage}"
    assert kernel.metadata.shared <= LEAST_SHARED_BYTES, kernel.name


def contract(sizes, batch, dtype):
    shapes = [sizes, *[(batch, size) for size in sizes[1:]]]
    tensors = [torch.empty(shape, dtype=dtype, device="meta") for shape in shapes]
    wide_cuda.multilinear_backward(tensors, wide_cuda.multilinear(tensors), 2 ** len(sizes) - 1)


CONTRACTIONS = [
    ((200, 200, 200), 128, torch.float32),
    ((64, 64, 64, 64), 4096, torch.bfloat16),
    ((40, 128, 128), 2000, torch.float32),
    ((200, 200, 30), 128, torch.float16),
    ((256, 256, 256), 8192, torch.bfloat16),
    ((5, 129, 129), 50, torch.float32),
    ((33, 31, 17, 101), 1000, torch.float32),
    ((16, 16, 16), 50_000, torch.float32),
    ((8, 8, 8, 8), 64, torch.float16),
    ((4, 3, 4, 5, 4, 3, 4), 999, torch.float32),
    ((64, 64, 64), 2**25, torch.float32),
]
MODELS = [
    Architecture.pinet(192, 192, 3, 576),
    Architecture.pinet(24, 24, 12, 100, variant="ccp"),
    Architecture.tucker(64, 64, 3, 16),
    Architecture.tucker(768, 768, 2, 100, shared_factors=True),
]
EVERY = bool(os.environ.get("TUCKEROPS_ALL_KERNELS"))


@pytest.mark.parametrize(("sizes", "batch", "dtype"), CONTRACTIONS[: None if EVERY else 2])
def test_the_contraction_uses_tensor_cores_and_does_not_spill(
    sizes, batch, dtype, compiled, tmp_path
):
    contract(sizes, batch, dtype)
    assert len(compiled) >= 3
    for kernel in compiled:
        check_resources(kernel, tmp_path)
        assert "mma" in kernel.asm["ptx"]


@pytest.mark.parametrize("architecture", MODELS[: None if EVERY else 1], ids=lambda a: str(a.code))
def test_the_models_kernels_do_not_spill(architecture, compiled, tmp_path):
    shapes = [(1001, architecture.in_features), *architecture.weight_shapes.values()]
    x, *weights = [torch.empty(shape, requires_grad=True) for shape in shapes]
    wide_cuda.evaluate(architecture, weights, x).sum().backward()
    assert compiled
    for kernel in compiled:
        check_resources(kernel, tmp_path)


@pytest.mark.parametrize(("setting", "precision"), [("none", "tf32x3"), ("tf32", "tf32")])
def test_float32_is_rounded_to_tf32_only_if_torch_allows_it(setting, precision, monkeypatch):
    chosen = []
    monkeypatch.setattr(launching, "processors", lambda tensor: H100[1])
    monkeypatch.setattr(launching, "launch", lambda *_, **k: chosen.append(k["PRECISION"]))
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, setting
    try:
        contract((16, 16, 16), 64, torch.float32)
    finally:
        matmul.fp32_precision = before
    assert chosen == [precision] * 3
