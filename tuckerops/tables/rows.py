"""A text file or a workbook, as rows of cells."""

import csv
import datetime
import io
import re
import statistics
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tuckerops.messages import Note, counted
from tuckerops.tables.cells import is_number, unguarded
from tuckerops.tables.dates import is_date

MAX_BYTES = 500_000_000
SAMPLE_ROWS = 1000
SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}

_OTHER_FORMATS = re.compile(
    r"(?i)\.(xlsb?|ods|numbers|mat|np[yz]|h5|hdf5?|nc|parquet|feather|pkl|pickle|rds|rdata|sav|dta"
    r"|json|zip|gz|bz2|xz|pdf|docx?|tk)"
)
# A spreadsheet's #N/A and #DIV/0! are cells.
_COMMENT = re.compile(r"(?!#N/A|#[A-Z/0]+[!?])(?:[#%]+|//|```)\s*")
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*')


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        """The positions of the cells that are not empty."""
        return {position for position, text in enumerate(self.cells) if text}

    @property
    def is_marked(self) -> bool:
        """Whether it starts as a comment does."""
        return _COMMENT.match(self.cells[0]) is not None

    def unmarked(self, separator: str) -> "Row":
        first = self.cells[0][len(match[0]) :] if (match := _COMMENT.match(self.cells[0])) else ""
        lone_marker = not first and separator == " " and len(self.cells) > 1
        return Row(self.line, self.cells[1:] if lone_marker else [first, *self.cells[1:]])


def read_rows(
    path: Path, encoding: str, separator: str | None, sheet: str | None, note: Note
) -> tuple[list[Row], str]:
    """The rows that are not blank, and the separator ("" for a workbook)."""
    _check_size(path.stat().st_size)
    if path.suffix.lower() in {".xlsx", ".xlsm"}:
        return _workbook_rows(path, sheet, note), ""
    if _OTHER_FORMATS.fullmatch(path.suffix):
        raise ValueError(
            f"{path.suffix} files are not supported: export the table as .csv or .xlsx"
        )
    lines = _lines(path, encoding)
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        lines[0], separator = "\n", separator or declared[1]
    separator = separator or _find_separator(lines)
    return list(_split(lines, separator)), separator


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it holds {size / 1e6:,.0f} MB and the limit is {MAX_BYTES / 1e6:.0f} MB")


def _lines(path: Path, encoding: str) -> list[str]:
    not_text = (
        f"it is not {encoding} text. If it is a binary file, export the table as .csv or .xlsx; "
        "if it is text, save it as UTF-8 or give --encoding (such as cp1252 or utf-16)"
    )
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError as error:
        raise ValueError(not_text) from error
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown") from error
    if "\0" in text:
        raise ValueError(not_text)
    return io.StringIO(text.removeprefix("\ufeff")).readlines()


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for record in reader:
            cells = [unguarded(cell.strip()) if "'" in cell else cell.strip() for cell in record]
            # An unclosed quote would silently swallow the rows after it.
            if reader.line_num > start and _hides_rows(cells, separator):
                raise ValueError(f"line {start} opens a quote and does not close it")
            if any(cells):
                yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start} has an unclosed quote or a huge cell ({error})") from error


def _hides_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines holds what look like further rows of data."""
    later = [line.split(separator) for cell in cells for line in cell.split("\n")[1:]]
    return separator == " " or any(
        len(parts) >= max(2, len(cells)) and any(is_number(part.strip()) for part in parts)
        for parts in later
    )


def _find_separator(lines: list[str]) -> str:
    """The first separator that splits most lines, preferring one that also splits a header."""
    sample = list(islice(filter(str.strip, lines), SAMPLE_ROWS))
    fitting = []
    for separator in SEPARATORS.values():
        rows = [row for line in sample for row in _split([line], separator)]
        plain = [row for row in rows if not row.is_marked] or rows
        widths = [len(_without_tail(row.cells)) for row in plain]
        raw_widths = [len(row.cells) for row in plain]
        if not widths or statistics.median_high(raw_widths[len(widths) // 2 :]) < 2:
            continue
        if separator == " " and _is_one_column(rows):
            continue
        width = max(2, statistics.mode(reversed(widths)))
        if any(_could_name(row.cells, width) for row in rows):
            return separator
        fitting.append(separator)
    return fitting[0] if fitting else ","


def _is_one_column(rows: list[Row]) -> bool:
    """Whether the spaces are only those inside labels or dates, and so separate no cells."""
    numbers = any(is_number(cell) for row in rows for cell in row.cells)
    return not numbers or (
        is_date(" ".join(rows[-1].cells)) and len(rows[0].cells) < len(rows[-1].cells)
    )


def _could_name(cells: list[str], width: int) -> bool:
    names = _without_tail(cells)
    return len(names) >= width and not any(re.match(r"[-+.]?\d", name) for name in names)


def _without_tail(cells: list[str]) -> list[str]:
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def _workbook_rows(path: Path, sheet: str | None, note: Note) -> list[Row]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        sheets = _sheets(path) if size <= MAX_BYTES else {}
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise ValueError("not a readable .xlsx workbook: is it damaged, or renamed?") from error
    _check_size(size)
    if sheet is not None:
        if sheet not in sheets:
            raise ValueError(f"no sheet {sheet!r}; the sheets are {', '.join(sheets)}")
        return sheets[sheet]
    tables = [name for name, rows in sheets.items() if sum(len(row.cells) > 1 for row in rows) > 2]
    if len(tables) > 1:
        raise ValueError(f"several sheets hold tables ({', '.join(tables)}): pick one with --sheet")
    sheet = tables[0] if tables else max(sheets, key=lambda name: len(sheets[name]), default="")
    for name, rows in sheets.items():
        if rows and name != sheet:
            note(f"left out the sheet {name!r}, which has {counted(len(rows), 'row')}")
    return sheets.get(sheet, [])


def _sheets(path: Path) -> dict[str, list[Row]]:
    import openpyxl

    sheets = {}
    # openpyxl warns about styles and extensions, which do not affect values.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            rows = (_without_tail([_cell_text(v) for v in values]) for values in sheet.values)
            sheets[sheet.title] = [Row(line, cells) for line, cells in enumerate(rows, 1) if cells]
    return sheets


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if value is None else str(value).strip()
