"""Loads the CUDA extension when the first CUDA tensor arrives."""

import ctypes
import functools
import importlib
import importlib.util
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from tuckerops import _C

_EXTENSION = "tuckerops._cuda"
_DRIVER = "libcuda.so.1"
_OLDEST = 70  # the first architecture with __grid_constant__, and with barriers within a warp
_REBUILD = "pip install --no-build-isolation --force-reinstall --no-deps ."


@functools.cache
def load() -> bool:
    """Installs the CUDA back end. Without one it warns, once, and returns False."""
    if obstacle := _obstacle():
        warnings.warn(f"tuckerops runs CUDA tensors in plain PyTorch: {obstacle}", stacklevel=2)
        return False
    extension = importlib.import_module(_EXTENSION)
    _C.install_backend(True, extension.open_backend(_DRIVER, nvrtc_library(), str(cache_folder())))
    return True


@functools.cache
def supports(device: int) -> bool:
    """Whether the fused kernels can run on this GPU. If not, it warns, once."""
    if not load():
        return False
    architecture = importlib.import_module(_EXTENSION).architecture(_DRIVER, device)
    if architecture < _OLDEST:
        warnings.warn(
            f"tuckerops runs tensors on cuda:{device} in plain PyTorch: its kernels need compute "
            f"capability {_OLDEST / 10} or later, and this GPU has {architecture / 10}.",
            stacklevel=2,
        )
    return architecture >= _OLDEST


def facts() -> dict[str, Any]:
    """What `build_info` says of CUDA. It starts no context on any device."""
    obstacle = _obstacle()
    return {
        "extension_built": _is_built(),
        "nvrtc": None if obstacle else _nvrtc_version(),
        "devices": torch.cuda.device_count(),
        "kernel_cache": str(cache_folder()),
        "obstacle": obstacle,
    }


def cache_folder() -> Path:
    if chosen := os.environ.get("TUCKEROPS_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tuckerops")


@functools.cache
def nvrtc_library() -> str:
    """The NVRTC that came with torch, or else the name under which the system may know it."""
    major = torch.version.cuda.split(".")[0] if torch.version.cuda else "*"
    for root in sys.path:
        for library in Path(root).glob(f"nvidia/*/lib/libnvrtc.so.{major}"):
            # NVRTC opens these by name, and its CUDA 13 wheels do not tell the loader where.
            for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins.absolute()))
            return str(library.absolute())
    return f"libnvrtc.so.{major}" if torch.version.cuda else "libnvrtc.so"


def _is_built() -> bool:
    return importlib.util.find_spec(_EXTENSION) is not None


def _nvrtc_version() -> str:
    return importlib.import_module(_EXTENSION).nvrtc_version(nvrtc_library())


def _obstacle() -> str | None:
    """Why the fused kernels cannot run on a GPU, and what to do about it."""
    if torch.version.hip:
        return "its kernels are for NVIDIA GPUs, and this is a ROCm build of torch."
    if not _is_built():
        return (
            "it was built without its CUDA extension. To build it, install a CUDA build of torch "
            "(with conda, also cuda-cudart-dev and cuda-nvrtc-dev), "
            f"then run `{_REBUILD}` in a checkout of tuckerops."
        )
    try:
        _nvrtc_version()
    except RuntimeError as error:
        return f"NVRTC did not load ({error}). `pip install {_nvrtc_package()}` provides it."
    return None


def _nvrtc_package() -> str:
    """The one for torch's own version of CUDA. From 13 on, its name has no suffix."""
    if not torch.version.cuda:
        return "nvidia-cuda-nvrtc"
    major = int(torch.version.cuda.split(".")[0])
    return f"nvidia-cuda-nvrtc-cu{major}" if major < 13 else f'"nvidia-cuda-nvrtc=={major}.*"'
