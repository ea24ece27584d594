"""Leads the choice of terms from a forgiving fit, with a short memory, to unbroken solutions."""

from dataclasses import replace

import numpy as np

from tuckerops.discovery.fitting import Fit, refine
from tuckerops.discovery.grid import Grid
from tuckerops.discovery.model import Structure
from tuckerops.discovery.proposal import propose
from tuckerops.discovery.regression import EXACT
from tuckerops.discovery.roughness import calm_grid
from tuckerops.discovery.selection import SHORT_MEMORY, Choice, Selector
from tuckerops.discovery.survey import NOTICEABLE
from tuckerops.discovery.validation import Trials, is_white

_ONE_STEP = 0.5
_GROWTH = 6.0
# An opening whose errors are under this share of every column's deviation needs no second.
_PRECISE = 0.02
# Readings whose scatter has this many times the usual variance are a burst.
_BURST = 100.0
# An equation with no more terms than this is taken at its word.
_FEW = 4
# A longer memory is preferred until its held-out error is this many times the best: if terms are
# being chosen, and if all are given.
_SLACK, _GIVEN_SLACK = 1.1, 2.0
# Past this share of a constant forecast's error, free runs rank models by luck.
_HOPELESS = 0.8
_TERM_PRICE = 1.02


def find_equations(selector: Selector, structure: Structure) -> Choice:
    """Equations that leave white residuals if there are any, else those that forecast best."""
    grid, calm = selector.grid, calm_grid(selector.grid)
    climbs = [climb(selector, opening(selector, structure, SHORT_MEMORY))]
    if _needs_calm_opening(grid, calm, climbs[0]):
        climbs.append(climb(selector, _calm_opening(selector, structure, calm)))
    if white := [each[-1] for each in climbs if each and is_white(grid, each[-1].fit)]:
        return min(white, key=lambda choice: _information(grid, choice.fit))
    if stages := [stage for each in climbs for stage in each]:
        slack = _SLACK if len(structure.open_rows) else _GIVEN_SLACK
        return _best_forecaster(selector, stages, slack)
    raise ValueError("the equations are too stiff, or overflow, between one sample and the next")


def _needs_calm_opening(grid: Grid, calm: Grid, stages: list[Choice]) -> bool:
    if not stages:
        return True
    bursts, last = (calm.spread > _BURST * grid.spread).any(), stages[-1].fit
    if is_white(grid, last):
        # Enough terms can mimic a burst that the first opening misread.
        return bool(
            bursts and np.bincount(last.model.terms % grid.states, minlength=1).max() > _FEW
        )
    return bool(bursts or (stages[0].fit.noise > _PRECISE * grid.deviation).any())


def _information(grid: Grid, fit: Fit) -> float:
    """BIC, with the prior against each term."""
    prices = np.log(grid.freedom) + fit.model.structure.complexity(fit.model.terms)
    return float(2 * grid.freedom * np.log(fit.level) + prices.sum())


def opening(selector: Selector, structure: Structure, memory: float) -> Choice | None:
    selector.progress("proposing terms")
    for start in propose(selector.grid, structure, selector.degree, selector.max_terms, memory):
        fit = refine(selector.grid, start)
        if fit.squares < np.inf:
            return selector.settle(fit)
    return None


def _calm_opening(selector: Selector, structure: Structure, calm: Grid) -> Choice | None:
    """Motion too quick for the sampling looks like noise, so learn first where it is slow."""
    grid = selector.grid
    choice = opening(replace(selector, grid=calm), structure, _ONE_STEP)
    if choice is None:
        return None
    fit = refine(grid, Fit(choice.fit.model, calm.smooth, grid.noise, _ONE_STEP))
    return selector.settle(fit) if fit.squares < np.inf else None


def climb(selector: Selector, first: Choice | None) -> list[Choice]:
    """The choices at a longer and longer memory, for as long as they can follow the data."""
    grid, stages = selector.grid, [first] if first else []
    longest = max(map(len, grid.pieces))
    while stages and (loose := stages[-1].fit).memory < EXACT:
        trial = refine(grid, replace(loose, memory=EXACT), iterations=8)
        if not (trial.level < 1.3 * loose.level and trial.pending < 0.1 * grid.freedom):
            memory = max(loose.memory * _GROWTH, SHORT_MEMORY)
            trial = refine(grid, replace(loose, memory=memory if memory < longest else EXACT))
        if trial.squares == np.inf:
            break
        tighter = selector.settle(trial)
        # Errors may grow freely until runs are as long as those that will judge the model.
        growth = _GROWTH if min(trial.memory, longest) <= max(grid.horizon, SHORT_MEMORY) else 2.0
        lost = np.median(tighter.fit.noise / grid.deviation) > 0.5
        if tighter.fit.level > (1.2 if lost else growth) * loose.level:
            break
        stages.append(tighter)
    return stages


def forecast_costs(selector: Selector, trials: Trials, choices: list[Choice]) -> np.ndarray:
    """The errors of held-out free runs, raised for every term."""
    selector.progress("testing free runs")
    errors = np.array([trials.overall(trials.held_out(choice.fit)[0]) for choice in choices])
    return (errors + NOTICEABLE) * _prices(choices)


def _prices(choices: list[Choice]) -> np.ndarray:
    return _TERM_PRICE ** np.array([len(choice.fit.model.terms) for choice in choices])


def _best_forecaster(selector: Selector, stages: list[Choice], slack: float) -> Choice:
    """Wrong equations bend a long run towards the data in ways that free runs do not repeat."""
    trials = Trials(selector.grid, stages[0].fit)
    costs, prices = forecast_costs(selector, trials, stages), _prices(stages)
    if (costs / prices).min() > _HOPELESS * trials.overall(trials.constant_error()):
        return stages[np.argmin(prices * [stage.fit.level for stage in stages])]
    good = np.flatnonzero(costs <= slack * costs.min())
    return stages[max(good, key=lambda index: (stages[index].fit.memory, -costs[index]))]
