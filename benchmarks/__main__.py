"""Times tuckerops beside its peers, prints the tables and draws a plot."""

import argparse
import dataclasses
import itertools
import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.speed import (
    equations,
    layer_cases,
    memory,
    modules,
    plot,
    raw_ops,
    report,
    solving,
    steps,
    training,
)
from benchmarks.speed.bench import (
    ONE_CALL,
    OURS,
    PACKAGES,
    PLANS,
    AnyCase,
    Bench,
    Row,
    is_installed,
    machine,
    parse_case,
)
from benchmarks.speed.cases import EXAMPLE, KINDS
from tuckerops import _C

SECTIONS = {
    "layers": modules.layers,
    "factorised": modules.factorised,
    "half": modules.half,
    "wide": modules.wide,
    "modules": modules.standard,
    "steps": steps.run,
    "adam": training.run,
    "odeint": solving.run,
    "polynomial": equations.run,
    "memory": memory.run,
    "scaling": modules.scaling,
    "planner": modules.planner,
    "ops": raw_ops.run,
    "random": modules.random,
}
QUICK_PEERS = ["eager", "torchdiffeq", "sympy"]


def parser() -> argparse.ArgumentParser:
    def case(text: str) -> AnyCase:
        try:
            return parse_case(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    def section(name: str) -> str:
        if name not in SECTIONS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(SECTIONS)}")
        return name

    made = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = made.add_argument
    add("sections", nargs="*", type=section, help=f"of {', '.join(SECTIONS)} (default: all)")
    add(
        "--case",
        type=case,
        action="append",
        default=[],
        help=f"time this shape, not the usual ones, as in {EXAMPLE!r}: one of {', '.join(KINDS)}; "
        "inputs d, outputs o (if not d), degree n, ranks r and batch b; then f64 and rk4 if wanted."
        f" Or a layer, as in {layer_cases.EXAMPLE!r}: one of {', '.join(layer_cases.KINDS)}",
    )
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--isa", choices=_C.instruction_sets(), help="our kernels' instruction set")
    add("--peers", nargs="*", choices=PACKAGES, help="run only these peers, or none")
    add("--seconds", type=float, default=0.2, help="for each contender; 0 only warms the caches")
    add("--minutes", type=float, default=math.inf, help="start no job after this long")
    add("--rows", type=int, help="take only this many rows of each section")
    add("--seed", type=int, default=0, help="of the random shapes")
    add("--shapes", type=int, default=14, help="how many random shapes")
    add("--quick", action="store_true", help="tiny cases and no compilers, to see that it runs")
    add("--out", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    add("--keep", action="store_true", help="keep the folder's results for what is not run now")
    add("--resume", action="store_true", help="run only the jobs that the folder's results lack")
    return made


def usable_peers(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The peers that can run, and a note on each that cannot."""
    usual = QUICK_PEERS if options.quick else PACKAGES
    peers, notes = [], []
    for peer in usual if options.peers is None else options.peers:
        if not is_installed(peer):
            notes.append(f"Skipped {peer}: it needs {' and '.join(PACKAGES[peer])} installed.")
        elif "jax" in PACKAGES[peer] and not _jax_runs_on(options.device):
            notes.append(f"Skipped {peer}: this JAX has no GPU support.")
        else:
            peers.append(peer)
    return peers, notes


def _jax_runs_on(device: str) -> bool:
    from benchmarks.speed import jax_peers

    return jax_peers.runs_on(torch.device(device))


def measured(bench: Bench, sections: list[str], most: int | None) -> Iterator[Row]:
    for section in sections:
        with bench.failures.survived(section):
            for row in itertools.islice(SECTIONS[section](bench), most):
                if bench.earlier(row.key):
                    continue
                ratio = f": {row.ratio:.3g}x {row.best_peer}" if row.ratio else ""
                print(f"{row.section}, {row.case}, {row.mode}{ratio}", file=sys.stderr, flush=True)
                yield row


def merged(row: Row, earlier: Row | None) -> Row:
    """The row, with an earlier run's figures for the peers that were not run now."""
    if earlier is None:
        return row
    skipped = {*row.values, OURS, ONE_CALL, *PLANS}
    kept = {name: value for name, value in earlier.values.items() if name not in skipped}
    return dataclasses.replace(row, values=row.values | kept, forms=earlier.forms | row.forms)


def main(arguments: list[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    deadline, device = time.monotonic() + 60 * options.minutes, torch.device(options.device)
    if options.isa:
        _C.use_instruction_set(options.isa)
    peers, notes = usable_peers(options)
    seconds = 0 if options.quick else options.seconds
    options.out.mkdir(parents=True, exist_ok=True)
    results = options.out / "speed.json"
    kept = (options.keep or options.resume) and results.exists()
    earlier = json.loads(results.read_text()) if kept else {"rows": []}
    rows = {row.key: row for row in (Row(**fields) for fields in earlier["rows"])}
    facts = earlier["machine"] if kept and options.resume else machine(device)
    notes += [note for note in facts.get("notes", []) if note.startswith("Failed")]
    choice = (options.case, options.seed, options.shapes, dict(rows) if options.resume else {})
    bench = Bench(device, peers, seconds, options.quick, *choice)

    def save() -> str:
        facts["notes"] = [*notes, *bench.failures.notes]
        content = {"machine": facts, "rows": [dataclasses.asdict(each) for each in rows.values()]}
        results.with_suffix(".part").write_text(json.dumps(content, indent=1))
        results.with_suffix(".part").replace(results)
        tables = report.markdown(facts, list(rows.values()))
        (options.out / "speed.md").write_text(tables, encoding="utf-8")
        return tables

    for row in measured(bench, options.sections or list(SECTIONS), options.rows):
        rows[row.key] = merged(row, rows.get(row.key))
        if rows[row.key].values != row.values and not any("earlier" in note for note in notes):
            notes.append("Some peers' figures come from an earlier run.")
        save()
        if time.monotonic() > deadline:
            notes.append(f"Stopped after {options.minutes:g} minutes.")
            break
    print(f"{save()}\nThe results are in {options.out}.")
    plot.draw(facts["name"], list(rows.values()), options.out / "speed.png")
    return int(bench.failures.ours)


if __name__ == "__main__":
    sys.exit(main())
