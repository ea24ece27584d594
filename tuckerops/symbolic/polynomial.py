"""The Polynomial class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tuckerops.symbolic import notation, terms
from tuckerops.symbolic.python_source import python_source

if TYPE_CHECKING:
    import sympy


class Polynomial:
    """Polynomial equations, to evaluate, simplify, print and export.

    With o outputs, d variables and M terms, they are
    `y[q] = sum_m coefficients[q, m] * prod(x ** exponents[m])`.

    Args:
        exponents: [M, d] non-negative integers, in any order. Repeated rows add up.
        coefficients: [o, M], or [M] for one output. Copied, as float64.
        names: the d variables, `x0, x1, ...` by default. Any text is safe: it is never evaluated.
        output_names: the o left-hand sides, `y0, y1, ...` by default. Trailing primes, as in
            `"x'"`, mark derivatives.
    """

    def __init__(
        self,
        exponents: Any,
        coefficients: Any,
        names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> None:
        self.exponents = _checked_exponents(exponents)
        self.coefficients = np.array(_real_array(coefficients, "coefficients"), ndmin=2, order="C")
        if self.coefficients.shape[1:] != self.exponents.shape[:1]:
            raise ValueError(
                f"coefficients must have shape [outputs, {len(self.exponents)}], one column per "
                f"row of exponents, got {list(self.coefficients.shape)}"
            )
        self._names = _checked_names(names, self.in_features, "names")
        self._output_names = _checked_names(output_names, self.out_features, "output_names")

    @property
    def in_features(self) -> int:
        return self.exponents.shape[1]

    @property
    def out_features(self) -> int:
        return len(self.coefficients)

    @property
    def names(self) -> tuple[str, ...]:
        return self._names or tuple(f"x{j}" for j in range(self.in_features))

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._output_names or tuple(f"y{q}" for q in range(self.out_features))

    @property
    def degree(self) -> int:
        """The highest total degree that has a non-zero coefficient."""
        return int(self.exponents[self.coefficients.any(axis=0)].sum(axis=1).max(initial=0))

    @property
    def monomials(self) -> list[str]:
        """A label for each row of `exponents`, such as "1" or "x^2*y"."""
        return [label or "1" for label in notation.text_monomials(self.exponents, self.names)]

    def __call__(self, x: Any) -> Any:
        """x [..., d] -> [..., o]. A tensor gives a differentiable tensor, anything else an array.

        A DataFrame that has columns called `names` is read by name, and masked cells give NaN.
        The sum is always taken in float64, because expanded terms cancel away from the origin.
        """
        if not isinstance(x, torch.Tensor):
            return self._evaluate(self._points(x))
        if x.is_complex():
            raise TypeError(f"x must be real, got {x.dtype}")
        y = self._evaluate(x.double())
        return y.to(x.dtype) if x.is_floating_point() else y

    def _evaluate(self, x: Any) -> Any:
        y = terms.evaluate(self.exponents, self.coefficients, self._rows(x))
        return y.reshape(*x.shape[:-1], self.out_features)

    def _points(self, x: Any) -> np.ndarray:
        labels = list(getattr(x, "columns", ()))
        if any(name in labels for name in self._names or ()):
            if missing := [name for name in self.names if name not in labels]:
                raise ValueError(f"x has the columns {labels}, and lacks {missing}")
            x = x[list(self.names)]
        return _real_array(x.astype(float).filled(np.nan) if np.ma.is_masked(x) else x, "x")

    def _rows(self, x: Any) -> Any:
        if x.ndim == 0 or x.shape[-1] != self.in_features:
            raise ValueError(f"x must have shape [..., {self.in_features}], got {list(x.shape)}")
        return x.reshape(-1, self.in_features)

    def _terms(self) -> terms.Terms:
        return terms.combine(self.exponents, self.coefficients)

    def _with(self, exponents: np.ndarray, coefficients: np.ndarray) -> Polynomial:
        return Polynomial(exponents, coefficients, self._names, self._output_names)

    def renamed(
        self, names: Sequence[str] | None = None, output_names: Sequence[str] | None = None
    ) -> Polynomial:
        """The same equations under other names. None keeps the present ones."""
        return Polynomial(
            self.exponents,
            self.coefficients,
            self._names if names is None else names,
            self._output_names if output_names is None else output_names,
        )

    def dense(self, degree: int | None = None) -> np.ndarray:
        """Coefficients [o, C(d + degree, degree)] of every monomial, in the kernels' order."""
        exponents, coefficients = self._terms()
        least = int(exponents.sum(axis=1).max(initial=0))
        if degree is not None and degree < least:
            raise ValueError(f"degree must be at least the polynomial's, {least}, got {degree}")
        return terms.densify(exponents, coefficients, least if degree is None else degree)

    def pruned(self, tolerance: float, x: Any = None) -> Polynomial:
        """The polynomial without its negligible terms.

        With points x [..., d], a term goes if on all of them it is at most `tolerance` times its
        output's largest value, which does not depend on units. Without x, a term goes if its
        coefficient is at most `tolerance` in size, which suits variables of size about 1.
        """
        if not tolerance >= 0:
            raise ValueError(f"tolerance must not be negative, got {tolerance}")
        exponents, coefficients = self._terms()
        size, limit = np.abs(coefficients), np.full((self.out_features, 1), float(tolerance))
        if x is not None:
            points = self._rows(self._points(x))
            if len(points) == 0 or not np.isfinite(points).all():
                raise ValueError("x must hold at least one point, and only finite values")
            blocks = terms.monomial_blocks(exponents, points)
            size *= np.max([np.abs(block).max(axis=0) for block in blocks], axis=0)
            limit *= np.abs(self(points)).max(axis=0)[:, None]
        return self._with(*terms.combine(exponents, np.where(size <= limit, 0.0, coefficients)))

    def rounded(self, digits: int) -> Polynomial:
        """Coefficients rounded to significant digits. Up to 12, `str` then shows them exactly."""
        _check_digits(digits)
        values = [float(notation.number_text(c, digits)) for c in self.coefficients.flat]
        return self._with(self.exponents, np.reshape(values, self.coefficients.shape))

    def transformed(
        self, scale: Any = 1.0, shift: Any = 0.0, output_scale: Any = 1.0, output_shift: Any = 0.0
    ) -> Polynomial:
        """The polynomial `q(z) = output_scale @ p(scale @ z + shift) + output_shift`, expanded.

        A scale is a number, one number per variable, or a matrix ([d, d'] and [o', o]). A shift is
        a number or a vector ([d] and [o']). Names are kept, except where a matrix mixes them.
        """
        inner = _matrix(scale, self.in_features, 0, "scale")
        outer = _matrix(output_scale, self.out_features, 1, "output_scale")
        offset = _vector(shift, self.in_features, "shift")
        constant = _vector(output_shift, len(outer), "output_shift")
        exponents, coefficients = terms.substitute(self._terms(), inner, offset)
        exponents = np.pad(exponents, ((0, 1), (0, 0)))
        return Polynomial(
            *terms.combine(exponents, np.column_stack([outer @ coefficients, constant])),
            self._names if np.ndim(scale) < 2 else None,
            self._output_names if np.ndim(output_scale) < 2 else None,
        )

    def expressions(self, digits: int | None = None) -> list[str]:
        """Each right-hand side as text. No non-zero term is left out, however small.

        `digits` counts significant digits, and 17 is exact. None shows six, or the whole of a
        coefficient that has no more than twelve.
        """
        _check_digits(digits)
        return notation.text_sides(*self._terms(), self.names, digits)

    def to_text(self, digits: int | None = None) -> str:
        """One equation a line, such as `x' = 0.87*x - y + x^2*y`. See `expressions`."""
        sides = zip(self.output_names, self.expressions(digits), strict=True)
        return "\n".join(f"{notation.text_name(name)} = {side}" for name, side in sides)

    def to_latex(self, digits: int | None = None) -> str:
        """An amsmath `aligned` block, for math mode. `digits` is as in `expressions`."""
        _check_digits(digits)
        right = notation.latex_sides(*self._terms(), self.names, digits)
        sides = zip(self.output_names, right, strict=True)
        body = " \\\\\n".join(f"{notation.latex_name(name)} &= {side}" for name, side in sides)
        return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"

    def to_python(self, function: str = "rhs", *, order: int = 1) -> str:
        """Source of a standalone `rhs(t, state)` for SciPy's `solve_ivp`, in full precision.

        The first `order * o` variables are the state. With `order=2` they are positions, then
        rates, and the outputs are accelerations. Further variables are inputs: the function is then
        `rhs(t, state, inputs)`, where `inputs` holds their values or is a function of t that does.
        """
        return python_source(*self._terms(), self.names, function, order)

    def to_sympy(self, symbols: Sequence[sympy.Symbol] | None = None) -> list[sympy.Expr]:
        """One expression per output, in `symbols` or else in plain symbols called `names`."""
        from tuckerops.symbolic.conversion import to_expressions

        return to_expressions(self._terms(), self.names if symbols is None else symbols)

    @classmethod
    def from_sympy(
        cls, exprs: Any, symbols: Any, output_names: Sequence[str] | None = None
    ) -> Polynomial:
        """From one SymPy expression per output, with `symbols` as the variables in order."""
        from tuckerops.symbolic.conversion import from_expressions

        (exponents, coefficients), names = from_expressions(exprs, symbols)
        return cls(exponents, coefficients, names, output_names)

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What `tk.save` writes: plain JSON values, and arrays."""
        names = {"names": self._names, "output_names": self._output_names}
        return names, {"exponents": self.exponents, "coefficients": self.coefficients}

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Polynomial:
        return cls(arrays["exponents"], arrays["coefficients"], meta["names"], meta["output_names"])

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return (
            f"<Polynomial: {self.in_features} variables, {self.out_features} outputs, "
            f"degree {self.degree}, {np.count_nonzero(self.coefficients)} terms>"
        )


def _real_array(value: Any, argument: str) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = (value.double() if value.is_floating_point() else value).numpy(force=True)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must be an array of real numbers") from error
    raise TypeError(f"{argument} must hold real numbers, got {array.dtype}")


def _checked_exponents(value: Any) -> np.ndarray:
    array = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(f"exponents must have shape [terms, variables], got {list(array.shape)}")
    whole = array.dtype.kind in "iu" or (_real_array(array, "exponents") % 1 == 0).all()
    if not whole or array.min(initial=0) < 0:
        raise ValueError("exponents must be non-negative integers")
    # A read-only table is the cached list of all monomials, which is safe to share.
    return array.astype(np.int64, order="C", copy=array.flags.writeable)


def _checked_names(
    names: Sequence[str] | None, count: int, argument: str
) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str):
        raise TypeError(f"{argument} must be a sequence of names, not one string")
    texts = tuple(map(str, names))
    if len(texts) != count or len(set(texts)) != count or "" in texts:
        raise ValueError(f"{argument} must hold {count} distinct, non-empty names, got {texts}")
    return texts


def _check_digits(digits: int | None) -> None:
    if digits is not None and digits < 1:
        raise ValueError(f"digits must be at least 1, got {digits}")


def _vector(value: Any, size: int, argument: str) -> np.ndarray:
    array = _real_array(value, argument)
    if array.shape not in {(), (size,)}:
        raise ValueError(f"{argument} must be a number or have shape [{size}], got {array.shape}")
    return np.broadcast_to(array, size)


def _matrix(value: Any, size: int, axis: int, argument: str) -> np.ndarray:
    array = _real_array(value, argument)
    if array.ndim != 2:
        return np.diag(_vector(array, size, argument))
    if array.shape[axis] != size:
        lines = ("rows", "columns")[axis]
        raise ValueError(f"{argument} must have {size} {lines}, got shape {array.shape}")
    return array
