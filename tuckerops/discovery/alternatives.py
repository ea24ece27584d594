"""The best model of each size."""

from dataclasses import replace
from functools import partial

import numpy as np

from tuckerops.discovery.model import Model
from tuckerops.discovery.selection import Selector
from tuckerops.discovery.subsets import cheapest, search_by_size
from tuckerops.estimation.continuation import LOOSE
from tuckerops.estimation.defects import choose_substeps, shooting_defects
from tuckerops.estimation.fitting import Estimate, refine

# The list goes this far past the chosen size, to show that the error has levelled off.
_EXTRA_TERMS = 2
# Beside a larger model, one Gauss-Newton step must do for each of its many alternatives.
_MOST_REFITTED = 15


def best_of_each_size(selector: Selector, fit: Estimate) -> list[Model]:
    """From one term to a few more than `fit` has, whose own model stands for its size.

    The others are fitted with process noise: most are too wrong to follow a whole trajectory.
    """
    size = len(fit.model.terms)
    if len(fit.model.structure.open_rows) == 0:
        return [fit.model]
    try:
        library = selector.library(replace(fit, process_noise=max(fit.process_noise, LOOSE)))
    except np.linalg.LinAlgError:
        return [fit.model]
    # The price of a term only breaks ties here, in favour of the lower degree.
    costs = search_by_size(library.subsets, library.used, size + _EXTRA_TERMS)
    models = {size: fit.model}
    # These fits are rough, so all of them integrate as coarsely as the chosen model could.
    substeps = choose_substeps(selector.series, fit.model, fit.path, fit.noise, tolerance=0.1)
    shoot = partial(shooting_defects, selector.series, substeps=substeps)
    for count in sorted({len(subset) for subset in costs} - {0, size}):
        selector.progress(f"fitting the best model of {count} terms")
        start = library.start(cheapest({s: cost for s, cost in costs.items() if len(s) == count}))
        if size <= _MOST_REFITTED:
            start = refine(selector.series, start, iterations=4, tolerance=20.0, shoot=shoot)
        models[count] = start.model
    return [models[count] for count in sorted(models)]
