"""Chooses terms by continuation: first with much process noise, then with less, down to none.

Process noise forgives wrong terms and tames chaos. Without it each trajectory is one solution.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tuckerops.discovery.library import NOTICEABLE, noticeable_share
from tuckerops.discovery.model import Structure
from tuckerops.discovery.proposal import propose
from tuckerops.discovery.roughness import discounting_bursts
from tuckerops.discovery.selection import Choice, Selector
from tuckerops.estimation.continuation import LOOSE, REDUCTION, tightened
from tuckerops.estimation.fitting import Estimate, refine
from tuckerops.estimation.validation import Trials, is_white

# So much process noise that each step starts afresh from its reading.
_ONE_STEP = 2.0
# A first stage whose errors are under this share of every column's deviation has missed no burst.
_PRECISE = 0.02
# A stage with errors over this share has lost a column. Continuing from one is slow and seldom
# leads anywhere, as on Liu and Chen's system and the chemostat.
_LOST = 0.5
# Less process noise is preferred until its held-out error is this many times the best.
_SLACK = 1.1
# The factor by which each term must lower the held-out error, where residuals are not white.
_TERM_PRICE = 1.02
# A fit is close if a noticeable change would add this share to its sum of squares. Lorenz's system
# from a loose solver gives 0.4 or more, and the cylinder wake 0.03.
_CLOSE = 0.2


def find_equations(selector: Selector, structure: Structure) -> Choice:
    """Equations that leave white residuals if there are any, else those that forecast best."""
    series, stages = selector.series, list[Choice]()
    for first in _first_stages(selector, structure):
        stages += continuation(selector, first)
        if stages and is_white(series, stages[-1].fit):
            return stages[-1]
    if not stages:
        raise ValueError(
            "the equations are too stiff, or overflow, between one sample and the next"
        )
    # Wrong equations bend a long run towards the data, in ways that free runs do not repeat.
    closest = min((stage.fit for stage in stages), key=lambda fit: fit.level)
    costs = forecast_costs(selector, Trials(series, closest), stages)
    good = np.flatnonzero(costs <= _SLACK * costs.min())
    return stages[min(good, key=lambda index: (stages[index].fit.process_noise, costs[index]))]


def _first_stages(selector: Selector, structure: Structure) -> Iterator[Choice | None]:
    """The starts that are worth continuing, the more promising one first."""
    plain = _first_stage(selector, structure, LOOSE)
    error = (plain.fit.noise / selector.series.deviation).max() if plain else np.inf
    if error <= _LOST:
        yield plain
    if error > _PRECISE:
        yield _first_stage_between_bursts(selector, structure)
    if error > _LOST:
        yield plain


def _first_stage(selector: Selector, structure: Structure, process_noise: float) -> Choice | None:
    selector.progress("proposing terms")
    for start in propose(
        selector.series, structure, selector.degree, selector.max_terms, process_noise
    ):
        fit = refine(selector.series, start)
        if fit.squares < np.inf:
            return selector.select(fit)
    return None


def _first_stage_between_bursts(selector: Selector, structure: Structure) -> Choice | None:
    """Motion too quick for the sampling looks like noise, so learn first where it is slow."""
    series, slow = selector.series, discounting_bursts(selector.series)
    choice = _first_stage(replace(selector, series=slow), structure, _ONE_STEP)
    if choice is None:
        return None
    fit = refine(series, Estimate(choice.fit.model, slow.smooth, series.noise, _ONE_STEP))
    return selector.select(fit) if fit.squares < np.inf else None


def continuation(selector: Selector, first: Choice | None) -> list[Choice]:
    """The choices at less and less process noise, for as long as they can follow the data."""
    series, stages = selector.series, [first] if first else []
    while stages and (loose := stages[-1].fit).process_noise > 0:
        trial = tightened(series, loose)
        if trial.squares == np.inf:
            break
        tighter = selector.select(trial)
        lost = np.median(tighter.fit.noise / series.deviation) > _LOST
        if tighter.fit.level > (1.2 if lost else REDUCTION) * loose.level:
            break
        stages.append(tighter)
    return stages


def forecast_costs(selector: Selector, trials: Trials, choices: list[Choice]) -> np.ndarray:
    """The errors of held-out free runs, raised for every term."""
    selector.progress("testing free runs")
    errors = np.array([trials.overall(trials.held_out(choice.fit)[0]) for choice in choices])
    sizes = np.array([len(choice.fit.model.terms) for choice in choices])
    return (errors + NOTICEABLE) * _TERM_PRICE**sizes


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
    library = selector.library(loose)
    price = share * library.dispersion * series.freedom
    regression = replace(library.subsets, penalty=np.maximum(library.subsets.penalty, price))
    subset = regression.descend(regression.eliminate(library.used)[-1], {})
    if len(subset) >= len(library.used):
        return choice
    fewer = refine(series, replace(library.start(subset), process_noise=fit.process_noise))
    return Choice(fewer) if fewer.squares < np.inf else choice
