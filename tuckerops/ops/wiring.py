"""Autograd for a native op: its fused backward where that is enough, else its reference.

`torch.library.register_autograd` would give zeros under `jvp`, and a bare `autograd.Function` would
lose its gradients in `torch.export`. So the op has a kernel of our own on the Autograd key.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tuckerops import _C
from tuckerops.ops.torch_private import (
    bare_apply,
    below_autograd,
    compiled_with_duals,
    dual_level_is_open,
    is_batched,
    mapping,
    remapped,
    transformed,
    unwrap_if_dead,
    unwrapped,
)

_LIBRARY = torch.library.Library("tuckerops", "IMPL")
_MOST_KEPT = _C.limits()["kept"]

Tensors = Sequence[Tensor]
Axes = Sequence[int | None]  # the axis of each tensor that vmap maps over


class FusedOp:
    """The op `name(tensors, *options)`, whose first or only result is differentiable.

    Args:
        reference: the same function in plain PyTorch.
        fake: makes empty results of the right sizes.
        backward: `(tensors, gradient, wanted, *options)` to the gradients of the tensors whose bits
            are set in `wanted`. By default it is the op `name_backward`. Any results after the
            first follow the arguments in its `tensors`.
        unfused: the positions of tensors whose gradients only the reference can give.
        fold: `(op, size, axes, tensors, *options)` to the results and their mapped axes, by one
            call on a larger batch; or to None, and then `vmap` maps the reference.
        reconcile: for an op of several results, from the reference's results and the op's own after
            the first, to the tensor to differentiate in place of the op's first.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        fake: Callable[..., Any],
        *,
        backward: Callable[..., Tensors] | None = None,
        unfused: Callable[..., range] | None = None,
        fold: Callable[..., Any] | None = None,
        reconcile: Callable[[Tensors, Tensors], Tensor] | None = None,
    ) -> None:
        self.forward = getattr(torch.ops.tuckerops, name).default
        self.backward = backward or getattr(torch.ops.tuckerops, f"{name}_backward").default
        self._run, self._run_backward = unwrapped(self.forward), unwrapped(self.backward)
        self.reference = reference
        self.unfused = unfused
        self.fold = fold
        self.reconcile = reconcile
        _LIBRARY.impl(name, self._differentiate, "Autograd")
        torch.library.register_vmap(self.forward, self._map, lib=_LIBRARY)
        register_fake(name, fake)
        if backward is None:
            register_fake(f"{name}_backward", _fake_gradients)

    def __call__(self, tensors: Tensors, *options: Any) -> Any:
        if transformed():
            results = (self.forward if mapping() else self.reference)(tensors, *options)
            return _with_tangent(results) if compiled_with_duals() else results
        if torch.compiler.is_compiling():
            return self.forward(tensors, *options)
        # Eager calls skip the dispatcher's round trip to the Autograd key.
        return self._record(tensors, options)

    def _map(self, info: Any, all_axes: Any, tensors: Tensors, *options: Any) -> Any:
        axes = list(all_axes[0])
        folded = self.fold and self.fold(self, info.batch_size, axes, tensors, *options)
        if folded:
            return folded
        results = remapped(lambda each: self.reference(each, *options), tensors, axes)
        return results, (None,) * len(results) if isinstance(results, tuple) else None

    def _differentiate(self, tensors: Tensors, *options: Any) -> Any:
        if transformed():
            return self.reference(tensors, *options)
        return self._record(tensors, options)

    def _record(self, tensors: Tensors, options: tuple[Any, ...]) -> Any:
        if torch.is_grad_enabled():
            for i in self.unfused(*options) if self.unfused else ():
                if tensors[i].requires_grad:
                    return self.reference(tensors, *options)
            for tensor in tensors:
                if tensor.requires_grad:
                    others: list[Tensor] = []
                    first = _apply((self, options, others), *map(unwrap_if_dead, tensors))
                    return (first, *others) if others else first
        with below_autograd():
            return self._run(tensors, *options)


