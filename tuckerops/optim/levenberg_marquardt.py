"""The Levenberg-Marquardt loop. How a damped step is solved for is left to a `Linearisation`."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from torch import Tensor

from tuckerops.optim.iterates import Iterate

# Damping is relative to the curvature. Outside this range it changes nothing in float64.
_LEAST_DAMPING = 1e-16
_MOST_DAMPING = 1e8
_RESOLUTION = 1e-14


class Linearisation(Protocol):
    """A sum of squares |r|², with the residuals r linearised about one point."""

    loss: float
    curvature: float
    """The size of the largest entries of JᵀJ."""

    def trial(self, damping: float) -> tuple[Iterate, float]:
        """Take the step that minimises |r + J step|² + damping |step|².

        Returns where it lands, and the fall in the loss that the linear residuals predict.
        """


def levenberg_marquardt(
    linearise: Callable[[Tensor], Linearisation], start: Tensor, *, damping: float = 1e-3
) -> Iterator[Iterate]:
    """Minimise a sum of squares from `start` [P], with Nielsen's rule for the damping."""
    point = start
    while True:
        local = linearise(point)
        if not (0 < local.loss < math.inf and 0 < local.curvature < math.inf):
            return
        growth = 2.0
        while True:
            iterate, predicted = local.trial(damping * local.curvature)
            if iterate.loss < local.loss:
                break
            damping *= growth
            growth *= 2
            if damping > _MOST_DAMPING or abs(predicted) < _RESOLUTION * local.loss:
                return
        gain = min(1.0, (local.loss - iterate.loss) / predicted) if predicted > 0 else 1.0
        damping = max(_LEAST_DAMPING, damping * max(0.1, 1 - (2 * gain - 1) ** 3))
        point = iterate.point
        yield iterate
