"""tuckerops discover"""

from argparse import Namespace
from typing import Any

import numpy as np

import tuckerops as tk
from tuckerops.cli.console import progress, show, show_json
from tuckerops.cli.outputs import check_outputs, write_figure, write_text
from tuckerops.cli.reading import data_heading, data_summary, named_values, read_files
from tuckerops.messages import listing


def run(options: Namespace) -> None:
    check_outputs(options, options.files)
    data = read_files(options)
    with progress("discover") as report:
        result = tk.discover(
            data.t,
            data.y,
            names=list(data.states),
            u=data.u if data.inputs else None,
            input_names=list(data.inputs) or None,
            progress=report,
            **_knowledge(options, list(data.states)),
        )
    result.time_unit = data.timeline.unit
    if options.json:
        show_json({**result.summary(), "data": data_summary(data)})
    else:
        show(*data_heading(data), "", str(result))
    if options.out:
        tk.save(result, options.out)
    if options.python:
        write_text(options.python, result.to_python())
    if options.latex:
        write_text(options.latex, result.to_latex() + "\n")
    if options.plot:
        write_figure(options.plot, result.plot())


def _knowledge(options: Namespace, states: list[str]) -> dict[str, Any]:
    plain = ("max_terms", "order", "weights", "interpolation")
    known = {name: getattr(options, name) for name in plain}
    known |= {"degree": options.degree or "auto", "t0": options.start_time}
    if options.start:
        names = states + [f"{name}'" for name in states] * (options.order - 1)
        given = named_values(options.start, names, "--start")
        known["y0"] = [given.get(name, np.nan) for name in names]
    if options.equation:
        known["equations"] = _equations(options.equation, states, options.order)
    return known


def _equations(texts: list[str], states: list[str], order: int) -> dict[str, str]:
    primes, equations = "'" * order, {}
    for text in texts:
        left, _, right = text.partition("=")
        name = left.strip().removesuffix(primes).strip("`")
        if name not in states or name in equations:
            raise ValueError(
                f"--equation must read NAME{primes} = ..., once for each NAME among "
                f"{listing(states)}; got {text!r}"
            )
        equations[name] = right.strip()
    return equations
