"""The first equations, from the weak form."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.optimize import least_squares

from tuckerops.discovery.model import Model, Structure
from tuckerops.discovery.survey import Survey, widened
from tuckerops.estimation.defects import Defects
from tuckerops.estimation.fitting import Estimate
from tuckerops.estimation.regression import Regression, Triangle
from tuckerops.series.nodes import Series
from tuckerops.symbolic.terms import monomial_blocks

_PROCESS_NOISE = 0.25
# How much less than a reading the smooth estimate of a missing cell counts.
_FILLED_SPREAD = 25.0
_RESTARTS = 12


def propose(
    series: Series, structure: Structure, degree: int, max_terms: int | None, process_noise: float
) -> list[Estimate]:
    """A few models to start from, the most promising first."""
    # The weak form takes rates and missing cells from the smooth estimate, as if they were read.
    known = (series.observed | series.exact)[:, : series.columns]
    spread = series.spread * np.tile(
        np.column_stack([_doubt(each) for each in known.T]), series.order
    )
    complete = replace(series, observed=~series.exact, spread=spread)
    empty = Model(structure, _first_parameters(complete, structure), np.empty(0, int), np.empty(0))
    fit, used = widened(Estimate(empty, series.smooth, series.noise, process_noise), degree)
    survey = Survey(complete, fit, weak_defects(series, fit.model), used)
    subsets = [*list(survey.ranking(max_terms))[:3], ()]
    noise = np.maximum(survey.noise, series.noise)
    return [
        Estimate(survey.start(subset).model, series.smooth, noise, process_noise)
        for subset in subsets
    ]


def weak_defects(series: Series, model: Model) -> Defects:
    """The weak form with one test function per link, by Simpson's rule along the smooth data.

    It is linear in the coefficients and integrates no model, so it needs no first guess.
    """
    links, states = series.middle.shape
    exponents = model.structure.exponents[: model.coefficients.shape[1]]
    starts, ends = series.smooth[series.left], series.smooth[series.left + 1]
    integrals = np.zeros((links, len(exponents)))
    for at, state, weight in ((0.0, starts, 1), (0.5, series.middle, 4), (1.0, ends, 1)):
        variables = np.hstack([state, series.inputs @ at ** np.arange(4)])
        integrals += weight * np.vstack(list(monomial_blocks(exponents, variables)))
    integrals *= series.steps[:, None] / 6
    monomials, rows = np.divmod(model.varying_terms, states)
    by_term = np.zeros((len(rows), links, states))
    by_term[np.arange(len(rows)), :, rows] = integrals[:, monomials].T
    return Defects(
        starts + integrals @ model.coefficients.T - ends,
        np.broadcast_to(np.eye(states), (links, states, states)),
        model.by_unknown(by_term.reshape(len(rows), links * states)),
    )


def _doubt(known: np.ndarray) -> np.ndarray:
    """The variance [N] of a column's smooth estimate over a reading's, which grows in its gaps."""
    distance = distance_transform_edt(~known) * known.mean()
    return np.where(known, 1.0, np.minimum(_FILLED_SPREAD * np.maximum(distance, 1) ** 4, 1e8))


def _first_parameters(series: Series, structure: Structure) -> np.ndarray:
    """Zeros if the given equations are linear in their parameters, else the best of many starts."""
    count, skip = len(structure.equations.parameters), structure.first_row
    rng = np.random.default_rng(0)
    first, second = rng.uniform(1, 2, (2, count))
    if np.allclose(structure.given(first)[1], structure.given(second)[1], atol=0):
        return np.zeros(count)

    # Regress on the terms as if their coefficients were free, then search in that small problem.
    terms = structure.given_terms[skip:]
    defects = weak_defects(series, Model(structure, first, terms, np.zeros(len(terms))))
    regression = Regression(series, defects, series.smooth, series.noise, _PROCESS_NOISE)
    triangle = Triangle(regression.design[count:], regression.residual)
    matrix = triangle.matrix * triangle.norms
    sizes = _parameter_sizes(structure, np.abs(triangle.step()) + 1 / triangle.norms, first)

    def residual(shares: np.ndarray) -> np.ndarray:
        return matrix @ structure.given(shares * sizes)[0][skip:] + triangle.target

    def jacobian(shares: np.ndarray) -> np.ndarray:
        return matrix @ structure.given(shares * sizes)[1][skip:] * sizes

    starts = 10 ** rng.normal(0, 1, (_RESTARTS, count))
    starts[0] = 1.0
    starts[_RESTARTS // 2 :] *= rng.choice([-1, 1], starts[_RESTARTS // 2 :].shape)
    best, lowest = starts[0], np.inf
    for start in starts:
        if np.isfinite(residual(start)).all():
            found = least_squares(residual, start, jacobian, max_nfev=30)
            # On a tie the earlier start wins, so that parameters are positive where they can be.
            if found.cost < 0.999 * lowest - 0.5:
                best, lowest = found.x, found.cost
    return best * sizes


def _parameter_sizes(structure: Structure, wanted: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Positive parameters that make coefficients of the wanted sizes, whatever the user's units."""

    def misses(logs: np.ndarray) -> np.ndarray:
        sizes = np.abs(structure.given(np.exp(logs))[0][structure.first_row :])
        return np.nan_to_num(np.log(sizes / wanted), nan=1e3, posinf=1e3, neginf=-1e3)

    return np.exp(least_squares(misses, np.log(start), max_nfev=50).x)
