"""The rows as Markdown tables."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.speed.bench import ONE_CALL, OURS, PACKAGES, PLANS, Row, parse_case
from benchmarks.speed.cases import Case
from benchmarks.speed.contenders import EXPANDED, PAPER
from benchmarks.speed.layer_job import STOCK
from benchmarks.speed.steps import KERNELS, LINEAR

Machine = dict[str, Any]
Cells = dict[str, str]

TITLES = {
    "layers": "Bilinear and trilinear layers",
    "factorised": "Tucker and CP layers",
    "half": "Layers in bfloat16",
    "wide": "Wide models",
    "modules": "Narrow models",
    "random": "Random shapes",
    "steps": "The fixed cost of a step",
    "adam": "One Adam step",
    "odeint": "odeint",
    "polynomial": "polynomial()",
    "memory": "Peak memory",
    "scaling": "Batch scaling",
    "planner": "The planner",
    "ops": "Raw ops",
}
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
    if section == "steps":
        return [_table([_step(row) for row in rows])]
    parts = []
    for mode in [None] if section in ("adam", "odeint") else dict.fromkeys(r.mode for r in rows):
        own = [row for row in rows if mode in (row.mode, None)]
        lines = [_against_peers(row) for row in own]
        if section in ("layers", "factorised", "wide"):
            lines = [line | _efficiency(machine, row) for line, row in zip(lines, own, strict=True)]
        parts += [_table(lines), *_summaries(own)]
    if section == "modules":
        if others := [_times(row, _outside) for row in rows if any(map(_outside, row.values))]:
            parts += ["Outside the ratios:", _table(others)]
        parts.append(_table([_label(row) | _efficiency(machine, row) for row in rows]))
    return parts


def _own(name: str) -> bool:
    return name in (OURS, ONE_CALL, *PLANS)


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
    cells = _times(row, lambda name: _own(name) or name in (*PACKAGES, STOCK))
    return cells | ({"ratio": f"**{_number(row.ratio)}**"} if row.ratio else {})


def _step(row: Row) -> Cells:
    share = (row.values[OURS] - row.values[KERNELS]) / row.values[LINEAR]
    return _times(row, bool) | {f"without {KERNELS}, over {LINEAR}": f"{share:.2f}"}


def _summaries(rows: Sequence[Row]) -> list[str]:
    rows = [row for row in rows if row.ratio]
    comparisons = {
        "Against the best peer": [(row.ratio, row.case) for row in rows],
        f"Against {STOCK}": _ratios(rows, OURS, STOCK),
        "Against torchdiffeq": _ratios(rows, OURS, "torchdiffeq"),
        f"{ONE_CALL} against JAX": _ratios(rows, ONE_CALL, "jax"),
    }
    return [
        f"{title}: geometric mean {_number(statistics.geometric_mean(r for r, _ in ratios))}x; "
        f"least {_number(min(ratios)[0])}x, on {min(ratios)[1]}."
        for title, ratios in comparisons.items()
        if ratios
    ]


def _ratios(rows: Sequence[Row], ours: str, peer: str) -> list[tuple[float, str]]:
    both = [row for row in rows if ours in row.values and peer in row.values]
    return [(row.values[peer] / row.values[ours], row.case) for row in both]


def _efficiency(machine: Machine, row: Row) -> Cells:
    """GFLOP/s, and the share of the FMA or bandwidth limit, whichever allows less."""
    case, cells = parse_case(row.case), {}
    if not (peak := machine.get(str(case.dtype).removeprefix("torch."))):
        return cells
    # A backward op recomputes the forward pass, so it is credited with both.
    backward = "backward" in row.mode or "mse" in row.mode
    work = {plan: case.flops(plan, backward) for plan in PLANS[:2] if plan in row.values}
    # The automatic plan is credited with the smaller count, whichever plan it took.
    work = {OURS: min(work.values(), default=case.flops("contract", backward))} | work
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
