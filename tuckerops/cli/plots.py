"""A simulated run, beside what was measured."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from tuckerops.polynomial.notation import printable

_MAX_PANELS = 12
_FEW_POINTS = 200


def run_figure(
    t: np.ndarray,
    run: np.ndarray,
    names: Sequence[str],
    measured: np.ndarray | None = None,
    *,
    title: str = "",
    time_name: str = "t",
    trained_until: float | None = None,
) -> Figure:
    """One panel per state of run [T, states]; `measured` has that shape, with NaN for gaps."""
    count = min(len(names), _MAX_PANELS)
    figure = Figure(figsize=(10, 1.0 + 1.9 * count), layout="constrained")
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    reference = "measured" if trained_until is None else "true"
    for state, panel in enumerate(panels):
        if trained_until is not None:
            panel.axvspan(t[0], trained_until, color="0.93", label="training data")
        if measured is not None and np.isfinite(measured[:, state]).any():
            style = "o" if len(t) <= _FEW_POINTS else "-"
            panel.plot(t, measured[:, state], style, color="0.6", lw=3, ms=4, label=reference)
        panel.plot(t, run[:, state], color="C3", lw=1, label="model")
        panel.set_ylabel(printable(names[state]), parse_math=False)
        panel.margins(x=0.01)
    panels[-1].set_xlabel(printable(time_name), parse_math=False)
    if count < len(names):
        title = f"The first {count} of {len(names)} states"
    if title:
        figure.suptitle(title)
    if measured is not None:
        entries = max(
            (panel.get_legend_handles_labels() for panel in panels), key=lambda e: len(e[0])
        )
        figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    return figure
