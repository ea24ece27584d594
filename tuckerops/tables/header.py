"""Which row names the columns."""

import re
import statistics
from collections.abc import Callable
from itertools import pairwise

from tuckerops.tables.cells import MISSING_LABELS, filled, is_missing, is_number, is_quantity
from tuckerops.tables.dates import is_date
from tuckerops.tables.names import TIME, is_named
from tuckerops.tables.rows import SAMPLE_ROWS, Row

_TIME_UNIT = re.compile(
    r"[(\[]?(?:[mµμun]?s|[hd]|(?:sec|second|min|minute|hr|hour|day|week|month|yr|year)s?)[)\]]?"
)
_UNIT = re.compile(
    rf"{_TIME_UNIT.pattern}|[-–—]?|[(\[].*[)\]]|.*[/%°^²³$€£¥].*|K|rad|ppm"
    r"|[kcmµμun]?(?:[mgVANWJLlM]|Hz|Pa|mol)|(?:deg|degree|count|thousand)s?"
)
# What instruments and spreadsheets write in place of a number.
_FAILED_READING = re.compile(r"[<>≤≥].*|n\.?d\.?|N\.?D\.?|B[DLQ]{2}|LO[DQ]|#.*[!?]")


def is_value(text: str) -> bool:
    return is_quantity(text) or is_date(text)


class Body:
    """What the data looks like, judged from rows late enough to be past any preamble."""

    def __init__(self, rows: list[Row]) -> None:
        sample = rows[:SAMPLE_ROWS]
        # Rows of data may start with a comment mark too, and then they have the last one's shape.
        valued = {row.line: len(row.cells) for row in sample if any(map(is_value, row.cells[1:]))}
        shape = next(reversed(valued.values()), 0)
        plain = [
            row for row in sample if not row.is_marked or valued.get(row.line) == shape
        ] or rows
        late = plain[len(plain) // 2 :]
        self.width = statistics.mode(max(row.filled) + 1 for row in late)
        self.widest = max(self.width, statistics.mode(len(row.cells) for row in late))
        columns = [[r.cells[j] for r in late if j < len(r.cells)] for j in range(self.width)]
        self.used = {j for j, cells in enumerate(columns) if 2 * sum(map(bool, cells)) > len(late)}
        columns[0] = [row.cells[0] for row in late if not row.is_marked]
        self.numeric = {
            j
            for j, cells in enumerate(columns)
            if 2 * sum(map(is_value, cells)) >= max(1, len(filled(cells)))
        }
        self._labels = {
            (j, row.cells[j])
            for row in plain[:SAMPLE_ROWS]
            if self.is_data(row)
            for j in row.filled - self.numeric
        }

    def entries(self, row: Row, start: int = 0) -> list[str]:
        """The row's cells in the columns of numbers and dates, less the missing ones."""
        cells = [row.cells[j] for j in row.filled & self.numeric if j >= start]
        return [text for text in cells if not is_missing(text)]

    def is_data(self, row: Row) -> bool:
        cells = self.entries(row)
        broad = len(row.filled) >= min(3, len(self.used))
        return broad and not row.is_marked and bool(cells) and all(map(is_value, cells))

    def is_words(self, row: Row) -> bool:
        return not any(is_number(text) or is_date(text) for text in self.entries(row))

    def is_failed_data(self, row: Row) -> bool:
        """Whether a row has a label that the data has too, or a cell such as <LOD or NA."""
        cells = [row.cells[j] for j in row.filled & self.numeric]
        return not _names_time(row) and (
            any(_FAILED_READING.fullmatch(text) or text in MISSING_LABELS for text in cells)
            or not self._labels.isdisjoint(enumerate(row.cells))
        )

    def is_spanned_by(self, row: Row) -> bool:
        """Whether a row has a cell over each column. The first may be a row index, with none."""
        unnamed = self.used - row.filled
        return not unnamed or (unnamed == {min(self.used)} and len(self.used) > 1)

    def gives_units(self, row: Row, header: Row) -> bool:
        """Whether every cell is a known unit, or the one below the time is a unit of time."""
        if not self.numeric or not self.is_words(row) or self.is_failed_data(row):
            return False
        return all(_UNIT.fullmatch(text) for text in row.cells) or any(
            is_named(name, TIME) and _TIME_UNIT.fullmatch(text)
            for name, text in zip(header.cells, row.cells, strict=False)
        )


def find_header(rows: list[Row], body: Body, separator: str) -> Row | None:
    if not body.numeric:
        return next((r for r in rows if body.is_spanned_by(r) and not r.is_marked), rows[0])
    above = rows_above_data(rows, body)
    full = [row for row in above if not row.is_marked and body.is_spanned_by(row)]
    possible = [row for row in full if not body.is_failed_data(row)]
    if words := [row for row in possible if body.is_words(row) and body.entries(row)]:
        return _likeliest(words, rows, body)
    if possible:
        return possible[0]
    # More words than there are columns make a sentence. Too few are reported later.
    short = [
        names
        for names in (as_header(row, separator) for row in above if row not in full)
        if body.is_words(names) and 2 <= len(names.filled) <= body.widest
    ]
    if len(short) > 1 and body.gives_units(short[-1], short[-2]):
        short.pop()
    return short[-1] if short else next(filter(body.is_words, full), None)


def rows_above_data(rows: list[Row], body: Body) -> list[Row]:
    sample = rows[:SAMPLE_ROWS]
    return sample[: next((i for i, row in enumerate(sample) if body.is_data(row)), len(sample))]


def as_header(row: Row, separator: str) -> Row:
    """Drops the comment mark that NumPy puts before its header, unless it is part of a name."""
    first, *others = row.cells
    in_name = separator != " " and (
        re.match(r"[#%]($| of )", first) or any(name[:1] == first[:1] for name in others)
    )
    return row.unmarked(separator) if row.is_marked and not in_name else row


def _names_time(row: Row) -> bool:
    return any(is_named(text, TIME) for text in row.cells)


def _likeliest(candidates: list[Row], rows: list[Row], body: Body) -> Row:
    """The header among several rows of words: the others are titles, units or faulty data."""
    sample = rows[: SAMPLE_ROWS + 1]
    before = {below.line: row for row, below in pairwise(sample)}
    gap = {row.line: line - row.line for line, row in before.items()}

    def is_not_units(row: Row) -> bool:
        above = before.get(row.line)
        return above is None or above not in candidates or not body.gives_units(row, above)

    def is_not_set_apart(row: Row) -> bool:
        return gap.get(row.line, 1) <= gap.get(candidates[-1].line, 1)

    def has_distinct_names(row: Row) -> bool:
        return len({row.cells[j] for j in row.filled}) == len(row.filled) <= body.widest

    def names_all(row: Row) -> bool:
        return body.used <= row.filled

    signs: list[Callable[[Row], bool]]
    signs = [is_not_units, is_not_set_apart, _names_time, has_distinct_names, names_all]
    for sign in signs:
        candidates = list(filter(sign, candidates)) or candidates
    if len(candidates) > 1:
        first, second = (row.line for row in candidates[-2:])
        raise ValueError(
            f"line {first} and line {second} both hold words where the rows below have numbers, "
            f"so either could be the header: give --header {first} or --header {second}"
        )
    return candidates[0]
