"""The best TuckerNet of degree 2, in closed form: `u² - v²` is `(u + v)(u - v)`.

So a rank of r holds the r largest and the r most negative eigenvalues of the quadratic form.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from tuckerops.factorise.features import form_gradient
from tuckerops.factorise.layout import flatten, is_one_core
from tuckerops.ops.architecture import Architecture


def quadratic_starts(architecture: Architecture, coefficients: Tensor) -> Iterator[Tensor]:
    """The flat weights closest to these coefficients [1, M], if the model is of that kind."""
    a = architecture
    if not is_one_core(a) or a.degree != 2 or not coefficients.any():
        return
    rank, size = a.ranks[0], a.in_features + 1
    if rank != a.ranks[1] or 2 * rank > size:
        return
    matrix = form_gradient(coefficients[0], size, 2)[:, 1:] / 2
    values, vectors = torch.linalg.eigh(matrix)
    # An eigenvalue of the wrong sign is left out, but its vector keeps the factors at full rank.
    least = 1e-15 * values.abs().max()
    u = (vectors * values.clamp(min=least).sqrt()).T.flip(0)[:rank]
    v = (vectors * (-values).clamp(min=least).sqrt()).T[:rank]
    rows = torch.cat([u + v, u - v])
    sizes = rows.norm(dim=1, keepdim=True)
    core, rows = (sizes[:rank] * sizes[rank:])[:, 0].diag(), rows / sizes
    yield flatten([core, rows[:, 1:], rows[:, 0]])
