"""How far a model misses the next node on every link, and the derivatives of that miss."""

from dataclasses import dataclass

import numpy as np
import torch

from tuckerops.estimation.field import Field, Runs
from tuckerops.series.nodes import Series

MAX_SUBSTEPS = 128
# Integration error allowed on one link, as a share of the noise.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Defects:
    misses: np.ndarray  # [L, S]: the state carried across a link, less the next node's
    by_start: np.ndarray  # [L, S, S]
    by_unknown: np.ndarray  # [unknowns, L * S]

    @property
    def finite(self) -> bool:
        parts = self.misses, self.by_start, self.by_unknown
        return all(np.abs(part).max(initial=0) < 1e100 for part in parts)


def shooting_defects(
    series: Series, model: Field, path: np.ndarray, substeps: np.ndarray
) -> Defects:
    """Multiple shooting from every node of path [N, S], in substeps [L] Runge-Kutta steps."""
    links, states = series.middle.shape
    ends, by_start = np.empty((links, states)), np.empty((links, states, states))
    by_unknown = np.empty((len(model.unknowns), links, states))
    for count in np.unique(substeps):
        group = np.flatnonzero(substeps == count)
        y, dy_dy0, dy_dunknowns = model.sensitivities(
            _runs(series, path, group[:, None]), int(count)
        )
        ends[group], by_start[group] = y.numpy(), dy_dy0.numpy()
        by_unknown[:, group] = dy_dunknowns.numpy().transpose(2, 0, 1)
    return Defects(ends - path[series.left + 1], by_start, by_unknown.reshape(-1, links * states))


def choose_substeps(
    series: Series, model: Field, path: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """[L]: on each link, the fewest steps that doubling would change by far less than the noise."""
    substeps = np.ones(len(series.left), dtype=int)
    # Off the path, so that a decay that is over still counts as fast.
    path = path + noise * np.sqrt(series.spread)
    pending, count = np.arange(len(substeps)), 1
    coarse = free_runs(series, model, path, pending[:, None], count)[0]
    while len(pending) and count < MAX_SUBSTEPS:
        count *= 2
        fine = free_runs(series, model, path, pending[:, None], count)[0]
        allowed = _TOLERANCE * noise * np.sqrt(series.spread[series.left[pending] + 1])
        rough = ~(np.abs(fine - coarse) < np.maximum(allowed, 1e-13)).all(axis=1)
        pending, coarse = pending[rough], fine[rough]
        substeps[pending] = count
    return substeps


def free_runs(
    series: Series, model: Field, path: np.ndarray, windows: np.ndarray, substeps: int
) -> np.ndarray:
    """The states [H, B, S] after each link of windows [B, H], which -1 pads."""
    return model.solve(_runs(series, path, windows), substeps)[1:].numpy()


def _runs(series: Series, path: np.ndarray, windows: np.ndarray) -> Runs:
    times = np.zeros((len(windows), windows.shape[1] + 1))
    np.cumsum(series.steps[windows] * (windows >= 0), axis=1, out=times[:, 1:])
    inputs = torch.from_numpy(series.inputs[windows.T]) if series.inputs.shape[1] else None
    starts = torch.from_numpy(path[series.left[windows[:, 0]]])
    return Runs(starts, torch.from_numpy(times.T), inputs)
