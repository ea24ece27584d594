"""Leads the choice of terms from a forgiving fit, with process noise, to unbroken solutions."""

from dataclasses import replace

import numpy as np

from tuckerops.discovery.model import Structure
from tuckerops.discovery.proposal import propose
from tuckerops.discovery.roughness import calm_series
from tuckerops.discovery.selection import Choice, Selector
from tuckerops.discovery.survey import NOTICEABLE, noticeable_share
from tuckerops.estimation.continuation import LOOSE, REDUCTION, tightened
from tuckerops.estimation.fitting import Estimate, refine
from tuckerops.estimation.validation import Trials, is_white
from tuckerops.series.nodes import Series

_ONE_STEP = 2.0
# An opening whose errors are under this share of every column's deviation needs no second.
_PRECISE = 0.02
# Readings whose scatter has this many times the usual variance are a burst.
_BURST = 100.0
# An equation with no more terms than this is taken at its word.
_FEW = 4
# Less process noise is preferred until its held-out error is this many times the best: if terms are
# being chosen, and if all are given.
_SLACK, _GIVEN_SLACK = 1.1, 2.0
# Past this share of a constant forecast's error, free runs rank models by luck.
_HOPELESS = 0.8
_TERM_PRICE = 1.02
# A fit is close if a noticeable change would add this share to its sum of squares.
_CLOSE = 0.2


def find_equations(selector: Selector, structure: Structure) -> Choice:
    """Equations that leave white residuals if there are any, else those that forecast best."""
    series, calm = selector.series, calm_series(selector.series)
    climbs = [climb(selector, opening(selector, structure, LOOSE))]
    if _needs_calm_opening(series, calm, climbs[0]):
        climbs.append(climb(selector, _calm_opening(selector, structure, calm)))
    if white := [each[-1] for each in climbs if each and is_white(series, each[-1].fit)]:
        return min(white, key=lambda choice: _information(series, choice.fit))
    if stages := [stage for each in climbs for stage in each]:
        slack = _SLACK if len(structure.open_rows) else _GIVEN_SLACK
        return _best_forecaster(selector, stages, slack)
    raise ValueError("the equations are too stiff, or overflow, between one sample and the next")


def _needs_calm_opening(series: Series, calm: Series, stages: list[Choice]) -> bool:
    if not stages:
        return True
    bursts, last = (calm.spread > _BURST * series.spread).any(), stages[-1].fit
    if is_white(series, last):
        # Enough terms can mimic a burst that the first opening misread.
        return bool(
            bursts and np.bincount(last.model.terms % series.states, minlength=1).max() > _FEW
        )
    return bool(bursts or (stages[0].fit.noise > _PRECISE * series.deviation).any())


def _information(series: Series, fit: Estimate) -> float:
    """BIC, with the prior against each term."""
    prices = np.log(series.freedom) + fit.model.structure.complexity(fit.model.terms)
    return float(2 * series.freedom * np.log(fit.level) + prices.sum())


def opening(selector: Selector, structure: Structure, process_noise: float) -> Choice | None:
    selector.progress("proposing terms")
    for start in propose(
        selector.series, structure, selector.degree, selector.max_terms, process_noise
    ):
        fit = refine(selector.series, start)
        if fit.squares < np.inf:
            return selector.settle(fit)
    return None


def _calm_opening(selector: Selector, structure: Structure, calm: Series) -> Choice | None:
    """Motion too quick for the sampling looks like noise, so learn first where it is slow."""
    series = selector.series
    choice = opening(replace(selector, series=calm), structure, _ONE_STEP)
    if choice is None:
        return None
    fit = refine(series, Estimate(choice.fit.model, calm.smooth, series.noise, _ONE_STEP))
    return selector.settle(fit) if fit.squares < np.inf else None


def climb(selector: Selector, first: Choice | None) -> list[Choice]:
    """The choices at less and less process noise, for as long as they can follow the data."""
    series, stages = selector.series, [first] if first else []
    longest = max(map(len, series.pieces))
    while stages and (loose := stages[-1].fit).process_noise > 0:
        trial = tightened(series, loose)
        if trial.squares == np.inf:
            break
        tighter = selector.settle(trial)
        # Errors may grow freely until runs are as long as those that will judge the model.
        short = max(trial.process_noise, 1 / longest) >= min(1 / series.horizon, LOOSE)
        growth = REDUCTION if short else 2.0
        lost = np.median(tighter.fit.noise / series.deviation) > 0.5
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
    trials = Trials(selector.series, stages[0].fit)
    costs, prices = forecast_costs(selector, trials, stages), _prices(stages)
    if (costs / prices).min() > _HOPELESS * trials.overall(trials.constant_error()):
        return stages[np.argmin(prices * [stage.fit.level for stage in stages])]
    good = np.flatnonzero(costs <= slack * costs.min())
    return stages[max(good, key=lambda index: (-stages[index].fit.process_noise, -costs[index]))]


def pruned(selector: Selector, choice: Choice) -> Choice:
    """Drops the terms that make no noticeable difference to a close fit that needs process noise.

    Process noise hides the correlation that would show them up as errors of the instrument, or of
    the solver that made the data.
    """
    series, fit = selector.series, choice.fit
    if fit.process_noise == 0 or len(fit.model.terms) == 0:
        return choice
    loose = refine(series, replace(fit, process_noise=LOOSE))
    if loose.squares == np.inf or (share := noticeable_share(series, loose)) < _CLOSE:
        return choice
    survey = selector.survey(loose)
    price = share * survey.dispersion * series.freedom
    problem = replace(survey.problem, penalty=np.maximum(survey.problem.penalty, price))
    subset = problem.descend(problem.eliminate(survey.used)[-1], {})
    if len(subset) >= len(survey.used):
        return choice
    fewer = refine(series, replace(survey.start(subset), process_noise=fit.process_noise))
    return Choice(fewer) if fewer.squares < np.inf else choice
