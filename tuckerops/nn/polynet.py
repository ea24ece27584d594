"""PolyNet: a polynomial held as its coefficients."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tuckerops.nn.base import Device, PolynomialModule, polynomial_sizes
from tuckerops.ops.architecture import Architecture, EndMaps, Weights
from tuckerops.ops.monomials import homogeneous_count, monomial_exponents
from tuckerops.ops.reference.models import Inputs
from tuckerops.symbolic import Polynomial


class PolyNet(PolynomialModule):
    """One parameter per output and monomial: `coefficients` [out_features, C(d + n, n)].

    The monomials are in graded order: 1, x, y, x², xy, y², ...
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        degree: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(Architecture.polynomial(in_features, out_features, degree), device, dtype)

    @classmethod
    def from_polynomial(
        cls, polynomial: Polynomial, *, device: Device = None, dtype: torch.dtype = torch.float64
    ) -> Self:
        """The PolyNet with exactly these coefficients."""
        sizes = polynomial_sizes(polynomial, least_degree=0)
        Architecture.polynomial(**sizes)  # Refuses a size past the limits before it is allocated.
        coefficients = torch.from_numpy(polynomial.dense(sizes["degree"]))
        return cls._holding([coefficients], device, dtype, **sizes)


class DenseArchitecture(Architecture, kind="polynomial"):
    least_degree = 0

    def reference(self, weights: Weights, x: Inputs) -> Tensor:
        d, columns = self.in_features, x.columns
        levels = [torch.ones_like(columns[:1]), columns][: self.degree + 1]
        for below in range(1, self.degree):
            runs = [homogeneous_count(d - i, below) for i in range(d)]
            levels.append(torch.cat([columns[i] * levels[-1][-run:] for i, run in enumerate(runs)]))
        return weights["coefficients"] @ torch.cat(levels)

    def shape_weights(self, weights: Weights) -> None:
        # Each monomial gets an equal share, and the mean of x^(2e) is (2e - 1)!!.
        moments = np.cumprod([1.0, *range(1, 2 * self.degree, 2)])
        exponents = monomial_exponents(self.in_features, self.degree)
        mean_squares = math.prod(moments[column] for column in exponents.T)
        weights["coefficients"] /= torch.from_numpy(np.sqrt(mean_squares * len(exponents)))

    def end_maps(self) -> EndMaps:
        return ("coefficients", "coefficients"), ("coefficients", "coefficients")
