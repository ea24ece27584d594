"""The equations that the user gives: polynomials whose coefficients may hold parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tuckerops.discovery.combinations import Combinations
from tuckerops.symbolic.notation import text_name

if TYPE_CHECKING:
    import sympy

MAX_DEGREE = 10
_MAX_LENGTH = 5000


class Held(NamedTuple):
    """A parameter that is not fitted, because the best fit lies beyond its reach."""

    value: float
    stderr: float


@dataclass
class Equations:
    """G terms, with coefficients `offset [G] + basis [G, n] @ combinations [n]`."""

    columns: tuple[int, ...]  # those whose right-hand sides are given
    terms: dict[tuple[int, tuple[int, ...]], sympy.Expr]  # by column and exponents
    symbols: dict[str, sympy.Symbol]  # the parameters, in order of appearance
    held: dict[str, Held] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.offset, self.basis = np.empty(0), np.empty((0, 0))
        self.formulas: list[sympy.Expr] = []  # of the combinations
        self.combinations = Combinations(lambda values: values[:0], len(self.symbols))
        if self.terms:
            from tuckerops.symbolic.algebra import linear_basis, numeric

            held = {self.symbols[name]: value for name, (value, _) in self.held.items()}
            coefficients = [coefficient.subs(held) for coefficient in self.terms.values()]
            self.offset, self.basis, self.formulas = linear_basis(coefficients)
            if not (np.isfinite(self.offset).all() and np.isfinite(self.basis).all()):
                raise OverflowError
            evaluate = numeric(self.formulas, list(self.symbols.values()))
            self.combinations = Combinations(evaluate, len(self.symbols))

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.symbols)

    def holding(self, held: dict[str, Held]) -> Equations:
        return replace(self, held=self.held | held)


def parse_equations(
    equations: Any, names: Sequence[str], variables: Sequence[str], aliases: Mapping[str, int]
) -> Equations:
    """Any name other than pi, `variables` and their `aliases` is a parameter."""
    texts = _by_column(equations, names)
    if not texts:
        return Equations((), {}, {})
    # SymPy is slow to import, and a search with no given equation does not need it.
    import sympy

    from tuckerops.symbolic.algebra import polynomial_terms
    from tuckerops.symbolic.parsing import CONSTANTS, parse

    symbols = [sympy.Symbol(f"variable {index}") for index in range(len(variables))]
    known = CONSTANTS | {alias: symbols[index] for alias, index in aliases.items()}
    for name, symbol in zip(variables, symbols, strict=True):
        known[text_name(name)] = known[name] = known[f"`{name}`"] = symbol
    parameters: dict[str, sympy.Symbol] = {}

    def lookup(name: str) -> sympy.Expr:
        if name in known:
            return known[name]
        if not name.isidentifier():
            raise SyntaxError(f"{name} is none of the variables {list(variables)}")
        if name in ("t", "time"):
            raise SyntaxError("time is not a variable; pass it as an input u to use it")
        return parameters.setdefault(name, sympy.Symbol(name))

    terms: dict[tuple[int, tuple[int, ...]], sympy.Expr] = {}
    for column, text in texts.items():
        with _explained(text):
            expanded = polynomial_terms(parse(text, lookup), symbols, MAX_DEGREE)
        terms |= {(column, powers): coefficient for powers, coefficient in expanded.items()}
    if len(parameters) > len(texts) and not any(any(powers) for _, powers in terms):
        raise ValueError(f"equations mention none of the variables {list(variables)}; pass names=")
    with _explained("; ".join(texts.values())), np.errstate(all="ignore"):
        return Equations(tuple(texts), terms, parameters)


@contextmanager
def _explained(text: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise ValueError(
            f"equations: cannot read {text!r}: {error.msg} (write a right-hand side such as "
            "a*x - b*x*y, with `backticks` around a name that holds spaces or signs)"
        ) from None
    except ValueError as error:
        raise ValueError(f"equations: cannot use {text!r}: {error}") from None
    except (OverflowError, RecursionError, TypeError):
        raise ValueError(
            f"equations: cannot use {text!r}: it is too long, or a number is too large or not real"
        ) from None


def _by_column(equations: Any, names: Sequence[str]) -> dict[int, str]:
    if equations is None:
        return {}
    if hasattr(equations, "iloc") and equations.index.isin(names).any():
        equations = equations.to_dict()
    if isinstance(equations, Mapping):
        if unknown := [name for name in equations if name not in names]:
            raise ValueError(f"equations names {unknown[0]!r}, which is not one of {list(names)}")
        equations = [equations.get(name) for name in names]
    texts = [equations] if isinstance(equations, str) else list(equations)
    if len(texts) != len(names):
        raise ValueError(
            f"equations must hold {len(names)} right-hand sides, one per column of y "
            f"(None for one to be discovered), got {len(texts)}"
        )
    for text in texts:
        if text is not None and not (isinstance(text, str) and len(text) <= _MAX_LENGTH):
            raise TypeError(f"equations must hold None or text of up to {_MAX_LENGTH} characters")
    return {column: text for column, text in enumerate(texts) if text is not None}
