"""The first equations, from the weak form."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.optimize import least_squares

from tuckerops.discovery.defects import weak_defects
from tuckerops.discovery.fitting import Fit
from tuckerops.discovery.grid import Grid
from tuckerops.discovery.model import Model, Structure
from tuckerops.discovery.regression import Regression, Triangle
from tuckerops.discovery.survey import Survey, widened

_MEMORY = 4.0
# How much less than a reading the smooth estimate of a missing cell counts.
_FILLED_SPREAD = 25.0
_RESTARTS = 12


def propose(
    grid: Grid, structure: Structure, degree: int, max_terms: int | None, memory: float
) -> list[Fit]:
    """A few models to start from, the most promising first."""
    # The weak form takes rates and missing cells from the smooth estimate, as if they were read.
    known = (grid.observed | grid.exact)[:, : grid.columns]
    spread = grid.spread * np.tile(np.column_stack([_doubt(each) for each in known.T]), grid.order)
    complete = replace(grid, observed=~grid.exact, spread=spread)
    empty = Model(structure, _first_parameters(complete, structure), np.empty(0, int), np.empty(0))
    fit, used = widened(Fit(empty, grid.smooth, grid.noise, memory), degree)
    survey = Survey(complete, fit, weak_defects(grid, fit.model), used)
    subsets = [*list(survey.ranking(max_terms))[:3], ()]
    noise = np.maximum(survey.noise, grid.noise)
    return [Fit(survey.start(subset).model, grid.smooth, noise, memory) for subset in subsets]


def _doubt(known: np.ndarray) -> np.ndarray:
    """The variance [N] of a column's smooth estimate over a reading's, which grows in its gaps."""
    distance = distance_transform_edt(~known) * known.mean()
    return np.where(known, 1.0, np.minimum(_FILLED_SPREAD * np.maximum(distance, 1) ** 4, 1e8))


def _first_parameters(grid: Grid, structure: Structure) -> np.ndarray:
    """Zeros if the given equations are linear in their parameters, else the best of many starts."""
    count, skip = len(structure.equations.parameters), structure.first_row
    rng = np.random.default_rng(0)
    first, second = rng.uniform(1, 2, (2, count))
    if np.allclose(structure.given(first)[1], structure.given(second)[1], atol=0):
        return np.zeros(count)

    # Regress on the terms as if their coefficients were free, then search in that small problem.
    terms = structure.given_terms[skip:]
    defects = weak_defects(grid, Model(structure, first, terms, np.zeros(len(terms))))
    regression = Regression(grid, defects, grid.smooth, grid.noise, _MEMORY)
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
