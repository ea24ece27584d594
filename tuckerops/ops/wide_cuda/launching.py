"""Whether Triton can serve a tensor, and the launch of one of its kernels."""

import functools
import importlib
import importlib.util
import warnings
from typing import Any

import torch
from torch import Tensor

from tuckerops.ops.torch_private import constant_when_compiled


def processors(tensor: Tensor) -> int:
    """The number of processors on the tensor's GPU, or 0 if the Triton kernels cannot run there."""
    return _usable_processors(tensor.device.index) if tensor.is_cuda else 0


def launch(name: str, programs: int, device: torch.device, *arguments: Any, **options: Any) -> None:
    """Runs a function of kernels.py on the device's current stream."""
    kernel = getattr(importlib.import_module(f"{__package__}.kernels"), name)
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        kernel[(programs,)](*arguments, **options)


@constant_when_compiled
def _usable_processors(device: int) -> int:
    return _ask_device(device)


@functools.cache
def _ask_device(device: int) -> int:
    if torch.version.hip or importlib.util.find_spec("triton") is None:
        return 0
    try:
        # This builds Triton's own launcher, which takes a C compiler and Python's headers.
        importlib.import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:
        warnings.warn(f"tuckerops uses cuBLAS alone, as Triton cannot start: {error}", stacklevel=2)
        return 0
    card = torch.cuda.get_device_properties(device)
    return card.multi_processor_count if card.major >= 8 else 0
