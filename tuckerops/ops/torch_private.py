"""Every private name of torch that the autograd wiring needs. Tests cover each one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad

below_autograd = torch._C._AutoDispatchBelowAutograd
_functorch = torch._C._functorch
unwrap_if_dead = _functorch.unwrap_if_dead


def unwrapped(op: Callable[..., Any]) -> Callable[..., Any]:
    """An op without the Python frame around it, which only a compiler needs."""
    return getattr(op, "_op", op)


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without PyTorch's 6 µs of Python around its two passes.

    The caller must `unwrap_if_dead` each tensor.
    """
    vars(function)["_backward_cls"].apply = function.backward
    return torch._C._FunctionBase.__dict__["apply"].__get__(None, function)


Function = TypeVar("Function", bound=Callable[..., Any])


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the second that importing Dynamo takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def transformed() -> bool:
    """Whether a torch.func transform or a level of dual tensors is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def mapping() -> bool:
    """Whether the innermost torch.func transform is vmap."""
    return (
        torch._C._are_functorch_transforms_active()
        and retrieve_current_functorch_interpreter().key() == _functorch.TransformType.Vmap
    )


def remapped(
    function: Callable[[list[Tensor]], Any], tensors: Sequence[Tensor], axes: Sequence[int | None]
) -> Any:
    """Inside a vmap rule, hands the tensors back to that vmap. A new one cannot be nested there."""
    level = retrieve_current_functorch_interpreter().level()
    mapped = [
        tensor if axis is None else _functorch._add_batch_dim(tensor, axis, level)
        for tensor, axis in zip(tensors, axes, strict=True)
    ]
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.FuncTorchBatched, False):
        return function(mapped)


def is_batched(gradient: Tensor) -> bool:
    """Whether `autograd.grad(..., is_grads_batched=True)` is mapping over this gradient."""
    return _functorch.is_legacy_batchedtensor(gradient)


def any_mapped(mask: Tensor) -> bool:
    """`mask.any()`, taken over the dimensions that vmap hides too."""
    while _functorch.is_functorch_wrapped_tensor(mask):
        mask = _functorch.get_unwrapped(mask)
    return bool(mask.any())


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of the module runs any hook, its own or a global one."""
    every = nn.modules.module
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or every._global_forward_hooks
        or every._global_forward_pre_hooks
        or every._global_backward_hooks
        or every._global_backward_pre_hooks
    )


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def dual_level_is_open() -> bool:
    return forward_ad._current_level >= 0


def compiled_with_duals() -> bool:
    """Whether torch.compile is tracing in a level of dual tensors, outside torch.func."""
    in_func = torch._C._are_functorch_transforms_active()
    return torch.compiler.is_dynamo_compiling() and dual_level_is_open() and not in_func
