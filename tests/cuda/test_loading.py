"""The Python side of a CUDA call, with tensors that only claim to be on a GPU."""

import warnings

import pytest
import torch
from torch._subclasses import FakeTensorMode

import tuckerops as tk
from tuckerops import _C
from tuckerops.ops import cuda

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="it would unload the real driver")


@pytest.fixture(autouse=True)
def _unloaded():
    cuda.load.cache_clear()
    yield
    cuda.load.cache_clear()
    _C.install_backend(True, None)


def is_fused(*sizes):
    with FakeTensorMode():
        like = torch.empty(1, device="cuda")
    return tk.ops.serves(tk.ops.Architecture.pinet(*sizes), like, "evaluate")


def test_only_what_fits_the_gpu_is_fused(emulator_library, monkeypatch):
    monkeypatch.setattr(cuda, "_DRIVER", emulator_library)
    assert is_fused(4, 4, 4, 12)
    assert not is_fused(64, 64, 4, 128)
    with tk.plan("contract"), pytest.raises(RuntimeError, match="does not fit"):
        is_fused(64, 64, 4, 128)


@pytest.mark.usefixtures("extension")
@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("_EXTENSION", "tuckerops._absent", "pip install --no-build-isolation"),
        ("nvrtc_library", lambda: "libabsent.so", "pip install nvidia-cuda-nvrtc"),
    ],
)
def test_an_incomplete_install_warns_once_and_takes_the_reference(monkeypatch, name, value, advice):
    monkeypatch.setattr(cuda, name, value)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        assert [is_fused(4, 4, 4, 12), is_fused(3, 2, 2, 2)] == [False, False]
    assert sum(advice in str(each.message) for each in caught) == 1
    assert advice in cuda.facts()["obstacle"]
