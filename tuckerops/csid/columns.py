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
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    frame = pd.DataFrame(array)
    if array.dtype.kind in "US":
        for name, column in frame.items():
            parsed = pd.to_numeric(column, errors="coerce")
            if (parsed.notna() | column.astype(str).str.lower().isin(["", "nan"])).all():
                frame[name] = parsed
    return frame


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


def _is_numeric(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if types.is_object_dtype(column):
        known = column.dropna()
        return _is_time(column) or all(isinstance(v, numbers.Number | np.bool_) for v in known)
    return types.is_numeric_dtype(column) or _is_time(column)


def _is_time(column: pd.Series) -> bool:
    return types.infer_dtype(column).startswith(("date", "timedelta"))


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported, in column {name!r} of X")
    if _is_time(column):
        if not types.infer_dtype(column).startswith("timedelta"):
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        column = pd.to_timedelta(column) / pd.Timedelta(days=1)
    try:
        values = pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise ValueError(f"column {name!r} of X held numbers in training: {error}") from error
    if np.isinf(values).any():
        raise ValueError(f"column {name!r} of X contains infinity; use NaN for a missing value")
    return values


@dataclass(frozen=True)
class Column:
    name: str
    categories: list[str] | None  # None for numbers
    nominal: bool

    @classmethod
    def describe(cls, column: pd.Series, name: str, nominal: bool) -> "Column":
        if not nominal and _is_numeric(column):
            return cls(name, None, False)
        if not nominal and isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            return cls(name, [_label(value) for value in column.cat.categories], False)
        codes, labels = _labels(column, name)
        counts = np.bincount(codes[codes >= 0], minlength=len(labels))
        commonest = np.lexsort((np.array(labels, dtype=str), -counts))[:MAX_CATEGORIES]
        return cls(name, sorted({labels[index] for index in commonest}), True)

    def encode(self, column: pd.Series) -> np.ndarray:
        if self.categories is None:
            return _numbers(column, self.name)
        codes, labels = _labels(column, self.name)
        known = {label: code for code, label in enumerate(self.categories)}
        return np.array([*(known.get(label, np.nan) for label in labels), np.nan])[codes]


def describe(frame: pd.DataFrame, names: Sequence[str], nominal: Any) -> list[Column]:
    """`nominal` lists columns to treat as unordered categories, whatever their type."""
    forced = find_columns(nominal, names, "nominal")
    return [
        Column.describe(column, name, index in forced)
        for index, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True))
    ]


def encode(frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """float64 [rows, inputs]: numbers, or indices of categories."""
    pairs = zip(columns, frame.items(), strict=True)
    return np.stack([column.encode(values) for column, (_, values) in pairs], axis=1)
