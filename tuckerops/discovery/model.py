"""A candidate system of equations, in the series' units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tuckerops.discovery.equations import Equations
from tuckerops.estimation.field import PolynomialField
from tuckerops.ops.monomials import monomial_count, monomial_exponents
from tuckerops.series.nodes import Series

_MOST_DECADES = 290
_OUT_OF_RANGE = (
    "the data or the times are so large or so small that float64 cannot hold the equations' "
    "terms; give them in other units"
)
# A coefficient of this size, in the series' units, does nothing in any number of samples.
_FAINT = 1e-7
_MOST_HALVINGS = 100


class Structure:
    """What all the models of one search share: the given equations and the candidate terms."""

    def __init__(self, series: Series, equations: Equations, degree: int) -> None:
        self.states, self.variables = series.states, len(series.scale)
        self.equations = equations
        self.first_row = series.states - series.columns
        self.open_rows = self.first_row + np.delete(np.arange(series.columns), equations.columns)
        top = max([degree, *(sum(powers) for _, powers in equations.terms)])
        self.exponents = monomial_exponents(self.variables, top)
        self.degrees = self.exponents.sum(axis=1)
        position = {tuple(row): m for m, row in enumerate(self.exponents.tolist())}
        # With order 2, the first equations only say that a position changes at its rate.
        rates = [(1 + series.columns + c) * self.states + c for c in range(self.first_row)]
        monomials = np.array([position[powers] for _, powers in equations.terms], dtype=int)
        rows = self.first_row + np.array([column for column, _ in equations.terms], dtype=int)
        self.given_terms = np.r_[np.array(rates, dtype=int), monomials * self.states + rows]
        sizes = self.exponents @ np.log(series.scale)
        units = sizes[:, None] + np.log(series.time_scale) - np.log(series.scale[: self.states])
        # A coefficient in the user's units, times this, is one in the series'.
        self.units = np.exp(units).ravel()
        # The largest power of ten, either way, in a term's monomial or in its coefficient.
        self._decades = np.maximum(np.abs(sizes[:, None]), np.abs(units)).ravel() / np.log(10)
        self.check_range(self.given_terms)
        if (np.abs(np.log10(self.units[self.given_terms])) > _MOST_DECADES / 2).any():
            raise ValueError(_OUT_OF_RANGE)  # The fit squares these.
        strengths = np.abs(equations.basis) * self.units[self.given_terms[self.first_row :], None]
        # The size at which each combination of parameters stops making any difference.
        self.faint = _FAINT / strengths.max(axis=0, initial=0)

    def in_range(self, terms: np.ndarray) -> bool:
        """Whether float64 can hold these terms in the user's units."""
        return bool((self._decades[terms] < _MOST_DECADES).all())

    def check_range(self, terms: np.ndarray) -> None:
        if not self.in_range(terms):
            raise ValueError(_OUT_OF_RANGE)

    def candidates(self, degree: int) -> np.ndarray:
        monomials = np.arange(monomial_count(self.variables, degree))
        return (monomials[:, None] * self.states + self.open_rows).ravel()

    def term_degrees(self, terms: np.ndarray) -> np.ndarray:
        return self.degrees[terms // self.states]

    def complexity(self, terms: np.ndarray) -> np.ndarray:
        """The price of choosing each term: twice the prior log odds against it.

        It grows with the term's degree, and with the number of candidates of that degree.
        """
        degrees = np.maximum(self.term_degrees(terms), 1)
        rivals = np.bincount(self.degrees)[degrees] * len(self.open_rows)
        return 2 * np.log(rivals) + 2 * degrees


@dataclass(frozen=True)
class Model(PolynomialField):
    """Its unknowns are P `parameters` for the given equations, then the k chosen terms' values.

    Without an `anchor`, those P are the given equations' combinations. With one, they are what
    `Combinations.to_unknowns` makes of it: it holds a value for each of the user's parameters.
    """

    structure: Structure
    parameters: np.ndarray  # [P], in the user's units
    terms: np.ndarray  # [k] sorted codes
    values: np.ndarray  # [k]
    anchor: np.ndarray | None = None

    @cached_property
    def combinations(self) -> tuple[np.ndarray, np.ndarray]:
        """Their values [n], and their derivatives [n, P]."""
        if self.anchor is None:
            return self.parameters, np.eye(len(self.parameters))
        return self.structure.equations.combinations.from_unknowns(self.parameters, self.anchor)

    @cached_property
    def given(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients [G] of the structure's `given_terms`, and their derivatives [G, P]."""
        structure, (values, slopes) = self.structure, self.combinations
        equations, skip = structure.equations, structure.first_row
        table = np.zeros((len(structure.given_terms), 1 + len(self.parameters)))
        table[:skip, 0], table[skip:, 0] = 1.0, equations.offset + equations.basis @ values
        table[skip:, 1:] = equations.basis @ slopes
        table *= structure.units[structure.given_terms, None]
        return table[:, 0], table[:, 1:]

    @property
    def unknowns(self) -> np.ndarray:
        return np.r_[self.parameters, self.values]

    @property
    def varying_terms(self) -> np.ndarray:
        """The terms whose coefficients depend on the unknowns: given ones, then chosen ones."""
        return np.r_[self.structure.given_terms[self.structure.first_row :], self.terms]

    @property
    def degree(self) -> int:
        used = np.r_[self.structure.given_terms, self.terms]
        return int(self.structure.term_degrees(used).max(initial=1))

    @cached_property
    def coefficients(self) -> np.ndarray:
        """[S, M], over the monomials up to the model's own degree."""
        structure = self.structure
        flat = np.zeros(monomial_count(structure.variables, self.degree) * structure.states)
        flat[structure.given_terms], flat[self.terms] = self.given[0], self.values
        return np.ascontiguousarray(flat.reshape(-1, structure.states).T)

    def chained(self, by_term: Tensor) -> Tensor:
        slopes = torch.from_numpy(self.given[1][self.structure.first_row :])
        if slopes.shape == (0, 0):
            return by_term
        return torch.cat([by_term[..., : len(slopes)] @ slopes, by_term[..., len(slopes) :]], -1)

    def moved(self, step: np.ndarray) -> "Model":
        parameters, values = np.split(self.unknowns + step, [len(self.parameters)])
        model = replace(self, parameters=parameters, values=values)
        if self.anchor is None:
            return model
        # Where a slope vanishes, as k^2's does near 0, a whole step would overshoot without bound.
        for _ in range(_MOST_HALVINGS):
            expected = self.given[1] @ (model.parameters - self.parameters)
            surprise = model.given[0] - self.given[0] - expected
            if np.linalg.norm(surprise) <= np.linalg.norm(expected) + _FAINT**2:
                break
            model = replace(model, parameters=(self.parameters + model.parameters) / 2)
        return model

    def widened(self, terms: np.ndarray) -> "Model":
        """The same equations, with zeros for the rest of these terms."""
        values = np.zeros(len(terms))
        values[np.searchsorted(terms, self.terms)] = self.values
        return replace(self, terms=terms, values=values)

    def narrowed(self, positions: np.ndarray) -> "Model":
        return replace(self, terms=self.terms[positions], values=self.values[positions])
