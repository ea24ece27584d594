"""Equations as the source of a function for scipy.integrate.solve_ivp."""

import keyword
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tuckerops.symbolic.notation import join_terms, monomial_labels, number_text, signed_terms

_RESERVED = frozenset({"t", "state", "inputs", "numpy", "callable", "sum"})
# Python's compiler recurses once per operator, so a longer right-hand side becomes a sum().
_CHAIN_LIMIT = 100


def _identifiers(names: Sequence[str]) -> list[str]:
    """A distinct, harmless variable name that resembles each name."""
    chosen: dict[str, None] = {}
    for index, name in enumerate(names):
        letters = unicodedata.normalize("NFKD", name.replace("'", "_dot"))
        stem = "_".join(re.findall("[A-Za-z0-9]+", letters.encode("ascii", "ignore").decode()))
        candidate = stem if stem[:1].isalpha() else f"x{index}"
        while candidate in chosen or candidate in _RESERVED or keyword.iskeyword(candidate):
            candidate += "_"
        chosen[candidate] = None
    return list(chosen)


def _expression(coefficients: np.ndarray, monomials: Sequence[str]) -> str:
    terms = signed_terms(coefficients, monomials, lambda value: number_text(value, 17), " * ")
    if len(terms) <= _CHAIN_LIMIT:
        return join_terms(terms)
    return f"sum([{', '.join(join_terms([term]) for term in terms)}])"


def python_source(
    exponents: np.ndarray, coefficients: np.ndarray, names: Sequence[str], function: str, order: int
) -> str:
    states = order * len(coefficients)
    if not function.isidentifier() or keyword.iskeyword(function):
        raise ValueError(f"function must be a Python identifier, got {function!r}")
    if order < 1 or states > len(names):
        raise ValueError(
            f"order={order} does not make an ODE of {len(coefficients)} equations "
            f"in {len(names)} variables"
        )
    if not np.isfinite(coefficients).all():
        raise ValueError("coefficients must be finite to be written as code")

    variables = _identifiers(names)
    driven = states < len(names)
    lines = [f"def {function}(t, state{', inputs' if driven else ''}):"]
    if driven:
        lines += [
            '    """For solve_ivp(..., args=(inputs,)): inputs is a function of t, or constant."""',
            "    import numpy",
            "",
            "    inputs = numpy.ravel(inputs(t) if callable(inputs) else inputs)",
        ]
    else:
        lines.append('    """The right-hand side, for scipy.integrate.solve_ivp."""')
    for index, (variable, name) in enumerate(zip(variables, names, strict=True)):
        source = f"state[{index}]" if index < states else f"inputs[{index - states}]"
        lines.append(f"    {variable} = {source}" + ("" if variable == name else f"  # {name!r}"))

    monomials = monomial_labels(exponents, variables, "{}**{}", " * ")
    rates = variables[len(coefficients) : states]
    rates += [_expression(row, monomials) for row in coefficients]
    return "\n".join([*lines, "    return [", *(f"        {rate}," for rate in rates), "    ]", ""])
