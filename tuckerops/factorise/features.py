"""The models' features on samples, for least squares. Samples run along the last axis."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from tuckerops.factorise.layout import is_one_core
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import (
    homogeneous_count,
    monomial_count,
    monomial_exponents,
    raised_monomials,
)
from tuckerops.ops.reference import models as reference


def monomial_values(x: Tensor, degree: int) -> Tensor:
    """x [d, ...] -> [M, ...], in the order of `monomial_exponents`."""
    values, end = x.new_empty(monomial_count(len(x), degree), *x.shape[1:]), 1
    values[0] = 1
    for below in range(degree):
        parents_end = end
        for variable, factor in enumerate(x):
            count = homogeneous_count(len(x) - variable, below)
            torch.mul(
                values[parents_end - count : parents_end], factor, out=values[end : end + count]
            )
            end += count
    return values


def form_gradient(form: Tensor, variables: int, degree: int) -> Tensor:
    """The dense coefficients of a homogeneous polynomial's gradient, from those of its terms."""
    dense = pad(form, (monomial_count(variables, degree - 1), 0))
    powers = dense.new_tensor(monomial_exponents(variables, degree - 1).T + 1)
    return dense[raised_monomials(variables, degree - 1)] * powers


def kronecker_products(modes: Sequence[Tensor]) -> list[Tensor]:
    """The products [r_1 ··· r_k, N] of the first k modes [r, N], for k from 0 to all of them."""
    products = [torch.ones_like(modes[0][:1])]
    for mode in modes:
        products.append((products[-1][:, None] * mode).flatten(0, 1))
    return products


def sample_jacobian(architecture: Architecture, weights: list[Tensor], x: Tensor) -> Tensor:
    """The derivatives [o, N, P] of the outputs at x [N, d] by the flat weights."""
    a = architecture
    if is_one_core(a):
        return _one_core_jacobian(a.ranks, *(weight[0] for weight in weights), x=x.T).T[None]
    of_sample = torch.func.jacrev(partial(reference.evaluate, a))
    blocks = torch.func.vmap(of_sample, in_dims=(None, 0), out_dims=1)(weights, x)
    return torch.cat([block.flatten(2) for block in blocks], dim=2)


def _one_core_jacobian(ranks: tuple[int, ...], *weights: Tensor, x: Tensor) -> Tensor:
    """[P, N]. The common case, which torch.func takes several times as long over."""
    (core, factors, bias), x = weights, x.contiguous()
    modes = torch.addmm(bias[:, None], factors, x).split(ranks)
    *leading, by_core = kronecker_products(modes)
    rest, slopes = core.view(-1, 1), []
    for mode, product in zip(reversed(modes), reversed(leading), strict=True):
        rest = rest.view(len(product), len(mode), -1)
        slopes.append((rest * product[:, None]).sum(dim=0))
        rest = (rest * mode).sum(dim=1)
    by_bias = torch.cat(slopes[::-1])
    return torch.cat([by_core, (by_bias[:, None] * x).flatten(0, 1), by_bias])
