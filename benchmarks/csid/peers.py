"""The other regressors. Each is tuned on a fifth of its rows, and comes back fitted."""

from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor, early_stopping
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

_SVR_SEARCH_ROWS = 2000  # its time is quadratic; the final fit takes every row


def _encoder() -> Any:
    text = make_column_selector(dtype_exclude="number")
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((one_hot, text), remainder=StandardScaler())


def _standardised(model: Any, dtype: type = np.float64) -> Pipeline:
    cast = FunctionTransformer(lambda values: values.astype(dtype))
    target = make_pipeline(StandardScaler(), cast)
    scaled = TransformedTargetRegressor(model, transformer=target, check_inverse=False)
    return make_pipeline(_encoder(), cast, scaled)


def _searched(model: Any, grid: dict[str, list[Any]], training_rows: int | None = None) -> Any:
    split = ShuffleSplit(1, test_size=0.2, train_size=training_rows, random_state=0)
    return GridSearchCV(model, grid, cv=split)


def ridge(x: pd.DataFrame, y: pd.Series) -> Any:
    return _standardised(RidgeCV(np.logspace(-3, 3, 13))).fit(x, y)


def support_vectors(x: pd.DataFrame, y: pd.Series) -> Any:
    grid = {"C": [1, 10], "gamma": [scale / x.shape[1] for scale in (0.3, 1, 3)]}
    rows = min(_SVR_SEARCH_ROWS, int(0.79 * len(x)))
    return _standardised(_searched(SVR(cache_size=1000), grid, rows)).fit(x, y)


def tree(x: pd.DataFrame, y: pd.Series) -> Any:
    grid = {"min_samples_leaf": [1, 2, 5, 10, 20, 50]}
    return _standardised(_searched(DecisionTreeRegressor(random_state=0), grid)).fit(x, y)


def perceptron(x: pd.DataFrame, y: pd.Series, width: int) -> Any:
    """A small table has few steps an epoch, so it is given more epochs to improve in."""
    model = MLPRegressor(
        hidden_layer_sizes=(width,) * 5,
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=max(10, 100_000 // len(x)),
        tol=0,
        max_iter=5000,
        random_state=0,
    )
    return _standardised(model, np.float32).fit(x, y)


def lightgbm(x: pd.DataFrame, y: pd.Series) -> Any:
    """Early stopping chooses the number of trees, which are then fitted to all the rows."""
    encoder = _encoder().set_params(remainder="passthrough")
    numbers = encoder.fit_transform(x)
    x_fit, x_check, y_fit, y_check = train_test_split(numbers, y, test_size=0.2, random_state=0)
    model = LGBMRegressor(n_estimators=5000, learning_rate=0.05, n_jobs=0, verbose=-1)
    stop = early_stopping(100, verbose=False)
    model.fit(x_fit, y_fit, eval_set=[(x_check, y_check)], callbacks=[stop])
    model.set_params(n_estimators=model.best_iteration_)
    return make_pipeline(encoder, model.fit(numbers, y))
