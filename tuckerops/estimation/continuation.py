"""Continuation: from a forgiving fit, with process noise, to trajectories that are one solution."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tuckerops.estimation.fitting import Estimate, refine
from tuckerops.series.nodes import Series

# The process noise of a first fit, whose path forgets its past within about six samples.
LOOSE = 1 / 6
# How much one stage lowers it.
REDUCTION = 6.0


def tightened(
    series: Series, loose: Estimate, improve: Callable[..., Estimate] = refine
) -> Estimate:
    """The next stage: no process noise if the equations then still follow the data, else less."""
    unbroken = improve(series, replace(loose, process_noise=0.0), iterations=8)
    if unbroken.level < 1.3 * loose.level and unbroken.pending < 0.1 * series.freedom:
        return unbroken
    less = min(loose.process_noise / REDUCTION, LOOSE)
    felt = less * np.diff(series.bounds).max() > 1
    return improve(series, replace(loose, process_noise=less if felt else 0.0))
