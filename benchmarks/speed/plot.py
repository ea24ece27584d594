"""One picture of a run: the ratio to the best peer in every job, and time against batch."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.speed.bench import OURS, Row
from benchmarks.speed.cases import Case
from benchmarks.speed.report import TITLES

INCHES_PER_LINE = 0.24


def draw(title: str, rows: Sequence[Row], path: Path) -> None:
    """Draws nothing if the rows hold neither a peer nor a batch sweep."""
    panels = {
        section: own
        for section in TITLES
        if (own := [r for r in rows if r.section == section and (r.ratio or section == "scaling")])
    }
    if not panels:
        path.unlink(missing_ok=True)
        return
    lines = [10 if s == "scaling" else len({r.case for r in own}) for s, own in panels.items()]
    height = INCHES_PER_LINE * sum(lines) + 0.8 * len(panels) + 0.5
    figure = Figure(figsize=(9, height), layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=lines)
    ratios = [row.ratio for row in rows if row.ratio]
    for axes, (section, own) in zip(grid[:, 0], panels.items(), strict=True):
        if section == "scaling":
            _scaling(axes, own)
        else:
            _ratios(axes, own)
            axes.set_xlim(min(1, *ratios) / 1.5, 1.5 * max(10, *ratios))
            measure = "less" if section == "memory" else "faster"
            axes.set_title(f"{TITLES[section]}: times {measure} than the best peer", loc="left")
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=100)


def _ratios(axes: Axes, rows: Sequence[Row]) -> None:
    for mode, marker in zip(dict.fromkeys(row.mode for row in rows), "osD^", strict=False):
        own = [row for row in rows if row.mode == mode]
        axes.plot([row.ratio for row in own], [row.case for row in own], marker, label=mode or None)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", ylim=(len({row.case for row in rows}) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.grid(alpha=0.3)


def _scaling(axes: Axes, rows: Sequence[Row]) -> None:
    points = [(Case.parse(row.case), row.values[OURS] * 1e6) for row in rows]
    for shape in dict.fromkeys(case.shape for case, _ in points):
        own = [(case.batch, time) for case, time in points if case.shape == shape]
        axes.loglog(*zip(*own, strict=True), "o-", label=shape)
    axes.set(xlabel="batch", ylabel="µs")
    axes.set_title("Forward + backward against batch", loc="left")
    axes.grid(alpha=0.3)
