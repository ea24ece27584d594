"""`fit`: training on samples of a function."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tuckerops.ops.losses import Samples
from tuckerops.optim import Iterate, final
from tuckerops.training.adam import adam, warm_up
from tuckerops.training.checks import Callback, Options, checked_array, trainer, with_columns
from tuckerops.training.dense import Regression, dense_form, dense_pays
from tuckerops.training.descent import matrix_free_newton, quasi_newton
from tuckerops.training.objective import Objective
from tuckerops.training.report import FitReport
from tuckerops.training.search import chosen_samples, match_coefficients, match_samples
from tuckerops.training.session import Session
from tuckerops.training.units import Scale

_FIRST_DAMPING = 1e-9
_REFINEMENTS = 8


@trainer
def fit(
    model: nn.Module,
    x: Any,
    y: Any,
    *,
    optimizer: str = "auto",
    steps: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    callback: Callback | None = None,
    distributed: bool = True,
) -> FitReport:
    """Trains a TuckerNet, PiNet or PolyNet in place, so that `model(x)` is close to `y`.

    Each column of the data is scaled internally, so units do not matter and every output counts
    alike. The model is never left worse than it came, and keeps its progress after Ctrl-C.

    Args:
        x: [..., in_features]. A tensor of the model's dtype and device, or an array.
        y: [..., out_features], likewise.
        optimizer: "lm" (Levenberg-Marquardt), "lbfgs", "adam", or "auto" to choose by size.
        steps: the most steps to take. Adam takes exactly this many.
        lr: Adam's largest learning rate, in standard units. It falls to zero by the last step.
        batch_size: the samples in each of Adam's steps; all of them by default.
        seed: for minibatches and restarts. The global generator is left alone.
        callback: called as `callback(steps so far, loss in standard units)`.
        distributed: share the work with the other ranks of the default process group, if there is
            one. All of them must then call `fit`, with the same data or each with its own part.
    """
    session = Session(model, Options(optimizer, steps, lr, batch_size, seed, callback, distributed))
    x, y = session.ranks.pooled(_checked_samples(session, x, y))
    given = Objective(Samples(x, y, y.new_ones(1)), session.ranks, session.dtype)
    initial_loss = given.loss(session.architecture, session.current())

    inputs = Scale.of(x, centred=session.centres_inputs)
    outputs = Scale.of(y, centred=session.centres_outputs)
    sizes = torch.ones_like(outputs.spread)
    data = Samples(inputs.standardised(x), outputs.standardised(y), sizes)
    with session.training(inputs, outputs, Objective(data, session.ranks), data.x, sizes):
        _train(session, data)
    return session.report(given.loss(session.architecture, session.current()), initial_loss)


def _checked_samples(session: Session, x: Any, y: Any) -> list[Tensor]:
    architecture = session.architecture
    x = with_columns("x", checked_array("x", x, session.like), architecture.in_features, None)
    y = checked_array("y", y, session.like)
    y = with_columns("y", y, architecture.out_features, x.shape[:-1])
    return [x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1])]


def _train(session: Session, data: Samples) -> None:
    optimizer, architecture = session.options.optimizer, session.architecture
    second_order = optimizer in ("auto", "lm")
    if second_order and dense_pays(session):
        return _through_coefficients(session, data)
    objective = Objective(data, session.ranks, session.dtype)
    if optimizer == "adam":
        return adam(session, objective)
    if optimizer == "auto":
        warm_up(session, objective)
    if second_order and (chosen := chosen_samples(session, objective.size)) is not None:
        x, y, negligible = data.x[chosen], data.y[chosen], _negligible(session)
        loss = match_samples(session, session.objective, x, y, data.scale, negligible)
        if len(chosen) == objective.size or loss <= negligible:
            return None
    if optimizer == "lm":
        matrix_free_newton(architecture, session.objective, session.step_scale, session.progress)
    else:
        quasi_newton(architecture, objective, session.step_scale, session.progress)


def _negligible(session: Session) -> float:
    return max(1e-22, torch.finfo(session.dtype).eps ** 2)


def _through_coefficients(session: Session, data: Samples) -> None:
    regression = Regression(data.x[None], None, data.y, session.architecture.degree, session.ranks)
    solutions = _least_squares(session, regression)
    if session.architecture.kind == "polynomial":
        session.progress.follow("lm", solutions, _REFINEMENTS + 1)
    else:
        best = final(next(solutions), solutions)
        match_coefficients(session, regression, best, data.scale, _negligible(session))


def _least_squares(session: Session, regression: Regression) -> Iterator[Iterate]:
    """Refining against the data wins back the digits that the normal equations lose."""
    dense, best = dense_form(session.architecture), torch.inf
    coefficients = regression.solve(regression.moments, _FIRST_DAMPING)
    for _ in range(_REFINEMENTS):
        loss, gradient = session.objective.loss_and_gradient(dense, coefficients.view(-1))
        if loss > best * (1 + 1e-9):
            return
        yield Iterate(coefficients.view(-1), loss)
        if loss > 0.99 * best or loss <= session.objective.goal:
            return
        moments = gradient.view_as(coefficients) * (dense.out_features / 2)
        coefficients, best = coefficients - regression.solve(moments), loss
