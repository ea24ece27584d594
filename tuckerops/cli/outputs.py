"""Files that commands write: checked before the work starts, and written atomically."""

import csv
import io
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tuckerops.storage.atomic import write_atomically
from tuckerops.symbolic.notation import printable
from tuckerops.tables.cells import guarded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OUTPUT_OPTIONS = ("out", "plot", "python", "latex")
_PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps")


def check_outputs(options: Namespace, inputs: Iterable[Path | None], table: bool = False) -> None:
    """Refuses an output that could not be written, or would replace an input or another output."""
    taken = [(path, "an input") for path in inputs if path is not None]
    for option in _OUTPUT_OPTIONS:
        if (path := getattr(options, option, None)) is None:
            continue
        label = f"--{option} {path}"
        for other, role in taken:
            if _same_file(path, other):
                raise ValueError(f"{label} would overwrite {role}: choose another name")
        if path.is_dir():
            raise ValueError(f"{label} is a folder: give a file name")
        if not path.parent.is_dir():
            raise ValueError(f"{label}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"{label}: permission denied")
        _check_suffix(option, path.suffix.lower(), label, table)
        taken.append((path, f"--{option}"))


def _check_suffix(option: str, suffix: str, label: str, table: bool) -> None:
    if option == "plot" and suffix not in _PLOT_SUFFIXES:
        raise ValueError(f"{label} must end in one of {', '.join(_PLOT_SUFFIXES)}")
    if option == "out" and table and suffix in {".xlsx", ".xls"}:
        raise ValueError(f"{label}: tables are written as text, so end the name in .csv")
    # A slip such as `--out run*.csv` must not put a model in place of measurements.
    if (option != "out" or not table) and suffix in {".csv", ".tsv", ".xlsx"}:
        raise ValueError(f"{label}: this output is not a table, so give it another extension")


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def write_text(path: Path, text: str) -> None:
    write_atomically(path, text.encode())


def write_figure(path: Path, figure: "Figure") -> None:
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=130)
    write_atomically(path, image.getvalue())


def write_table(
    path: Path | None, columns: Mapping[str, Any], separator: str = ",", decimal: str = "."
) -> None:
    """CSV to a file, or to standard output. Text that a spreadsheet would run gets a leading '."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(map(guarded, columns))
    writer.writerows(zip(*(_cells(column, decimal) for column in columns.values()), strict=True))
    if path is not None:
        write_text(path, text.getvalue())
    elif sys.stdout.isatty():
        sys.stdout.writelines(printable(line) + "\n" for line in text.getvalue().splitlines())
    else:
        sys.stdout.write(text.getvalue())


def _cells(column: np.ndarray, decimal: str) -> Sequence[str]:
    if column.dtype.kind == "f":
        return ["" if x != x else repr(x).replace(".", decimal) for x in column.tolist()]
    return [guarded(str(value)) for value in column]
