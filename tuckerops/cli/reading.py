"""From the options on the command line to tables and values."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np

from tuckerops.cli.console import note
from tuckerops.messages import listing
from tuckerops.tables import FileFormat, Table, read_table
from tuckerops.tables.cells import parse_numbers


def read_file(path: Path, options: Namespace) -> Table:
    """Reads a file under the options of `arguments.add_reading`."""
    given = FileFormat(**{field.name: getattr(options, field.name) for field in fields(FileFormat)})
    return read_table(path, given, note).select(options.where or [], options.rows)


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
