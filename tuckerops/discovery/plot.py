"""The picture of fitted equations: the data, the free run, and their difference."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure

from tuckerops.symbolic.notation import printable

# From a start [S], times [T] and inputs [T, U] to the states [T, S], with NaN once a run fails.
Solver = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_CURVE_POINTS = 600


def plot_free_runs(
    solve: Solver,
    names: Sequence[str],
    title: str,
    times: Sequence[np.ndarray],
    values: Sequence[np.ndarray],
    inputs: Sequence[np.ndarray],
    starts: np.ndarray,
    start_times: np.ndarray,
) -> Figure:
    """A row of panels for each of `names`, which label the first columns of the data.

    Each of R trajectories has increasing times [T], values [T, columns] and inputs [T, U], where U
    may be 0. Its free run begins from `starts` [R, S] at `start_times` [R].
    """
    columns = len(names)
    figure = Figure(figsize=(11, 0.9 + 2.1 * columns), layout="constrained")
    axes = figure.subplots(columns, 2, sharex=True, squeeze=False, width_ratios=[3, 2])
    for index, (t, y) in enumerate(zip(times, values, strict=True)):
        curve, drive = _curve(start_times[index], t, inputs[index])
        states = solve(starts[index], curve, drive)
        fitted = states[np.searchsorted(curve, t)]
        dots = {"color": f"C{index % 10}", "markersize": 6 if len(t) < 200 else 2}
        dots["rasterized"] = len(t) > 5000
        for column, (left, right) in enumerate(axes):
            left.plot(t, y[:, column], ".", alpha=0.5, label="data", **dots)
            color = "black" if len(times) == 1 else dots["color"]
            left.plot(curve, states[:, column], color=color, linewidth=1, label="free run")
            right.plot(t, y[:, column] - fitted[:, column], ".", **dots)

    readings = np.vstack(values)[:, :columns]
    for (left, right), name, column in zip(axes, names, readings.T, strict=True):
        # A run that escapes must not flatten the data.
        low, high = np.nanmin(column), np.nanmax(column)
        span = (high - low) or 1.0
        left.set_ylim(*np.clip(left.get_ylim(), low - span / 2, high + span / 2))
        right.set_ylim(*np.clip(right.get_ylim(), -2 * span, 2 * span))
        left.set_ylabel(printable(name), parse_math=False, usetex=False)
        right.axhline(0, color="black", linewidth=0.5)
    axes[0, 0].legend(handles=axes[0, 0].lines[:2], loc="upper right")
    axes[0, 0].set_title(title)
    axes[0, 1].set_title("Data minus free run")
    for axis in axes[-1]:
        axis.set_xlabel("time")
        axis.locator_params(axis="x", nbins=5)
    return figure


def _curve(start: float, times: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times at which to draw a run, and the inputs there."""
    curve = np.union1d(times, [start])
    if not inputs.shape[1]:
        curve = np.union1d(curve, np.linspace(start, times[-1], _CURVE_POINTS))
    return curve, inputs[np.searchsorted(times, curve)]
