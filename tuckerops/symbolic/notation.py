"""Equations as plain text and as LaTeX. A name is only ever text in either."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

DEFAULT_DIGITS = 6
# A coefficient this short was written or rounded on purpose, so it is shown in full.
_SHORT_DIGITS = 12

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_LATEX_LETTERS = {word: "\\" + word for word in _GREEK.split()} | {
    unicodedata.lookup(
        f"GREEK {'SMALL' if word.islower() else 'CAPITAL'} LETTER {word.replace('mbda', 'mda')}"
    ): "\\" + word
    for word in _GREEK.split()
}
_LATEX_ESCAPES = str.maketrans(
    {symbol: "\\" + symbol for symbol in "{}$&#_%"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number_text(value: float, digits: int | None) -> str:
    """`digits` significant digits; None gives six, or all of a short number."""
    if digits is None:
        digits = _SHORT_DIGITS if float(f"{value:.{_SHORT_DIGITS}g}") == value else DEFAULT_DIGITS
    text = f"{value:.{digits}g}"
    return repr(float(text)).removesuffix(".0") if digits >= 16 else text


def signed_terms(
    coefficients: np.ndarray,
    monomials: Sequence[str],
    number: Callable[[float], str],
    times: str,
) -> list[str]:
    """Every non-zero term, however small, as "+ 2*x" or "- y"."""
    terms = []
    for index in np.flatnonzero(coefficients).tolist():
        value, monomial = float(coefficients[index]), monomials[index]
        size = number(abs(value))
        body = monomial if size == "1" and monomial else times.join(filter(None, [size, monomial]))
        terms.append(f"{'-' if value < 0 else '+'} {body}")
    return terms


def join_terms(terms: Iterable[str]) -> str:
    text = " ".join(terms) or "+ 0"
    return ("-" if text[0] == "-" else "") + text[2:]


def monomial_labels(
    exponents: np.ndarray, symbols: Sequence[str], power: str, times: str
) -> list[str]:
    """One product per row, with `power` as the format of a symbol and its exponent."""
    return [
        times.join(
            symbols[j] if row[j] == 1 else power.format(symbols[j], row[j])
            for j in np.flatnonzero(row).tolist()
        )
        for row in exponents
    ]


def _split_primes(name: str) -> tuple[str, str]:
    base = name.rstrip("'") or name
    return base, name[len(base) :]


def text_name(name: str) -> str:
    """The name, in backticks where it could be misread as part of a formula."""
    base, primes = _split_primes(name)
    return name if base.isidentifier() else f"`{printable(base).replace('`', '``')}`{primes}"


def text_monomials(exponents: np.ndarray, names: Sequence[str]) -> list[str]:
    return monomial_labels(exponents, [text_name(name) for name in names], "{}^{}", "*")


def text_sides(
    exponents: np.ndarray, coefficients: np.ndarray, names: Sequence[str], digits: int | None
) -> list[str]:
    monomials = text_monomials(exponents, names)
    return [
        join_terms(signed_terms(row, monomials, lambda value: number_text(value, digits), "*"))
        for row in coefficients
    ]


def latex_name(name: str) -> str:
    """x1 and theta become symbols, primes become dots, and anything else is escaped text."""
    base, primes = _split_primes(name)
    parts = re.fullmatch(r"([^\W\d_]+)(?:_?([0-9]+))?", base)
    letter, subscript = parts.groups() if parts else ("", None)
    if letter in _LATEX_LETTERS or (len(letter) == 1 and letter.isascii()):
        symbol = _LATEX_LETTERS.get(letter, letter)
    else:
        symbol, subscript = rf"\text{{{printable(base).translate(_LATEX_ESCAPES)}}}", None
    if len(primes) > 2:
        symbol = f"{{{symbol}^{{({len(primes)})}}}}"
    elif primes:
        symbol = f"\\{'d' * len(primes)}ot{{{symbol}}}"
    return f"{symbol}_{{{subscript}}}" if subscript else symbol


def latex_sides(
    exponents: np.ndarray, coefficients: np.ndarray, names: Sequence[str], digits: int | None
) -> list[str]:
    def number(value: float) -> str:
        mantissa, _, exponent = number_text(value, digits).partition("e")
        return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa

    monomials = monomial_labels(exponents, [latex_name(n) for n in names], "{}^{{{}}}", r"\,")
    return [join_terms(signed_terms(row, monomials, number, r"\,")) for row in coefficients]
