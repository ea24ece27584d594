"""From arrays and data frames to one matrix of numbers, with NaN for what is unknown."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

MAX_CATEGORIES = 4096
_MISSING = (
    "",
    "?",
    "-",
    "--",
    ".",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "<na>",
    "nat",
    "none",
    "null",
    "missing",
    "unknown",
)
_QUANTITY = r"\W*\d[\d\W]*\D{0,4}"  # such as 1,5 or $3.20 or 12 kg or 3/4/2020
_NARROW: dict[str, type[np.floating[Any]]] = {"float32": np.float32, "float16": np.float16}
_TRUTHS = {"true": 1.0, "false": 0.0}


def find_columns(wanted: Any, names: Sequence[str], argument: str) -> list[int]:
    """The indices of columns that are given by name or by index: one, several or None."""
    found = []
    for column in [] if wanted is None else wanted if types.is_list_like(wanted) else [wanted]:
        if isinstance(column, str) and column in names:
            found.append(list(names).index(column))
        elif (
            type(column) is not bool
            and isinstance(column, int | np.integer)
            and 0 <= column < len(names)
        ):
            found.append(int(column))
        else:
            raise ValueError(f"{argument} names {column!r}, which is not a column of X")
    return found


def _label(value: Any) -> str:
    """One spelling for a category, so that 3, 3.0 and "3" are the same."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _meaning(label: str, precision: type[np.floating[Any]] | None) -> Any:
    """What other spellings of a label share: Yes and yes, True and 1, 0.1 in float32, a bare date.

    Whole numbers may be long identifiers, so they are rounded only to a given `precision`.
    """
    text = label.strip().removesuffix(" 00:00:00")
    if text.isdecimal() and not precision:
        return int(text)
    try:
        number = _TRUTHS[text.lower()] if text.lower() in _TRUTHS else float(text)
    except ValueError:
        return text.casefold()
    with np.errstate(over="ignore"):
        rounded = float((precision or np.float32)(number))
    return rounded if np.isfinite(rounded) and (precision or not number.is_integer()) else number


