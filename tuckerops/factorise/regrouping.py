"""The way out of a TuckerNet's usual false minimum: the right linear forms, in the wrong modes.

A Tucker model is linear in each mode's forms, so scaling one mode up and another down leaves it
unchanged. Fit a free polynomial p in the span z of all the forms; its symmetries are the matrices X
with `∇p(z) · X z = 0`, which is linear in X, and their eigenspaces are the modes.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tuckerops import ops
from tuckerops.factorise.features import form_gradient, kronecker_products, monomial_values
from tuckerops.factorise.layout import flatten
from tuckerops.factorise.targets import Target
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import homogeneous_count

_MOST_TERMS = 1400
_DRAWS = 8
# The free polynomial must beat the model by this much, or the modes are not what is wrong.
_CLEAR_GAIN = 0.9


def regrouped(
    architecture: Architecture, flat: Tensor, target: Target, generator: torch.Generator
) -> Tensor | None:
    """Flat weights to descend from next, if the modes of `flat` seem to be mixed up."""
    a, size = architecture, sum(architecture.ranks)
    if a.kind != "tucker" or not a.bias or a.weight_shapes["factors"][0] > 1 or a.output_rank:
        return None
    terms = homogeneous_count(size, a.degree)
    if a.degree < 3 or not a.degree < size <= a.in_features + 1 or terms > _MOST_TERMS:
        return None
    x, y = target.samples(a, 4 * terms, generator)
    if len(x) < 1.2 * terms:
        return None

    weights = a.unflatten(flat)
    points = pad(x, (1, 0), value=1.0).T
    rows = torch.cat([weights[2][0, :, None], weights[1][0]], dim=1)
    root, failed = torch.linalg.cholesky_ex(_gram(rows @ points))
    if failed:
        return None
    rows = torch.linalg.solve_triangular(root, rows, upper=False)
    z = rows @ points
    forms, free_loss = _least_squares(monomial_values(z, a.degree)[-terms:], y)
    loss = (ops.evaluate(a, weights, x).T - y).square().mean()
    if not free_loss * len(x) / (len(x) - terms) < _CLEAR_GAIN * loss:
        return None

    def with_best_core(rows: Tensor) -> tuple[Tensor, float]:
        core, loss = _least_squares(kronecker_products((rows @ points).split(a.ranks))[-1], y)
        return flatten([core, rows[:, 1:], rows[:, 0]]), loss

    symmetries = _symmetries(forms, z, a.degree)
    mixtures = torch.randn(_DRAWS, len(symmetries), generator=generator, device="cpu").to(z)
    groupings = [_modes(torch.tensordot(each, symmetries, 1), a.ranks) for each in mixtures]
    return min((with_best_core(each @ rows) for each in groupings), key=lambda pair: pair[1])[0]


def _gram(features: Tensor) -> Tensor:
    return features @ features.T / features.shape[1]


def _least_squares(features: Tensor, y: Tensor) -> tuple[Tensor, float]:
    """Coefficients [o, F] from features [F, N] to y [o, N], and their mean squared error."""
    gram = _gram(features)
    gram.diagonal().add_(1e-12 * gram.trace())
    coefficients = torch.linalg.solve_ex(gram, features @ y.T / y.shape[1]).result.T
    return coefficients, float((coefficients @ features - y).square().mean())


def _symmetries(forms: Tensor, z: Tensor, degree: int) -> Tensor:
    """The degree - 1 matrices X that come closest to `∇p(z) · X z = 0` for every form p."""
    gram = z.new_zeros(len(z) ** 2, len(z) ** 2)
    for form in forms:
        slopes = ops.polynomial(z.T, form_gradient(form, len(z), degree)).T
        gram += _gram(kronecker_products([slopes, z])[-1])
    return torch.linalg.eigh(gram).eigenvectors.T[: degree - 1].unflatten(1, (len(z), len(z)))


def _modes(symmetry: Tensor, ranks: tuple[int, ...]) -> Tensor:
    """Left eigenvectors in order of their eigenvalues, made orthonormal within each mode."""
    values, vectors = torch.linalg.eig(symmetry.T)
    # A conjugate pair gives re + im and re - im, which span its real plane.
    columns = (vectors.real + vectors.imag)[:, values.real.argsort()]
    return torch.cat([torch.linalg.qr(mode).Q.T for mode in columns.split(ranks, dim=1)])
