"""From arrays and data frames to one matrix of numbers, with NaN for what is unknown."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils import check_array

MAX_CATEGORIES = 4096


def as_frame(X: Any) -> pd.DataFrame:
    """Checks the shape of X, and gives each of its columns a type of its own."""
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise ValueError(f"X needs at least one row and one column, got shape {X.shape}")
        return X
    if hasattr(X, "columns") and hasattr(X, "to_numpy"):  # another library's data frame
        return as_frame(pd.DataFrame({name: X[name].to_numpy() for name in X.columns}))
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.asarray(X, dtype=object)  # or numbers beside text would become text
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))


def is_all_text(X: Any) -> bool:
    """Whether X is an array that can only hold its numbers as text."""
    return isinstance(X, np.ndarray) and X.dtype.kind in "US"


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


def _parsed(column: pd.Series) -> pd.Series:
    """Text as numbers, if all of it is numbers or blank."""
    parsed = pd.to_numeric(column, errors="coerce")
    blank = column.isna() | column.astype(str).str.lower().isin(["", "nan"])
    return parsed if (parsed.notna() | blank).all() else column


def _numbers(column: pd.Series, name: str, kind: str) -> np.ndarray:
    """Dates and durations are counted in days."""
    if column.isna().all():
        return np.full(len(column), np.nan)
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported, in column {name!r} of X")
    column = _parsed(column.astype(object)) if _kind(column) == "labels" else column
    if _kind(column) != kind:
        odd = column.dropna()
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
        return np.array([*(known.get(label, np.nan) for label in labels), np.nan])[codes]


def describe(frame: pd.DataFrame, names: Sequence[str], nominal: Any, parse: bool) -> list[Column]:
    """`nominal` lists columns to treat as unordered categories, whatever their type.

    With `parse`, any other column of text that reads as numbers is taken as numbers.
    """
    forced = find_columns(nominal, names, "nominal")
    return [
        Column.describe(
            _parsed(column) if parse and index not in forced else column, name, index in forced
        )
        for index, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True))
    ]


def encode(frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """float64 [rows, inputs]: numbers, or indices of categories."""
    pairs = zip(columns, frame.items(), strict=True)
    return np.stack([column.encode(values) for column, (_, values) in pairs], axis=1)