def _labels(column: pd.Series, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the distinct labels, or -1."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        message = f"column {name!r} of X: each argument must be a string or a number ({error})"
        raise TypeError(message) from error
    return codes, [_label(value) for value in distinct]


def _kind(column: pd.Series) -> str:
    """One of "numbers", "dates", "durations" and "labels"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "labels"
    inferred = types.infer_dtype(column)
    if inferred.startswith(("date", "timedelta")):
        return "dates" if inferred.startswith("date") else "durations"
    if types.is_object_dtype(column):
        numeric = all(isinstance(value, numbers.Number | np.bool_) for value in column.dropna())
        return "numbers" if numeric else "labels"
    return "numbers" if types.is_numeric_dtype(column) else "labels"


def _text(column: pd.Series) -> pd.Series:
    """The cells that are not missing or marked as missing, as text."""
    text = column.dropna().astype(str).str.strip()
    return text[~text.str.lower().isin(_MISSING)]


def _parsed(column: pd.Series) -> pd.Series:
    """Text as numbers or ISO dates, if all of it is, apart from marks for a missing value."""
    column = column.astype(object).reset_index(drop=True)
    known = column[_text(column).index]
    if _kind(known) != "labels":
        return known.reindex(column.index)
    parsed = pd.to_numeric(known, errors="coerce")
    if parsed.isna().all():
        parsed = pd.to_datetime(known, errors="coerce", format="ISO8601", utc=True)
    return parsed.reindex(column.index) if parsed.notna().all() else column


def _as_meant(column: pd.Series, name: str, only_text: bool) -> pd.Series:
    """Finds the measurements that are stored as text. As labels, they would never be seen again.

    Digits that repeat, or that begin with 0, stay labels, unless X can hold `only_text`.
    """
    if _kind(column) != "labels" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    _labels(column, name)  # refuses cells that are neither text nor numbers
    counts = _text(column).value_counts()
    if counts.empty or (not only_text and counts.index.str.fullmatch(r"0\d+").any()):
        return column
    marked, seen_once = counts.sum() < column.count(), (counts == 1).sum() / counts.sum()
    if (only_text or marked or seen_once > 0.1) and _kind(parsed := _parsed(column)) != "labels":
        return parsed
    quantities = counts[counts.index.str.fullmatch(_QUANTITY)].sum() / counts.sum()
    if len(counts) >= 20 and seen_once > 0.25 and quantities > 0.8:
        odd = counts[pd.to_numeric(counts.index.to_series(), errors="coerce").isna()].index[0]
        raise ValueError(
            f"column {name!r} looks like numbers or dates, but {odd!r} cannot be read as one: "
            "convert the column, with NaN for a missing value, or list it in nominal="
        )
    return column


def _numbers(column: pd.Series, name: str, kind: str) -> np.ndarray:
    """Dates and durations are counted in days."""
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported, in column {name!r} of X")
    column = _parsed(column) if _kind(column) == "labels" else column
    if column.isna().all():
        return np.full(len(column), np.nan)
    if _kind(column) != kind:
        odd = _text(column)
        text = odd[pd.to_numeric(odd, errors="coerce").isna()]
        example = (text if len(text) else odd).iloc[0]
        raise ValueError(f"column {name!r} held {kind} in training, but now has '{example}'")
    if kind == "dates":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    if kind != "numbers":
        column = pd.to_timedelta(column) / pd.Timedelta(days=1)
    values = pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan)
    if np.isinf(values).any():
        raise ValueError(f"column {name!r} contains infinity; use NaN for a missing value")
    return values


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "numbers", "dates", "durations" or "labels"
    categories: list[str] | None  # of labels
    nominal: bool

    @classmethod
    def describe(cls, column: pd.Series, name: str, nominal: bool) -> "Column":
        # An empty column has no kind to hold later values to, and as labels they are all unknown.
        nominal = nominal or bool(column.isna().all())
        if not nominal and (kind := _kind(column)) != "labels":
            return cls(name, kind, None, False)
        if not nominal and isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            return cls(name, "labels", [_label(value) for value in column.cat.categories], False)
        codes, labels = _labels(column, name)
        counts = np.bincount(codes[codes >= 0], minlength=len(labels))
        commonest = np.lexsort((np.array(labels, dtype=str), -counts))[:MAX_CATEGORIES]
        return cls(name, "labels", sorted({labels[index] for index in commonest}), True)

    def encode(self, column: pd.Series) -> np.ndarray:
        if self.categories is None:
            return _numbers(column, self.name, self.kind)
        codes, labels = _labels(column, self.name)
        known = {label: code for code, label in enumerate(self.categories)}
        found = [known.get(label, np.nan) for label in labels]
        if np.isnan(found).any() and known:
            found = self._respelled(column, labels, found, known)
        return np.array([*found, np.nan])[codes]

    def _respelled(
        self, column: pd.Series, labels: list[str], found: list[float], known: dict[str, int]
    ) -> list[float]:
        """Fills `found` where a label is another spelling of exactly one category."""
        values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
        precision = _NARROW.get(str(values.dtype).lower())
        alike: dict[Any, list[int]] = {}
        for label, code in known.items():
            alike.setdefault(_meaning(label, precision), []).append(code)
        if types.is_numeric_dtype(values) and all(isinstance(key, str) for key in alike):
            raise ValueError(
                f"column {self.name!r} held labels such as {next(iter(known))!r} in training, "
                f"but now has numbers such as {labels[0]}"
            )
        matches = (alike.get(_meaning(label, precision), []) for label in labels)
        return [
            match[0] if np.isnan(code) and len(match) == 1 else code
            for code, match in zip(found, matches, strict=True)
        ]


def describe(
    frame: pd.DataFrame, names: Sequence[str], nominal: Any, only_text: bool
) -> list[Column]:
    """`nominal` lists columns to treat as unordered categories, whatever their type."""
    forced = find_columns(nominal, names, "nominal")
    return [
        Column.describe(
            column if index in forced else _as_meant(column, name, only_text), name, index in forced
        )
        for index, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True))
    ]


def encode(frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """float64 [rows, inputs]: numbers, or indices of categories."""
    pairs = zip(columns, frame.items(), strict=True)
    return np.stack([column.encode(values) for column, (_, values) in pairs], axis=1)
