"""Which column is the time, and which only numbers the rows."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from tuckerops.tables.cells import filled, parse_numbers
from tuckerops.tables.names import INDEX, STEP, TIME, is_named
from tuckerops.tables.table import Table
from tuckerops.tables.time_parts import holds_clock

ADVICE = "name the time column with --time, or give the time between rows with --step"


def is_row_counter(table: Table, name: str) -> bool:
    """Whether the column counts the lines of the whole file: 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = _whole_numbers(table.whole, name)
    return numbers is not None and numbers[0] in {0, 1} and bool((np.diff(numbers) == 1).all())


def is_row_index(table: Table, name: str) -> bool:
    """Whether the column numbers the rows, even if they were since filtered, sorted or joined."""
    if (numbers := _whole_numbers(table.whole, name)) is None:
        return False
    steps = np.diff(numbers)
    # R reads row names back into a column called X.
    from_r = name in {"X", "X.1"} and name == next(iter(table.columns)) and (steps > 0).all()
    counts = (steps == 1) | ((steps < 0) & (numbers[1:] == numbers[0]))
    in_any_order = len(steps) >= 10 and (np.diff(np.sort(numbers)) == 1).all()
    return bool(
        (_is_named_index(table, name) and (name == "column1" or len(set(numbers)) > len(steps)))
        or (from_r and np.median(steps) <= 2 and "Y" not in table.columns)
        or (len(steps) > 1 and counts.all() and (steps == 1).mean() > 0.5)
        or in_any_order
    )


def _is_named_index(table: Table, name: str) -> bool:
    """Further to the right, a name such as `NO` or `index` is as likely a measurement's."""
    leading = takewhile(lambda n: is_named(n, INDEX) and not n.isdecimal(), table.columns)
    return table.has_header and name in leading


def _whole_numbers(table: Table, name: str) -> np.ndarray | None:
    if name not in table.columns:
        return None
    for cells in (table.columns[name][:20], table.columns[name]):
        numbers = parse_numbers(cells.tolist(), ".")
        if not (np.isfinite(numbers).all() and (numbers % 1 == 0).all()):
            return None
    return numbers


def find_time(table: Table, names: Sequence[str], runs: list[np.ndarray]) -> str:
    """The finest column that is named like a time, or else the first that is not a row index."""
    if not names:
        raise table.error(f"no column is left to be the time: {ADVICE}")
    if named := [name for name in names if is_named(name, TIME)]:
        return max(named, key=lambda name: len(set(filled(table.columns[name]))))
    first = names[0]
    if table.holds_dates(first) or holds_clock(table, first):
        return first
    if is_row_index(table, first) and not is_named(first, STEP):
        first = _time_beside_index(table, names, runs)
    elif table.kind(first) == "number":
        _check_looks_like_time(table, first, runs)
    if table.kind(first) == "number":
        table.note(f"took {first!r} as the time; if it is not, {ADVICE}")
    return first


def _time_beside_index(table: Table, names: Sequence[str], runs: list[np.ndarray]) -> str:
    index, *others = names
    others = [name for name in others if is_named(name, STEP) or not is_row_index(table, name)]
    if dated := [name for name in others if table.holds_dates(name)]:
        return dated[0]
    rising = False
    if len(others) > 1 and table.kind(others[0]) == "number":
        steps = np.concatenate([np.diff(table.numbers(others[0])[rows]) for rows in runs])
        if len(steps) > 1 and np.ptp(steps) < 1e-3 * steps.mean():
            return others[0]
        rising = bool((steps > 0).all())
    if rising or _is_named_index(table, index) or index == "X":
        raise table.error(
            f"the first column, {index!r}, only numbers the rows, so it may not be the time: "
            f"{ADVICE}"
        )
    return index


def _check_looks_like_time(table: Table, name: str, runs: list[np.ndarray]) -> None:
    """Refuses a column that moves as a measurement does: as the time, it would give nonsense."""
    numbers = table.numbers(name)
    for rows in runs:
        times = numbers[rows][~np.isnan(numbers[rows])]
        steps, gaps = np.diff(times), np.diff(np.unique(times))
        if len(gaps) < 2 or np.ptp(gaps) <= 0.2 * gaps.mean() or is_named(name, STEP):
            continue
        # Uneven times start from zero, or keep to a few round steps.
        scheduled = times.min() == 0 or len(np.unique(gaps.round(9))) <= max(4, len(gaps) / 2)
        rises, falls = (steps >= 0).all(), (steps <= 0).all()
        if not ((rises and not table.has_header) or (scheduled and (rises or falls))):
            how = "moves in uneven steps" if rises or falls else "is not in order"
            raise table.error(
                f"the first column, {name!r}, {how}, so it may not be the time: {ADVICE}"
            )
