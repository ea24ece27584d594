"""Defines an op whose two passes are Python functions that launch kernels."""

from collections.abc import Callable
from typing import Any

import torch

from tuckerops.ops.wiring import FusedOp

LIBRARY = torch.library.Library("tuckerops", "FRAGMENT")
Function = Callable[..., Any]


def define(
    name: str,
    forward: Function,
    backward: Function,
    reference: Function,
    fake: Function,
    options: str = "",
) -> FusedOp:
    """The op is for any device, so that the tests can run it on the CPU."""
    LIBRARY.define(f"{name}(Tensor[] tensors{options}) -> Tensor")
    LIBRARY.define(
        f"{name}_backward(Tensor[] tensors, Tensor gradient, int wanted{options}) -> Tensor[]"
    )
    LIBRARY.impl(name, forward, "CompositeExplicitAutograd")
    LIBRARY.impl(f"{name}_backward", backward, "CompositeExplicitAutograd")
    return FusedOp(name, reference, fake)
