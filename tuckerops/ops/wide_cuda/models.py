"""The polynomial models as cuBLAS products with fused kernels between them.

Autograd sees each product, so it keeps their inputs: at these widths, recomputing would cost more.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.precision import without_autocast
from tuckerops.ops.reference import models as reference
from tuckerops.ops.wide_cuda.contraction import stacked_multilinear
from tuckerops.ops.wide_cuda.hadamard import hadamard
from tuckerops.ops.wide_cuda.polynomial import dense_polynomial

Weights = dict[str, Tensor]


def evaluate(architecture: Architecture, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    """The model on x [..., in_features], in float32 or float64. The caller checks the tensors."""
    return _evaluate([x, *weights], architecture)


@without_autocast
def _evaluate(tensors: Sequence[Tensor], architecture: Architecture) -> Tensor:
    x, *weights = tensors
    if architecture.kind not in _MODELS:
        return reference.evaluate(architecture, weights, x)
    rows = x.reshape(-1, architecture.in_features)
    y = _MODELS[architecture.kind](architecture, architecture.named(weights), rows)
    return y.contiguous().view(*x.shape[:-1], architecture.out_features)


def _tucker(architecture: Architecture, weights: Weights, x: Tensor) -> Tensor:
    groups, rows, _ = weights["factors"].shape
    factors = weights["factors"].flatten(0, 1)
    if architecture.bias:
        z = torch.addmm(weights["factor_bias"].reshape(-1, 1), factors, x.T)
    else:
        z = factors @ x.T
    cores = torch.unflatten(weights["core"], 0, (groups, -1))
    y = stacked_multilinear([cores, torch.unflatten(z, 0, (groups, rows))]).flatten(0, 1).T
    return linear(y, weights["output"]) if architecture.output_rank else y


class _Affine(NamedTuple):
    """`linear(x, weight, bias)`, not yet computed."""

    x: Tensor
    weight: Tensor
    bias: Tensor

    def then(self, weight: Tensor, bias: Tensor) -> "_Affine":
        """Multiplies the two matrices together, where that is less work than applying both."""
        (outputs, middle), inputs = weight.shape, self.weight.shape[1]
        saving = middle * (inputs + outputs) - inputs * outputs
        # A compiled graph has to serve every batch size, so it takes the batch to be large.
        if saving > 0 and (
            torch.compiler.is_compiling() or len(self.x) * saving > inputs * middle * outputs
        ):
            return _Affine(self.x, weight @ self.weight, torch.addmv(bias, weight, self.bias))
        return _Affine(linear(*self), weight, bias)

    def plus_one(self) -> "_Affine":
        return _Affine(self.x, self.weight, self.bias + 1)


def _product(*maps: _Affine) -> Tensor:
    return hadamard([linear(each.x, each.weight) for each in maps], [each.bias for each in maps])


def _pinet(architecture: Architecture, weights: Weights, x: Tensor) -> Tensor:
    def layers(name: str) -> list[tuple[Tensor, Tensor]]:
        if f"{name}_weight" not in weights:
            return []
        matrices, biases = weights[f"{name}_weight"].unbind(), weights[f"{name}_bias"].unbind()
        return list(zip(matrices, biases, strict=True))

    first, *later = [_Affine(x, *layer) for layer in layers("input")]
    mixes, output = layers("mix"), (weights["output_weight"], weights["output_bias"])
    if architecture.variant == "v1":
        mixed = first.then(*mixes[0])
        for u, mix in zip(later, mixes[1:], strict=True):
            mixed = _Affine(_product(u, mixed.plus_one()), *mix)
        return linear(*mixed.then(*output))
    if architecture.variant == "ccp" or not later:
        return linear(_product(first, *[u.plus_one() for u in later]), *output)
    if architecture.variant == "ncp":
        state = _product(later[0], first.then(*mixes[0]))
        for u, mix in zip(later[1:], mixes[1:], strict=True):
            state = _product(u, _Affine(state, *mix))
    else:
        state = linear(*first)
        for u, mix in zip(later, mixes, strict=True):
            state = _product(u, _Affine(state, *mix)) + state
    return linear(state, *output)


def _polynomial(architecture: Architecture, weights: Weights, x: Tensor) -> Tensor:
    coefficients = weights["coefficients"]
    if architecture.degree > 1:
        return dense_polynomial([x, coefficients], architecture.degree)
    return linear(x[:, : coefficients.shape[1] - 1], coefficients[:, 1:], coefficients[:, 0])


_MODELS = {"tucker": _tucker, "pinet": _pinet, "polynomial": _polynomial}
