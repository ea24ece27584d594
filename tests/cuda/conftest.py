import ctypes
import importlib
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.cuda.devices import EMULATED, REAL_GPU
from tuckerops import _C, ops

HERE = Path(__file__).resolve().parent


class Controls(ctypes.Structure):
    """EmulatorControls, of emulator/controls.h."""

    _fields_ = [
        (name, ctypes.c_int)
        for name in (
            "architecture",
            "shared_bytes",
            "capturing",
            "fails_launches",
            "skips_warp_barriers",
            "compilations",
            "launches",
            "waits",
        )
    ]


@pytest.fixture(scope="session")
def extension():
    if sys.platform != "linux":
        pytest.skip("the CUDA extension is for Linux")
    return importlib.import_module("tuckerops._cuda")


@pytest.fixture(scope="session")
def emulator_library(extension, tmp_path_factory):
    """One library that stands in for both the driver and NVRTC."""
    library, folder = tmp_path_factory.mktemp("emulator") / "emulator.so", HERE / "emulator"
    headers = runpy.run_path(str(HERE.parents[1] / "csrc/cuda/build.py"))["header_folders"]()
    flags = ['-DEMULATOR_COMPILER="g++"', f'-DEMULATOR_FOLDER="{folder}"']
    flags += ["-std=c++20", "-shared", "-fPIC", *[f"-isystem{each}" for each in headers]]
    subprocess.run(["g++", *flags, *folder.glob("*.cpp"), "-o", library], check=True)
    return str(library)


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def emulate(extension, emulator_library, kernel_cache):
    """Sends CPU tensors through a new CUDA back end on the emulator, and returns its controls."""
    controls = Controls.in_dll(ctypes.CDLL(emulator_library), "emulator_controls")
    defaults = bytes(controls)

    def start(cache=kernel_cache, **settings):
        ctypes.memmove(ctypes.byref(controls), defaults, len(defaults))
        for name, value in settings.items():
            setattr(controls, name, value)
        backend = extension.open_backend(emulator_library, emulator_library, str(cache))
        _C.install_backend(False, backend)
        return controls

    yield start
    _C.install_backend(False, None)
    ctypes.memmove(ctypes.byref(controls), defaults, len(defaults))


@pytest.fixture(params=["emulated", *REAL_GPU])
def gpu(request):
    """New tensors go to the emulated or the real GPU, where only fused kernels may serve them.

    Its value is how many times more processors than the emulator that GPU has.
    """
    if request.param == "emulated":
        controls = request.getfixturevalue("emulate")()
        with ops.plan("contract"):
            yield 1
        assert controls.launches > 0
    else:
        with torch.device("cuda"), ops.plan("contract"):
            yield torch.cuda.get_device_properties(0).multi_processor_count // EMULATED[1]
