"""Chooses between the fused kernels and the reference. The engine chooses among the fused plans."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from tuckerops import _C
from tuckerops.ops import cuda
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.torch_private import constant_when_compiled

PLANS = ("auto", "contract", "expand", "reference")
AUTO, CONTRACT, EXPAND, REFERENCE = range(len(PLANS))


class _Forced(threading.local):
    def __init__(self) -> None:
        self.plan = AUTO


# A ContextVar would break torch.compile(fullgraph=True).
forced = _Forced()


@contextlib.contextmanager
def plan(name: str) -> Iterator[None]:
    """Forces a plan in this thread. A call that the plan cannot serve raises.

    - `"contract"`: the fused kernels, on the factors.
    - `"expand"`: the fused kernels, on monomial coefficients that are worked out once a call.
    - `"reference"`: plain PyTorch.
    - `"auto"`, the default: whichever a cost model expects to be fastest.

    A backward pass follows the plan of its forward pass. On a GPU it takes the factors if only
    the forward pass has room for the expansion.
    """
    if name not in PLANS:
        raise ValueError(f"plan must be one of {PLANS}, got {name!r}")
    before, forced.plan = forced.plan, PLANS.index(name)
    try:
        yield
    finally:
        forced.plan = before


def runs_natively(like: Tensor) -> bool:
    """Whether the plan and this tensor's device allow a native kernel that fits any shape."""
    if forced.plan == REFERENCE:
        return False
    if like.is_cpu or like.is_meta or (like.is_cuda and _cuda_supports(like.device.index)):
        return True
    return _fall_back(f"this build has no fused kernels for tensors on {like.device}")


def serves(
    architecture: Architecture, like: Tensor, op: str, method: int = 0, terms: int = -1
) -> bool:
    """Whether a fused kernel will run `op` for this model, on the device and dtype of `like`.

    The ops are evaluate, runge_kutta, adaptive_solve, sensitivities, sample_loss and window_loss.
    """
    if like.is_cpu:
        return forced.plan != REFERENCE
    if not runs_natively(like):
        return False
    if not like.is_cuda:
        return True
    float64 = like.dtype == torch.float64
    launch = (architecture.code, op, method, terms, forced.plan == AUTO)
    if _cuda_serves(like.device.index, float64, *launch):
        return True
    return _fall_back("this model does not fit the GPU's registers and shared memory")


def goes_wide(like: Tensor) -> bool:
    """Whether a model on samples that no fused kernel serves takes the wide plan on CUDA."""
    return like.is_cuda and forced.plan == AUTO


def _fall_back(reason: str) -> bool:
    if forced.plan != AUTO:
        raise RuntimeError(f"the {PLANS[forced.plan]} plan cannot serve this call: {reason}")
    return False


@constant_when_compiled
def _cuda_supports(device: int) -> bool:
    return cuda.supports(device)


@constant_when_compiled
def _cuda_serves(
    device: int,
    float64: bool,
    code: tuple[int, ...],
    op: str,
    method: int,
    terms: int,
    automatic: bool,
) -> bool:
    return _C.serves(device, float64, code, op, method, terms, automatic)
