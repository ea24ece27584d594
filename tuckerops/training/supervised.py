"""`fit`: training on samples of a function."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tuckerops import ops
from tuckerops.factorise.matching import newton_cost
from tuckerops.ops.losses import Samples
from tuckerops.optim import Iterate, final
from tuckerops.series.arrays import in_row_order
from tuckerops.training.adam import adam, warm_up
from tuckerops.training.checks import Callback, Options, checked_array, trainer, with_columns
from tuckerops.training.dense import MonomialRegression, dense_form, dense_pays
from tuckerops.training.descent import matrix_free_newton, quasi_newton
from tuckerops.training.objective import Objective
from tuckerops.training.report import FitReport
from tuckerops.training.search import chosen_samples, match_coefficients, match_samples
from tuckerops.training.session import Session
from tuckerops.training.units import Scale

# Keeps the coefficients small where the data do not determine them.
_FIRST_DAMPING = 1e-9
_REFINEMENTS = 8
# Standard outputs with less variance than this are constant but for rounding.
_CONSTANT = 1e-26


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
    alike. The model is never left worse than it came, and keeps its progress after Ctrl-C. If its
    dtype cannot hold the fit, it is left as it was, with a ValueError.

    Args:
        x: [..., in_features]. A tensor of the model's dtype and device, or an array.
        y: [..., out_features], likewise. Two pandas objects are matched by their index, and
            samples that a NumPy mask hides are left out.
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
    initial_loss = _user_loss(session, x, y)

    inputs = Scale.of(x, centred=session.centres_inputs)
    outputs = Scale.of(y, centred=session.centres_outputs)
    sizes = torch.ones_like(outputs.spread)
    data = Samples(inputs.standardised(x), outputs.standardised(y), sizes)
    objective = Objective(data, session.ranks)
    variance = objective.baseline if objective.baseline > _CONSTANT else 1.0
    with session.training(inputs, outputs, objective, data.x, sizes, variance):
        _train(session, data)
    return session.report(_user_loss(session, x, y), initial_loss)


def _user_loss(session: Session, x: Tensor, y: Tensor) -> float:
    """The model's mean squared error, summed in float64 so that the squares stay in range."""
    own, architecture = session.ranks.share(len(x)), session.architecture
    weights = architecture.unflatten(session.current().to(session.dtype))
    errors = ops.evaluate(architecture, weights, x[own].to(session.dtype)).double() - y[own]
    return float(session.ranks.sum(errors.square_().sum())) / y.numel()


def _checked_samples(session: Session, x: Any, y: Any) -> list[Tensor]:
    """x [N, in_features] and y [N, out_features]."""
    (x, x_mask), (y, y_mask) = _unmasked(x), _unmasked(_in_order_of(x, y))
    architecture = session.architecture
    x = with_columns("x", checked_array("x", x, session.like), architecture.in_features, None)
    y = checked_array("y", y, session.like)
    y = with_columns("y", y, architecture.out_features, x.shape[:-1])
    x, y = x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1])
    if x_mask is None and y_mask is None:
        return [x, y]
    x_mask, y_mask = (
        np.zeros((len(x), 1), bool) if mask is None else mask.reshape(len(x), -1)
        for mask in (x_mask, y_mask)
    )
    kept = ~(x_mask.any(axis=1) | y_mask.all(axis=1))
    if (partial := kept & y_mask.any(axis=1)).any():
        raise ValueError(
            f"y masks only some outputs of sample {partial.argmax()}; mask the whole sample, "
            "or fit a model to each output"
        )
    if not kept.any():
        raise ValueError("every sample is masked, in x or in y")
    rows = torch.from_numpy(kept).to(x.device)
    return [x[rows], y[rows]]


def _unmasked(value: Any) -> tuple[Any, np.ndarray | None]:
    """A masked array's cells, with 0 for the hidden ones, and its mask. Else the value and None."""
    return (value.filled(0), value.mask) if np.ma.is_masked(value) else (value, None)


def _in_order_of(x: Any, y: Any) -> Any:
    """Rows of two pandas objects that cannot be matched by their labels are refused."""
    y = in_row_order(y, x, "y", target=True)
    if hasattr(x, "iloc") and hasattr(y, "iloc") and not x.index.equals(y.index):
        raise ValueError(
            "x and y have different indexes, so their rows cannot be matched; "
            "pass y.to_numpy() to pair them by position"
        )
    return y


def _train(session: Session, data: Samples) -> None:
    optimizer, architecture = session.options.optimizer, session.architecture
    second_order = optimizer in ("auto", "lm")
    dense = second_order and dense_pays(session)
    if dense and (architecture.kind == "polynomial" or newton_cost(architecture) < math.inf):
        return _through_coefficients(session, data)
    # Matching the coefficients by L-BFGS stalls on correlated inputs, so it is the last resort.
    chosen = chosen_samples(session, session.objective.size) if second_order else None
    if dense and chosen is None:
        return _through_coefficients(session, data)
    objective = Objective(data, session.ranks, session.dtype)
    if optimizer == "adam":
        return adam(session, objective)
    if optimizer == "auto" and not dense:
        warm_up(session, objective)
    if chosen is not None:
        x, y, negligible = data.x[chosen], data.y[chosen], _negligible(session)
        loss = match_samples(session, session.objective, x, y, data.scale, negligible)
        if len(chosen) == objective.size or loss <= negligible:
            return None
    if optimizer == "lm":
        matrix_free_newton(architecture, session.objective, session.step_scale, session.progress)
    else:
        quasi_newton(architecture, objective, session.step_scale, session.progress)


def _negligible(session: Session) -> float:
    """A loss so small that the model's dtype could not show a smaller one."""
    return max(1e-22, torch.finfo(session.dtype).eps ** 2)


def _through_coefficients(session: Session, data: Samples) -> None:
    """Fits every monomial's coefficient by least squares, and then the model to those."""
    regression = MonomialRegression(
        data.x[None], None, data.y, session.architecture.degree, session.ranks
    )
    solutions = _least_squares(session, regression)
    if session.architecture.kind == "polynomial":
        session.progress.follow("lm", solutions, _REFINEMENTS + 1)
    else:
        best = final(next(solutions), solutions)
        match_coefficients(session, regression, best, data.scale, _negligible(session))


def _least_squares(session: Session, regression: MonomialRegression) -> Iterator[Iterate]:
    """The dense coefficients that fit best, and then more exact ones.

    The normal equations lose digits, which iterative refinement against the data wins back.
    """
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
