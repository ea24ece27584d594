"""From weighted readings to a fitted model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tuckerops.discovery.drives import Interpolation
from tuckerops.discovery.equations import Equations
from tuckerops.discovery.fitting import Fit, polish, refine
from tuckerops.discovery.grid import Grid, build_grid
from tuckerops.discovery.ladder import climb, find_equations, forecast_costs, opening
from tuckerops.discovery.measurements import Measurements
from tuckerops.discovery.model import Structure
from tuckerops.discovery.selection import SHORT_MEMORY, Choice, Progress, Selector
from tuckerops.discovery.validation import Trials, is_white

# Terms are chosen on at most this many links, and on fewer if the design would pass this size.
_SEARCH_LINKS, _SEARCH_VALUES = 20_000, 8_000_000
# Twice the log likelihood ratio that ends all doubt.
DECISIVE = 20.0


@dataclass(frozen=True)
class Outcome:
    grid: Grid
    fit: Fit  # on all of `grid`
    selector: Selector
    choice: Choice  # on the part that `selector` searched

    @cached_property
    def white(self) -> bool:
        return is_white(self.grid, self.fit)

    @property
    def level(self) -> float:
        """The fit's level in the user's units."""
        return self.fit.level * float(np.exp(np.log(self.grid.scale[: self.grid.states]).mean()))


@dataclass(frozen=True)
class Search:
    equations: Equations
    degree: int
    highest_degree: int
    max_terms: int | None
    order: int
    interpolation: Interpolation
    t0: Any
    y0: Any
    progress: Progress
    skip_switches: bool = False

    def __call__(self, data: Measurements) -> Outcome:
        self.progress("estimating the noise")
        grid = build_grid(
            data, self.order, self.interpolation, self.t0, self.y0, self.skip_switches
        )
        structure = Structure(grid, self.equations, self.highest_degree)
        if not data.weighted and structure.one_unit:
            grid = replace(grid, noise_guess=np.resize(1 / grid.scale[: grid.columns], grid.states))
        if grid.freedom <= len(self.equations.parameters):
            raise ValueError("there are too few readings to fit the starts and the parameters")
        candidates = len(structure.candidates(self.highest_degree)) + len(structure.given_terms)
        links = max(
            _SEARCH_VALUES // (grid.states * max(candidates, 1)), 8 * candidates // grid.states
        )
        sample = grid.sample(min(links, _SEARCH_LINKS))
        selector = Selector(sample, self.degree, self.max_terms, self.progress)
        choice = find_equations(selector, structure)
        if self.highest_degree > self.degree:
            selector, choice = _with_higher_degree(selector, choice, self.highest_degree)
        self.progress("fitting the coefficients")
        fit = choice.fit if sample is grid else _on_all_data(grid, choice.fit)
        return Outcome(grid, polish(grid, fit), selector, choice)


def _with_higher_degree(selector: Selector, choice: Choice, degree: int) -> tuple[Selector, Choice]:
    """Higher terms extrapolate badly, so they must be fewer and no worse, or clearly better."""
    grid, wider, fit = selector.grid, replace(selector, degree=degree), choice.fit
    trial = wider.settle(fit)
    if is_white(grid, fit):
        gain = 2 * grid.freedom * np.log(fit.level / trial.fit.level)
        fewer = len(trial.fit.model.terms) < len(fit.model.terms)
        return (wider, trial) if gain > (0 if fewer else DECISIVE) else (selector, choice)
    for start in (trial, opening(wider, fit.model.structure, SHORT_MEMORY)):
        if start and start.fit.model.degree > selector.degree:
            last = climb(wider, start)[-1]
            if is_white(grid, last.fit):
                return wider, last
    if trial.fit.level < fit.level:
        lower, higher = forecast_costs(selector, Trials(grid, fit), [choice, trial])
        if higher < 0.5 * lower:
            return wider, trial
    return selector, choice


def _on_all_data(grid: Grid, fit: Fit) -> Fit:
    loose = refine(grid, Fit(fit.model, grid.smooth, fit.noise, min(fit.memory, SHORT_MEMORY)))
    if loose.squares == np.inf:
        raise ValueError("the equations found on part of the data overflow on the rest")
    tight = refine(grid, replace(loose, memory=fit.memory))
    return tight if tight.level < 2 * fit.level else loose
