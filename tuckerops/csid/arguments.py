"""From what a user passes to `fit` and `predict`, to a data frame and arrays whose rows agree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array

from tuckerops.series.arrays import in_row_order


def _on_host(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def as_frame(X: Any) -> pd.DataFrame:
    """Checks the shape of X, and gives each of its columns a type of its own."""
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise ValueError(f"X needs at least one row and one column, got shape {X.shape}")
        return X
    if hasattr(X, "columns") and hasattr(X, "to_numpy"):  # another library's data frame
        return as_frame(pd.DataFrame({name: X[name].to_numpy() for name in X.columns}))
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.stack(X)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.asarray(X, dtype=object)  # or numbers beside text would become text
    values = check_array(_on_host(X), dtype=None, ensure_all_finite=False, input_name="X")
    return pd.DataFrame(values).mask(X.mask) if np.ma.is_masked(X) else pd.DataFrame(values)


def is_all_text(X: Any) -> bool:
    """Whether X is an array that can only hold its numbers as text."""
    return isinstance(X, np.ndarray) and X.dtype.kind in "US"


def in_order(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The frame with its columns in the order of `names`, if it has just those."""
    place = {str(name): index for index, name in enumerate(frame.columns)}
    if len(place) == len(names) == frame.shape[1] and place.keys() == set(names):
        return frame.iloc[:, [place[name] for name in names]]
    return frame


def examples(X: Any, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Any, np.ndarray]:
    """X, y and the weights, row for row. A row whose target or weight is masked has weight 0."""
    frame = as_frame(X)
    y = in_row_order(y, X, "y", target=True)
    labelled = X if isinstance(X, pd.DataFrame) else y
    sample_weight = in_row_order(sample_weight, labelled, "sample_weight")
    y, weight = _on_host(y), _weights(_on_host(sample_weight), len(frame))
    if np.ma.is_masked(y) and y.ndim and len(y) == len(frame):
        masked = y.mask.reshape(len(y), -1)
        if (masked != masked[:, :1]).any():
            raise ValueError("y has rows that are only partly masked: fit its columns separately")
        weight = np.where(masked[:, 0], 0, weight)
        if not weight.any():
            raise ValueError("y is masked in every row that has a weight")
        y = y.data[np.where(masked[:, 0], weight.argmax(), np.arange(len(y)))]
    return frame, y, weight


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    if isinstance(sample_weight, int | float):
        sample_weight = np.full(rows, sample_weight)
    if np.ma.isMaskedArray(sample_weight):
        sample_weight = sample_weight.filled(0)
    weight = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weight.shape != (rows,):
        raise ValueError(f"sample_weight must have shape ({rows},), got {weight.shape}")
    if (weight < 0).any():
        raise ValueError("sample_weight must not be negative")
    if not weight.any():
        raise ValueError("sample_weight must not be all zero")
    return weight
