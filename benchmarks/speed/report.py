"""The rows as Markdown tables, with each target beside what was measured."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.speed.bench import OURS, PACKAGES, PLANS, Row
from benchmarks.speed.cases import Case
from benchmarks.speed.contenders import EXPANDED, PAPER

Machine = dict[str, Any]
Cells = dict[str, str]


@dataclass(frozen=True)
class Target:
    """The least geometric mean of the ratios to the best peer, and the least ratio."""

    mean: float | None
    floor: float | None = None


TITLES = {
    "modules": "Modules",
    "random": "Random shapes",
    "adam": "One Adam step",
    "odeint": "odeint",
    "polynomial": "polynomial()",
    "memory": "Peak memory",
    "scaling": "Batch scaling",
    "planner": "The planner",
    "ops": "Raw ops",
}
TARGETS = {
    "modules": Target(10, 2),
    "random": Target(None, 1),
    "adam": Target(15),
    "odeint": Target(5),
    "polynomial": Target(100),
    "memory": Target(10),
}
CONTRACT_TARGET, GPU_TARGET = Target(4, 1.5), Target(10, 1)
PLANNER_SLACK = 1.2


def markdown(machine: Machine, rows: Sequence[Row]) -> str:
    head = (
        f"{machine['name']}, torch {machine['torch']}. FMA peak: {machine['float32'] / 1e9:,.0f} "
        f"GFLOP/s in float32 and {machine['float64'] / 1e9:,.0f} in float64. "
        f"Copy bandwidth: {machine['bandwidth'] / 1e9:,.0f} GB/s."
    )
    parts = [head, *machine["notes"]]
    for section, title in TITLES.items():
        if own := [row for row in rows if row.section == section]:
            parts += [f"## {title}", *_section(machine, section, own)]
    return "\n\n".join(parts) + "\n"


def _section(machine: Machine, section: str, rows: Sequence[Row]) -> list[str]:
    if section == "scaling":
        return [_table(_scaling(rows))]
    if section == "planner":
        return [_table([_plans(row) for row in rows]), _planner_summary(rows)]
    if section == "ops":
        return [_table([_times(row, _own) | _efficiency(machine, row) for row in rows])]
    parts = []
    for mode in (
        dict.fromkeys(row.mode for row in rows) if section in ("modules", "random") else [None]
    ):
        own = [row for row in rows if mode in (row.mode, None)]
        parts.append(_table([_against_peers(row) for row in own]))
        parts += _summaries(machine, section, own)
    if section == "modules":
        if others := [_times(row, _outside) for row in rows if any(map(_outside, row.values))]:
            parts += ["Outside the targets:", _table(others)]
        parts.append(_table([_label(row) | _efficiency(machine, row) for row in rows]))
    return parts


def _own(name: str) -> bool:
    return name == OURS or name in PLANS


def _outside(name: str) -> bool:
    return name == PAPER or name.endswith(EXPANDED)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _label(row: Row) -> Cells:
    return {"case": row.case} | ({"job": row.mode} if row.mode else {})


def _times(row: Row, shown: Callable[[str], bool]) -> Cells:
    unit, scale = ("MB", 1e-6) if row.section == "memory" else ("µs", 1e6)
    values = {name: value for name, value in row.values.items() if shown(name)}
    return _label(row) | {f"{name}, {unit}": _number(v * scale) for name, v in values.items()}


def _against_peers(row: Row) -> Cells:
    cells = _times(row, lambda name: _own(name) or name in PACKAGES)
    return cells | ({"ratio": f"**{_number(row.ratio)}**"} if row.ratio else {})


def _summaries(machine: Machine, section: str, rows: Sequence[Row]) -> list[str]:
    rows = [row for row in rows if row.ratio]
    if not rows:
        return []
    on_gpu = machine["device"] == "cuda" and section == "modules"
    ratios = [(row.ratio, row.case) for row in rows]
    lines = [_summary("Against the best peer", ratios, GPU_TARGET if on_gpu else TARGETS[section])]
    if section == "modules" and not on_gpu and rows[0].mode == "forward + backward":
        ratios = [(r.values[r.best_peer] / r.values["contract"], r.case) for r in rows]
        lines.append(_summary("The contract plan alone", ratios, CONTRACT_TARGET))
    single = [r for r in rows if "torchdiffeq" in r.values and Case.parse(r.case).batch == 1]
    if single:
        ratios = [(r.values["torchdiffeq"] / r.values[OURS], r.mode) for r in single]
        lines.append(_summary("Against torchdiffeq on one trajectory", ratios, Target(None, 100)))
    return lines


def _summary(title: str, ratios: Sequence[tuple[float, str]], target: Target) -> str:
    mean, (least, where) = statistics.geometric_mean(r for r, _ in ratios), min(ratios)
    return (
        f"{title}: geometric mean {_verdict(mean, target.mean)}; "
        f"least {_verdict(least, target.floor)} on {where}."
    )


def _verdict(value: float, least: float | None) -> str:
    if least is None:
        return f"{_number(value)}x"
    return f"{_number(value)}x (target {least:g}x, {'met' if value >= least else 'missed'})"


def _efficiency(machine: Machine, row: Row) -> Cells:
    """GFLOP/s, and the share of the FMA or bandwidth limit, whichever allows less."""
    case, cells = Case.parse(row.case), {}
    # A backward op recomputes the forward pass, so it is credited with both.
    backward = "backward" in row.mode or "gradient" in row.mode
    work = {plan: case.flops(plan, backward) for plan in PLANS[:2] if plan in row.values}
    # The automatic plan is credited with the smaller count, whichever plan it took.
    work = {OURS: min(work.values(), default=case.flops("contract", backward))} | work
    peak = machine[str(case.dtype).removeprefix("torch.")]
    for name, flops in work.items():
        limit = max(flops / peak, case.traffic(backward) / machine["bandwidth"])
        seconds = row.values[name]
        cells[f"{name}, GFLOP/s"] = f"{_number(flops / seconds / 1e9)} ({limit / seconds:.0%})"
    return cells


def _scaling(rows: Sequence[Row]) -> list[Cells]:
    """A line for each model: µs at each batch, and the most that ten times the batch cost."""
    models: dict[str, list[Row]] = {}
    for row in rows:
        models.setdefault(Case.parse(row.case).shape, []).append(row)
    lines = []
    for model, own in models.items():
        times = {Case.parse(row.case).batch: row.values[OURS] for row in own}
        growth = max((times[10 * b] / times[b] for b in times if 10 * b in times), default=1)
        cells = {f"{batch:,}": _number(seconds * 1e6) for batch, seconds in times.items()}
        lines.append({"µs at batch": model, **cells, "largest step": f"{growth:.1f}x"})
    return lines


def _regret(row: Row) -> float:
    return row.values[OURS] / min(row.values[plan] for plan in PLANS if plan in row.values)


def _plans(row: Row) -> Cells:
    return _times(row, _own) | {"automatic / best": f"{_regret(row):.2f}"}


def _planner_summary(rows: Sequence[Row]) -> str:
    close, worst = sum(_regret(row) <= PLANNER_SLACK for row in rows), max(rows, key=_regret)
    return (
        f"The automatic plan is within {PLANNER_SLACK - 1:.0%} of the best in {close} of "
        f"{len(rows)} jobs; at worst {_regret(worst):.2f}x, on {worst.case}, {worst.mode}."
    )


def _table(lines: Sequence[Cells]) -> str:
    columns = list(dict.fromkeys(n for line in sorted(lines, key=len, reverse=True) for n in line))
    body = [columns, *([line.get(name, "") for name in columns] for line in lines)]
    widths = [max(3, *map(len, cells)) for cells in zip(*body, strict=True)]
    left = 1 + ("job" in columns)
    body.insert(1, ["-" * (w - 1) + ("-" if i < left else ":") for i, w in enumerate(widths)])
    pads = [f"{'<' if i < left else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join(f"| {' | '.join(map(format, cells, pads))} |" for cells in body)
