"""Which optimisers `fit_ode` runs, and in what order."""

import math
from functools import partial
from typing import Any

import torch

from tuckerops.ops.architecture import Architecture
from tuckerops.optim import Iterate
from tuckerops.series.nodes import Series
from tuckerops.training.adam import adam, warm_up
from tuckerops.training.dense import dense_form, dense_pays
from tuckerops.training.descent import matrix_free_newton, quasi_newton
from tuckerops.training.objective import Objective
from tuckerops.training.progress import Progress
from tuckerops.training.search import chosen_samples, match_coefficients
from tuckerops.training.session import Session
from tuckerops.training.shooting import Shooting
from tuckerops.training.slopes import correct_defects, weak_regression
from tuckerops.training.windows import Windowing

_FIRST_DAMPING = 1e-6
# Multiple shooting solves for at most this many unknowns, in steps of this many multiply-adds.
_MOST_UNKNOWNS, _LARGEST_STEP = 3000, 1e11
# A step of at most this many is quicker on the CPU than on a GPU.
_HOST_STEP = 2e8
# With noise it gains less on L-BFGS than where it can be exact, so "auto" spends less on it.
_LARGEST_NOISY_STEP = 1e10
# With more unknowns L-BFGS goes first, since it fits most clean data exactly, and sooner.
_FEW_UNKNOWNS = 150


def is_quicker_on_cpu(session: Session, series: Series) -> bool:
    """Whether a step of shooting is less work than its trips to a GPU and back."""
    work = series.values.size * _unknowns(session.architecture) ** 2
    shoots = session.options.optimizer in ("auto", "lm")
    # The ranks of a GPU job may have no way to add tensors on the CPU.
    return shoots and session.ranks.count == 1 and work <= _HOST_STEP


def train(session: Session, windowing: Windowing) -> Shooting | None:
    """Leaves the weights in the session. Returns the shooting that gave their function, if any."""
    optimizer, architecture = session.options.optimizer, session.architecture
    progress, step_scale = session.progress, session.step_scale
    shooting, second_order = Shooting(windowing, session.ranks), optimizer in ("auto", "lm")

    if optimizer == "adam":
        adam(session, windowing.objective(session.dtype))
        return None
    if second_order and dense_pays(session):
        if _through_coefficients(session, windowing, shooting):
            return shooting if shooting.fit else None
        if progress.spent:
            return None
        network = windowing.network(architecture, progress.weights, step_scale)
        if _affordable(session, windowing, architecture) and shooting.train(network, progress):
            return None if progress.spent else shooting
    elif second_order and (chosen := chosen_samples(session, session.objective.size)) is not None:

        def on_rates(_: Architecture, objective: Objective, *__: Any) -> None:
            correct_defects(session, windowing, objective, chosen)

        windowing.descend(on_rates, architecture, step_scale, progress, windowing.steps)
        if windowing.steps().loss(architecture, progress.weights) <= windowing.negligible:
            return None
    elif optimizer == "auto":
        warm_up(session, windowing.objective(session.dtype))

    descent = matrix_free_newton if optimizer == "lm" else quasi_newton
    dtype = torch.float64 if optimizer == "lm" else session.dtype
    windowing.descend(
        descent, architecture, step_scale, progress, partial(windowing.objective, dtype)
    )
    return None


def _through_coefficients(session: Session, windowing: Windowing, shooting: Shooting) -> bool:
    """Fits the dense polynomial, which has few false minima, and then the model to it.

    Returns whether the model holds those coefficients.
    """
    architecture, progress = session.architecture, session.progress
    regression, scale = weak_regression(session, windowing)
    dense = dense_form(architecture)
    weak = regression.solve(regression.moments, _FIRST_DAMPING).view(-1)
    found = progress if architecture == dense else Progress(weak)
    steps, affordable = session.objective, _affordable(session, windowing, dense)
    # The weak form's equations may overflow between two samples, and no motion cannot.
    found.weights = weak if steps.loss(dense, weak) < math.inf else 0 * weak
    exact = False
    quicker = session.options.optimizer == "auto" and windowing.horizon == 1
    if not affordable or (quicker and len(weak) > _FEW_UNKNOWNS):
        windowing.descend(quasi_newton, dense, regression.whitening(), found, windowing.objective)
        exact = windowing.steps().loss(dense, found.weights) <= windowing.negligible
    if affordable and not exact:
        starts = [
            windowing.network(dense, k * found.weights, torch.ones_like(weak)) for k in (1, 0)
        ]
        any(shooting.train(start, found) for start in starts)
    if found is progress:
        return True
    solution = Iterate(found.weights, windowing.steps().loss(dense, found.weights))
    negligible = max(windowing.negligible, 1e-9 * solution.loss)
    excess = match_coefficients(session, regression, solution, scale, negligible / 10)
    return excess <= 10 * negligible


def _unknowns(architecture: Architecture) -> int:
    return max(architecture.out_features * architecture.monomials, architecture.weight_count)


def _affordable(session: Session, windowing: Windowing, architecture: Architecture) -> bool:
    unknowns = _unknowns(architecture)
    thrifty = windowing.noisy and session.options.optimizer == "auto"
    largest = _LARGEST_NOISY_STEP if thrifty else _LARGEST_STEP
    return unknowns <= _MOST_UNKNOWNS and windowing.states.size * unknowns**2 <= largest