def needs_gradient(tensors: Tensors) -> bool:
    """Whether autograd will record a call on these tensors."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return False


def kept_like(x: Tensor, rows: int) -> Tensor:
    """What a CPU op keeps, at `rows` activations for each sample of x: see cpu/wide/driver.h."""
    padded = (math.prod(x.shape[:-1]) + 15) // 16 * 16
    size = 16 + torch.sym_min(padded * rows, _MOST_KEPT) if rows else 0
    return x.new_empty(size, dtype=torch.promote_types(x.dtype, torch.float32))


def mapped_first(tensor: Tensor, axis: int | None, size: int) -> Tensor:
    """The tensor with vmap's axis in front, repeated if it has none."""
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def register_fake(name: str, fake: Callable[..., Any]) -> None:
    torch.library.register_fake(f"tuckerops::{name}", fake, lib=_LIBRARY)


@torch.library.custom_op("tuckerops::check_tangent", mutates_args=())
def _check_tangent(result: Tensor) -> Tensor:
    # A level that is opened inside the compiled code has been traced away by now.
    if dual_level_is_open():
        raise NotImplementedError(
            "compiled code would drop the tangents of dual tensors that are passed into it: leave "
            "this module uncompiled, or compile torch.func.jvp of it"
        )
    return result.new_zeros((), dtype=torch.int32)


_check_tangent.register_fake(lambda result: result.new_zeros((), dtype=torch.int32))


def _with_tangent(results: Any) -> Any:
    """The results, made to depend on the check so that no compiler drops it."""
    first, *others = results if isinstance(results, tuple) else (results,)
    # The compiler sees only the tangents that are made inside the code that it traces.
    if forward_ad.unpack_dual(first).tangent is None:
        first = first + _check_tangent(first.detach())
    return (first, *others) if others else first


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[FusedOp, Any, list[Tensor]], *tensors: Tensor) -> Tensor:
        """Results after the first go into the call's list, so autograd spends no time on them."""
        op, options, others = call
        ctx.call = op, options
        with below_autograd():
            result = op._run(tensors, *options)
        if type(result) is tuple:
            result, *others[:] = result
        ctx.save_for_backward(*tensors, *others)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        op, options = ctx.call
        needed = ctx.needs_input_grad
        wanted, unwanted = _selection(needed)
        if torch.is_grad_enabled() or transformed() or is_batched(gradient):
            found = _reference_gradients(op, options, ctx.saved_tensors, gradient, needed[1:])
        else:
            found = op._run_backward(ctx.saved_tensors, gradient, wanted, *options)
        gradients: list[Tensor | None] = [*found]
        for position in unwanted:
            gradients.insert(position, None)
        return tuple(gradients)


_apply = bare_apply(_Fused)


@functools.cache
def _selection(needed: tuple[bool, ...]) -> tuple[int, list[int]]:
    """The bits of the tensors that need a gradient, and where the other arguments stand."""
    wanted = sum(need << i for i, need in enumerate(needed[1:]))
    return wanted, [i for i, need in enumerate(needed) if not need]


def _reference_gradients(
    op: FusedOp,
    options: tuple[Any, ...],
    tensors: Tensors,
    gradient: Tensor,
    needed: Sequence[bool],
) -> Tensors:
    tensors, others = tensors[: len(needed)], tensors[len(needed) :]

    def first_result(*varied: Tensor) -> Tensor:
        given = iter(varied)
        pairs = zip(tensors, needed, strict=True)
        results = op.reference(
            [next(given) if need else tensor for tensor, need in pairs], *options
        )
        if op.reconcile:
            return op.reconcile(results, others)
        return results[0] if others else results

    varied = [tensor for tensor, need in zip(tensors, needed, strict=True) if need]
    if transformed():
        return torch.func.vjp(first_result, *varied)[1](gradient)
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the derivatives partial where one tensor was computed from another.
        aliases = [tensor.view_as(tensor) for tensor in varied]
        result = first_result(*aliases)
    if not result.requires_grad:
        return [torch.zeros_like(alias) for alias in aliases]
    return torch.autograd.grad(
        result, aliases, gradient, create_graph=create_graph, materialize_grads=True
    )


def _fake_gradients(tensors: Tensors, gradient: Tensor, wanted: int, *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for i, tensor in enumerate(tensors) if wanted >> i & 1]
