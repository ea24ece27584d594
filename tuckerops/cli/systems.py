"""Anything saved that `simulate` can run, behind one interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import tuckerops as tk
from tuckerops.discovery import Discovery
from tuckerops.nn import PolynomialModule
from tuckerops.series.arrays import filled
from tuckerops.storage.dynamics import Dynamics


class Run(NamedTuple):
    """Times [T], inputs [T, U] if any, what is known of the start, and any data [T, states]."""

    t: np.ndarray
    u: np.ndarray | None
    start: dict[str, float]
    measured: np.ndarray | None = None
    time_name: str = "t"


@dataclass(frozen=True)
class System:
    """`solve` takes a start [S], increasing times [T] and inputs [T, U], and gives [T, S]."""

    states: Sequence[str]
    inputs: Sequence[str]
    order: int
    solve: Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]
    fitted: Run | None = None
    time_unit: str | None = None


def load_system(path: Path) -> System:
    saved = tk.load(path)
    if isinstance(saved, Discovery):
        columns, fitted = (saved.state_names, saved.input_names), _first_run(saved)
        return System(*columns, saved.order, saved.simulate, fitted, saved.time_unit)
    if not isinstance(saved, tk.Polynomial | PolynomialModule):
        kind = type(saved).__name__
        use = "is for `tuckerops predict`" if kind.startswith("CSID") else "is no ODE"
        raise ValueError(f"{path} holds a {kind}, which {use}")
    record = getattr(saved, "dynamics", None)
    if record is None and saved.in_features != saved.out_features:
        raise ValueError(
            f"{path} maps {saved.in_features} variables to {saved.out_features} outputs, "
            "so it is not one rate for each state"
        )
    model: PolynomialModule
    if isinstance(saved, tk.Polynomial):
        model, names = tk.PolyNet.from_polynomial(saved), list(saved.names)
    else:
        model, names = saved.double(), [f"x{j}" for j in range(saved.in_features)]

    def solve(start: np.ndarray, t: np.ndarray, u: np.ndarray | None) -> np.ndarray:
        states = free_run(model, record, start, t, u)
        if np.isnan(states).any():
            reached = t[np.isfinite(states).all(axis=1)][-1]
            raise RuntimeError(f"the solution runs away, or is too stiff, after t = {reached:g}")
        return states

    if record is None:
        return System(names, [], 1, solve)
    start = dict(zip(record.states, record.start, strict=True))
    fitted = Run(record.t, record.u if record.inputs else None, start)
    return System(record.states, record.inputs, 1, solve, fitted, record.time_unit)


@torch.no_grad()
def free_run(
    model: PolynomialModule,
    record: Dynamics | None,
    start: np.ndarray,
    t: np.ndarray,
    u: np.ndarray | None,
) -> np.ndarray:
    """A float64 model's states [T, S], with NaN from where the run fails."""
    driven: dict[str, Any] = {}
    if record and record.inputs and u is not None:
        if empty := [n for n, x in zip(record.inputs, u.T, strict=True) if np.isnan(x).all()]:
            raise ValueError(f"the input {empty[0]!r} has no values")
        driven = {"u": torch.tensor(filled(t, u)), "interpolation": record.interpolation}
    size = record.scale.min() if record else np.abs(start).max() or 1.0
    states, _ = tk.odeint(
        model,
        torch.tensor(start),
        torch.tensor(t - t[0]),
        rtol=1e-9,
        atol=1e-12 * float(size),
        options={"max_num_steps": 2_000_000 + 100 * len(t)},
        return_status=True,
        **driven,
    )
    return states.numpy()


def _first_run(saved: Discovery) -> Run:
    t, u = saved.times[0], saved.inputs[0]
    if saved.start_times[0] < t[0]:
        t, u = np.r_[saved.start_times[0], t], np.vstack([u[:1], u])
    start = dict(zip(saved.state_names, saved.starts[0], strict=True))
    return Run(t, u if saved.input_names else None, start)
