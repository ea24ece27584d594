"""TuckerNet, PiNet and PolyNet."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from tuckerops.models.base import Device, PolynomialModule
from tuckerops.models.decomposition import tucker_weights
from tuckerops.ops.architecture import Architecture
from tuckerops.symbolic import Polynomial


class TuckerNet(PolynomialModule):
    """`y[q] = Σ core[q, i1..in] Π_k (A[k, q] x + b[k, q])[ik]`, a polynomial of degree n.

    Args:
        rank: the size of every mode of the core, or one size per mode.
        shared_factors: one `A[k]` and `b[k]` for all outputs, not one for each.
        output_rank: keep this many cores, and mix them into the outputs by a matrix.
        bias: without `b`, every term has degree exactly n.

    The parameters are `core` [R, *ranks], `factors` [G, Σranks, in_features], `factor_bias`
    [G, Σranks] and `output` [out_features, R]. R is `output_rank` or `out_features`; G is 1 with
    shared factors, else R.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        degree: int,
        rank: int | Sequence[int],
        *,
        shared_factors: bool = False,
        output_rank: int | None = None,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        sizes = (in_features, out_features, degree, rank)
        architecture = Architecture.tucker(
            *sizes, shared_factors=shared_factors, output_rank=output_rank, bias=bias
        )
        super().__init__(architecture, device, dtype)

    @property
    def rank(self) -> int | list[int]:
        ranks = self.architecture.ranks
        return ranks[0] if len(set(ranks)) == 1 else list(ranks)

    def config(self) -> dict[str, Any]:
        options = ("shared_factors", "output_rank", "bias")
        chosen = {name: getattr(self.architecture, name) for name in options}
        return {**super().config(), "rank": self.rank, **chosen}

    @classmethod
    def from_polynomial(
        cls,
        polynomial: Polynomial,
        rank: int | Sequence[int] | None = None,
        *,
        shared_factors: bool = False,
        device: Device = None,
        dtype: torch.dtype = torch.float64,
    ) -> Self:
        """The TuckerNet of this rank whose coefficients come closest to the polynomial's.

        It starts from the higher-order SVD and refines by least squares. `rank=None` is exact, and
        takes the polynomial's multilinear rank: at most `in_features + 1`.
        """
        sizes = _sizes(polynomial, least_degree=1)
        architecture, weights = tucker_weights(polynomial, sizes["degree"], rank, shared_factors)
        return cls._holding(
            weights, device, dtype, **sizes, rank=architecture.ranks, shared_factors=shared_factors
        )


class PiNet(PolynomialModule):
    """The Hadamard recursion of width `rank`, with `y = O s_n`. Every map has a bias.

    - `"v1"`: `s_0 = 0`, `s_j = C_j((U_j x) * (s_{j-1} + 1))`
    - `"ccp"`: `s_1 = U_1 x`, `s_j = (U_j x) * s_{j-1} + s_{j-1}`
    - `"ncp"`: `s_1 = U_1 x`, `s_j = (U_j x) * (S_j s_{j-1})`; `"ncp_skip"` adds `s_{j-1}`

    The parameters are `input_weight` [degree, rank, in_features] and `input_bias` (U),
    `mix_weight` [layers, rank, rank] and `mix_bias` (C or S), `output_weight`
    [out_features, rank] and `output_bias` (O).
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        degree: int,
        rank: int,
        *,
        variant: str = "v1",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        architecture = Architecture.pinet(in_features, out_features, degree, rank, variant=variant)
        super().__init__(architecture, device, dtype)
        self.rank, self.variant = architecture.ranks[0], variant

    def config(self) -> dict[str, Any]:
        return {**super().config(), "rank": self.rank, "variant": self.variant}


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
        sizes = _sizes(polynomial, least_degree=0)
        Architecture.polynomial(**sizes)  # Refuses a size past the limits before it is allocated.
        coefficients = torch.from_numpy(polynomial.dense(sizes["degree"]))
        return cls._holding([coefficients], device, dtype, **sizes)


def _sizes(polynomial: Polynomial, least_degree: int) -> dict[str, int]:
    if not isinstance(polynomial, Polynomial):
        raise TypeError(f"polynomial must be a Polynomial, got {type(polynomial).__name__}")
    if not torch.from_numpy(polynomial.coefficients).isfinite().all():
        raise ValueError("polynomial has coefficients that are NaN or infinite")
    return {
        "in_features": polynomial.in_features,
        "out_features": polynomial.out_features,
        "degree": max(least_degree, polynomial.degree),
    }
