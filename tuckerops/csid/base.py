"""What the two estimators share."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from tuckerops.csid import arguments, columns, explain, search, settings, starts, state
from tuckerops.csid.data import Rows
from tuckerops.csid.module import CSID

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 12
_SAVED = ("search_results_", "best_params_", "objective_", "importances_")


class CSIDEstimator(BaseEstimator):
    """It predicts from a low-rank tensor with a mode for each input, fitted to the rows.

    `rank`, `levels`, `difference`, `rho` and `mu` each take "auto", a value, or a list of values
    for validation to choose among. Except for the rank, a value may be {column: value}.

    Args:
        rank: the number of rank-one terms, up to 256.
        method: "sample" averages draws of Gibbs sampling; "als" is block alternating least
            squares; "paper" is the published method, with its settings in place of each "auto".
        levels: the most levels of an ordinal input.
        difference: smooth by the first or second difference, or with 0 not at all.
        rho, mu: the penalties on the factors' size and on their differences.
        nominal: names or indices of columns of numbers that are only labels.
        quantizer: where the levels lie: "quantile", "lloyd-max", or "blend" for a mix of quantiles
            and even steps.
        interpolate: whether the factors are linear between levels, or constant about each.
        n_starts: how many starts are averaged.
        sweeps: the updates of all the factors in one start.
        validation_fraction: the share of rows on which candidates are compared.
        n_jobs: threads for the candidates and the starts; None for `torch.get_num_threads()`.
        device: where to fit. The fitted model lives on the CPU.
        random_state: a seed, a RandomState or None, as in scikit-learn.

    Attributes:
        best_params_: the best candidate; also as `rank_`, `rho_` and `mu_`.
        search_results_: each candidate, its validation error and how many starts it was given.
        importances_: [inputs], shares of how far predictions move when an input is averaged out.
        levels_, factors_: each input's levels, and the best start's curves [levels, rank] on them.
        objective_: of the best start after each sweep; empty when sampling.
    """

    _classify: bool
    _column_labels: list[str]  # as text; scikit-learn keeps no names that are numbers

    def __init__(
        self,
        rank: Any = "auto",
        *,
        method: str = "sample",
        levels: Any = "auto",
        difference: Any = "auto",
        rho: Any = "auto",
        mu: Any = "auto",
        nominal: Any = None,
        quantizer: str = "auto",
        interpolate: bool | str = "auto",
        n_starts: int | str = "auto",
        sweeps: int | str = "auto",
        validation_fraction: float = 0.2,
        n_jobs: int | None = None,
        device: torch.device | str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.method = method
        self.levels = levels
        self.difference = difference
        self.rho = rho
        self.mu = mu
        self.nominal = nominal
        self.quantizer = quantizer
        self.interpolate = interpolate
        self.n_starts = n_starts
        self.sweeps = sweeps
        self.validation_fraction = validation_fraction
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "starts_")

    def _encode_target(self, y: Any, weight: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """[rows, outputs], and the fitted attributes that describe it."""
        raise NotImplementedError

    def _output_names(self) -> list[Any]:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """X is an array or a data frame, with NaN or None where a value is missing.

        Pandas targets and weights are matched to the rows by index. `progress` is called with the
        fraction done. A fit that fails leaves the last one in place.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        (frame, y, weight), probe = arguments.examples(X, y, sample_weight), CSIDEstimator()
        validate_data(probe, frame, skip_check_array=True)
        seen = {name: value for name, value in vars(probe).items() if name.endswith("_in_")}
        names = list(seen.get("feature_names_in_", (f"x{i}" for i in range(frame.shape[1]))))
        target, about_target = self._encode_target(y, weight)
        frame, target, weight = frame[weight > 0], target[weight > 0], weight[weight > 0]
        described = columns.describe(frame, names, self.nominal, arguments.is_all_text(X))
        rows = Rows(columns.encode(frame, described), target, weight, self._classify).canonical()
        fitted = self._fit_rows(rows, described, progress or (lambda done: None))
        self.__dict__.pop("feature_names_in_", None)
        self._column_labels = list(map(str, frame.columns))
        self.__dict__.update(seen | about_target | fitted)
        return self

    def _fit_rows(
        self, rows: Rows, described: list[columns.Column], progress: Callable[[float], None]
    ) -> dict[str, Any]:
        params = self.get_params(deep=False)
        recipe = settings.recipe(params, [column.nominal for column in described], len(rows))
        options = settings.candidates(params, [column.name for column in described], rows.x)
        seed = int(check_random_state(self.random_state).randint(2**31))
        fit = search.Search(rows, options, recipe, seed, self.n_jobs, progress).fit()
        fitted = [outcome.start for outcome in fit.outcomes]
        return {
            "columns_": described,
            "starts_": fitted,
            "best_params_": fit.best,
            "search_results_": fit.search,
            "objective_": fit.outcomes[0].objective,
            "importances_": explain.importances(fitted, rows.x, rows.error_scale(), self._classify),
        }

    def _predict(self, X: Any) -> np.ndarray:
        x = self.encode(X)
        return starts.predict(self.starts_, x, self._classify)

    @property
    def rank_(self) -> int:
        return self.best_params_["rank"]

    @property
    def rho_(self) -> float | list[float]:
        return self.best_params_["rho"]

    @property
    def mu_(self) -> float | list[float]:
        return self.best_params_["mu"]

    @property
    def feature_importances_(self) -> np.ndarray:
        """`importances_`, under the name that scikit-learn's selectors look for."""
        return self.importances_

    @property
    def levels_(self) -> list[np.ndarray]:
        return [curves.index.to_numpy() for curves in self.factor_curves().values()]

    @property
    def factors_(self) -> list[np.ndarray]:
        return [curves.to_numpy() for curves in self.factor_curves().values()]

    def factor_curves(self, start: int = 0) -> dict[str, pd.DataFrame]:
        """For each input, one start's factor: a row for each level and a column for each term.

        The term that varies most comes first. The curves of a sampling start are its draws' mean.
        """
        check_is_fitted(self)
        chosen = self.starts_[start]
        order = explain.components_by_size(chosen)
        terms = [f"term {number + 1}" for number in range(len(order))]
        parts = zip(self.columns_, chosen.grid.levels, chosen.factors(), strict=True)
        return {
            column.name: pd.DataFrame(
                factor.mean(axis=1, dtype=float)[:, order],
                explain.level_labels(column, levels),
                terms,
            ).iloc[chosen.seen(mode)]
            for mode, (column, levels, factor) in enumerate(parts)
        }

    def effect(self, column: str | int) -> pd.DataFrame:
        """The prediction at each level of one input, with all the others averaged out."""
        check_is_fitted(self)
        (mode,) = columns.find_columns([column], [each.name for each in self.columns_], "column")
        labels = explain.level_labels(self.columns_[mode], self.starts_[0].grid.levels[mode])
        values = explain.effect(self.starts_, mode, self._classify)
        return pd.DataFrame(values, labels, self._output_names()).iloc[self.starts_[0].seen(mode)]

    def plot(self, kind: str = "factors", inputs: Any = None) -> "Figure":
        """A panel of "factors" or "effects" for each of `inputs`, or the 12 most important."""
        check_is_fitted(self)
        if kind not in ("factors", "effects"):
            raise ValueError(f"kind must be 'factors' or 'effects', got {kind!r}")
        names = [column.name for column in self.columns_]
        modes = columns.find_columns(inputs, names, "inputs")
        modes = modes or np.argsort(-self.importances_, kind="stable")[:_MOST_PANELS].tolist()
        shown = [self.columns_[mode] for mode in modes]
        if kind == "effects":
            label = "probability" if self._classify else "prediction"
            return explain.figure([self.effect(mode) for mode in modes], shown, label)
        curves = self.factor_curves()
        return explain.figure([curves[names[mode]] for mode in modes], shown, "factor")

    def to_module(self, start: int = 0) -> CSID:
        """One start as a float64 module, with its draws side by side. Classes get probit scores.

        It takes what `encode` gives.
        """
        check_is_fitted(self)
        chosen = self.starts_[start]
        draws, outputs = chosen.bias.shape
        with torch.random.fork_rng(devices=[]):
            module = CSID(
                chosen.grid.levels,
                draws * chosen.rank,
                outputs,
                interpolate=chosen.grid.interpolate,
                dtype=torch.float64,
                device="cpu",
            )
        weights = {
            "factors": np.concatenate(list(chosen.factors())).reshape(-1, module.rank),
            "output": np.concatenate(chosen.output[..., : chosen.rank], axis=1) / draws,
            "bias": chosen.bias.mean(axis=0),
            "shares": np.delete(chosen.shares, np.cumsum(np.add(chosen.grid.sizes, 1)) - 1),
        }
        module.load_state_dict(
            {name: torch.tensor(w, device="cpu") for name, w in weights.items()}, strict=False
        )
        return module

    def encode(self, X: Any) -> np.ndarray:
        """X as float64: categories become their indices, and what is unknown becomes NaN."""
        check_is_fitted(self)
        frame = arguments.as_frame(X)
        if hasattr(X, "columns"):
            names = getattr(self, "_column_labels", [column.name for column in self.columns_])
            frame = arguments.in_order(frame, names)
        validate_data(self, frame, skip_check_array=True, reset=False)
        return columns.encode(frame, self.columns_)

    def _target_state(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_target(self, meta: dict[str, Any]) -> None:
        raise NotImplementedError

    def to_state(self) -> tuple[dict[str, Any], state.Arrays]:
        """Plain JSON and arrays, for `tuckerops.save`."""
        check_is_fitted(self)
        parts = [state.start_state(start, f"{i}.") for i, start in enumerate(self.starts_)]
        meta = {
            "params": state.to_json(self.get_params(deep=False)),
            "fitted": state.to_json({name: getattr(self, name) for name in _SAVED}),
            "columns": [asdict(column) for column in self.columns_],
            "named": hasattr(self, "feature_names_in_"),
            "labels": getattr(self, "_column_labels", None),
            "target": self._target_state(),
            "starts": [about for about, _ in parts],
        }
        return meta, {name: values for _, arrays in parts for name, values in arrays.items()}

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: state.Arrays) -> Self:
        model, fitted = cls(**state.from_json(meta["params"])), state.from_json(meta["fitted"])
        model.__dict__.update({name: fitted[name] for name in _SAVED})
        model.importances_ = np.array(fitted["importances_"], float)
        model.columns_ = [columns.Column(**column) for column in meta["columns"]]
        model.n_features_in_ = len(model.columns_)
        if meta.get("labels"):
            model._column_labels = list(meta["labels"])
        if meta["named"]:
            model.feature_names_in_ = np.array([column.name for column in model.columns_], object)
        model._restore_target(meta["target"])
        nominal, outputs = [column.nominal for column in model.columns_], len(model._output_names())
        if not meta["starts"]:
            raise ValueError("it has no starts")
        model.starts_ = [
            state.restored_start(about, arrays, f"{i}.", nominal, outputs)
            for i, about in enumerate(meta["starts"])
        ]
        return model
