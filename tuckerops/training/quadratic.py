"""Makes the cost of Adam's full-batch steps independent of the number of samples.

The mean squared error is quadratic in the model's coefficients, so one pass over the samples gives
it in closed form.
"""

import torch

from tuckerops.ops import plans
from tuckerops.ops.losses import Quadratic, Samples
from tuckerops.training.dense import MonomialRegression, dense_form
from tuckerops.training.session import Session

_MOST_MONOMIALS, _LEAST_STEPS = 1000, 100
# About how many samples a GPU handles in the time that one thread takes for one.
_GPU_PARALLELISM = 2000
# The quadratic is written about a point near the best fit, so that small losses keep their digits.
# This damping keeps that point's coefficients small where the data do not determine them.
_ANCHOR_DAMPING = 1e-6


def quadratic_form(session: Session, steps: int) -> Quadratic | None:
    """The session's loss in closed form, or None if `steps` steps on the samples cost less."""
    architecture, objective = session.architecture, session.objective
    data = objective.data
    if not isinstance(data, Samples) or not _pays(session, steps):
        return None
    regression = MonomialRegression(data.x[None], None, data.y, architecture.degree, session.ranks)
    anchor = regression.solve(regression.moments, _ANCHOR_DAMPING)
    value, slope = objective.loss_and_gradient(dense_form(architecture), anchor.view(-1))
    curvature = regression.gram * regression.sizes * regression.sizes[:, None] / len(anchor)
    return Quadratic(anchor, slope.view_as(anchor), curvature, anchor.new_tensor(value))


def _pays(session: Session, steps: int) -> bool:
    architecture, samples = session.architecture, session.objective.size
    monomials = architecture.monomials
    if plans.forced.plan not in (plans.AUTO, plans.EXPAND) or monomials > _MOST_MONOMIALS:
        return False
    # A step on the form has one thread and float64, where a step on the samples has the machine.
    parallelism = _GPU_PARALLELISM if session.like.is_cuda else 2 * torch.get_num_threads()
    coefficients = architecture.out_features * monomials
    per_sample = min(3 * architecture.weight_count, 2 * coefficients)
    return (
        samples >= 2 * parallelism * monomials
        and samples * per_sample >= 2 * parallelism * coefficients * monomials
        and steps >= max(_LEAST_STEPS, 6 * monomials**2 / per_sample)
    )
