"""One search: from readings with fixed weights to fitted equations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tuckerops.discovery.continuation import continuation, find_equations, forecast_costs, pruned
from tuckerops.discovery.equations import Equations
from tuckerops.discovery.model import Structure
from tuckerops.discovery.parameters import within_reach
from tuckerops.discovery.selection import Choice, Selector
from tuckerops.estimation.continuation import LOOSE
from tuckerops.estimation.fitting import Estimate, polish, refine
from tuckerops.estimation.validation import Trials, is_white
from tuckerops.estimation.verdict import Judgement, judge
from tuckerops.series.inputs import Interpolation
from tuckerops.series.measurements import Measurements
from tuckerops.series.nodes import Series, build_series

# Terms are chosen on at most this many links, and on fewer if the design would pass this size.
_SEARCH_LINKS, _SEARCH_VALUES = 20_000, 8_000_000
# Twice the log of a likelihood ratio that chance does not give: odds of 22,000 to 1.
DECISIVE = 20.0


@dataclass(frozen=True)
class Outcome:
    """What a search found, with the data that it was found on."""

    series: Series
    fit: Estimate  # on all of `series`
    selector: Selector
    choice: Choice  # on the part that `selector` searched

    @cached_property
    def white(self) -> bool:
        return is_white(self.series, self.fit)

    @cached_property
    def trials(self) -> Trials:
        return Trials(self.series, self.fit)

    @cached_property
    def judgement(self) -> Judgement:
        self.selector.progress("testing free runs")
        model = self.fit.model
        log_models = model.structure.complexity(model.terms).sum() / 2
        return judge(self.series, self.fit, self.trials, log_models)

    @property
    def level(self) -> float:
        """The typical error in predicting the next reading, in the user's units."""
        return self.fit.level * float(
            np.exp(np.log(self.series.scale[: self.series.states]).mean())
        )

    def far_closer_than(self, other: "Outcome") -> bool:
        return self.level < other.level / 2

    @property
    def _cells(self) -> tuple[np.ndarray, slice]:
        """Where the table of measurements lies among the nodes and states."""
        return self.series.row_nodes, slice(self.series.columns)

    @property
    def readings(self) -> np.ndarray:
        """The table that was fitted, in the user's units. It is NaN where a cell did not count."""
        series = self.series
        readings = np.where(series.observed, series.values, np.nan) * series.scale[: series.states]
        return readings[self._cells]

    def residuals(self, readings: np.ndarray) -> np.ndarray:
        """A table less the path, in the user's units. It is NaN where no path was fitted."""
        series = self.series
        linked = np.isin(np.arange(len(series.times)), np.r_[series.left, series.left + 1])
        path = np.where(linked[:, None] & ~series.exact, self.fit.path, np.nan)
        return readings - (path * series.scale[: series.states])[self._cells]

    def refitted(self, readings: np.ndarray, spread: np.ndarray) -> "Outcome":
        """Goes on from this fit, with another table and other relative variances of its cells."""
        old, cells = self.series, self._cells
        values, observed, spreads = old.values.copy(), old.observed.copy(), old.spread.copy()
        observed[cells] = np.isfinite(readings) & ~old.exact[cells]
        scaled = readings / old.scale[: old.columns]
        values[cells] = np.where(observed[cells], scaled, old.values[cells])
        spreads[cells] = spread
        spreads = np.tile(spreads[:, : old.columns], old.order)
        series = replace(old, values=values, observed=observed, spread=spreads)
        fit, selector, choice = refine(series, self.fit), self.selector, self.choice
        if fit.squares == np.inf:
            return self
        if selector.series is old:
            selector = replace(selector, series=series)
            choice = selector.select(fit)
            fit = choice.fit
        return Outcome(series, polish(series, fit), selector, choice)


@dataclass(frozen=True)
class Search:
    """The settings of a search, which is run by calling it."""

    equations: Equations
    degree: int
    highest_degree: int
    max_terms: int | None
    interpolation: Interpolation
    progress: Callable[[str], None]
    skip_switches: bool = False

    def __call__(self, data: Measurements) -> Outcome:
        self.progress("estimating the noise")
        series = build_series(data, self.interpolation, skip_switches=self.skip_switches)
        structure = Structure(series, self.equations, self.highest_degree)
        if series.freedom <= self.equations.combinations.unknowns:
            raise ValueError("there are too few readings to fit the starts and the parameters")
        candidates = len(structure.candidates(self.highest_degree)) + len(structure.given_terms)
        links = max(
            _SEARCH_VALUES // (series.states * max(candidates, 1)), 8 * candidates // series.states
        )
        sample = series.sample(min(links, _SEARCH_LINKS))
        selector = Selector(sample, self.degree, self.max_terms, self.progress)
        choice = find_equations(selector, structure)
        if self.highest_degree > self.degree:
            selector, choice = _with_higher_degree(selector, choice, self.highest_degree)
        choice = pruned(selector, choice)
        self.progress("fitting the coefficients")
        fit = choice.fit if sample is series else _on_all_data(series, choice.fit)
        fit = polish(series, fit)
        structure.check_range(fit.model.terms)
        fit, held = within_reach(series, fit)
        if held:
            return replace(self, equations=self.equations.holding(held))(data)
        return Outcome(series, fit, selector, choice)


def _with_higher_degree(selector: Selector, choice: Choice, degree: int) -> tuple[Selector, Choice]:
    """Higher terms extrapolate badly, so they must be fewer and no worse, or clearly better."""
    series, wider, fit = selector.series, replace(selector, degree=degree), choice.fit
    trial = wider.select(fit)
    if is_white(series, fit):
        gain = 2 * series.freedom * np.log(fit.level / trial.fit.level)
        fewer = len(trial.fit.model.terms) < len(fit.model.terms)
        return (wider, trial) if gain > (0 if fewer else DECISIVE) else (selector, choice)
    if trial.fit.model.degree > selector.degree:
        last = continuation(wider, trial)[-1]
        lower, higher = forecast_costs(selector, Trials(series, fit), [choice, last])
        if is_white(series, last.fit) or higher < lower / 2:
            return wider, last
    return selector, choice


def _on_all_data(series: Series, fit: Estimate) -> Estimate:
    """Carries a fit on part of the data over to the whole, with process noise if it needs some."""
    loose = refine(
        series, Estimate(fit.model, series.smooth, fit.noise, max(fit.process_noise, LOOSE))
    )
    if loose.squares == np.inf:
        raise ValueError("the equations found on part of the data overflow on the rest")
    tight = refine(series, replace(loose, process_noise=fit.process_noise))
    return tight if tight.level < 2 * fit.level else loose
