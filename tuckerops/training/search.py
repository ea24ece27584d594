"""The search for a model's weights, from several starts, on a problem smaller than the data."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from tuckerops.factorise.layout import independent_part
from tuckerops.factorise.matching import match, newton_cost
from tuckerops.factorise.targets import CoefficientTarget, SampleTarget, Target
from tuckerops.optim import Iterate
from tuckerops.training.dense import MonomialRegression
from tuckerops.training.objective import Objective
from tuckerops.training.session import Session

_MATCHING_WORK = 1e12  # floating-point operations
# The CPU is done with such a step before a GPU has been sent its hundred small launches.
_HOST_STEP = 2e8
_LEAST_ROWS, _ROWS_PER_WEIGHT = 1000, 4


def match_coefficients(
    session: Session,
    regression: MonomialRegression,
    solution: Iterate,
    scale: Tensor,
    negligible: float,
) -> float:
    """Trains the model towards the dense `solution`, and returns what it adds to that one's loss.

    `scale` [o] weighs each output's error as the loss does. Adding `negligible` is good enough.
    """
    monomials = session.architecture.monomials
    target = CoefficientTarget(
        values=solution.point.view(len(scale), -1),
        scale=scale / math.sqrt(len(scale)),
        metric=regression.root,
        relaxed=regression.relaxed_root(),
        # A model of the right form still adds the noise that the dense coefficients absorbed.
        good_enough=2 * solution.loss * monomials / max(1, session.objective.size - monomials),
        negligible=negligible,
    )
    return _match(session, target, newton_cost(session.architecture), solution.loss)


def chosen_samples(session: Session, total: int) -> Tensor | None:
    """Indices of enough samples to settle the weights; None if a Jacobian on them is too dear."""
    part = independent_part(session.architecture)
    count = max(_LEAST_ROWS, _ROWS_PER_WEIGHT * part.weight_count) // part.out_features + 1
    count = total if total < 1.5 * count else count
    if newton_cost(session.architecture, count) == math.inf:
        return None
    order = torch.randperm(total, generator=session.generator, device="cpu")
    return order[:count].to(session.like.device)


def match_samples(
    session: Session, objective: Objective, x: Tensor, y: Tensor, scale: Tensor, negligible: float
) -> float:
    """Trains the model towards y [N, o] at x [N, d], if that lowers `objective`, and returns it."""
    architecture, progress = session.architecture, session.progress
    before = Iterate(progress.weights, objective.loss(architecture, progress.weights))
    target = SampleTarget(
        x=x, values=y.T, scale=scale / math.sqrt(y.numel()), negligible=negligible
    )
    _match(session, target, newton_cost(architecture, len(x)), 0.0)
    loss = objective.loss(architecture, progress.weights)
    if math.isnan(loss) or loss > before.loss:
        progress.weights, loss = before
    return loss


def _match(session: Session, target: Target, cost: float, floor: float) -> float:
    architecture, progress = session.architecture, session.progress
    start, step_scale, home = progress.weights, session.step_scale, progress.weights.device
    parts = architecture.out_features // independent_part(architecture).out_features
    if cost <= _HOST_STEP * parts:
        target, start, step_scale = target.cpu(), start.cpu(), step_scale.cpu()
    iterates = match(architecture, target, start, step_scale, session.generator, cost)
    excess = next(iterates).loss

    def with_floor() -> Iterator[Iterate]:
        nonlocal excess
        for point, excess in iterates:
            yield Iterate(point, floor + excess)

    try:
        if cost < math.inf:
            progress.follow("lm", with_floor(), max(300, min(1000, int(_MATCHING_WORK / cost))))
        else:
            progress.follow("lbfgs", with_floor(), 3000)
    finally:
        progress.weights = progress.weights.to(home)
    return excess
