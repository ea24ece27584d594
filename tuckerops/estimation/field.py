"""What the engine needs of the equations that it fits."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.ops.architecture import Architecture

CPU = torch.device("cpu")


class Runs(NamedTuple):
    """B solves over H intervals each, with the arguments that `ops.runge_kutta` takes."""

    starts: Tensor
    times: Tensor
    inputs: Tensor | None


class Field(ABC):
    """The right-hand side of an ODE, in a series' units, as a function of K unknowns."""

    # The unit of time of the rates, in the series' typical steps.
    time_unit = 1.0

    @property
    def device(self) -> torch.device:
        return CPU

    @property
    def damping(self) -> float:
        """Levenberg's damping at a fit's first step, for equations that curve in their unknowns."""
        return 0.0

    @property
    def prior(self) -> np.ndarray | None:
        """The Gram matrix [K + 1, K + 1] of [∂p/∂unknowns, p], if some p should be kept small."""
        return None

    @property
    @abstractmethod
    def unknowns(self) -> np.ndarray:
        """[K]"""

    @abstractmethod
    def moved(self, step: np.ndarray) -> Self:
        """The same equations, with step [K] added to the unknowns."""

    @abstractmethod
    def solve(self, runs: Runs, substeps: int) -> Tensor:
        """The states [H + 1, B, S]."""

    @abstractmethod
    def sensitivities(self, runs: Runs, substeps: int, by_unknown: bool) -> list[Tensor]:
        """After one interval: the states [B, S], and their derivatives [B, S, S] and [B, S, K].

        The derivatives are by the starts, and by the unknowns if `by_unknown`; else K is 0.
        """


class PolynomialField(Field):
    """A polynomial, some of whose coefficients depend on the unknowns.

    A term's code is `monomial * states + equation`. Monomials are graded, so a code means the same
    term at every degree.
    """

    method = "dopri5"

    @property
    @abstractmethod
    def degree(self) -> int: ...

    @property
    @abstractmethod
    def coefficients(self) -> np.ndarray:
        """[S, monomials]"""

    @property
    @abstractmethod
    def varying_terms(self) -> np.ndarray:
        """The codes of the terms whose coefficients depend on the unknowns."""

    @abstractmethod
    def chained(self, by_term: Tensor) -> Tensor:
        """The chain rule, from derivatives [..., varying terms] to [..., K]."""

    def solve(self, runs: Runs, substeps: int) -> Tensor:
        states = len(self.coefficients)
        variables = states + (0 if runs.inputs is None else runs.inputs.shape[-2])
        return ops.runge_kutta(
            Architecture.polynomial(variables, states, self.degree),
            [torch.from_numpy(self.coefficients).to(self.device)],
            runs.starts,
            runs.times,
            inputs=runs.inputs,
            method=self.method,
            substeps=substeps,
        )

    def sensitivities(self, runs: Runs, substeps: int, by_unknown: bool) -> list[Tensor]:
        terms = self.varying_terms[: None if by_unknown else 0]
        monomials, rows = np.divmod(terms, len(self.coefficients))
        ends, by_start, by_term = ops.sensitivities(
            torch.from_numpy(self.coefficients).to(self.device),
            self.degree,
            runs.starts,
            runs.times,
            terms=rows * self.coefficients.shape[1] + monomials,
            inputs=runs.inputs,
            method=self.method,
            substeps=substeps,
        )
        return [ends[1], by_start[1], self.chained(by_term[1]) if by_unknown else by_term[1]]
