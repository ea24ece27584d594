"""The scikit-learn estimators: how each kind of target goes in and comes out."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from tuckerops.csid import arguments, state
from tuckerops.csid.base import CSIDEstimator


def _check_length(y: np.ndarray, rows: int) -> None:
    if len(y) != rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {rows} and {len(y)}")


def _target_names(y: Any, count: int) -> list[str]:
    """Those of a series or a data frame; otherwise y, or y0, y1 and so on."""
    given = list(y.columns) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
    if len(given) == count and all(isinstance(name, str) for name in given):
        return list(map(str, given))
    return ["y"] if count == 1 else [f"y{index}" for index in range(count)]


class CSIDRegressor(RegressorMixin, CSIDEstimator):
    __doc__ = f"""Regression on one or several outputs.\n\n    {CSIDEstimator.__doc__}"""

    _classify = False
    target_names_: list[str]
    flat_output_: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> np.ndarray:
        """[rows], or [rows, outputs] if y was a matrix."""
        values = self._predict(X)
        return values[:, 0] if self.flat_output_ else values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², with rows matched and masks read as in `fit`."""
        _, y, weight = arguments.examples(X, y, sample_weight)
        return super().score(X, y, weight)

    def _encode_target(self, y: Any, weight: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        _check_length(values, len(weight))
        matrix = values.reshape(len(values), -1)
        names = _target_names(y, matrix.shape[1])
        return matrix, {"target_names_": names, "flat_output_": values.ndim == 1}

    def _output_names(self) -> list[Any]:
        return self.target_names_

    def _target_state(self) -> dict[str, Any]:
        return {"names": self.target_names_, "flat": self.flat_output_}

    def _restore_target(self, meta: dict[str, Any]) -> None:
        self.target_names_, self.flat_output_ = list(meta["names"]), bool(meta["flat"])


class CSIDClassifier(ClassifierMixin, CSIDEstimator):
    __doc__ = (
        f"""Classification, by a probit score for each class.\n\n    {CSIDEstimator.__doc__}"""
    )

    _classify = True
    target_names_: list[str]
    classes_: np.ndarray

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes], in the order of `classes_`."""
        chances = self._predict(X)
        if len(self.classes_) > 2:
            return chances
        chances = chances.clip(1e-15, 1 - 1e-15)  # so that both logarithms are finite
        return np.hstack([1 - chances, chances])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, with rows matched and masks read as in `fit`."""
        _, y, weight = arguments.examples(X, y, sample_weight)
        return super().score(X, y, weight)

    def _encode_target(self, y: Any, weight: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        labels = column_or_1d(y, warn=True)
        _check_length(labels, len(weight))
        if pd.isna(labels).any() or (labels.dtype.kind == "f" and np.isinf(labels).any()):
            raise ValueError("y contains NaN, infinity or a missing label")
        check_classification_targets(labels)
        classes = np.unique(labels[weight > 0])
        if len(classes) < 2:
            raise ValueError("y has only one class, so there is nothing to tell apart")
        member = labels[:, None] == (classes if len(classes) > 2 else classes[1:])
        return member.astype(float), {"classes_": classes, "target_names_": _target_names(y, 1)}

    def _output_names(self) -> list[Any]:
        return list(self.classes_ if len(self.classes_) > 2 else self.classes_[1:])

    def _target_state(self) -> dict[str, Any]:
        classes = state.to_json(self.classes_)
        return {"names": self.target_names_, "classes": classes, "dtype": self.classes_.dtype.str}

    def _restore_target(self, meta: dict[str, Any]) -> None:
        self.target_names_ = list(meta["names"])
        self.classes_ = np.array(meta["classes"], meta["dtype"])
