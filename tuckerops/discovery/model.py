"""A candidate system of equations, in the series' units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tuckerops.discovery.equations import Equations
from tuckerops.estimation.field import PolynomialField
from tuckerops.ops.monomials import monomial_count, monomial_exponents
from tuckerops.series.nodes import Series


class Structure:
    """What is settled before the search: the candidates, and the equations that were given."""

    def __init__(self, series: Series, equations: Equations, degree: int) -> None:
        self.states, self.variables = series.states, len(series.scale)
        self.equations = equations
        self.first_row = series.states - series.columns
        self.open_rows = np.array(
            [self.first_row + c for c in range(series.columns) if c not in equations.trees],
            dtype=int,
        )
        generic = equations.expand(
            np.random.default_rng(0).uniform(1, 2, len(equations.parameters))
        )
        self._given = [(c, powers) for c in generic for powers, v in generic[c].items() if v.any()]
        if not all(np.isfinite(generic[c][powers]).all() for c, powers in self._given):
            raise ValueError("equations hold a division by zero or a number that is too large")
        # Equations that keep the columns' total constant, as reactions do, imply one unit for all.
        totals = [
            sum(side[powers][0] for side in generic.values() if powers in side)
            for _, powers in self._given
        ]
        self.one_unit = len(self.open_rows) == 0 and len(totals) > 0 and np.allclose(totals, 0)
        top = max([degree, *(sum(powers) for _, powers in self._given)])
        self.exponents = monomial_exponents(self.variables, top)
        self.degrees = self.exponents.sum(axis=1)
        position = {tuple(row): m for m, row in enumerate(self.exponents.tolist())}
        # With order 2, the first equations only say that a position changes at its rate.
        rates = [(1 + series.columns + c) * self.states + c for c in range(self.first_row)]
        written = [position[powers] * self.states + self.first_row + c for c, powers in self._given]
        self.given_terms = np.array(rates + written, dtype=int)
        # A coefficient in the user's units, times this, is one in the series'.
        sizes = np.exp(self.exponents @ np.log(series.scale))
        self.units = np.outer(sizes, series.time_scale / series.scale[: self.states]).ravel()

    def candidates(self, degree: int) -> np.ndarray:
        monomials = np.arange(monomial_count(self.variables, degree))
        return (monomials[:, None] * self.states + self.open_rows).ravel()

    def term_degrees(self, terms: np.ndarray) -> np.ndarray:
        return self.degrees[terms // self.states]

    def complexity(self, terms: np.ndarray) -> np.ndarray:
        """Twice the prior log odds against each term: a few of each degree, and fewer when high."""
        degrees = np.maximum(self.term_degrees(terms), 1)
        rivals = np.bincount(self.degrees)[degrees] * len(self.open_rows)
        return 2 * np.log(rivals) + 2 * degrees

    def given(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients [G] of `given_terms`, and their derivatives [G, P]."""
        table = np.zeros((len(self.given_terms), 1 + len(parameters)))
        table[: self.first_row, 0] = 1.0
        if self._given:
            expanded = self.equations.expand(parameters)
            table[self.first_row :] = [expanded[c][powers] for c, powers in self._given]
        table *= self.units[self.given_terms, None]
        return table[:, 0], table[:, 1:]


@dataclass(frozen=True)
class Model(PolynomialField):
    """Its unknowns are the P parameters of the given equations, then the k chosen terms' values."""

    structure: Structure
    parameters: np.ndarray  # [P], in the user's units
    terms: np.ndarray  # [k] sorted codes
    values: np.ndarray  # [k]

    @cached_property
    def given(self) -> tuple[np.ndarray, np.ndarray]:
        return self.structure.given(self.parameters)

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

    def by_unknown(self, by_term: np.ndarray) -> np.ndarray:
        slopes = self.given[1][self.structure.first_row :]
        if len(slopes) == 0 and len(self.parameters) == 0:
            return by_term
        return np.vstack([slopes.T @ by_term[: len(slopes)], by_term[len(slopes) :]])

    def moved(self, step: np.ndarray) -> "Model":
        parameters, values = np.split(self.unknowns + step, [len(self.parameters)])
        return replace(self, parameters=parameters, values=values)

    def widened(self, terms: np.ndarray) -> "Model":
        """The same equations, with zeros for the rest of these terms."""
        values = np.zeros(len(terms))
        values[np.searchsorted(terms, self.terms)] = self.values
        return replace(self, terms=terms, values=values)

    def narrowed(self, positions: np.ndarray) -> "Model":
        return replace(self, terms=self.terms[positions], values=self.values[positions])
