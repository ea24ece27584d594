"""Held-out rows, and the plain models that a fit is compared with."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from tuckerops.csid.data import originals


def holdout_rows(
    x: pd.DataFrame, y: pd.DataFrame, classify: bool, share: float, seed: int
) -> np.ndarray:
    """A mask of random rows, each with its copies.

    Classes are sampled in proportion, and each keeps a training row.
    """
    inputs, targets = (
        np.column_stack([pd.factorize(column)[0] for _, column in table.items()])
        for table in (x, y)
    )
    original = originals(inputs, targets)
    shuffled = np.random.default_rng(seed).permutation(np.unique(original))
    groups = pd.Series(targets[shuffled, 0] if classify else np.zeros(len(shuffled)))
    by_group = groups.groupby(groups)
    place = (by_group.cumcount() + 1) / by_group.transform("size")
    count = min(max(2, round(share * len(shuffled))), int((place < 1).sum()))
    if not count:
        raise ValueError("too few different rows to hold any out: give --holdout 0")
    return np.isin(original, shuffled[np.argsort(place.to_numpy(), kind="stable")[:count]])


def baselines(x: pd.DataFrame, y: pd.DataFrame, classify: bool) -> dict[str, Any]:
    """A linear model and a constant, fitted."""
    scaler = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    days = FunctionTransformer(lambda dates: (dates - pd.Timestamp(0)) / pd.Timedelta(days=1))
    encoder = make_column_transformer(
        (scaler, make_column_selector(dtype_include="number")),
        (make_pipeline(days, scaler), make_column_selector(dtype_include="datetime")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    if classify:
        linear = make_pipeline(encoder, LogisticRegression(max_iter=1000))
        models = {"logistic regression": linear, "most frequent class": DummyClassifier()}
    else:
        models = {"linear regression": make_pipeline(encoder, Ridge()), "mean": DummyRegressor()}
    return {label: model.fit(x, y.squeeze(axis="columns")) for label, model in models.items()}


def metric_name(classify: bool) -> str:
    return "Accuracy" if classify else "RMSE"


def score(truth: np.ndarray, predicted: np.ndarray, classify: bool) -> float:
    return float((accuracy_score if classify else root_mean_squared_error)(truth, predicted))
