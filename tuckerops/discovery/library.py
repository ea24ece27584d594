"""The library of candidate terms, linearised about one fit, so that any subset is cheap to try."""

from dataclasses import replace

import numpy as np

from tuckerops.discovery.subsets import (
    Costs,
    Subset,
    SubsetRegression,
    cheapest,
    search,
    search_by_size,
)
from tuckerops.estimation.defects import Defects
from tuckerops.estimation.fitting import Estimate
from tuckerops.estimation.noise import correlation_time
from tuckerops.estimation.regression import Regression
from tuckerops.estimation.triangle import Triangle
from tuckerops.series.nodes import Series

# Where no candidate explains a correlated residual, a term must remove this share of it.
_WORTHWHILE = 0.05
# It must also lower the error by this share of the data's deviation. What is less may well describe
# the instrument, or the solver that made the data.
NOTICEABLE = 3e-3
# BIC's price of a term falls with the sample size, but a short record cannot show that its
# residuals are correlated. So it pays what a thousand readings would.
_LEAST_PRICE = 7.0
# The noise is estimated again, up to so many times, until its logarithm changes by less than this.
_NOISE_ROUNDS, _NOISE_CHANGE = 3, 0.25


class Library:
    """Predicts the cost of any subset of the candidates, and a fit with it.

    `fit` comes from `widened`, which also gives `used`; `defects` are its shooting defects.

    Attributes:
        dispersion: the variance of the whitened residual, which is the unit of every cost.
        correlation_time: how many residuals are worth one independent one.
    """

    def __init__(self, series: Series, fit: Estimate, defects: Defects, used: Subset) -> None:
        self._series, self._fit, self.used = series, fit, used
        model = fit.model
        self._fixed = np.arange(len(model.parameters))
        # Noise is estimated from what all terms together leave, if the data can spare that many.
        self._ample = series.freedom - len(model.unknowns) >= max(8, series.freedom / 4)
        columns = np.arange(len(model.unknowns)) if self._ample else self._columns(used)
        self.noise = fit.noise
        for attempts_left in range(_NOISE_ROUNDS, -1, -1):
            residual, noise = self._whiten(defects, columns)
            change = np.log(noise / self.noise)
            if np.abs(change).max() < _NOISE_CHANGE or not attempts_left:
                break
            self.noise = noise
        self.dispersion = float(np.exp(2 * change.mean()))
        self.correlation_time = correlation_time(series, residual)
        penalty = self.dispersion * self._penalties(series.freedom - len(columns))
        target = self._triangle.matrix @ (model.unknowns * self._triangle.norms)
        target -= self._triangle.target
        whole = SubsetRegression(self._triangle.matrix, target, np.r_[0.0 * self._fixed, penalty])
        self.subsets = whole.given(self._fixed, np.arange(len(self._fixed), len(model.unknowns)))

    def _columns(self, subset: Subset) -> np.ndarray:
        return np.r_[self._fixed, len(self._fixed) + np.array(subset, dtype=int)]

    def _whiten(self, defects: Defects, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitens with the present noise. Returns what these columns leave, and its noise."""
        fit = self._fit
        self._regression = Regression(
            self._series, defects, fit.path, self.noise, fit.process_noise
        )
        design, residual = self._regression.design, self._regression.residual
        self._triangle = Triangle.of(design, residual)
        if self._ample:
            residual = residual + self._triangle.step() @ design
        elif self.used:
            residual = residual + Triangle.of(design[columns], residual).step() @ design[columns]
        else:
            return 0 * residual, self.noise
        return residual, self._regression.noise(residual, len(columns))

    def _penalties(self, freedom: int) -> np.ndarray:
        """The sum of squares that each term must remove: BIC, on the effective sample size."""
        model, freedom = self._fit.model, max(freedom, 2)
        repeats = self.correlation_time
        complexity = model.structure.complexity(model.terms)
        penalty = repeats * (np.log(freedom / repeats) + complexity)
        penalty = np.maximum(penalty, _LEAST_PRICE + complexity)
        if self._ample:
            # The noise level is an estimate too, as in an F test.
            penalty = freedom * np.expm1(np.minimum(penalty / freedom, 3.0))
        share = _WORTHWHILE + noticeable_share(self._series, replace(self._fit, noise=self.noise))
        return penalty + share * freedom * (1 - 1 / repeats) ** 2

    def ranking(self, max_terms: int | None) -> Costs:
        """Promising subsets and their predicted costs, cheapest first."""
        model = self._fit.model
        if len(model.terms) == 0:
            return {(): 0.0}
        costs = search(self.subsets, model.terms % model.structure.states, self.used)
        if max_terms is not None:
            if len(cheapest(costs)) > max_terms:
                costs |= search_by_size(self.subsets, cheapest(costs), max_terms)
            costs = {subset: cost for subset, cost in costs.items() if len(subset) <= max_terms}
        return dict(sorted(costs.items(), key=lambda item: item[1]))

    def penalty(self, subset: Subset) -> float:
        return float(self.subsets.penalty[list(subset)].sum())

    def start(self, subset: Subset) -> Estimate:
        """The linearised solution with these terms, from which to refine."""
        model, triangle, columns = self._fit.model, self._triangle, self._columns(subset)
        step = -model.unknowns
        step[columns] = 0.0
        dropped = triangle.matrix @ (step * triangle.norms) + triangle.target
        # The normal equations' larger ridge keeps terms that the data cannot tell apart small.
        rows = np.column_stack([triangle.matrix[:, columns], dropped])
        step[columns] = Triangle.of_sums(rows.T @ rows).step() / triangle.norms[columns]
        _, move = self._regression.after(step)
        model = model.moved(step).narrowed(np.array(subset, dtype=int))
        return Estimate(model, self._fit.path + move, self.noise, self._fit.process_noise)


def noticeable_share(series: Series, fit: Estimate) -> float:
    """The share by which the sum of squares grows if free runs get noticeably worse."""
    error = np.sqrt(np.mean((fit.noise / series.deviation) ** 2))
    # Process noise hides most of the error that a free run would build up.
    error *= max(1.0, series.horizon * fit.process_noise)
    return float((1 + NOTICEABLE / error) ** 2 - 1)


def widened(fit: Estimate, degree: int) -> tuple[Estimate, Subset]:
    """The fit with a zero for every other candidate, and the positions of its own terms."""
    terms = fit.model.structure.candidates(degree)
    used = tuple(np.searchsorted(terms, fit.model.terms).tolist())
    return replace(fit, model=fit.model.widened(terms)), used
