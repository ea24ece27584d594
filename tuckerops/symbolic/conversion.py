"""To and from SymPy. No string is ever handed to SymPy's parser, which evaluates code."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sympy

from tuckerops.symbolic.terms import Terms, combine


def to_expressions(terms: Terms, symbols: Sequence[Any]) -> list[sympy.Expr]:
    exponents, coefficients = terms
    symbols = _as_symbols(symbols, [])
    if len(symbols) != exponents.shape[1]:
        raise ValueError(f"symbols must hold {exponents.shape[1]} symbols, got {len(symbols)}")
    monomials = [
        sympy.Mul(*(symbols[j] ** int(row[j]) for j in np.flatnonzero(row))) for row in exponents
    ]
    return [
        sympy.Add(*(sympy.Float(float(row[m])) * monomials[m] for m in np.flatnonzero(row)))
        for row in coefficients
    ]


def from_expressions(exprs: Any, symbols: Any) -> tuple[Terms, list[str]]:
    expressions = [_as_expression(item) for item in _as_list(exprs)]
    variables = _as_symbols(symbols, expressions)
    if not expressions or not variables:
        raise ValueError("exprs and symbols must not be empty")
    rows = [_terms(expression, variables) for expression in expressions]
    exponents = np.array([monomial for row in rows for monomial in row], dtype=np.int64)
    coefficients = np.zeros((len(rows), len(exponents)))
    outputs = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    coefficients[outputs, np.arange(len(exponents))] = [c for row in rows for c in row.values()]
    return combine(exponents, coefficients), [variable.name for variable in variables]


def _as_list(value: Any) -> list[Any]:
    several = isinstance(value, Iterable | sympy.MatrixBase) and not isinstance(value, str)
    return list(value) if several else [value]


def _as_expression(item: Any) -> sympy.Expr:
    if isinstance(item, int | float | np.integer | np.floating):
        return sympy.Float(float(item))
    if isinstance(item, sympy.Expr | sympy.Poly):
        return item.as_expr()
    raise TypeError(f"exprs must hold SymPy expressions or numbers, got {type(item).__name__}")


def _as_symbols(symbols: Any, expressions: Sequence[sympy.Expr]) -> list[sympy.Symbol]:
    """A string stands for the symbol of that name, with whatever assumptions it was given."""
    known = {str(s): s for expression in expressions for s in expression.free_symbols}
    found = [known.get(s, sympy.Symbol(s)) if isinstance(s, str) else s for s in _as_list(symbols)]
    if not all(isinstance(symbol, sympy.Symbol) for symbol in found):
        raise TypeError("symbols must hold SymPy symbols or their names")
    if len(set(found)) != len(found):
        raise ValueError("symbols must be distinct")
    return found


def _terms(expression: sympy.Expr, variables: list[sympy.Symbol]) -> dict[tuple[int, ...], float]:
    if unknown := expression.free_symbols - set(variables):
        listed = ", ".join(sorted(map(str, unknown)))
        raise ValueError(
            f"exprs uses {listed}, which symbols lacks: list it or substitute a number"
        )
    try:
        return {monomial: float(c) for monomial, c in sympy.Poly(expression, *variables).terms()}
    except (sympy.PolynomialError, TypeError) as error:
        raise ValueError(f"exprs must be real polynomials, got {expression}") from error
