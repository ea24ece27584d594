"""The Python side of a CUDA call, with tensors that only claim to be on a GPU."""

import runpy
import sys
import warnings
from pathlib import Path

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
    cuda.supports.cache_clear()
    yield
    cuda.load.cache_clear()
    cuda.supports.cache_clear()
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


def test_a_model_near_the_limit_is_fused_only_on_request(emulator_library, monkeypatch):
    monkeypatch.setattr(cuda, "_DRIVER", emulator_library)
    assert is_fused(5, 5, 4, 25)
    assert not is_fused(16, 16, 4, 45)
    with tk.plan("contract"):
        assert is_fused(16, 16, 4, 45)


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


def test_a_gpu_before_volta_takes_plain_pytorch(emulate, emulator_library, monkeypatch):
    emulate(architecture=61)
    monkeypatch.setattr(cuda, "_DRIVER", emulator_library)
    with pytest.warns(UserWarning, match=r"this GPU has 6\.1"):
        assert not is_fused(4, 4, 4, 12)


@pytest.mark.usefixtures("extension")
@pytest.mark.parametrize(("version", "package"), [("12.6", "nvrtc-cu12`"), ("13.0", "nvrtc==13.*")])
def test_the_advice_names_the_nvrtc_of_torchs_cuda(monkeypatch, version, package):
    monkeypatch.setattr(cuda, "nvrtc_library", lambda: "libabsent.so")
    monkeypatch.setattr(torch.version, "cuda", version)
    assert package in cuda.facts()["obstacle"]


def test_the_build_finds_condas_headers_or_says_that_it_found_none(tmp_path, monkeypatch, capsys):
    build = runpy.run_path(str(Path(__file__).parents[2] / "csrc/cuda/build.py"))
    monkeypatch.setattr(
        sys, "path", [each for each in sys.path if not Path(each, "nvidia").exists()]
    )
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    for name in ("CUDA_HOME", "CONDA_PREFIX"):
        monkeypatch.setenv(name, str(tmp_path / name))
    assert build["extensions"]([]) == []
    assert "without its CUDA extension" in capsys.readouterr().err

    folder = tmp_path / "CONDA_PREFIX/targets/x86_64-linux/include"
    folder.mkdir(parents=True)
    for name in build["HEADERS"]:
        (folder / name).touch()
    assert build["header_folders"]() == [str(folder)]
