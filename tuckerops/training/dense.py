"""Least squares over all monomials."""

import math
from functools import cached_property

import torch
from torch import Tensor

from tuckerops.estimation.ranks import Ranks
from tuckerops.factorise.features import monomial_values
from tuckerops.factorise.matching import newton_cost
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import monomial_count
from tuckerops.training.session import Session

_MOST_MONOMIALS = 3000
_MOST_MATCHED_MONOMIALS = 1200
# In floating-point operations.
_LARGEST_GRAM = 4e11
_CHEAP_STEP = 5e9

_BLOCK_VALUES = 1 << 18
_RELAXATION = 1e-2


def dense_form(architecture: Architecture) -> Architecture:
    a = architecture
    return Architecture.polynomial(a.in_features, a.out_features, a.degree)


def dense_pays(session: Session) -> bool:
    """Whether to go by way of the coefficients, or else to stay in the model's own weights."""
    architecture, samples = session.architecture, session.objective.size
    monomials = architecture.monomials
    if monomials > _MOST_MONOMIALS or 2.0 * samples * monomials**2 > _LARGEST_GRAM:
        return False
    if architecture.kind == "polynomial":
        return True
    if (cost := newton_cost(architecture)) < math.inf:
        return cost <= max(_CHEAP_STEP, 2 * newton_cost(architecture, samples))
    shortcut = monomials <= min(_MOST_MATCHED_MONOMIALS, samples / 10)
    return shortcut and session.options.optimizer == "auto"


class MonomialRegression:
    """The normal equations of `targets[b] ≈ Σ_h weights[h, b] p(points[h, b])` for a polynomial p.

    Args:
        points: [H, B, d].
        weights: [H, B], or None where H is 1 and so are all the weights.
        targets: [B, o].
    """

    def __init__(
        self, points: Tensor, weights: Tensor | None, targets: Tensor, degree: int, ranks: Ranks
    ) -> None:
        (terms, rows, d), outputs = points.shape, targets.shape[1]
        size = monomial_count(d, degree)
        sums = points.new_zeros(size + outputs, size)
        for block in ranks.blocks(rows, max(256, _BLOCK_VALUES // size) // terms + 1):
            values = monomial_values(points[:, block].permute(2, 0, 1), degree)
            features = values[:, 0] if weights is None else (values * weights[:, block]).sum(dim=1)
            sums[:size].addmm_(features, features.T)
            sums[size:].addmm_(targets[block].T, features.T)
        gram, self.moments = (ranks.sum(sums) / rows).split([size, outputs])
        # The monomials of a constant input are rounding errors, which must not be magnified.
        self.sizes = gram.diagonal().sqrt().clamp(min=1e-3 * gram[0, 0].sqrt())
        self.gram = gram / self.sizes / self.sizes[:, None]
        self.damping = 4e-16 * float(self.gram.abs().sum(dim=1).max())

    @cached_property
    def root(self) -> Tensor:
        return self._root(self.damping)

    def _root(self, damping: float) -> Tensor:
        """Upper triangular R, such that |R c|² is the mean square of p(c), slightly damped."""
        damped = self.gram.clone()
        damped.diagonal().add_(damping)
        root, failed = torch.linalg.cholesky_ex(damped, upper=True)
        return self._root(10 * damping) if failed and damping < 1 else root * self.sizes

    def solve(self, moments: Tensor, damping: float | None = None) -> Tensor:
        """Coefficients [o, M], from the mean products [o, M] of targets and monomials."""
        root = self.root if damping is None else self._root(damping)
        return torch.cholesky_solve(moments.T, root, upper=True).T.contiguous()

    def whitening(self) -> Tensor:
        """[M, M]: rows of coefficients whose polynomials are orthonormal on the data."""
        identity = torch.eye(len(self.root)).to(self.root)
        return torch.linalg.solve_triangular(self.root.T, identity, upper=False)

    def relaxed_root(self) -> Tensor | None:
        """A gentler metric than `root`, if the data barely determine some terms."""
        well_determined = (self.root.diagonal() / self.sizes).min() ** 2 > _RELAXATION
        return None if well_determined else self._root(_RELAXATION)
