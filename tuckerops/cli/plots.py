"""A simulated run, beside what was measured or what is true."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tuckerops.symbolic.notation import printable

_MAX_PANELS = 12
_FEW_POINTS = 200
_GIVEN: dict[str, Any] = {"color": "0.68", "linewidth": 3, "markersize": 4}
_MODEL: dict[str, Any] = {"color": "C3", "linewidth": 1}
_LEGEND: dict[str, Any] = {"loc": "outside lower center", "ncols": 3, "frameon": False}


def run_figure(
    t: np.ndarray, run: np.ndarray, names: Sequence[str], measured: np.ndarray | None, time: str
) -> Figure:
    """One panel per state of run [T, states]; `measured` has that shape, with NaN for gaps."""
    count = min(len(names), _MAX_PANELS)
    figure = Figure(figsize=(10, 1.0 + 1.9 * count), layout="constrained")
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    given = np.full_like(run, np.nan) if measured is None else measured
    lines = [_draw(panels[j], t, given[:, j], run[:, j], names[j]) for j in range(count)]
    panels[-1].set_xlabel(printable(time), parse_math=False)
    if count < len(names):
        figure.suptitle(f"The first {count} of {len(names)} states")
    if measured is not None:
        figure.legend(lines[0], ["measured", "model"], **_LEGEND)
    return figure


def attractor_figure(
    t: np.ndarray, run: np.ndarray, names: Sequence[str], truth: np.ndarray, trained_until: float
) -> Figure:
    """Three states against time and against each other, and the run's distance from the truth."""
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=[1.8, 1])
    panels: Any = grid[0].subgridspec(4, 1).subplots(sharex=True)
    shades = [panel.axvspan(t[0], trained_until, color="0.93") for panel in panels]
    lines = [_draw(panels[j], t, truth[:, j], run[:, j], names[j]) for j in range(3)]
    panels[3].semilogy(t[1:], np.linalg.norm(run - truth, axis=1)[1:], color="C0", linewidth=1)
    panels[3].set(xlabel="t", ylabel="distance apart")
    panels[3].margins(x=0.01)
    figure.align_ylabels(panels)

    space: Any = figure.add_subplot(grid[1], projection="3d")
    space.plot(*truth.T, **_GIVEN | {"linewidth": 2})
    space.plot(*run.T, **_MODEL | {"linewidth": 0.6})
    space.set(xlabel=names[0], ylabel=names[1], zlabel=names[2])
    space.locator_params(nbins=4)
    space.set_box_aspect((1, 1, 1.1), zoom=0.9)
    figure.legend([shades[0], *lines[0]], ["training data", "true", "learned"], **_LEGEND)
    return figure


def _draw(panel: Axes, t: np.ndarray, given: np.ndarray, run: np.ndarray, name: str) -> list[Any]:
    panel.set_ylabel(printable(name), parse_math=False)
    panel.margins(x=0.01)
    style = "o" if len(t) <= _FEW_POINTS else "-"
    return panel.plot(t, given, style, **_GIVEN) + panel.plot(t, run, **_MODEL)
