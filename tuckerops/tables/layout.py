"""Which rows are the header, the data, and neither."""

import re
import statistics
from collections.abc import Callable

from tuckerops.tables.cells import is_missing, is_number, is_quantity
from tuckerops.tables.dates import is_date
from tuckerops.tables.rows import SAMPLE_ROWS, Row

_UNIT = re.compile(
    r"[-–—]?|[(\[].*[)\]]|.*[/%°^²³$€£¥].*|[kcmµμun]?(?:[smgVANWJLl]|Hz|Pa|mol)"
    r"|(?:sec|second|min|minute|hour|day|week|year|deg|degree|count|thousand)s?|[hdK]|rad|ppm"
)
_SUMMARY = re.compile(r"(?:grand )?totals?:?|sum|mean|average", re.IGNORECASE)

Note = Callable[[str], None]


def _is_value(text: str) -> bool:
    return is_quantity(text) or is_date(text)


def _filled(row: Row) -> set[int]:
    return {column for column, text in enumerate(row.cells) if text}


class _Body:
    """What the data looks like, judged from rows late enough to be past any preamble."""

    def __init__(self, rows: list[Row]) -> None:
        plain = [row for row in rows[:SAMPLE_ROWS] if not row.is_comment] or rows
        late = plain[len(plain) // 2 :]
        self.width = statistics.mode(max(_filled(row)) + 1 for row in late)
        columns = [[r.cells[j] for r in late if j < len(r.cells)] for j in range(self.width)]
        self.used = {j for j, cells in enumerate(columns) if 2 * sum(map(bool, cells)) > len(late)}
        self.numeric = {
            j
            for j, cells in enumerate(columns)
            if 2 * sum(map(_is_value, cells)) > sum(not is_missing(text) for text in cells)
        }

    def _numeric_cells(self, row: Row) -> list[str]:
        return [row.cells[j] for j in _filled(row) & self.numeric if not is_missing(row.cells[j])]

    def is_data(self, row: Row) -> bool:
        cells = self._numeric_cells(row)
        broad = len(_filled(row)) >= min(3, len(self.used))
        return broad and not row.is_comment and bool(cells) and all(map(_is_value, cells))

    def has_entries(self, row: Row) -> bool:
        return bool(self._numeric_cells(row))

    def is_words(self, row: Row) -> bool:
        return not any(is_number(text) or is_date(text) for text in self._numeric_cells(row))

    def is_named_by(self, row: Row) -> bool:
        """An exported row index has no name, so the first column may lack one."""
        unnamed = self.used - _filled(row)
        return not unnamed or (unnamed == {min(self.used)} and len(self.used) > 2)


def _find_header(rows: list[Row], separator: str) -> tuple[Row | None, int]:
    """The header, if there is one, and the last line above the data."""
    body = _Body(rows)
    if not body.numeric:
        header = next((r for r in rows if body.is_named_by(r) and not r.is_comment), rows[0])
        return header, header.line
    sample = rows[:SAMPLE_ROWS]
    above = sample[: next((i for i, row in enumerate(sample) if body.is_data(row)), len(sample))]
    plain = [row for row in above if not row.is_comment]
    full = [row for row in plain if body.is_named_by(row)]
    if words := [row for row in full if body.is_words(row) and body.has_entries(row)]:
        return _names_above_units(words, plain, body)
    if full:
        return full[0], full[0].line
    for row in reversed(above):
        # "#" is a fine name for a column, and also how NumPy marks its header.
        names = (
            row if row.cells[0] in {"#", "%"} and separator != " " else _unmarked(row, separator)
        )
        if _names_columns(names, body):
            return names, row.line
    return None, max((row.line for row in above if len(_filled(row)) < 2), default=0)


def _unmarked(row: Row, separator: str) -> Row:
    return row.uncommented(separator) if row.is_comment else row


def _names_columns(row: Row, body: _Body) -> bool:
    """More words than there are columns make a sentence. Too few are reported later."""
    return body.is_words(row) and 2 <= len(_filled(row)) <= body.width


def _names_above_units(words: list[Row], plain: list[Row], body: _Body) -> tuple[Row, int]:
    def is_units(row: Row) -> bool:
        return body.is_words(row) and all(_UNIT.fullmatch(text) for text in row.cells)

    header = words[-2] if len(words) > 1 and is_units(words[-1]) else words[-1]
    below = next((row for row in plain if row.line > header.line), None)
    return header, below.line if below and is_units(below) else header.line


def split_table(
    rows: list[Row], separator: str, header_line: int | None, note: Note
) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data."""
    if not rows:
        raise ValueError("the file is empty")
    header: Row | None
    if header_line is None:
        header, end = _find_header(rows, separator)
    elif header_line == 0:
        header, end = None, 0
    else:
        end = header_line
        header = next((_unmarked(row, separator) for row in rows if row.line == end), None)
        if header is None:
            raise ValueError(f"--header {header_line} is a blank line, or past the end")
    if header and end > header.line:
        note(f"took line {header.line} as the column names and line {end} as their units")

    names = header.cells if header else None
    data = [row for row in rows if row.line > end and row.cells != names]
    data = [row for row in data if not (row.is_comment and _is_remark(row, len(names or ())))]
    if len(data) > 2 and _is_summary(data):
        note(f"left out line {data.pop().line}, a summary row")
    if not data:
        raise ValueError("there are no rows of data below the header")
    return header, data


def _is_remark(row: Row, width: int) -> bool:
    """A full row that starts with "#N/A" or "#12" is data, unlike "# pump restarted"."""
    return len(row.cells) < max(2, width) or re.match(r"[#%]+(\s|$)|//", row.cells[0]) is not None


def _is_summary(data: list[Row]) -> bool:
    column = min(_filled(data[-1]))
    label = data[-1].cells[column]
    return bool(_SUMMARY.fullmatch(label)) and all(
        row.cells[column : column + 1] != [label] for row in data[:-1]
    )
