"""Reads a formula that a user typed. SymPy's own parser would run the text; this one cannot."""

import ast
import math
import operator
import re
from collections.abc import Callable

import sympy

CONSTANTS = {"pi": sympy.pi, "π": sympy.pi}

_NUMBER = r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_TOKEN = re.compile(rf"{_NUMBER}|(?P<name>`(?:[^`]|``)*`'*|[^\W\d]\w*'*)|[^-+*/^()\s]")
# SymPy multiplies out a power's numeric factor exactly, which must not take long.
_MOST_BITS = 20_000


def parse(text: str, lookup: Callable[[str], sympy.Expr]) -> sympy.Expr:
    """The expression that `text` spells with numbers, names, brackets and `+ - * / ^`.

    `lookup` gets each name as it was written, with any backticks and primes, from left to right.
    Raises SyntaxError for text that is no formula, and ValueError for one that has no value.
    """
    leaves: list[sympy.Expr] = []

    def placeholder(token: re.Match[str]) -> str:
        if not token.lastgroup:
            raise SyntaxError(f"{token[0]!r} has no meaning here")
        leaves.append(lookup(token[0]) if token["name"] else _exact(float(token[0])))
        return f" _{len(leaves) - 1} "

    def expression(node: ast.expr) -> sympy.Expr:
        match node:
            case ast.Name(id=name):
                return leaves[int(name[1:])]
            case ast.UnaryOp(op=sign, operand=operand):
                return _OPERATORS[type(sign)](expression(operand))
            case ast.BinOp(op=sign, left=left, right=right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](expression(left), expression(right))
            case ast.Call():
                raise ValueError("it is not a polynomial; write products with *, and no functions")
        raise SyntaxError("invalid syntax")

    # Only operators, brackets and the placeholders reach Python's parser.
    source = " ".join(_TOKEN.sub(placeholder, text).replace("^", "**").split())
    try:
        return expression(ast.parse(source, mode="eval").body)
    except (RecursionError, MemoryError):
        raise SyntaxError("it is nested too deeply") from None
    except (OverflowError, ZeroDivisionError):
        raise ValueError("it holds a division by zero or a number that is too large") from None


def _exact(number: float | complex) -> sympy.Rational:
    """The shortest decimal that gives this float, so that 0.1 + 0.2 - 0.3 cancels."""
    if isinstance(number, complex) or not math.isfinite(number):
        raise ValueError("it holds a number that is too large, or not real")
    return sympy.Rational(repr(number))


def _quotient(top: sympy.Expr, bottom: sympy.Expr) -> sympy.Expr:
    if bottom == 0:
        raise ZeroDivisionError
    return top / bottom


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if not exponent.is_number:
        return base**exponent
    if base.is_number:
        return _exact(float(base) ** float(exponent))
    bits = [(number.p * number.q).bit_length() for number in base.atoms(sympy.Rational)]
    if abs(float(exponent)) * max(bits, default=0) > _MOST_BITS:
        raise OverflowError
    return base ** (exponent if exponent.is_Integer else float(exponent))


_OPERATORS: dict[type, Callable[..., sympy.Expr]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _quotient,
    ast.Pow: _power,
}
