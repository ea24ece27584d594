"""Leads the choice of terms from a forgiving fit, with process noise, to unbroken solutions."""

from dataclasses import replace

import numpy as np

from tuckerops.discovery.model import Structure
from tuckerops.discovery.proposal import propose
from tuckerops.discovery.roughness import discounting_bursts
from tuckerops.discovery.selection import Choice, Selector
from tuckerops.discovery.survey import NOTICEABLE, noticeable_share
from tuckerops.estimation.continuation import LOOSE, REDUCTION, tightened
from tuckerops.estimation.fitting import Estimate, refine
from tuckerops.estimation.validation import Trials, is_white
from tuckerops.series.nodes import Series

_ONE_STEP = 2.0
# An opening whose errors are under this share of every column's deviation needs no second.
_PRECISE = 0.02
# Less process noise is preferred until its held-out error is this many times the best.
_SLACK = 1.1
_TERM_PRICE = 1.02
# A fit is close if a noticeable change would add this share to its sum of squares.
_CLOSE = 0.2


def find_equations(selector: Selector, structure: Structure) -> Choice:
    """Equations that leave white residuals if there are any, else those that forecast best."""
    series = selector.series
    first = climb(selector, opening(selector, structure, LOOSE))
    if first and is_white(series, first[-1].fit):
        return first[-1]
    second = []
    if not first or (first[0].fit.noise > _PRECISE * series.deviation).any():
        second = climb(selector, _calm_opening(selector, structure, discounting_bursts(series)))
    if second and is_white(series, second[-1].fit):
        return second[-1]
    if first or second:
        return _best_forecaster(selector, first + second)
    raise ValueError("the equations are too stiff, or overflow, between one sample and the next")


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
    while stages and (loose := stages[-1].fit).process_noise > 0:
        trial = tightened(series, loose)
        if trial.squares == np.inf:
            break
        tighter = selector.settle(trial)
        if tighter.fit.level > REDUCTION * loose.level:
            break
        stages.append(tighter)
    return stages


def forecast_costs(selector: Selector, trials: Trials, choices: list[Choice]) -> np.ndarray:
    """The errors of held-out free runs, raised for every term."""
    selector.progress("testing free runs")
    errors = np.array([trials.overall(trials.held_out(choice.fit)[0]) for choice in choices])
    sizes = np.array([len(choice.fit.model.terms) for choice in choices])
    return (errors + NOTICEABLE) * _TERM_PRICE**sizes


def _best_forecaster(selector: Selector, stages: list[Choice]) -> Choice:
    """Wrong equations bend a long run towards the data in ways that free runs do not repeat."""
    closest = min((stage.fit for stage in stages), key=lambda fit: fit.level)
    costs = forecast_costs(selector, Trials(selector.series, closest), stages)
    good = np.flatnonzero(costs <= _SLACK * costs.min())
    return stages[max(good, key=lambda index: (-stages[index].fit.process_noise, -costs[index]))]


def pruned(selector: Selector, choice: Choice) -> Choice:
    """Drops the terms that make no noticeable difference to a close fit that needs process noise.

    Process noise hides the correlation that would show them up as errors of the instrument, or of
    the solver that made the data.
    """
    series, fit = selector.series, choice.fit
    if is_white(series, fit) or len(fit.model.terms) == 0:
        return choice
    loose = refine(series, replace(fit, process_noise=LOOSE))
    share, disturbed = noticeable_share(series, loose), loose.level < fit.level / 2
    if loose.squares == np.inf or share < _CLOSE or not (disturbed or fit.process_noise > 0):
        return choice
    survey = selector.survey(loose)
    price = share * survey.dispersion * series.freedom
    problem = replace(survey.problem, penalty=np.maximum(survey.problem.penalty, price))
    subset = problem.descend(problem.eliminate(survey.used)[-1], {})
    if len(subset) >= len(survey.used):
        return choice
    fewer = refine(series, replace(survey.start(subset), process_noise=fit.process_noise))
    return Choice(fewer) if fewer.squares < np.inf else choice
