"""From a polynomial to Tucker weights, by the higher-order SVD of its symmetric tensor."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.factorise.layout import flatten
from tuckerops.factorise.matching import match, newton_cost
from tuckerops.factorise.targets import CoefficientTarget
from tuckerops.ops.architecture import LIMITS, Architecture
from tuckerops.ops.monomials import monomial_exponents
from tuckerops.optim import Iterate, final
from tuckerops.symbolic import Polynomial

_ROUNDING = 1e-13
_PERTURBATION = 0.05
_MOST_STEPS = 1000


def tucker_weights(
    polynomial: Polynomial, degree: int, rank: int | Sequence[int] | None, shared_factors: bool
) -> tuple[Architecture, list[Tensor]]:
    """Float64 weights that hold the polynomial: exactly, or as nearly as `rank` allows."""
    d, outputs = polynomial.in_features, polynomial.out_features
    if outputs * (d + 1) ** degree > LIMITS["weights"]:
        raise ValueError(
            f"polynomial is too large to decompose: its tensor has {outputs * (d + 1) ** degree:,} "
            f"entries and the limit is {LIMITS['weights']:,}"
        )

    def of_rank(rank: int | Sequence[int]) -> Architecture:
        return Architecture.tucker(d, outputs, degree, rank, shared_factors=shared_factors)

    coefficients = torch.from_numpy(polynomial.dense(degree))
    triangle = _triangular_tensor(coefficients, d, degree)
    symmetric = _symmetrised(triangle)
    unfolded = symmetric.reshape(outputs, d + 1, -1)
    if shared_factors:
        unfolded = unfolded.transpose(0, 1).reshape(1, d + 1, -1)
    basis, strengths, _ = torch.linalg.svd(torch.linalg.qr(unfolded.mT, mode="r").R.mT)
    needed = max(1, int((strengths > _ROUNDING * strengths[:, :1]).sum(dim=1).max()))

    architecture = of_rank(needed if rank is None else rank)
    if min(architecture.ranks) <= d:
        weights = _projected(architecture, symmetric, basis.mT)
        if _holds(architecture, weights, coefficients):
            return architecture, weights
        if rank is not None:
            return architecture, _refined(architecture, weights, coefficients)
        architecture = of_rank(d + 1)
    # At full rank the factors can be identities, and then no coefficient is even rounded.
    identity = torch.eye(d + 1, dtype=torch.float64, device="cpu").expand_as(basis)
    return architecture, _projected(architecture, triangle, identity)


def _triangular_tensor(coefficients: Tensor, d: int, degree: int) -> Tensor:
    """[o, d + 1, ..., d + 1] over (x, 1), with each coefficient at its monomial's sorted index."""
    exponents = monomial_exponents(d, degree)
    powers = np.column_stack([exponents, degree - exponents.sum(axis=1)])
    variables = np.repeat(np.tile(np.arange(d + 1), len(powers)), powers.ravel())
    tensor = coefficients.new_zeros(len(coefficients), *[d + 1] * degree)
    tensor[:, *torch.from_numpy(variables.reshape(-1, degree).T)] = coefficients
    return tensor


def _symmetrised(tensor: Tensor) -> Tensor:
    """The mean over all orders of the modes after the first, taking in one mode at a time."""
    for last in range(2, tensor.ndim):
        tensor = sum((tensor.transpose(mode, last) for mode in range(1, last)), tensor) / last
    return tensor


def _projected(architecture: Architecture, tensor: Tensor, basis: Tensor) -> list[Tensor]:
    """Weights whose factors are the leading rows of `basis` [G, d + 1, d + 1]."""
    size, ranks = basis.shape[1], architecture.ranks
    # Rows past d + 1 repeat the basis over a core of zeros, so that they can still be trained.
    factors = torch.cat([basis[:, np.arange(rank) % size] for rank in ranks], dim=1)
    kept = [min(rank, size) for rank in ranks]
    for rank in kept:
        tensor = tensor.reshape(len(tensor), size, -1).mT @ basis[:, :rank].mT
    core = tensor.new_zeros(architecture.weight_shapes["core"])
    core[:, *map(slice, kept)] = tensor.reshape(-1, *kept)
    return [core, factors[..., :-1].contiguous(), factors[..., -1].contiguous()]


def _holds(architecture: Architecture, weights: list[Tensor], coefficients: Tensor) -> bool:
    """Whether every coefficient is right to rounding, small ones too."""
    sizes = coefficients.abs()
    smallest = sizes.where(sizes > 0, sizes.max()).amin(dim=1, keepdim=True)
    error = ops.coefficients(architecture, weights) - coefficients
    return bool((error.abs() <= 10 * _ROUNDING * sizes.maximum(smallest)).all())


def _refined(
    architecture: Architecture, weights: list[Tensor], coefficients: Tensor
) -> list[Tensor]:
    sizes = coefficients.norm(dim=1, keepdim=True)
    core_sizes = sizes.view(-1, *[1] * architecture.degree)
    target = CoefficientTarget(
        values=(coefficients / sizes).nan_to_num(), scale=torch.ones_like(sizes[:, 0])
    )
    start = flatten([(weights[0] / core_sizes).nan_to_num(), *weights[1:]])
    # The modes of a symmetric tensor get equal factors, and descent would keep them equal.
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(start.shape, generator=generator, dtype=start.dtype, device="cpu")
    perturbed = start + _PERTURBATION * noise
    cost = newton_cost(architecture)
    iterates = match(architecture, target, perturbed, torch.ones_like(start), generator, cost)
    best = final(Iterate(start, torch.inf), islice(iterates, _MOST_STEPS))
    core, *factors = architecture.unflatten(best.point)
    return [core * core_sizes, *factors]
