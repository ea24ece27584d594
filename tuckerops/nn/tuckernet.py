"""TuckerNet: a polynomial held as a Tucker decomposition."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from numpy.polynomial import polynomial as series
from torch import Tensor

from tuckerops.factorise.decomposition import tucker_weights
from tuckerops.nn.base import Device, PolynomialModule, polynomial_sizes
from tuckerops.nn.initialisation import average, unit_rows
from tuckerops.ops.architecture import Architecture, EndMaps, Weights
from tuckerops.ops.reference.models import Inputs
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
        sizes = polynomial_sizes(polynomial, least_degree=1)
        architecture, weights = tucker_weights(polynomial, sizes["degree"], rank, shared_factors)
        return cls._holding(
            weights, device, dtype, **sizes, rank=architecture.ranks, shared_factors=shared_factors
        )


class TuckerArchitecture(Architecture, kind="tucker"):
    def reference(self, weights: Weights, x: Inputs) -> Tensor:
        z = x.forms(weights["factors"], weights.get("factor_bias"))
        *leading, columns = z.split(list(self.ranks), dim=1)
        core = weights["core"].reshape(z.shape[0], -1)
        # One matrix product takes about half of the modes, so nothing is of size batch × core.
        while leading and leading[-1].shape[1] * columns.shape[1] ** 2 <= core.shape[1]:
            columns = x.multiply(leading.pop()[:, :, None], columns[:, None]).flatten(1, 2)
        partial = core.reshape(z.shape[0], -1, columns.shape[1]) @ columns
        for mode in reversed(leading):
            rank = mode.shape[1]
            partial = x.dot(mode[:, None], partial.unflatten(1, (partial.shape[1] // rank, rank)))
        y = partial.flatten(0, 1)
        return weights["output"] @ y if self.output_rank else y

    def shape_weights(self, weights: Weights) -> None:
        d, degree, ranks = self.in_features, self.degree, self.ranks
        slope = 1 / degree if self.bias else 1.0
        for factor in weights["factors"].split(ranks, dim=1):
            unit_rows(factor).mul_(math.sqrt(slope / factor.shape[1]))
        if self.bias:
            for bias in weights["factor_bias"].split(ranks, dim=1):
                unit_rows(bias)
        growth = series.polypow([float(self.bias), slope], degree, maxpower=degree)
        weights["core"] /= math.sqrt(average(growth, d))
        if "output" in weights:
            unit_rows(weights["output"])

    def end_maps(self) -> EndMaps:
        last = "output" if self.output_rank else "core"
        return ("factors", "factor_bias" if self.bias else None), (last, None)
