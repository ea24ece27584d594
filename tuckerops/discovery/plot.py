"""The picture of a result: data, free run and residuals."""

import numpy as np
from matplotlib.figure import Figure

from tuckerops.discovery.result import Discovery
from tuckerops.discovery.simulation import free_run
from tuckerops.symbolic.notation import printable

_CURVE_POINTS = 600


def _runs(result: Discovery, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A trajectory's free run: times and states for its curve, and the states at the readings."""
    times, inputs = result.times[index], result.inputs[index]
    start = result.start_times[index]
    curve = np.union1d(times, [start])
    if inputs.shape[1]:
        inputs = inputs[np.searchsorted(times, curve)]
    else:
        curve = np.union1d(curve, np.linspace(start, times[-1], _CURVE_POINTS))
        inputs = np.empty((len(curve), 0))
    states = free_run(result, result.starts[index], curve, inputs)
    return curve, states, states[np.searchsorted(curve, times)]


def plot_discovery(result: Discovery) -> Figure:
    columns = len(result.names)
    figure = Figure(figsize=(11, 0.9 + 2.1 * columns), layout="constrained")
    axes = figure.subplots(columns, 2, sharex=True, squeeze=False, width_ratios=[3, 2])
    for index, (times, values) in enumerate(zip(result.times, result.values, strict=True)):
        curve, states, fitted = _runs(result, index)
        dots = {"color": f"C{index % 10}", "markersize": 6 if len(times) < 200 else 2}
        dots["rasterized"] = len(times) > 5000
        for column, (left, right) in enumerate(axes):
            left.plot(times, values[:, column], ".", alpha=0.5, label="data", **dots)
            color = "black" if len(result.times) == 1 else dots["color"]
            left.plot(curve, states[:, column], color=color, linewidth=1, label="free run")
            right.plot(times, values[:, column] - fitted[:, column], ".", **dots)

    readings = np.vstack(result.values)
    for (left, right), name, column in zip(axes, result.names, readings.T, strict=True):
        # A run that escapes must not flatten the data.
        low, high = np.nanmin(column), np.nanmax(column)
        span = (high - low) or 1.0
        left.set_ylim(*np.clip(left.get_ylim(), low - span / 2, high + span / 2))
        right.set_ylim(*np.clip(right.get_ylim(), -2 * span, 2 * span))
        left.set_ylabel(printable(name), parse_math=False, usetex=False)
        right.axhline(0, color="black", linewidth=0.5)
    axes[0, 0].legend(handles=axes[0, 0].lines[:2], loc="upper right")
    axes[0, 0].set_title(f"Verdict: {result.verdict}")
    axes[0, 1].set_title("Data less free run")
    for axis in axes[-1]:
        axis.set_xlabel("time")
        axis.locator_params(axis="x", nbins=5)
    return figure
