"""How measured inputs run between their samples."""

import numpy as np
import torch

from tuckerops.ode.inputs import INTERPOLATIONS, input_segments
from tuckerops.series.measurements import Measurements

# One name for all inputs, or one each.
Interpolation = str | list[str]

# A change of this share of an input's range is a jump, and no mere step of a coarse recorder.
_JUMP = 0.1
# The flat links on each side of a switch.
_STEADY = 3


def chosen_interpolation(data: Measurements, asked: str | None) -> Interpolation:
    """By default a cubic, but a spline would ring around an input that moves in steps."""
    if asked is not None:
        if asked not in INTERPOLATIONS:
            raise ValueError(f"interpolation must be one of {INTERPOLATIONS}, got {asked!r}")
        return asked
    if not data.input_names:
        return "cubic"
    changes = np.abs(np.diff(data.inputs, axis=0))[np.diff(data.trajectory) == 0]
    jumps = (changes * (changes > _JUMP * np.ptp(data.inputs, axis=0))).sum(axis=0)
    # Even a random binary sequence stays put about half of the time.
    stepped = (jumps > changes.sum(axis=0) / 2) & ((changes == 0).mean(axis=0) > 0.4)
    each = ["hold" if steps else "cubic" for steps in stepped]
    return each if len(set(each)) > 1 else each[0]


def interpolated(times: np.ndarray, cells: np.ndarray, interpolation: Interpolation) -> np.ndarray:
    """[T - 1, C, 4]: a cubic from each row of cells [T, C] to the next.

    A repeated time starts a new curve.
    """
    cubics = np.empty((len(times) - 1, cells.shape[1], 4))
    kinds = np.broadcast_to(interpolation, cells.shape[1])
    for kind in set(kinds):
        samples = torch.from_numpy(cells[:, kinds == kind])
        segments = input_segments(torch.from_numpy(times), samples, str(kind))
        cubics[:, kinds == kind] = segments.reshape(len(cubics), samples.shape[1], 4).numpy()
    return cubics


def switches(inputs: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """[N]: whether some input steps, from one steady level to another, before the next sample."""
    inside = (np.diff(trajectory, append=-1) == 0)[:, None]
    moves = (np.diff(inputs, axis=0, append=inputs[-1:]) != 0) | ~inside
    padded = np.pad(moves, ((_STEADY, _STEADY), (0, 0)), constant_values=True)
    around = np.lib.stride_tricks.sliding_window_view(padded, 2 * _STEADY + 1, axis=0).sum(axis=-1)
    return (moves & inside & (around == 1)).any(axis=1)
