"""`fit_ode`: training a model as the right-hand side of an ODE."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from tuckerops.ops.architecture import Architecture, checked_size
from tuckerops.ops.losses import Windows
from tuckerops.optim import Iterate
from tuckerops.training.adam import adam, warm_up
from tuckerops.training.checks import Callback, Options, trainer
from tuckerops.training.dense import dense_form, dense_pays
from tuckerops.training.descent import matrix_free_newton, quasi_newton
from tuckerops.training.objective import Objective
from tuckerops.training.progress import Progress
from tuckerops.training.report import FitReport
from tuckerops.training.search import chosen_samples, match_coefficients
from tuckerops.training.session import Session
from tuckerops.training.slopes import correct_defects, integral_regression
from tuckerops.training.stages import Schedule, Stage
from tuckerops.training.survey import surveyed, without_gaps
from tuckerops.training.trajectories import checked_trajectories
from tuckerops.training.units import Scale

_MOST_SETTING = 1 << 20
_FIRST_DAMPING = 1e-6
_FEW_UNKNOWNS, _MOST_UNKNOWNS = 150, 1500
_LARGEST_NEWTON_STEP = 2e10


@trainer
def fit_ode(
    model: nn.Module,
    t: Any,
    y: Any,
    *,
    optimizer: str = "auto",
    steps: int | None = None,
    lr: float | None = None,
    substeps: int | Literal["auto"] = "auto",
    horizon: int | Literal["auto"] = "auto",
    u: Any = None,
    interpolation: str | None = None,
    method: str = "classical_rk4",
    batch_size: int | None = None,
    seed: int = 0,
    callback: Callback | None = None,
    distributed: bool = True,
) -> FitReport:
    """Trains a model in place, so that solutions of `y' = model(y, u)` follow the data.

    Args:
        t: [T], increasing and evenly spaced or not; or a list, with one for each trajectory.
        y: [T, S]; [T, B, S] for B trajectories on the same times; or a list of trajectories.
        substeps: Runge-Kutta steps from one sample to the next. "auto" takes enough that their
            error does not show in the equations.
        horizon: the samples predicted from one start. "auto" takes 1 for clean data, and more
            for noisy data.
        u: inputs [T, U] at the times t, batched or listed like y. The model then takes S + U
            features: the states, then the inputs.
        interpolation: how u runs between samples: "cubic", "linear" or "hold". By default, as
            in `odeint`.
        method: the Runge-Kutta method, as in `ops.runge_kutta`.
        batch_size: the windows in each of Adam's steps.

    The other arguments are those of `fit`.
    """
    session = Session(model, Options(optimizer, steps, lr, batch_size, seed, callback, distributed))
    settings = _setting("horizon", horizon), _setting("substeps", substeps)
    given = checked_trajectories(session, t, y, u, interpolation)

    inputs, states = Scale.of(given.x, centred=session.centres_inputs), given.y.shape[1]
    survey = surveyed(given, inputs.standardised(given.x)[:, :states])
    given = without_gaps(given, survey.time_unit)
    standard = given.standardised(inputs, survey.time_unit)
    rates = inputs.spread[:states] / survey.time_unit
    outputs = Scale(torch.zeros_like(rates), rates)
    schedule = Schedule(standard, survey, *settings, method, session.ranks, session.dtype)
    objective = schedule.objective(schedule.first)
    with session.training(inputs, outputs, objective, standard.x, survey.rates):
        stage, session.objective = _train(session, schedule)

    windows = given.windows(
        given.window_index(1, 1), torch.ones_like(rates), stage.substeps, method
    )
    one_step = Objective(windows, session.ranks, session.dtype)
    losses = [one_step.loss(session.architecture, w) for w in (session.current(), session.original)]
    return session.report(*losses, substeps=stage.substeps, horizon=stage.horizon)


def _setting(name: str, value: int | str) -> int | None:
    if isinstance(value, str):
        if value != "auto":
            raise ValueError(f"{name} must be a positive integer or 'auto', got {value!r}")
        return None
    return checked_size(name, value, _MOST_SETTING)


def _train(session: Session, schedule: Schedule) -> tuple[Stage, Objective]:
    optimizer, stage = session.options.optimizer, schedule.single_stage()
    if optimizer in ("auto", "lm") and dense_pays(session):
        return _through_coefficients(session, schedule)
    if optimizer == "adam":
        adam(session, schedule.objective(stage, session.dtype))
        return stage, schedule.objective(stage)
    chosen = None if optimizer == "lbfgs" else chosen_samples(session, session.objective.size)
    if chosen is not None:
        reached, objective = _through_rates(session, schedule, chosen)
        stage = replace(stage, substeps=reached.substeps)
        if objective.loss(session.architecture, session.progress.weights) <= schedule.negligible:
            return stage, schedule.objective(stage)
    elif optimizer == "auto":
        warm_up(session, schedule.objective(stage, session.dtype))
    return _descend(session, schedule, stage)


def _through_rates(session: Session, schedule: Schedule, chosen: Tensor) -> tuple[Stage, Objective]:
    """Searches for the weights on some of the shortest windows."""

    def descent(_: Architecture, objective: Objective, *__: Any) -> None:
        correct_defects(session, objective, chosen, schedule.scale, schedule.negligible)

    given = session.architecture, session.step_scale, session.progress
    return schedule.descend(descent, *given, schedule.first, torch.float64)


def _descend(session: Session, schedule: Schedule, stage: Stage) -> tuple[Stage, Objective]:
    newton = session.options.optimizer == "lm"
    descent, dtype = (
        (matrix_free_newton, torch.float64) if newton else (quasi_newton, session.dtype)
    )
    stage, _ = schedule.descend(
        descent, session.architecture, session.step_scale, session.progress, stage, dtype
    )
    return stage, schedule.objective(stage)


def _through_coefficients(session: Session, schedule: Schedule) -> tuple[Stage, Objective]:
    """Fits the dense polynomial, which has few false minima, and then the model to it."""
    architecture, progress = session.architecture, session.progress
    assert isinstance(session.objective.data, Windows)
    regression, duration = integral_regression(session, session.objective.data)
    dense, scale = dense_form(architecture), schedule.scale * duration
    start = regression.solve(regression.moments, _FIRST_DAMPING).view(-1)
    stage = schedule.stable_start(dense, start)
    if stage is None:
        start, stage = torch.zeros_like(start), schedule.first
    found = progress if architecture == dense else Progress(start)
    found.weights = start
    if _shooting_pays(session, schedule, dense):
        stage, objective = schedule.shoot(dense, torch.ones_like(start), found, stage)
    else:
        stage = replace(stage, horizon=schedule.single_stage().horizon)
        stage, objective = schedule.descend(
            quasi_newton, dense, regression.whitening(), found, stage, torch.float64
        )
    if found is progress:
        return stage, objective

    solution = Iterate(found.weights, objective.loss(dense, found.weights))
    negligible = max(schedule.negligible, 1e-9 * solution.loss)
    excess = match_coefficients(session, regression, solution, scale, negligible)
    # The regression measures single steps well, but not how errors grow along a window.
    if excess <= max(10 * negligible, 0.1 * solution.loss * (stage.horizon == 1)) or progress.spent:
        return stage, objective
    # The model cannot hold those coefficients, so the data must say what it should give up.
    stage = schedule.resumed(architecture, progress.weights, stage, solution.loss)
    if _shooting_pays(session, schedule, architecture):
        return schedule.shoot(architecture, session.step_scale, progress, stage)
    return _descend(session, schedule, replace(stage, horizon=schedule.single_stage().horizon))


def _shooting_pays(session: Session, schedule: Schedule, architecture: Architecture) -> bool:
    """Whether Gauss-Newton beats L-BFGS: with few unknowns, or when it is needed for noise."""
    coefficients = architecture.out_features * architecture.monomials
    unknowns = max(coefficients, architecture.weight_count)
    cost = 2.0 * schedule.trajectories.y.numel() * coefficients**2
    needed = schedule.single_stage().horizon > 1 or session.options.optimizer == "lm"
    affordable = unknowns <= _MOST_UNKNOWNS and cost <= _LARGEST_NEWTON_STEP
    if architecture.kind != "polynomial":
        return affordable
    return unknowns <= _FEW_UNKNOWNS or (needed and affordable)
