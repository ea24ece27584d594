"""How measured inputs run between their samples."""

import numpy as np
import torch

from tuckerops.discovery.measurements import Measurements
from tuckerops.ode.inputs import INTERPOLATIONS, input_segments

# One name for all inputs, or one each.
Interpolation = str | list[str]

# A change of this share of an input's range is a jump, and no mere step of a coarse recorder.
_JUMP = 0.1
# The flat links on each side of a switch.
_CALM = 3


def chosen_interpolation(data: Measurements, asked: str | None) -> Interpolation:
    """By default a cubic, but a spline would ring around an input that moves in steps."""
    if asked is not None:
        if asked not in INTERPOLATIONS:
            raise ValueError(f"interpolation must be one of {INTERPOLATIONS}, got {asked!r}")
        return asked
    if not data.input_names:
        return "cubic"
    changes = np.abs(np.vstack([np.diff(run.inputs, axis=0) for run in data.trajectories]))
    span = np.ptp(np.vstack([run.inputs for run in data.trajectories]), axis=0)
    jumps = (changes * (changes > _JUMP * span)).sum(axis=0)
    # Even a random binary sequence stays put about half of the time.
    stepped = (jumps > changes.sum(axis=0) / 2) & ((changes == 0).mean(axis=0) > 0.4)
    each = ["hold" if steps else "cubic" for steps in stepped]
    return each if len(set(each)) > 1 else each[0]


def input_cubics(times: np.ndarray, inputs: np.ndarray, interpolation: Interpolation) -> np.ndarray:
    """[T - 1, U, 4]: the cubics on each link for inputs [T, U]."""
    cubics = np.empty((len(times) - 1, inputs.shape[1], 4))
    for j, kind in enumerate(np.broadcast_to(interpolation, inputs.shape[1])):
        samples = torch.from_numpy(inputs[:, [j]])
        cubics[:, j] = input_segments(torch.from_numpy(times), samples, str(kind))[0, :, 0].numpy()
    return cubics


def switches(inputs: np.ndarray) -> np.ndarray:
    """[T]: whether some input steps, from one steady level to another, before the next sample."""
    moves = np.diff(inputs, axis=0, append=inputs[-1:]) != 0
    padded = np.pad(moves, ((_CALM, _CALM), (0, 0)), constant_values=True)
    around = np.lib.stride_tricks.sliding_window_view(padded, 2 * _CALM + 1, axis=0).sum(axis=-1)
    return (moves & (around == 1)).any(axis=1)
