"""Least-squares problems whose Jacobian is small enough to write down, for `match`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.factorise.features import sample_jacobian
from tuckerops.factorise.null_spaces import null_space_starts
from tuckerops.factorise.quadratics import quadratic_starts
from tuckerops.ops.architecture import Architecture


@dataclass(frozen=True, kw_only=True)
class Target:
    """The loss `Σ_q |scale[q] error[q]|²`, which is about 1 for a model that gives zero.

    Attributes:
        values: float64 [o, ...], what each output should come to.
        scale: [o].
        good_enough: a loss that no other start needs to beat.
        negligible: a loss that is not worth slow steps, and that is good enough too.
    """

    values: Tensor
    scale: Tensor
    good_enough: float = 0.0
    negligible: float = 1e-22

    def of_outputs(self, first: int, count: int) -> Self:
        rows, share = slice(first, first + count), count / len(self.scale)
        return replace(
            self,
            values=self.values[rows],
            scale=self.scale[rows],
            good_enough=self.good_enough * share,
            negligible=self.negligible * share,
        )

    def cpu(self) -> Self:
        tensors = {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}
        moved: dict[str, Any] = {name: each.cpu() for name, each in tensors.items()}
        return replace(self, **moved)

    def stages(self) -> Sequence[Self]:
        """Targets to descend on in turn. Any before the last are easier, and overstate the loss."""
        return [self]

    def exact_starts(
        self, architecture: Architecture, generator: torch.Generator
    ) -> Iterator[Tensor]:
        return iter(())

    def errors(self, architecture: Architecture, weights: list[Tensor]) -> Tensor:
        """[o, R]."""
        raise NotImplementedError

    def jacobian(self, architecture: Architecture, weights: list[Tensor]) -> Tensor:
        """The errors' derivatives by the flat weights, [o, R, P]."""
        raise NotImplementedError

    def samples(
        self, architecture: Architecture, count: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Points [N, d] and the values [o, N] wanted there; `count` of them, given the choice."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class CoefficientTarget(Target):
    """Coefficients [o, M]. A fit to any number of samples reduces to this, in the right metric.

    Attributes:
        metric: [R, M], which the coefficients' errors are multiplied by; None for the identity.
        relaxed: a better conditioned metric, to descend in first.
    """

    metric: Tensor | None = None
    relaxed: Tensor | None = None

    def stages(self) -> Sequence[Self]:
        return [self] if self.relaxed is None else [replace(self, metric=self.relaxed), self]

    def exact_starts(
        self, architecture: Architecture, generator: torch.Generator
    ) -> Iterator[Tensor]:
        yield from quadratic_starts(architecture, self.values)
        yield from null_space_starts(architecture, self.values, generator)

    def errors(self, architecture: Architecture, weights: list[Tensor]) -> Tensor:
        errors = ops.coefficients(architecture, weights) - self.values
        return errors if self.metric is None else errors @ self.metric.T

    def jacobian(self, architecture: Architecture, weights: list[Tensor]) -> Tensor:
        jacobian = ops.coefficient_jacobian(architecture, weights).view(*self.values.shape, -1)
        return jacobian if self.metric is None else self.metric @ jacobian

    def samples(
        self, architecture: Architecture, count: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        x = torch.randn(count, architecture.in_features, generator=generator, device="cpu")
        x = x.to(self.values)
        return x, ops.polynomial(x, self.values).T


@dataclass(frozen=True, kw_only=True)
class SampleTarget(Target):
    """Values [o, N] at the points `x` [N, d], for models with few weights and many monomials."""

    x: Tensor

    def errors(self, architecture: Architecture, weights: list[Tensor]) -> Tensor:
        return ops.evaluate(architecture, weights, self.x).T - self.values

    def jacobian(self, architecture: Architecture, weights: list[Tensor]) -> Tensor:
        return sample_jacobian(architecture, weights, self.x)

    def samples(
        self, architecture: Architecture, count: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        return self.x, self.values
