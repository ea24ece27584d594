"""How measured inputs run between their samples."""

import numpy as np
import torch

from tuckerops.ode.inputs import check_interpolation, interpolate_inputs, moves_in_steps
from tuckerops.series.measurements import Measurements

# One name for all inputs, or one each. None leaves each trajectory to `odeint`'s default.
Interpolation = str | list[str] | None

# The flat links on each side of a switch.
_STEADY = 3
# An input that stays put on under one link in this many is plainly not a sequence of steps.
_RESTLESS = 10


def chosen_interpolation(data: Measurements, asked: str | None) -> Interpolation:
    """By default a cubic, but a spline would ring around an input that moves in steps.

    An input that steps in one trajectory is held in all, since a short one may not show its steps.
    But where it is plainly smooth in another, as in a sweep beside a step test, each has its own.
    """
    check_interpolation(asked, len(data.input_names))
    if asked is not None or not data.input_names:
        return asked or "cubic"
    stepped = _stepped(data.times, data.inputs, data.trajectory)
    flat = np.array([(np.diff(run, axis=0) == 0).sum(axis=0) for run in data.split(data.inputs)])
    smooth = _RESTLESS * np.maximum(flat, 1) < np.bincount(data.trajectory)[:, None]
    if (stepped.any(axis=0) & smooth.any(axis=0)).any():
        return None
    each = ["hold" if steps else "cubic" for steps in map(np.any, stepped.T)]
    return each if len(set(each)) > 1 else each[0]


def _stepped(times: np.ndarray, inputs: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """[trajectories, U]: whether each input moves in steps."""
    lengths = np.bincount(trajectory)
    first, stepped = lengths.cumsum() - lengths, np.empty((len(lengths), inputs.shape[1]), bool)
    for length in np.unique(lengths):
        rows = np.arange(length)[:, None] + first[lengths == length]
        batch = map(torch.from_numpy, (times[rows], inputs[rows]))
        stepped[lengths == length] = moves_in_steps(*batch).numpy()
    return stepped


def input_cubics(
    times: np.ndarray, inputs: np.ndarray, trajectory: np.ndarray, interpolation: Interpolation
) -> np.ndarray:
    """`interpolated` for trajectories that stand end to end."""
    if interpolation is not None:
        return interpolated(times, inputs, interpolation)
    held = _stepped(times, inputs, trajectory)[trajectory[:-1], :, None]
    return np.where(held, interpolated(times, inputs, "hold"), interpolated(times, inputs, "cubic"))


def interpolated(times: np.ndarray, cells: np.ndarray, interpolation: Interpolation) -> np.ndarray:
    """[T - 1, C, 4]: a cubic from each row of cells [T, C] to the next.

    A repeated time starts a new curve.
    """
    if not cells.size:
        return np.empty((len(times) - 1, 0, 4))
    t, samples = torch.from_numpy(times.copy()), torch.from_numpy(cells.copy())
    return interpolate_inputs(t, samples, interpolation)[:, 0].numpy()


def switches(inputs: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """[N]: whether some input steps, from one steady level to another, before the next sample."""
    inside = (np.diff(trajectory, append=-1) == 0)[:, None]
    moves = (np.diff(inputs, axis=0, append=inputs[-1:]) != 0) | ~inside
    padded = np.pad(moves, ((_STEADY, _STEADY), (0, 0)), constant_values=True)
    around = np.lib.stride_tricks.sliding_window_view(padded, 2 * _STEADY + 1, axis=0).sum(axis=-1)
    return (moves & inside & (around == 1)).any(axis=1)
