"""Starting weights that give outputs of mean square 1 on standard normal inputs, at any degree.

A product of n zero-mean linear forms is nearly always tiny and now and then huge, so no scale
suits it. Here each factor is instead a unit bias plus a linear form of variance r / n, where
r = |x|² / d is about 1. The mean square of a product is then (1 + r / n)ⁿ, which lies between
1 and exp(r) whatever the degree. Its average over x is known, and the last layer divides by it.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.polynomial import polynomial as series
from torch import Tensor

from tuckerops.factorise.layout import flatten
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import monomial_exponents

Weights = dict[str, Tensor]


def initial_weights(
    architecture: Architecture, generator: torch.Generator | None = None
) -> list[Tensor]:
    """Weights in float64 on the CPU, so that a seed gives one model on every device and dtype."""
    drawn = {
        name: torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
        for name, shape in architecture.weight_shapes.items()
    }
    shape = {"tucker": _shape_tucker, "pinet": _shape_pinet, "polynomial": _shape_polynomial}
    shape[architecture.kind](architecture, drawn)
    return list(drawn.values())


def fresh_starts(
    architecture: Architecture, start: Tensor, step_scale: Tensor, generator: torch.Generator
) -> Iterator[Tensor]:
    """The flat weights `start`, then endless new draws of those whose `step_scale` is not zero."""
    yield start
    while True:
        drawn = flatten(initial_weights(architecture, generator)).to(start)
        yield torch.where(step_scale == 0, start, drawn * step_scale)


def _average(power_series: np.ndarray, d: int) -> float:
    """The mean of a polynomial in r = |x|² / d, by the moments of the chi-squared distribution."""
    moments = np.cumprod([1.0, *(1 + 2 * k / d for k in range(len(power_series) - 1))])
    return float(power_series @ moments)


def _unit_rows(matrix: Tensor) -> Tensor:
    return matrix.div_(matrix.norm(dim=-1, keepdim=True))


def _shape_tucker(architecture: Architecture, weights: Weights) -> None:
    d, degree, ranks = architecture.in_features, architecture.degree, architecture.ranks
    slope = 1 / degree if architecture.bias else 1.0
    for factor in weights["factors"].split(ranks, dim=1):
        _unit_rows(factor).mul_(math.sqrt(slope / factor.shape[1]))
    if architecture.bias:
        for bias in weights["factor_bias"].split(ranks, dim=1):
            _unit_rows(bias)
    growth = series.polypow([float(architecture.bias), slope], degree, maxpower=degree)
    weights["core"] /= math.sqrt(_average(growth, d))
    if "output" in weights:
        _unit_rows(weights["output"])


def _shape_pinet(architecture: Architecture, weights: Weights) -> None:
    degree, variant = architecture.degree, architecture.variant
    _unit_rows(weights["input_weight"]).div_(math.sqrt(degree))
    weights["input_bias"].sign_()
    if variant in ("ccp", "ncp_skip"):
        weights["input_bias"][1:] = 0  # The skip connection is these layers' unit bias.
    if "mix_weight" in weights:
        rotations, triangles = torch.linalg.qr(weights["mix_weight"])
        weights["mix_weight"].copy_(rotations * triangles.diagonal(dim1=1, dim2=2).sign()[:, None])
        weights["mix_bias"].zero_()
    # The mean square of a state, layer by layer. v1 adds 1 to its state before each product.
    growth = np.array([0.0 if variant == "v1" else 1.0])
    for _ in range(degree):
        growth = series.polymul(series.polyadd(growth, [float(variant == "v1")]), [1, 1 / degree])
    _unit_rows(weights["output_weight"]).div_(math.sqrt(_average(growth, architecture.in_features)))
    weights["output_bias"].zero_()


def _shape_polynomial(architecture: Architecture, weights: Weights) -> None:
    # Each monomial gets an equal share, and the mean of x^(2e) is (2e - 1)!!.
    moments = np.cumprod([1.0, *range(1, 2 * architecture.degree, 2)])
    exponents = monomial_exponents(architecture.in_features, architecture.degree)
    mean_squares = math.prod(moments[column] for column in exponents.T)
    weights["coefficients"] /= torch.from_numpy(np.sqrt(mean_squares * len(exponents)))
