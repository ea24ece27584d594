"""Integrates polynomial equations in the user's units."""

import numpy as np
import torch

from tuckerops import ops
from tuckerops.ops.architecture import Architecture
from tuckerops.series.arrays import filled
from tuckerops.series.inputs import Interpolation, interpolated
from tuckerops.symbolic import Polynomial


def free_run(
    system: Polynomial,
    scale: np.ndarray,
    interpolation: Interpolation,
    start: np.ndarray,
    times: np.ndarray,
    inputs: np.ndarray,
) -> np.ndarray:
    """The states [T, S] from start [S] under inputs [T, U]; NaN from where the run fails.

    `system` gives the states' rates from the states and the inputs. `scale` [S] is each state's
    typical size.
    """
    if len(times) == 1:
        return start[None].copy()
    # In units of the data, one absolute tolerance suits every state.
    system = system.transformed(np.r_[scale, np.ones(inputs.shape[1])], 0.0, 1 / scale)
    degree = max(system.degree, 1)
    t, segments = torch.from_numpy(times - times[0]), None
    if inputs.shape[1]:
        cubics = interpolated(times, filled(times, inputs), interpolation)
        segments = torch.from_numpy(cubics)[:, None]
    states, _, _ = ops.adaptive_solve(
        Architecture.polynomial(system.in_features, len(scale), degree),
        [torch.from_numpy(system.dense(degree))],
        torch.from_numpy(start / scale)[None],
        t,
        inputs=segments,
        rtol=1e-10,
        atol=1e-14,
        max_steps=2_000_000 + 100 * len(times),
    )
    return states[:, 0].numpy() * scale
