"""Which rows are data. Every other row that is not blank is counted in a note."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tuckerops.messages import Note, counted, listing
from tuckerops.tables.cells import is_missing, parse_numbers
from tuckerops.tables.header import Body, as_header, find_header, is_value, rows_above_data
from tuckerops.tables.rows import Row

_TOTAL = re.compile(r"(?i:(?:grand )?totals?|sum):?")
_MEAN = re.compile(r"(?i:mean|average|avg):?")
_STATISTIC = re.compile(r"(?i:median|min|max|count|n|sd|se|sem|std|st\.? ?dev\.?):?")


class Layout(NamedTuple):
    """`remarks` are the comments among the data that are not rows put out of use."""

    header: Row | None
    data: list[Row]
    remarks: list[Row]


def split_table(rows: list[Row], separator: str, header_line: int | None, note: Note) -> Layout:
    """`header_line` is 0 for no header, and None to look for one."""
    if not rows:
        raise ValueError("the file is empty")

    def leave_out(some: Sequence[Row], what: str) -> None:
        if some:
            where = listing((row.line for row in some), 5)
            note(f"left out {counted(len(some), 'line')} {what}: line {where}")

    body = Body(rows)
    header, end = _header(rows, body, separator, header_line)
    leave_out([r for r in rows if r.line <= end - bool(header)], "above the table")
    data = [row for row in rows if row.line > end]
    if header:
        headings = [header.cells, next(row.cells for row in rows if row.line == end)]
        if data and body.gives_units(data[0], header):
            note(f"took line {header.line} as the column names and line {data[0].line} as units")
            headings.append(data.pop(0).cells)
        elif header_line is None and not body.is_words(header):
            note(f"took line {header.line} as the column names: give --header 0 if it is data")
        if not body.is_data(header):
            repeats, data = _parted(data, lambda row: row.cells in headings)
            leave_out(repeats, "with the header again")

    width = max(body.width, max(header.filled) + 1 if header else 0)
    comments, data = _parted(
        data, lambda row: row.is_marked and _is_comment(row, body, width, separator)
    )
    leave_out(comments, "of comment")
    end = len(data)
    while end > 2 and _is_footer(data, end - 1, body):
        end -= 1
    leave_out(data[end:], "of totals or remarks below the table")
    if not data:
        raise ValueError("there are no rows of data below the header")
    remarks = [row for row in comments if not body.is_data(row.unmarked(separator))]
    return Layout(header, data[:end], remarks)


def _header(
    rows: list[Row], body: Body, separator: str, line: int | None
) -> tuple[Row | None, int]:
    """The header, if there is one, and the last line above the data."""
    if line == 0:
        return None, 0
    if line is not None:
        given = next((as_header(row, separator) for row in rows if row.line == line), None)
        if given is None or not given.filled:
            raise ValueError(f"--header {line} is a blank line, or past the end")
        return given, line
    if header := find_header(rows, body, separator):
        return header, header.line
    titles = [row.line for row in rows_above_data(rows, body) if len(row.filled) < 2]
    return None, max(titles, default=0)


def _parted(rows: list[Row], test: Callable[[Row], bool]) -> tuple[list[Row], list[Row]]:
    """The rows that pass the test, and the others."""
    passed = {row.line: row for row in rows if test(row)}
    return list(passed.values()), [row for row in rows if row.line not in passed]


def _is_comment(row: Row, body: Body, width: int, separator: str) -> bool:
    """Whether a row that starts with a mark is a comment. `%,0.5,3` and `#12,0.5,3` are data."""
    if max(row.filled) >= width or (separator and len(row.cells) < body.width):
        return True
    if row.filled == {0} and body.used - {0}:
        return True
    values = [is_value(text) for text in body.entries(row, start=1)]
    if 0 not in body.numeric:
        return bool(values) and not any(values)
    # Among numbers, "# 0.5" starts a row that was put out of use.
    return not (values and all(values)) or is_value(row.unmarked(separator).cells[0])


def _is_footer(data: list[Row], index: int, body: Body) -> bool:
    """Whether a last row holds totals or other statistics, or only words such as a source."""
    row, column = data[index], min(data[index].filled)
    label = row.cells[column]
    if column in body.numeric:
        remark = len(row.filled) == 1 < len(body.used) and re.search(r"[^\W\d]{3}", label)
        named = any(word.fullmatch(label) for word in (_TOTAL, _MEAN, _STATISTIC))
        return named or (bool(remark) and not is_value(label) and not is_missing(label))
    if not (_TOTAL.fullmatch(label) or _MEAN.fullmatch(label)):
        return False
    above = [other for other in data[:index] if other.cells[column : column + 1] != [label]]
    # "average" is also a grade, so its row must hold the mean of a column.
    return len(above) == index and (bool(_TOTAL.fullmatch(label)) or _holds_mean(row, above, body))


def _holds_mean(row: Row, above: list[Row], body: Body) -> bool:
    for j in row.filled & body.numeric:
        for mark in ".,":
            values = parse_numbers([r.cells[j] for r in [row, *above] if j < len(r.cells)], mark)
            known = values[1:][np.isfinite(values[1:])]
            if len(known) and abs(values[0] - known.mean()) <= 0.05 * known.std():
                return True
    return False
