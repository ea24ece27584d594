"""Named columns, read as numbers, dates or labels on request."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np

from tuckerops.messages import Note, counted, listing
from tuckerops.tables import cells, dates
from tuckerops.tables.layout import split_table
from tuckerops.tables.names import TIME, is_named, without_unit
from tuckerops.tables.rows import SAMPLE_ROWS, SEPARATORS, Row, read_rows

_SLOW_BYTES = 30_000_000


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", cells.caseless(name)).strip()


@dataclass(frozen=True)
class FileFormat:
    """What the user says of a file. The reader works out whatever is None."""

    names: str | None = None
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None


@dataclass(frozen=True)
class Table:
    """The text of every cell, by column.

    Attributes:
        lines: each row's line in the file, for messages.
        remarks: the lines of the comments between the rows.
        source: the table of the whole file, if this one was taken from it.
        cell_lines: the lines of a column whose cells were gathered from other rows.
    """

    path: Path
    columns: dict[str, np.ndarray]
    lines: np.ndarray
    separator: str
    format: FileFormat
    note: Note
    has_header: bool
    remarks: list[int]
    source: "Table | None" = None
    cell_lines: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def whole(self) -> "Table":
        return self if self.source is None else self.source

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, message: str) -> ValueError:
        return ValueError(f"{self.path}: {message}")

    def leave_out(self, names: Sequence[str], reason: str) -> None:
        """Tells the user that these columns are not used."""
        if names:
            which = "column" if len(names) == 1 else f"{len(names)} columns,"
            self.note(f"left out {which} {', '.join(map(repr, names))}: {reason}")

    def take(self, rows: np.ndarray | slice) -> "Table":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows], source=self.whole)

    def select(self, conditions: Iterable[str], rows: slice | None) -> "Table":
        """The rows that meet every COLUMN=VALUE condition, and then a slice of those."""
        table = self
        for condition in conditions:
            column, equals, value = condition.partition("=")
            if not equals:
                raise ValueError(f"--where takes COLUMN=VALUE, got {condition!r}")
            name, wanted = table.find(column.strip(), "--where"), [value.strip(), *value.split(",")]
            labels = table.labels(name)
            chosen = np.isin(labels, wanted) | np.isin(table.columns[name], wanted)
            if not chosen.any():
                present = listing(dict.fromkeys(filter(None, labels)))
                raise table.error(f"no row has {name} = {value!r}; it takes the values {present}")
            table = table.take(chosen)
        if rows is not None and not len(table.lines[rows]):
            raise table.error(f"--rows selects none of its {len(table)} rows")
        table = table if rows is None else table.take(rows)
        if len(table) < len(self):
            left = counted(len(self) - len(table), "row")
            self.note(f"left out {left} of {len(self):,}, as --where or --rows asks")
        return table

    def lookup(self, wanted: str) -> str | None:
        """The column of this name; failing that, the only one that differs by case or a unit."""
        if wanted in self.columns:
            return wanted
        for simplify in (_loose, lambda name: _loose(without_unit(name))):
            matches = [name for name in self.columns if simplify(name) == _loose(wanted)]
            if len(matches) == 1:
                return matches[0]
        # The first name in a file loses a leading # or %, which is taken for a comment mark.
        first = next(iter(self.columns))
        return first if wanted[:1] in "#%" and wanted[1:].strip() == first else None

    def find(self, wanted: str, option: str) -> str:
        """The column that an option gives by name, or by position from 1."""
        if name := self._by_name_or_position(wanted):
            return name
        close = difflib.get_close_matches(wanted, self.columns, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(self.columns)}"
        raise self.error(f"no column {wanted!r} for {option}; {hint}")

    def require(self, names: Sequence[str], user: str) -> list[str]:
        """This file's columns for names that come from elsewhere, never by position."""
        found = {name: self.lookup(name) for name in names}
        if missing := [repr(name) for name, column in found.items() if column is None]:
            raise self.error(
                f"{user} needs the column(s) {listing(missing)}; it has {listing(self.columns)}"
            )
        columns = [column for column in found.values() if column is not None]
        if shared := [column for column, count in Counter(columns).items() if count > 1]:
            raise self.error(f"{user} needs two columns with names like {shared[0]!r}")
        return columns

    def find_all(self, lists: Iterable[str] | None, option: str) -> list[str]:
        """The columns of a repeatable option, each value a name or a comma-separated list."""
        return list(dict.fromkeys(self.find(wanted, option) for wanted in self.listed(lists)))

    def listed(self, lists: Iterable[str] | None) -> list[str]:
        parts = [[text] if self.lookup(text) else text.split(",") for text in lists or ()]
        return [wanted.strip() for part in parts for wanted in part]

    def find_present(self, lists: Iterable[str]) -> list[str]:
        """As `find_all`, passing over what the table does not have."""
        return [name for name in map(self._by_name_or_position, self.listed(lists)) if name]

    def _by_name_or_position(self, wanted: str) -> str | None:
        in_range = wanted.isdecimal() and 1 <= int(wanted) <= len(self.columns)
        return self.lookup(wanted) or (list(self.columns)[int(wanted) - 1] if in_range else None)

    def kind(self, name: str) -> str:
        """One of number, date, label and empty, by the majority of the filled cells."""
        column = self.columns[name]
        sample = cells.filled(column[:: max(1, len(column) // SAMPLE_ROWS)])
        if len(sample) < SAMPLE_ROWS / 10:
            sample = cells.filled(column)
        for kind, test in [("date", dates.is_date), ("number", cells.is_meant_as_number)]:
            if 2 * sum(map(test, sample)) > len(sample):
                return kind
        if not sample:
            return "empty"
        with_units = all(cells.is_quantity(text) and " " in text for text in sample)
        return "number" if with_units or cells.strip_unit(column.tolist())[1] else "label"

    def holds_dates(self, name: str) -> bool:
        """Also true of 20240131, and of a column that --date-format reads."""
        if (kind := self.kind(name)) in {"date", "empty"}:
            return kind == "date"
        texts = (text for text in self.columns[name] if not cells.is_missing(text))
        if self.format.date_format:
            return dates.reads(next(texts), self.format.date_format)
        named = is_named(name, TIME) and "time" not in name.lower() and name != "t"
        return all(dates.is_compact_date(text, or_month=named) for text in texts)

    def converted(self, name: str, convert: Callable[[str], float], problem: str) -> np.ndarray:
        """Each cell as a number, with NaN where missing. `convert` gives NaN for a faulty cell."""
        texts = self.columns[name]
        known = {text: convert(text) for text in cells.filled(set(texts))}
        self.refuse(name, [np.isnan(known.get(text, 0.0)) for text in texts], problem)
        return np.array([known.get(text, np.nan) for text in texts], dtype=np.float64)

    def labels(self, name: str) -> np.ndarray:
        """Strings, with None where missing."""
        filled = set(self.columns[name]) - cells.MISSING_LABELS
        spelling = {text: cells.label(text) for text in filled}
        return np.array([spelling.get(text) for text in self.columns[name]], dtype=object)

    def numbers(self, name: str, advice: str = "correct or empty the cell") -> np.ndarray:
        """Floats, with NaN where missing."""
        texts, unit = cells.strip_unit(self.columns[name].tolist())
        values = cells.parse_numbers(texts, self._decimal_mark(name, texts))
        self.refuse(name, np.isinf(values), f"is not a finite number: {advice}")
        if unit:
            self.note(f"read {name!r} as numbers in {unit}")
        return values

    def seconds(self, name: str) -> np.ndarray:
        """Dates as seconds since 1970, or clock times as seconds, with NaN where missing."""
        texts = self.columns[name].tolist()
        (used, values), *others = dates.date_readings(texts, self.format.date_format).items()
        unread = np.isnan(values) & [not cells.is_missing(text) for text in texts]
        self.refuse(name, unread, "is not a date like the others: correct it or give --date-format")
        for other, second in others:
            choice = f"give --date-format '{used}' or '{other}'"
            self.refuse(name, np.abs(values - second) > 0, f"could be two dates: {choice}")
        return values

    def uses_decimal_commas(self) -> bool:
        commas = any("," in "".join(column) for column in self.columns.values())
        return commas and self._decimal_marks == {","}

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks that the file is known to use."""
        if self.format.decimal:
            return {self.format.decimal}
        return set().union(*(cells.proven_marks(c.tolist()) for c in self.whole.columns.values()))

    def _decimal_mark(self, name: str, texts: Sequence[str]) -> str:
        if self.format.decimal:
            return self.format.decimal
        if self.separator != ";" and not any("," in text for text in texts):
            return "."
        own = cells.proven_marks(texts)
        if len(own) == 2:
            unread = {mark: np.isinf(cells.parse_numbers(texts, mark)) for mark in ".,"}
            odd = min(unread.values(), key=np.count_nonzero)
            self.refuse(name, odd, "does not use the decimal mark of the other cells")
        marks = own or self._decimal_marks
        if len(marks) == 1:
            return next(iter(marks))
        unclear = [cells.is_number(text) and ("," in text or "." in text) for text in texts]
        self.refuse(
            name, unclear, "could be thousands or decimals: give --decimal . or --decimal ,"
        )
        return "."

    def refuse(self, name: str, faulty: np.ndarray | list[bool], problem: str) -> None:
        if len(rows := np.flatnonzero(faulty)):
            text, line = self.columns[name][rows[0]], self.cell_lines.get(name, self.lines)[rows[0]]
            raise self.error(f"line {line}, column {name!r}: {text[:60]!r} {problem}")


def read_table(path: Path, given: FileFormat, note: Note) -> Table:
    """Reads a text file or a workbook. `note` is told of whatever is left out or assumed."""
    if (size := path.stat().st_size) > _SLOW_BYTES:
        note(f"reading {size / 1e6:,.0f} MB from {path}")
    try:
        separator = SEPARATORS.get(given.separator or "")
        rows, separator = read_rows(path, given.encoding, separator, given.sheet, note)
        header, data, remarks = split_table(rows, separator, given.header, note)
        if header is None and not given.names:
            note(f"found no header in {path}, so its columns are called column1, column2, ...")
        columns = _named_columns(header, data, separator, given.names)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    lines, named = np.array([row.line for row in data]), bool(header or given.names)
    return Table(path, columns, lines, separator, given, note, named, [r.line for r in remarks])


def _named_columns(
    header: Row | None, data: list[Row], separator: str, given: str | None
) -> dict[str, np.ndarray]:
    names = [name.strip() for name in given.split(",")] if given else header.cells if header else []
    if names:
        source = f"the header on line {header.line}" if header and not given else "--names"
        _check_widths(names, source, data, separator)
    elif separator == " ":
        _check_widths(data[0].cells, f"line {data[0].line}", data, separator)

    columns = []
    texts = zip_longest(*(row.cells for row in data), fillvalue="")
    for position, (name, column) in enumerate(zip_longest(names, texts), 1):
        # A column with neither name nor values is what a trailing separator leaves.
        if name or any(column or ()):
            name = cells.tidy(name or f"column{position}")
            columns.append((name, np.array(column or [""] * len(data), dtype=object)))
    if repeated := [name for name, count in Counter(n for n, _ in columns).items() if count > 1]:
        raise ValueError(f"two columns are called {repeated[0]!r}: rename one, or give --names")
    return dict(columns)


def _check_widths(names: list[str], source: str, data: list[Row], separator: str) -> None:
    width = max((position for position, name in enumerate(names, 1) if name), default=0)
    odd = [
        row
        for row in data
        if any(row.cells[len(names) :]) or (separator != "" and len(row.cells) < width)
    ]
    if not odd:
        return
    row = odd[0]
    counts = f"{source} has {width} columns but line {row.line} has {len(row.cells)}"
    if len(odd) == len(data):
        example = ",".join(f"name{position + 1}" for position in range(min(4, len(row.cells))))
        more = ",..." if len(row.cells) > 4 else ""
        raise ValueError(f"{counts}, so it is unclear which is which: give --names {example}{more}")
    raise ValueError(f"{counts}: is a cell missing or split, or the file cut short?")
