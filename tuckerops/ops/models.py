"""The ops that apply a model to samples."""

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tuckerops import _C
from tuckerops.ops import plans, wide_cuda
from tuckerops.ops.architecture import LIMITS, Architecture, checked_size
from tuckerops.ops.monomials import monomial_count
from tuckerops.ops.precision import computable, without_autocast
from tuckerops.ops.reference import models as reference
from tuckerops.ops.torch_private import constant_when_compiled
from tuckerops.ops.wiring import Axes, FusedOp, Tensors, kept_like, needs_gradient


@without_autocast
def _reference(tensors: Tensors, code: Sequence[int], plan: int) -> Tensor:
    return reference.evaluate(Architecture.from_code(code), tensors[1:], tensors[0])


def _fake(tensors: Tensors, code: Sequence[int], plan: int) -> Tensor:
    return tensors[0].new_empty((*tensors[0].shape[:-1], Architecture.from_code(code).out_features))


def _fold(
    op: FusedOp, size: int, axes: Axes, tensors: Tensors, *options: Any
) -> tuple[Tensor, int] | None:
    if axes[0] is None or any(axis is not None for axis in axes[1:]):
        return None
    return op([tensors[0].movedim(axes[0], 0), *tensors[1:]], *options), 0


_EVALUATE = FusedOp("evaluate", _reference, _fake, fold=_fold)


def _reference_keeping(tensors: Tensors, *options: Any) -> tuple[Tensor, Tensor]:
    return _reference(tensors, *options), kept_like(tensors[0], 0)


def _fake_keeping(tensors: Tensors, code: Sequence[int], plan: int) -> tuple[Tensor, Tensor]:
    return _fake(tensors, code, plan), kept_like(tensors[0], _kept_rows(tuple(code)))


def _fold_keeping(*arguments: Any) -> tuple[Any, tuple[int, None]] | None:
    folded = _fold(*arguments)
    return folded and (folded[0], (0, None))


# On the CPU a wide model keeps the activations that cost more to compute again than to store.
_EVALUATE_KEEPING = FusedOp(
    "evaluate_keeping", _reference_keeping, _fake_keeping, fold=_fold_keeping
)
_known_rows = functools.lru_cache(_C.kept_rows)


@constant_when_compiled
def _kept_rows(code: tuple[int, ...]) -> int:
    return _known_rows(code)


def evaluate(architecture: Architecture, weights: Tensors, x: Tensor) -> Tensor:
    """Any model on x [..., in_features], with the weights of `architecture.weight_shapes`."""
    if _features("x", x) != architecture.in_features:
        raise ValueError(
            f"x must have {architecture.in_features} features in its last dimension, "
            f"got shape {tuple(x.shape)}"
        )
    x, weights, narrow = computable("x", x, weights)
    if plans.serves(architecture, x, "evaluate"):
        tensors, code = [x, *weights], architecture.code
        if _kept_rows(code) and x.is_cpu and needs_gradient(tensors):
            y = _EVALUATE_KEEPING(tensors, code, plans.forced.plan)[0]
        else:
            y = _EVALUATE(tensors, code, plans.forced.plan)
    elif plans.goes_wide(x):
        y = wide_cuda.evaluate(architecture, weights, x)
    else:
        y = _reference([x, *weights], architecture.code, plans.forced.plan)
    return y if narrow is None else y.to(narrow)


def tucker(
    x: Tensor,
    core: Tensor,
    factors: Tensor,
    factor_bias: Tensor | None = None,
    output: Tensor | None = None,
) -> Tensor:
    """`h[q] = Σ core[q, i1..in] Π_k (A[k, q] x + b[k, q])[ik]`, or `output @ h`.

    Args:
        x: [..., d].
        core: [R, r_1, ..., r_n].
        factors: [R, r_1 + ... + r_n, d], the rows of each mode's A in turn. With a first size of 1,
            all R cores share them.
        factor_bias: b, of the shape of `factors` without its last dimension.
        output: [o, R].

    Returns:
        [..., R], or [..., o] with `output`.
    """
    cores, *ranks = _shape("core", core, at_least=2)
    architecture = Architecture.tucker(
        _features("x", x),
        cores if output is None else _shape("output", output, at_least=2)[0],
        len(ranks),
        ranks,
        shared_factors=_shape("factors", factors, at_least=3)[0] == 1,
        output_rank=None if output is None else cores,
        bias=factor_bias is not None,
    )
    return _checked(
        architecture, x, core=core, factors=factors, factor_bias=factor_bias, output=output
    )


def pinet(
    x: Tensor,
    input_weight: Tensor,
    input_bias: Tensor,
    output_weight: Tensor,
    output_bias: Tensor,
    mix_weight: Tensor | None = None,
    mix_bias: Tensor | None = None,
    *,
    variant: str = "v1",
) -> Tensor:
    """The Hadamard recursion of degree n and width k; see `PiNet` for the variants.

    Args:
        x: [..., d].
        input_weight, input_bias: U, [n, k, d] and [n, k].
        output_weight, output_bias: O, [o, k] and [o].
        mix_weight, mix_bias: C or S, [m, k, k] and [m, k]. m is n for v1 and n - 1 for ncp and
            ncp_skip; where there are none, as in ccp, leave them out.

    Returns:
        [..., o].
    """
    degree, width, *_ = _shape("input_weight", input_weight, at_least=3)
    outputs = _shape("output_weight", output_weight, at_least=2)[0]
    return _checked(
        Architecture.pinet(_features("x", x), outputs, degree, width, variant=variant),
        x,
        input_weight=input_weight,
        input_bias=input_bias,
        output_weight=output_weight,
        output_bias=output_bias,
        mix_weight=mix_weight,
        mix_bias=mix_bias,
    )


def polynomial(x: Tensor, coefficients: Tensor) -> Tensor:
    """The dense polynomial on x [..., d], giving [..., o].

    `coefficients` is [o, C(d + n, n)], for the monomials 1, x, y, x², xy, y², ... up to degree n.
    """
    inputs = checked_size("in_features", _features("x", x), LIMITS["features"])
    outputs, count, *_ = _shape("coefficients", coefficients, at_least=2)
    degree = 0
    while degree < LIMITS["degree"] and monomial_count(inputs, degree) < count:
        degree += 1
    return _checked(Architecture.polynomial(inputs, outputs, degree), x, coefficients=coefficients)


def _features(name: str, tensor: Tensor) -> int:
    return _shape(name, tensor, at_least=1)[-1]


def _shape(name: str, tensor: Tensor, at_least: int) -> Sequence[int]:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}")
    shape = tensor.shape
    if len(shape) < at_least:
        raise ValueError(f"{name} has too few dimensions: its shape is {tuple(shape)}")
    return shape


def _checked(architecture: Architecture, x: Tensor, **given: Tensor | None) -> Tensor:
    weights: list[Tensor] = []
    for name, weight in given.items():
        wanted = architecture.weight_shapes.get(name)
        found = None if weight is None else tuple(_shape(name, weight, at_least=0))
        if found != wanted:
            raise ValueError(f"{name} must have shape {wanted} for these arguments, got {found}")
        if weight is None:
            continue
        if weights and (weight.dtype, weight.device) != (weights[0].dtype, weights[0].device):
            raise TypeError(f"{name} must have the dtype and device of the other weights")
        weights.append(weight)
    return evaluate(architecture, weights, x)
