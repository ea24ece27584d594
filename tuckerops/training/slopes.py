"""Trajectories read as samples of their rates, which gives a fit to them its start."""

import numpy as np
from torch import Tensor

from tuckerops import ops
from tuckerops.training.dense import MonomialRegression
from tuckerops.training.objective import Objective, predictions
from tuckerops.training.search import match_samples
from tuckerops.training.session import Session
from tuckerops.training.windows import Windowing


def weak_regression(session: Session, windowing: Windowing) -> tuple[MonomialRegression, Tensor]:
    """Each link's change against the integral of the monomials, which is linear in the unknowns.

    Also returns the weights [S] with which an error in the rates counts as one in the loss.
    """
    series = windowing.series
    points, weights = series.quadrature()
    step = np.sqrt(np.mean(series.steps**2))
    change = (series.smooth[series.left + 1] - series.smooth[series.left]) * windowing.time_unit
    x, shares, rates = map(windowing.tensor, (points, weights / step, change / step))
    regression = MonomialRegression(x, shares, rates, session.architecture.degree, session.ranks)
    return regression, windowing.tensor(windowing.scale * step / windowing.time_unit)


def correct_defects(
    session: Session, windowing: Windowing, objective: Objective, chosen: Tensor
) -> None:
    """Fits the rates in the middle of the `chosen` links, where each output is its own problem.

    The targets are the model's own rates plus what its solutions still miss, round after round,
    so that exact data end up fitted exactly. `objective` is that of single steps.
    """
    architecture, progress, negligible = (
        session.architecture,
        session.progress,
        windowing.negligible,
    )
    windows, x = (
        objective.data.taken(chosen),
        windowing.tensor(windowing.series.quadrature()[0][1]),
    )
    x, durations = (
        x[chosen],
        windowing.tensor(windowing.series.steps / windowing.time_unit)[chosen, None],
    )
    scale = windowing.tensor(windowing.scale) * durations.mean()
    loss = objective.loss(architecture, progress.weights)
    while not (progress.spent or loss <= negligible):
        y = (windows.y[-1] - windows.y[0]) / durations
        if loss < objective.baseline:
            missed = windows.y[-1] - predictions(architecture, progress.weights, windows)[-1]
            rates = ops.evaluate(architecture, architecture.unflatten(progress.weights), x)
            y = rates + missed / durations
        # The targets are only so much better than the model, so closer steps would be wasted.
        close_enough = max(negligible, 1e-3 * min(1.0, loss))
        before, loss = loss, match_samples(session, objective, x, y, scale, close_enough)
        if not loss < before / 3:
            return
