"""Reads a cell's text as a missing value, a number or a label."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

MISSING_LABELS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"})
_MISSING_NUMBERS = {text.lower() for text in MISSING_LABELS} | {"-nan", "none", "-", "--", "—", "."}

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")
_GAPS = " '’\u00a0\u2009\u202f"
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_GAPS}]\d{{3}})+"
    return rf"[-+−]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eEdD][-+−]?\d+)?"


_PATTERNS = {mark: _number_pattern(mark) for mark in _OTHER_MARK}
_NUMBERS = {mark: re.compile(pattern) for mark, pattern in _PATTERNS.items()}
_ANY_NUMBER = re.compile("|".join(_PATTERNS.values()))
_ONLY_UNDER = {
    mark: re.compile(f"^(?!{_PATTERNS[other]}$){_PATTERNS[mark]}$", re.MULTILINE)
    for mark, other in _OTHER_MARK.items()
}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "−": "-", "d": "e", "D": "e"} | dict.fromkeys(_GAPS + other))
    for mark, other in _OTHER_MARK.items()
}
_NUMBER_AND_UNIT = re.compile(
    rf"([$€£¥]?) ?({_ANY_NUMBER.pattern})\s?((?:[%°$€£¥]|[^\W\d])\S{{0,11}})?"
)
_PLAIN_TEXT = re.compile(r"[-+.\deE]*")


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING_NUMBERS


def filled(cells: Iterable[str]) -> list[str]:
    return [text for text in cells if not is_missing(text)]


def is_number(text: str) -> bool:
    return _ANY_NUMBER.fullmatch(text) is not None


def is_meant_as_number(text: str) -> bool:
    """Also true of (6.1) and 6.1-. A column of those is refused, and not taken for labels."""
    return is_number(text) or is_number(unicodedata.normalize("NFKC", text).strip("()-"))


def is_quantity(text: str) -> bool:
    """A number, with or without a unit."""
    return _NUMBER_AND_UNIT.fullmatch(text) is not None


def guarded(text: str) -> str:
    """Puts ' before text that a spreadsheet would run as a formula."""
    runs = text.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number(text) and text != "-"
    return "'" + text if runs else text


def unguarded(text: str) -> str:
    """Undoes `guarded`, and the same guard as other programs write it."""
    return text[1:] if text[:1] == "'" and text[1:].startswith(_FORMULA_STARTS) else text


def tidy(text: str) -> str:
    """A name or label with single spaces and composed accents."""
    return unguarded(" ".join(unicodedata.normalize("NFC", text).split()))


def label(text: str) -> str:
    """Gives one spelling to labels that spreadsheets rewrite: 3.0 is "3", and TRUE is "true"."""
    text = tidy(text)
    if text.lower() in {"true", "false"}:
        return text.lower()
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


def caseless(text: str) -> str:
    """A key under which texts match that differ in case, letter width or a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def proven_marks(cells: Sequence[str]) -> set[str]:
    """The decimal marks that the cells prove: 1,5 proves a comma, but 1,500 proves nothing."""
    text = "\n".join(cells)
    if "," not in text and "." not in text:
        return set()
    return {mark for mark, pattern in _ONLY_UNDER.items() if pattern.search(text)}


def strip_unit(cells: Sequence[str]) -> tuple[Sequence[str], str]:
    """The bare numbers and their unit, if every filled cell carries the same one."""
    bare, units = [], set()
    for text in cells:
        if is_missing(text):
            bare.append(text)
            continue
        match = _NUMBER_AND_UNIT.fullmatch(text)
        if match is None or not (match[1] or match[3]):
            return cells, ""
        bare.append(match[2])
        units.add(match[1] + (match[3] or ""))
    return (bare, units.pop()) if len(units) == 1 else (cells, "")


def parse_numbers(cells: Sequence[str], mark: str) -> np.ndarray:
    """NaN for a missing cell, and infinity for one that is not a finite number."""
    number, to_python = _NUMBERS[mark].fullmatch, _TO_PYTHON[mark]

    def parse(text: str) -> float:
        if number(text):
            return float(text.translate(to_python))
        return np.nan if is_missing(text) else np.inf

    if mark == "." and _PLAIN_TEXT.fullmatch("".join(cells)):
        try:
            return np.array([text or "nan" for text in cells], dtype=np.float64)
        except ValueError:
            pass  # Such as "-" or "1-2", which need the slower, careful reading.
    return np.array([parse(text) for text in cells], dtype=np.float64)
