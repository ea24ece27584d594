"""An exact start for a TuckerNet whose rank is only just enough, where descent tends to stick.

Write the polynomial as a form in (1, x). A Tucker model is zero wherever one mode's factor is, so
each factor's null space must be a subspace on which the form vanishes. Given n such subspaces in
general position the core follows from a linear solve. Looking for one subspace has few unknowns,
so it is tried from many starts at once.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.factorise.features import form_gradient
from tuckerops.factorise.layout import flatten, is_one_core
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import homogeneous_count

_CANDIDATES, _STEPS, _ATTEMPTS = 96, 25, 3
_MOST_UNKNOWNS = 24
_VANISHES = 1e-10
_COINCIDE = 1 - 1e-5


def null_space_starts(
    architecture: Architecture, coefficients: Tensor, generator: torch.Generator
) -> Iterator[Tensor]:
    """Flat weights that hold these coefficients [1, M], if the model is of that kind."""
    if not _applies(architecture) or not coefficients.any():
        return
    size, degree, rank = architecture.in_features + 1, architecture.degree, architecture.ranks[0]
    gradient = form_gradient(coefficients[0] / coefficients.norm(), size, degree)
    found = gradient.new_empty(0, size, size)
    for _ in range(_ATTEMPTS):
        found = torch.cat([found, _vanishing_frames(gradient, degree, size - rank, generator)])
        if len(found) == 0:
            return
        frames = _far_apart(found, degree, size - rank)
        if frames is not None:
            yield _weights(architecture, frames[:, :, -rank:].mT.flatten(0, 1), coefficients)


def _applies(architecture: Architecture) -> bool:
    """Whether such subspaces are hard to meet by descent, and yet have unknowns enough to exist."""
    a = architecture
    if not is_one_core(a):
        return False
    nullity = a.in_features + 1 - a.ranks[0]
    if len(set(a.ranks)) > 1 or nullity < 2:
        return False
    return homogeneous_count(nullity, a.degree) <= nullity * a.ranks[0] <= _MOST_UNKNOWNS


def _vanishing_frames(
    gradient: Tensor, degree: int, nullity: int, generator: torch.Generator
) -> Tensor:
    """Orthogonal matrices [found, size, size], whose first `nullity` columns span a subspace."""

    def drawn(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu").to(
            gradient
        )

    # A form that is zero at this many points of a subspace is zero on all of it.
    probes = drawn(3 * homogeneous_count(nullity, degree), nullity)
    probes /= probes.norm(dim=1, keepdim=True)
    bases = drawn(_CANDIDATES, len(gradient), nullity)
    for _ in range(_STEPS):
        frames = torch.linalg.qr(bases, mode="complete").Q
        inside, outside = frames[..., :nullity], frames[..., nullity:]
        points = probes @ inside.mT
        slopes = ops.polynomial(points, gradient)
        values = (points * slopes).sum(dim=2, keepdim=True) / degree
        jacobian = ((slopes @ outside)[..., None] * probes[:, None]).flatten(2)
        gram = jacobian.mT @ jacobian
        gram.diagonal(dim1=1, dim2=2).add_(values.square().sum(dim=1) + 1e-14)
        step = torch.linalg.solve_ex(gram, jacobian.mT @ values).result
        bases = inside - outside @ step.view(_CANDIDATES, -1, nullity)
    return frames[values.abs().amax(dim=(1, 2)) < _VANISHES]


def _far_apart(frames: Tensor, count: int, nullity: int) -> Tensor | None:
    """`count` frames whose subspaces meet only at zero, chosen greedily from the newest."""
    subspaces, chosen = frames[..., :nullity], [len(frames) - 1]
    overlap = frames.new_zeros(len(frames))
    while len(chosen) < count:
        overlap = overlap.maximum(torch.linalg.matrix_norm(subspaces[chosen[-1]].T @ subspaces, 2))
        if overlap.min() > _COINCIDE:
            return None
        chosen.append(int(overlap.argmin()))
    return frames[chosen]


def _weights(architecture: Architecture, rows: Tensor, coefficients: Tensor) -> Tensor:
    core = rows.new_zeros(architecture.weight_shapes["core"])
    weights = [core, rows[None, :, 1:].contiguous(), rows[None, :, 0].contiguous()]
    by_core = ops.coefficient_jacobian(architecture, weights)[:, : math.prod(core.shape)]
    return flatten([torch.linalg.pinv(by_core, rtol=1e-9) @ coefficients[0], *weights[1:]])
