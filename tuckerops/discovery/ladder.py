"""Leads the choice of terms from a forgiving fit, with a short memory, to unbroken solutions."""

from dataclasses import replace

import numpy as np

from tuckerops.discovery.fitting import Fit, refine
from tuckerops.discovery.model import Structure
from tuckerops.discovery.proposal import propose
from tuckerops.discovery.regression import EXACT
from tuckerops.discovery.roughness import calm_grid
from tuckerops.discovery.selection import SHORT_MEMORY, Choice, Selector
from tuckerops.discovery.validation import Trials, is_white

_ONE_STEP = 0.5
_GROWTH = 6.0
# An opening whose errors are under this share of every column's deviation needs no second.
_PRECISE = 0.02
# A longer memory is preferred until its held-out error is this many times the best: if terms are
# being chosen, and if all are given.
_SLACK, _GIVEN_SLACK = 1.1, 2.0
# Past this share of a constant forecast's error, free runs rank models by luck.
_HOPELESS = 0.8
_TERM_PRICE = 1.02


def find_equations(selector: Selector, structure: Structure) -> Choice:
    """Equations that leave white residuals if there are any, else those that forecast best."""
    grid = selector.grid
    stages = climb(selector, opening(selector, structure, SHORT_MEMORY))
    if stages and is_white(grid, stages[-1].fit):
        return stages[-1]
    if not stages or (stages[0].fit.noise > _PRECISE * grid.deviation).any():
        others = climb(selector, _calm_opening(selector, structure))
        if others and is_white(grid, others[-1].fit):
            return others[-1]
        stages += others
    if not stages:
        raise ValueError("the equations' solutions overflow between one sample and the next")
    return _best_forecaster(selector, stages, _SLACK if len(structure.open_rows) else _GIVEN_SLACK)


def opening(selector: Selector, structure: Structure, memory: float) -> Choice | None:
    selector.progress("proposing terms")
    for start in propose(selector.grid, structure, selector.degree, selector.max_terms, memory):
        fit = refine(selector.grid, start)
        if fit.squares < np.inf:
            return selector.settle(fit)
    return None


def _calm_opening(selector: Selector, structure: Structure) -> Choice | None:
    """Motion too quick for the sampling looks like noise, so learn first where it is slow."""
    grid, calm = selector.grid, calm_grid(selector.grid)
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


def _best_forecaster(selector: Selector, stages: list[Choice], slack: float) -> Choice:
    """Wrong equations bend a long run towards the data in ways that free runs do not repeat."""
    selector.progress("testing free runs")
    trials = Trials(selector.grid, stages[0].fit)
    errors = np.array([trials.overall(trials.held_out(stage.fit)[0]) for stage in stages])
    prices = _TERM_PRICE ** np.array([len(stage.fit.model.terms) for stage in stages])
    if errors.min() > _HOPELESS * trials.overall(trials.constant_error()):
        return stages[np.argmin(prices * [stage.fit.level for stage in stages])]
    errors *= prices
    good = np.flatnonzero(errors <= slack * errors.min())
    return stages[max(good, key=lambda index: (stages[index].fit.memory, -errors[index]))]
