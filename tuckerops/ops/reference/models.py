"""Runs a model's `reference` on samples, or on polynomials, which multiplies it out.

The last axis of every value holds the samples, which is fastest for small ranks, or else the
monomials' coefficients. In both cases `bias[..., None]` is a constant, and `matrix @ value` mixes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import monomial_count, raised_monomials


def evaluate(architecture: Architecture, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    samples = Inputs(x.reshape(-1, architecture.in_features).T)
    y = architecture.reference(architecture.named(weights), samples)
    return y.T.contiguous().view(*x.shape[:-1], architecture.out_features)


def coefficients(architecture: Architecture, weights: Sequence[Tensor]) -> Tensor:
    return architecture.reference(architecture.named(weights), _Variables())


class Inputs:
    """A model's inputs, and the arithmetic on what it makes of them. Forms are affine in them."""

    def __init__(self, columns: Tensor) -> None:
        self.columns = columns

    def forms(self, matrix: Tensor, bias: Tensor | None) -> Tensor:
        return matrix @ self.columns if bias is None else matrix @ self.columns + bias[..., None]

    def add(self, value: Tensor, lower: Tensor) -> Tensor:
        """`lower` must not have the higher degree."""
        return value + lower

    def multiply(self, forms: Tensor, values: Tensor) -> Tensor:
        return forms * values

    def dot(self, forms: Tensor, values: Tensor) -> Tensor:
        """The products, summed over the last axis but one."""
        return (forms * values).sum(-2)


class _Variables(Inputs):
    def __init__(self) -> None:
        """The inputs are the variables themselves, so there are no columns."""

    def forms(self, matrix: Tensor, bias: Tensor | None) -> Tensor:
        return pad(matrix, (1, 0)) if bias is None else torch.cat([bias[..., None], matrix], -1)

    def add(self, value: Tensor, lower: Tensor) -> Tensor:
        return value + pad(lower, (0, value.shape[-1] - lower.shape[-1]))

    def multiply(self, forms: Tensor, values: Tensor) -> Tensor:
        return self.dot(forms[..., None, :], values[..., None, :])

    def dot(self, forms: Tensor, values: Tensor) -> Tensor:
        products, variables, degree = forms.mT @ values, forms.shape[-1] - 1, 0
        while monomial_count(variables, degree) < values.shape[-1]:
            degree += 1
        raised = torch.tensor(raised_monomials(variables, degree), device=values.device)
        missing = monomial_count(variables, degree + 1) - values.shape[-1]
        by_one, by_x = pad(products[..., 0, :], (0, missing)), products[..., 1:, :]
        return by_one.index_add(-1, raised.flatten(), by_x.flatten(-2))
