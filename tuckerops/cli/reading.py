"""From the options on the command line to tables and values."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tuckerops.cli.console import note
from tuckerops.messages import listing
from tuckerops.tables import FileFormat, Roles, Table, Trajectories, read_table, read_trajectories
from tuckerops.tables.cells import parse_numbers


def read_file(path: Path, options: Namespace, one_of_several: bool = False) -> Table:
    """Reads a file under the options of `arguments.add_reading`."""
    given = FileFormat(**{field.name: getattr(options, field.name) for field in fields(FileFormat)})
    tell = (lambda message: note(f"{path}: {message}")) if one_of_several else note
    return read_table(path, given, tell).select(options.where or [], options.rows)


def column_roles(options: Namespace) -> Roles:
    given = {field.name: getattr(options, field.name, None) for field in fields(Roles)}
    return Roles(**{name: value for name, value in given.items() if value is not None})


def read_files(options: Namespace) -> Trajectories:
    """The trajectories of a command that has the options of `arguments.add_trajectories`."""
    tables = [read_file(path, options, len(options.files) > 1) for path in options.files]
    return read_trajectories(tables, column_roles(options))


def data_summary(data: Trajectories) -> dict[str, Any]:
    return {
        "rows": sum(map(len, data.t)),
        "trajectories": len(data.t),
        "time": data.timeline.time,
        "time_unit": data.timeline.unit,
        "experiment": data.timeline.experiment,
        "states": data.states,
        "inputs": data.inputs,
    }


def data_heading(data: Trajectories) -> list[str]:
    timeline, runs = data.timeline, len(data.t)
    rows = f"{sum(map(len, data.t)):,}" + (f" in {runs} trajectories" if runs > 1 else "")
    unit = f" (unit: {timeline.unit}, from the first row)" if timeline.unit else ""
    lines = [f"Rows: {rows}", f"Time: {timeline.time}{unit}"]
    lines.append(f"States: {listing(data.states.values())}")
    return lines + [f"Inputs: {listing(data.inputs.values())}"] * bool(data.inputs)


def named_values(text: str, names: Sequence[str], option: str) -> dict[str, float]:
    """Reads "30,4", which must give every name in order, or "hare=30", which may give some."""
    parts = [part.rpartition("=") for part in text.split(",")]
    keys = [key.strip() for key, _, _ in parts]
    if not any(keys) and len(keys) == len(names):
        keys = list(names)
    if not set(keys) <= set(names) or len(set(keys)) < len(keys):
        raise ValueError(
            f"{option} takes {len(names)} number(s) for {listing(names)}, or NAME=VALUE pairs; "
            f"got {text!r}"
        )
    values = parse_numbers([value.strip() for _, _, value in parts], ".")
    if not np.isfinite(values).all():
        raise ValueError(f"{option} takes finite numbers, got {text!r}")
    return dict(zip(keys, values.tolist(), strict=True))


def in_order(values: dict[str, float], names: Sequence[str], option: str) -> np.ndarray:
    if missing := [name for name in names if name not in values]:
        raise ValueError(f"{option} must give a value for {listing(missing)}")
    return np.array([values[name] for name in names])
