"""`fit_ode`: training a model as the right-hand side of an ODE."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from tuckerops import ops
from tuckerops.estimation.fitting import Estimate
from tuckerops.estimation.ranks import Ranks
from tuckerops.estimation.validation import Trials, as_trained
from tuckerops.estimation.verdict import judge
from tuckerops.ops.architecture import checked_size
from tuckerops.ops.methods import method_index
from tuckerops.series.inputs import chosen_interpolation
from tuckerops.series.measurements import Measurements, read_measurements
from tuckerops.series.nodes import Series, build_series
from tuckerops.symbolic.notation import text_name
from tuckerops.training.checks import LARGEST, Callback, Options, trainer
from tuckerops.training.dense import dense_form
from tuckerops.training.objective import Objective
from tuckerops.training.report import FitReport
from tuckerops.training.session import Session
from tuckerops.training.strategy import is_quicker_on_cpu, train
from tuckerops.training.units import Scale, converted
from tuckerops.training.windows import Windowing

_MOST_SETTING = 1 << 20
# A model that was not fitted by shooting is judged on this many links, and more if it is large.
_JUDGED_LINKS = 2000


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
    weights: Any = None,
    t0: Any = None,
    y0: Any = None,
    method: str = "classical_rk4",
    batch_size: int | None = None,
    seed: int = 0,
    callback: Callback | None = None,
    distributed: bool = True,
) -> FitReport:
    """Trains a model in place, so that solutions of `y' = model(y, u)` follow the data.

    `t`, `y`, `u`, `interpolation`, `weights`, `t0` and `y0` are as in `discover`. With inputs, the
    model takes the states and then the inputs.

    Args:
        substeps: Runge-Kutta steps from one sample to the next. "auto" takes enough that their
            error does not show in the equations.
        horizon: the samples predicted from one start. "auto" takes 1 for clean data, and more
            for noisy data.
        method: the Runge-Kutta method, as in `ops.runge_kutta`.
        batch_size: the windows in each of Adam's steps.

    The other arguments are those of `fit`.
    """
    session = Session(model, Options(optimizer, steps, lr, batch_size, seed, callback, distributed))
    settings = _setting("horizon", horizon), _setting("substeps", substeps)
    method_index(method)
    data = read_measurements(t, y, u, weights=weights, t0=t0, y0=y0)
    _check_columns(session, data)
    data = _pooled(session.ranks, data)
    # Trial weights overflow as a matter of course; they then score as infinite.
    with np.errstate(all="ignore"):
        between = chosen_interpolation(data, interpolation)
        series = build_series(data, between, centred=session.centres_inputs)
        if is_quicker_on_cpu(session, series):
            session.work_on_cpu()
        windowing = Windowing(session, series, *settings, method)
        tensor, sizes = windowing.tensor, series.scale[: series.states]
        inputs = Scale(tensor(series.centre), tensor(series.scale))
        outputs = Scale(tensor(0 * sizes), tensor(sizes / series.time_scale / windowing.time_unit))
        x = np.hstack([windowing.states[series.left], series.inputs[..., 0]])
        with session.training(
            inputs, outputs, windowing.steps(), tensor(x), tensor(windowing.rates)
        ):
            shooting = train(session, windowing)
            session.objective = shooting.objective() if shooting else windowing.objective()
        if session.progress.status == "diverged":
            shooting = None  # The model kept its old weights.
        result = converted(session.architecture, session.current(), inputs, outputs)
        judged, fit = (
            (shooting.series, shooting.fit) if shooting else _as_trained(session, windowing, result)
        )
        assert fit is not None
        judgement = judge(judged, fit, Trials(judged, fit))
    one_step = Objective(windowing.cut(1, series.values, sizes), session.ranks)
    return session.report(
        one_step.loss(session.architecture, result),
        one_step.loss(session.architecture, session.given),
        substeps=windowing.substeps,
        horizon=(shooting or windowing).horizon,
        holdout_error=judgement.errors,
        verdict=judgement.verdict,
        notes=judgement.reasons([text_name(name) for name in data.names]),
        starts=series.starts(fit.path if shooting else windowing.states),
        interpolation=between if data.input_names else None,
    )


def _as_trained(session: Session, windowing: Windowing, flat: Tensor) -> tuple[Series, Estimate]:
    architecture, dense = session.architecture, dense_form(session.architecture)
    if architecture.out_features * architecture.monomials < architecture.weight_count:
        # Its function has no more freedom than its coefficients.
        architecture, flat = (
            dense,
            ops.coefficients(architecture, architecture.unflatten(flat)).view(-1),
        )
    links = max(_JUDGED_LINKS, 10 * len(flat) // architecture.out_features)
    series = replace(windowing.series, smooth=windowing.states).sample(links)
    network = windowing.network(architecture, flat, torch.ones_like(flat))
    return series, as_trained(series, network, series.smooth, windowing.substeps)


def _pooled(ranks: Ranks, data: Measurements) -> Measurements:
    fields = ("times", "values", "weights", "inputs", "start_times", "starts")
    arrays = [np.bincount(data.trajectory), *(getattr(data, name) for name in fields)]
    lengths, *pooled = (each.numpy() for each in ranks.pooled([*map(torch.from_numpy, arrays)]))
    trajectory = np.repeat(np.arange(len(lengths)), lengths)
    changes: dict[str, Any] = dict(zip(fields, pooled, strict=True))
    return replace(data, trajectory=trajectory, **changes)


def _setting(name: str, value: int | str) -> int | None:
    if isinstance(value, str):
        if value != "auto":
            raise ValueError(f"{name} must be a positive integer or 'auto', got {value!r}")
        return None
    return checked_size(name, value, _MOST_SETTING)


def _check_columns(session: Session, data: Measurements) -> None:
    features, outputs = session.architecture.in_features, session.architecture.out_features
    states, inputs = len(data.names), len(data.input_names)
    if (features, outputs) != (states + inputs, states):
        raise ValueError(
            f"model maps {features} features to {outputs}, but y has {states} columns and u "
            f"{f'has {inputs}' if inputs else 'is not given'}: it must map the states, then the "
            "columns of u, to the states' rates"
        )
    if max(np.nanmax(np.abs(each), initial=0) for each in (data.values, data.inputs)) > LARGEST:
        raise ValueError(f"y or u has values beyond {LARGEST:g}, whose squares overflow")
    if not (read := data.weights.any(axis=0)).all():
        raise ValueError(f"y has no value in column {data.names[read.argmin()]!r}")
