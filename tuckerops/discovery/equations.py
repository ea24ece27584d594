"""Reads the user's equations. The text is parsed into a tree and never run."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuckerops.symbolic.notation import text_name

# Exponents of the variables -> the coefficient, for a batch of parameter values.
Expansion = dict[tuple[int, ...], Any]

MAX_DEGREE = 10
_MAX_LENGTH = 5000
_MAX_TERMS = 500
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(rf"{_NUMBER}|(?P<name>`(?:[^`]|``)*`'*|[^\W\d]\w*'*)|(?P<other>[^-+*/^()\s])")
_STEP = 1e-100


@dataclass(frozen=True)
class Equations:
    """Right-hand sides that are polynomials in the variables and rational in the parameters."""

    texts: dict[int, str]  # by the position of their column
    trees: dict[int, ast.expr]
    variables: int
    parameters: tuple[str, ...]

    def expand(self, values: np.ndarray) -> dict[int, Expansion]:
        """At parameter values [P], each term's coefficient and then its P derivatives."""
        count = len(self.parameters)
        # A step along the imaginary axis differentiates to rounding error.
        steps = _STEP * np.where(values == 0, 1.0, np.abs(values))
        batch = values[:, None] + 1j * np.diag(steps, k=1)[:count]
        result = {}
        for column, tree in self.trees.items():
            try:
                with np.errstate(all="ignore"):
                    terms = self._evaluate(tree, batch)
            except (ValueError, RecursionError, OverflowError) as error:
                raise ValueError(f"equations: cannot use {self.texts[column]!r}: {error}") from None
            result[column] = {
                powers: np.r_[value[0].real, value[1:].imag / steps]
                for powers, value in terms.items()
            }
        return result

    def _evaluate(self, node: ast.expr, batch: np.ndarray) -> Expansion:
        constant, one = (0,) * self.variables, np.ones(batch.shape[1], dtype=complex)
        match node:
            case ast.Constant(value=int() | float() as number):
                return {constant: one * float(number)}
            case ast.Name(id=name) if name[0] == "p":
                return {constant: batch[int(name[1:])]}
            case ast.Name(id=name):
                return {tuple(int(j == int(name[1:])) for j in range(self.variables)): one}
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign):
                factor = -one if isinstance(sign, ast.USub) else one
                return _product({constant: factor}, self._evaluate(node.operand, batch))
            case ast.BinOp(op=operation):
                sides = self._evaluate(node.left, batch), self._evaluate(node.right, batch)
                return _combined(operation, *sides, constant)
        raise ValueError("it is not a polynomial; write products with * and use no functions")


def _product(left: Expansion, right: Expansion) -> Expansion:
    result: Expansion = {}
    for first, a in left.items():
        for second, b in right.items():
            powers = tuple(i + j for i, j in zip(first, second, strict=True))
            result[powers] = result.get(powers, 0) + a * b
            if sum(powers) > MAX_DEGREE or len(result) > _MAX_TERMS:
                raise ValueError(f"it expands past degree {MAX_DEGREE} or {_MAX_TERMS} terms")
    return result


def _combined(
    operation: ast.operator, left: Expansion, right: Expansion, constant: tuple[int, ...]
) -> Expansion:
    if isinstance(operation, ast.Add | ast.Sub):
        sign = 1 if isinstance(operation, ast.Add) else -1
        return {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
    if isinstance(operation, ast.Mult):
        return _product(left, right)
    if set(right) != {constant} or not isinstance(operation, ast.Div | ast.Pow):
        raise ValueError("it is not a polynomial; a variable cannot be a divisor or an exponent")
    number = right[constant]
    if isinstance(operation, ast.Div):
        return _product(left, {constant: 1 / number})
    if set(left) == {constant}:
        return {constant: left[constant] ** number}
    if number.imag.any() or number[0].real not in range(MAX_DEGREE + 1):
        raise ValueError(f"a variable's power must be a whole number from 0 to {MAX_DEGREE}")
    result = {constant: np.ones_like(number)}
    for _ in range(int(number[0].real)):
        result = _product(result, left)
    return result


def parse_equations(
    equations: Any, names: Sequence[str], variables: Sequence[str], aliases: Mapping[str, int]
) -> Equations:
    """Any name that is neither one of `variables` nor an alias of one is a parameter."""
    texts = _by_column(equations, names)
    positions = {**aliases}
    for index, name in enumerate(variables):
        positions[text_name(name)] = positions[name] = positions[f"`{name}`"] = index
    parameters: dict[str, int] = {}
    mentioned = set()

    def placeholder(token: re.Match[str]) -> str:
        name = token["name"]
        if token["other"]:
            raise SyntaxError(f"{token['other']!r} has no meaning here")
        if name in positions:
            mentioned.add(name)
            return f" v{positions[name]} "
        if name and not name.isidentifier():
            raise SyntaxError(f"{name} is none of the variables {list(variables)}")
        if name in ("t", "time"):
            raise SyntaxError("time is not a variable; pass it as an input u to use it")
        return f" p{parameters.setdefault(name, len(parameters))} " if name else token[0]

    trees = {}
    for column, text in texts.items():
        try:
            source = " ".join(_TOKEN.sub(placeholder, text).replace("^", "**").split())
            trees[column] = ast.parse(source, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", "it is nested too deeply")
            raise ValueError(
                f"equations: cannot read {text!r}: {reason} (write a right-hand side such as "
                "a*x - b*x*y, with `backticks` around a name that holds spaces or signs)"
            ) from None
    if len(parameters) > len(texts) and not mentioned:
        raise ValueError(f"equations mention none of the variables {list(variables)}; pass names=")
    return Equations(texts, trees, len(variables), tuple(parameters))


def _by_column(equations: Any, names: Sequence[str]) -> dict[int, str]:
    if equations is None:
        return {}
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
