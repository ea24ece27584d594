"""Checks on tensors' values that also run inside compiled, exported and vmapped code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tuckerops.ops.torch_private import transformed
from tuckerops.ops.wiring import mapped_first

# A list of up to this many numbers is checked faster in Python than by a call of torch or NumPy.
SHORT = 200


def has_values(tensor: Tensor) -> bool:
    """Whether Python may read this tensor now."""
    if torch.compiler.is_compiling() or transformed() or type(tensor) is not Tensor:
        return False
    return tensor.is_cpu or not (tensor.is_meta or _is_captured(tensor))


class Guard:
    """Runs `check(*tensors)`, which raises or returns None: now if it can, otherwise as an op.

    The check must accept any leading batch axes.
    """

    def __init__(self, name: str, arguments: str, check: Callable[..., None]) -> None:
        self.check = check
        schema = f"({arguments}) -> Tensor"
        op = torch.library.custom_op(
            f"tuckerops::{name}", self._run, mutates_args=(), schema=schema
        )
        op.register_fake(_zero)
        op.register_vmap(self._run_batched)
        self.op = getattr(torch.ops.tuckerops, name).default

    def __call__(self, result: Tensor, *tensors: Tensor) -> Tensor:
        """Returns `result`, made to depend on the check so that no compiler drops it."""
        if has_values(tensors[0]):
            self.check(*tensors)
            return result
        return result + self.op(*[tensor.detach() for tensor in tensors])

    def _run(self, *tensors: Tensor) -> Tensor:
        if not _is_captured(tensors[0]):
            self.check(*tensors)
        return _zero(*tensors)

    def _run_batched(self, info: Any, axes: Any, *tensors: Tensor) -> tuple[Tensor, None]:
        pairs = zip(tensors, axes, strict=True)
        return self.op(*[mapped_first(*pair, info.batch_size) for pair in pairs]), None


def _zero(*tensors: Tensor) -> Tensor:
    return tensors[0].new_zeros((), dtype=torch.int32)


def _is_captured(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
