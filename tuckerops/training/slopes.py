"""Trajectories read as samples of their rates, which gives a fit to them its start."""

import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.ops.losses import Windows
from tuckerops.training.dense import Regression
from tuckerops.training.objective import Objective, predictions, taken
from tuckerops.training.search import match_samples
from tuckerops.training.session import Session


def _midpoints(windows: Windows) -> tuple[Tensor, Tensor]:
    """The model's inputs [H, B, d] halfway along each interval, and the intervals [H, B]."""
    points = (windows.y[1:] + windows.y[:-1]) / 2
    if windows.inputs is not None:
        halfway = windows.inputs @ windows.inputs.new_tensor([1, 1 / 2, 1 / 4, 1 / 8])
        points = torch.cat([points, halfway], dim=2)
    return points, windows.t.diff(dim=0)


def integral_regression(session: Session, windows: Windows) -> tuple[Regression, Tensor]:
    """Each window's change against the midpoint rule's integral, which is linear in the unknowns.

    Also returns the windows' usual duration, which the changes are divided by.
    """
    points, spans = _midpoints(windows)
    duration = spans.sum(dim=0).square().mean().sqrt()
    change = (windows.y[-1] - windows.y[0]) / duration
    degree = session.architecture.degree
    return Regression(points, spans / duration, change, degree, session.ranks), duration


def correct_defects(
    session: Session, objective: Objective, chosen: Tensor, scale: Tensor, negligible: float
) -> None:
    """Fits the rates in the middle of the `chosen` windows, where each output is its own problem.

    The targets are the model's own rates plus what its solutions still miss, round after round,
    so that exact data end up fitted exactly. `scale` [S] weighs the error at a window's end.
    """
    architecture, progress = session.architecture, session.progress
    windows = taken(objective.data, chosen)
    assert isinstance(windows, Windows)
    points, spans = _midpoints(windows)
    durations = spans.sum(dim=0)[:, None]
    x, scale = (points * spans[..., None]).sum(dim=0) / durations, scale * durations.mean()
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
