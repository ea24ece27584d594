"""Multiplies out formulas that hold parameters, and evaluates their coefficients."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy

_MOST_TERMS = 2000


def polynomial_terms(
    expression: sympy.Expr, variables: Sequence[sympy.Symbol], max_degree: int
) -> dict[tuple[int, ...], sympy.Expr]:
    """Each monomial's exponents, and its coefficient as an expression in the other symbols.

    The size of the expansion is bounded first, so that a huge one is refused at once.
    """
    # Products and powers of parameters stay whole: a placeholder stands in for each.
    placeholders: dict[sympy.Expr, sympy.Dummy] = {}

    def bounded(node: sympy.Expr) -> tuple[sympy.Expr, int, int]:
        """The node with placeholders, and the most that its degree and its terms can be."""
        if node.is_Atom:
            return node, int(node in variables), 1
        if not node.has_free(*variables) and not node.as_coeff_Mul()[1].is_Add:
            number, rest = node.as_coeff_Mul()
            return number * placeholders.setdefault(rest, sympy.Dummy()), 0, 1
        if node.is_Pow:
            if node.exp.has_free(*variables) or node.exp.is_negative:
                raise ValueError(
                    "it is not a polynomial; a variable cannot be a divisor or an exponent"
                )
            if not (node.exp.is_Integer and node.exp <= max_degree):
                raise ValueError(f"a variable's power must be a whole number up to {max_degree}")
            (base, degree, terms), n = bounded(node.base), int(node.exp)
            node, degree, terms = base**n, degree * n, math.comb(terms + n - 1, n)
        else:
            parts, degrees, counts = zip(*map(bounded, node.args), strict=True)
            degree = max(degrees) if node.is_Add else sum(degrees)
            node, terms = node.func(*parts), sum(counts) if node.is_Add else math.prod(counts)
        if degree > max_degree or terms > _MOST_TERMS:
            raise ValueError(f"it expands past degree {max_degree} or {_MOST_TERMS} terms")
        return node, degree, terms

    collected = bounded(expression)[0].expand().as_coefficients_dict(*variables)
    originals = {dummy: original for original, dummy in placeholders.items()}
    terms = {}
    for monomial, coefficient in collected.items():
        powers = sympy.S(monomial).as_powers_dict()
        if (coefficient := sympy.S(coefficient).xreplace(originals)) != 0:
            terms[tuple(int(powers.get(v, 0)) for v in variables)] = coefficient
    return terms


def linear_basis(
    expressions: Sequence[sympy.Expr],
) -> tuple[np.ndarray, np.ndarray, list[sympy.Expr]]:
    """Writes G expressions as `offset [G] + matrix [G, n] @ basis [n]`, with the simplest basis.

    The elimination is exact, since the expressions' values may differ by many powers of ten.
    """
    offset, entries = np.zeros(len(expressions)), {}
    products: dict[sympy.Expr, int] = {}
    simplest = sorted(expressions, key=lambda e: (len(e.free_symbols), len(sympy.Add.make_args(e))))
    position = {expression: column for column, expression in enumerate(dict.fromkeys(simplest))}
    for expression, column in position.items():
        for product, number in expression.as_coefficients_dict().items():
            if product.free_symbols:
                row = products.setdefault(product, len(products))
                entries[row, column] = sympy.Rational(number)
    table = sympy.SparseMatrix(len(products), len(position), entries)
    reduced, pivots = table.rref()
    matrix, basis = np.zeros((len(position), len(pivots))), []
    for index, pivot in enumerate(pivots):
        summands = [
            (table[row, pivot], p) for p, row in products.items() if (row, pivot) in entries
        ]
        lead = summands[0][0]
        basis.append(sympy.Add(*(number / lead * product for number, product in summands)))
        for (_, column), number in reduced.row(index).todok().items():
            matrix[column, index] = float(number * lead)
    for index, expression in enumerate(expressions):
        offset[index] = float(sum(s for s in sympy.Add.make_args(expression) if s.is_number))
    return offset, matrix[[position[expression] for expression in expressions]], basis


def numeric(
    expressions: Sequence[sympy.Expr], symbols: Sequence[sympy.Symbol]
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from the symbols' values [P, n], real or complex, to the expressions' [E, n]."""
    # The code that SymPy generates holds these names and numbers, and none of the user's text.
    plain = {symbol: sympy.Symbol(f"p{index}") for index, symbol in enumerate(symbols)}
    function = sympy.lambdify(
        [list(plain.values())],
        [expression.xreplace(plain) for expression in expressions],
        modules="math",
        docstring_limit=0,
    )
    return lambda values: np.array(function(values)).reshape(len(expressions), values.shape[1])
