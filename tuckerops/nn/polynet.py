"""PolyNet: a polynomial held as its coefficients."""

from typing import Self

import torch

from tuckerops.nn.base import Device, PolynomialModule, polynomial_sizes
from tuckerops.ops.architecture import Architecture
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
