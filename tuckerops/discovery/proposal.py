"""The first equations, from the weak form."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tuckerops.discovery.library import Library, widened
from tuckerops.discovery.model import Model, Structure
from tuckerops.discovery.parameters import first_model
from tuckerops.estimation.defects import Defects
from tuckerops.estimation.fitting import Estimate
from tuckerops.series.nodes import Series
from tuckerops.symbolic.terms import monomial_blocks

# The process noise under which given equations get their first parameters.
_PROCESS_NOISE = 0.25
# How much less than a reading the smooth estimate of a missing cell counts.
_FILLED_SPREAD = 25.0


def propose(
    series: Series, structure: Structure, degree: int, max_terms: int | None, process_noise: float
) -> list[Estimate]:
    """The most promising model to start from, and one with no terms in case it overflows."""
    # The weak form takes rates and missing cells from the smooth estimate, as if they were read.
    known = (series.observed | series.exact)[:, : series.columns]
    spread = series.spread * np.tile(np.where(known, 1.0, _FILLED_SPREAD), series.order)
    complete = replace(series, observed=~series.exact, spread=spread)
    empty = first_model(complete, structure, _PROCESS_NOISE, partial(weak_defects, complete))
    fit, used = widened(Estimate(empty, series.smooth, series.noise, process_noise), degree)
    library = Library(complete, fit, weak_defects(series, fit.model), used)
    subsets = [next(iter(library.ranking(max_terms))), ()]
    noise = np.maximum(library.noise, series.noise)
    return [
        Estimate(library.start(subset).model, series.smooth, noise, process_noise)
        for subset in subsets
    ]


def weak_defects(series: Series, model: Model) -> Defects:
    """The weak form, with one test function per link, along the smooth data.

    It is linear in the coefficients and integrates no model, so it needs no first guess.
    """
    links, states = series.middle.shape
    exponents = model.structure.exponents[: model.coefficients.shape[1]]
    starts, ends = series.smooth[series.left], series.smooth[series.left + 1]
    integrals = np.zeros((links, len(exponents)))
    for points, weights in zip(*series.quadrature(), strict=True):
        integrals += weights[:, None] * np.vstack(list(monomial_blocks(exponents, points)))
    monomials, rows = np.divmod(model.varying_terms, states)
    by_term = np.zeros((links, states, len(rows)))
    by_term[:, rows, np.arange(len(rows))] = integrals[:, monomials]
    return Defects.whole(
        starts + integrals @ model.coefficients.T - ends,
        np.tile(np.eye(states), (links, 1, 1)),
        model.chained(torch.from_numpy(by_term)),
    )
