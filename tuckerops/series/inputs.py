"""How measured inputs run between their samples."""

import numpy as np
import torch

from tuckerops.ode.inputs import check_interpolation, interpolate_inputs, moves_in_steps
from tuckerops.series.measurements import Measurements

# One name for all inputs, or one each.
Interpolation = str | list[str]

# The flat links on each side of a switch.
_STEADY = 3


def chosen_interpolation(data: Measurements, asked: str | None) -> Interpolation:
    """By default a cubic, but a spline would ring around an input that moves in steps."""
    check_interpolation(asked, len(data.input_names))
    if asked is not None or not data.input_names:
        return asked or "cubic"
    lengths, stepped = np.bincount(data.trajectory), torch.tensor(False, device="cpu")
    for length in np.unique(lengths):
        rows = np.arange(length)[:, None] + data.first[lengths == length]
        batch = map(torch.from_numpy, (data.times[rows], data.inputs[rows]))
        stepped = stepped | moves_in_steps(*batch).any(dim=0)
    each = ["hold" if steps else "cubic" for steps in stepped]
    return each if len(set(each)) > 1 else each[0]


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
