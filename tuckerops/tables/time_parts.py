"""A time that is spread over columns: a date and a clock, or a year, a month and a day."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tuckerops.tables import dates
from tuckerops.tables.cells import is_missing, parse_numbers
from tuckerops.tables.names import TIME, is_named, without_unit
from tuckerops.tables.table import Table

_DAY = dates.SECONDS["day"]
_LEAP_YEAR = 2000
_STEM = re.compile(r"(?i)(.+[ _.])(?:year|month|day|hour|minute)")


class _Part(NamedTuple):
    """`finer` gives the parts that can follow this one, likeliest first, and the range of each."""

    names: str
    seconds: float
    finer: dict[str, tuple[float, float]]


_IN_A_DAY: dict[str, tuple[float, float]] = {"clock": (0, _DAY), "hour": (0, 24)}
_PARTS = {
    "date": _Part("", _DAY, _IN_A_DAY),
    "year": _Part(
        "year|yr|yy|yyyy|jahr|année|año",
        366 * _DAY,
        {"yday": (0, 367), "month": (1, 12), "quarter": (1, 4), "week": (0, 53), "day": (1, 367)},
    ),
    "quarter": _Part("quarter|qtr", 92 * _DAY, {}),
    "month": _Part("month|mon|mo|mnth|(?-i:MM)|monat|mois|mes", 31 * _DAY, {"day": (1, 32)}),
    "week": _Part("week|wk", 7 * _DAY, {"day": (0, 7)}),
    "yday": _Part("doy|yday|day ?of ?year|julian(?: day)?", _DAY, _IN_A_DAY),
    "day": _Part("day|dy|dd|date|tag|jour|día", _DAY, _IN_A_DAY),
    "hour": _Part("hour|hr|hh", 3600, {"minute": (0, 60)}),
    "minute": _Part("minute|min|mn|(?-i:mm)", 60, {"second": (0, 61)}),
    "second": _Part("second|sec|ss", 1, {}),
    "clock": _Part("", 1, {}),
}


class Moments(NamedTuple):
    """Each row's time in seconds, and the unit in which such times are usually counted."""

    columns: tuple[str, ...]
    seconds: np.ndarray
    unit: str


def holds_clock(table: Table, name: str) -> bool:
    """Whether the column holds times of day, with or without their seconds."""
    return dates.is_time_of_day(next((t for t in table.columns[name] if not is_missing(t)), ""))


def time_parts(table: Table, names: Sequence[str]) -> dict[str, str]:
    """The column for each part of a time that one of these columns could give."""
    ranked = sorted(names, key=lambda name: not is_named(name, TIME))
    parts: dict[str, str] = {}
    days = [name for name in ranked if table.holds_dates(name) and not holds_clock(table, name)]
    if days:
        parts["date"] = days[0]
    # Text that varies under such a name counts too: it is refused, and not silently passed over.
    others = [
        name
        for name in names
        if name not in days and (table.kind(name) == "number" or len(set(table.columns[name])) > 1)
    ]
    # obs_year and obs_month are parts too, but a lone birth_year is not.
    stems = Counter(match[1] for name in others if (match := _STEM.fullmatch(name)))
    stem = next((stem for stem, count in stems.items() if count > 1), "")
    # Beside a date, "hours" is as likely a measurement. "hours, minutes" is a time.
    for plural in (False, True):
        if plural and parts:
            break
        for part, (pattern, _, _) in _PARTS.items():
            role = re.compile(f"(?i:(?:{pattern}){'s' * plural})")
            if pattern and (
                name := next((n for n in others if is_named(n.removeprefix(stem), role)), None)
            ):
                parts[part] = name
    order = list(table.columns)
    if not parts and names and _starts_calendar(table, trio := order[order.index(names[0]) :][:3]):
        parts = dict(zip(("year", "month", "day"), trio, strict=True))
    places = [order.index(parts[part]) for part in ("date", "day", "yday") if part in parts]
    for name in ranked:
        beside = any(abs(order.index(name) - place) == 1 for place in places)
        if (beside or is_named(name, TIME)) and holds_clock(table, name):
            parts.setdefault("clock", name)
    for name in others if places else ():
        if without_unit(name).lower() == "time" and table.kind(name) == "label":
            parts.setdefault("clock", name)
    return parts


def _starts_calendar(table: Table, names: list[str]) -> bool:
    """Whether these are a year, a month and a day under other names, such as Y, M and D."""
    if len(names) < 3 or any(table.kind(name) != "number" for name in names):
        return False
    year, month, day = (parse_numbers(table.columns[name].tolist(), ".") for name in names)
    ranges = [(year, range(1700, 2200)), (month, range(1, 13)), (day, range(1, 32))]
    if not all(np.isin(values, allowed).all() for values, allowed in ranges):
        return False
    initials = "".join(re.split(r"[\s_.-]", name)[-1][:1] for name in names).lower()
    return initials == "ymd" or (len(np.unique(year)) < len(year) / 2 and day.max() >= 28)


def with_half_days(table: Table) -> Table:
    """Joins a column of AM and PM to the clock times before it."""
    for clock, name in pairwise(table.columns):
        if holds_clock(table, clock) and all(map(dates.is_half_day, table.columns[name])):
            times = table.columns[clock]
            joined = np.where(list(map(is_missing, times)), "", times + " " + table.columns[name])
            columns = {n: cells for n, cells in table.columns.items() if n != name}
            table.note(f"joined {name!r} to {clock!r}")
            return replace(table, columns=columns | {clock: joined})
    return table


def check_no_wrap(
    table: Table, time: str, times: np.ndarray, parts: dict[str, str], runs: list[np.ndarray]
) -> None:
    """Sorting an hour that runs past midnight, or a day past New Year, would put the end first."""
    part = next((part for part, name in parts.items() if name == time), "")
    periods = [each.finer[part][1] for each in _PARTS.values() if part in each.finer]
    for rows in runs if periods else ():
        rows = rows[~np.isnan(times[rows])]
        steps, last = np.diff(times[rows]), times[rows].max(initial=0)
        falls = np.flatnonzero(steps < 0)
        if len(falls) != 1 or steps[falls[0]] != -np.ptp(times[rows]) or steps.max() <= 0:
            continue
        if any(0.75 * period <= last + steps.max() and last <= period for period in periods):
            raise table.error(
                f"{time!r} starts again on line {table.lines[rows[falls[0] + 1]]}: if it has "
                "passed the end of a day, month or year, add a column with the date, month or "
                f"year; if the rows are only out of order, give --time {time!r}"
            )


def joined_time(
    table: Table, time: str, parts: dict[str, str], runs: list[np.ndarray], given: bool
) -> Moments | None:
    """The time that the column `time` gives together with others; None if it needs no other.

    A column that the user has `given` is completed by larger parts only, and a date by its clock.
    """
    own = next((part for part, name in parts.items() if name == time), None)
    if own is None:
        return None
    if "date" in parts and not given and _PARTS[own].seconds >= _DAY:
        own = "date"
    chain = next(chain for start in _PARTS if own in (chain := _chain(start, parts)))
    if given and own != "date":
        chain = chain[: chain.index(own) + 1]
    if len(chain) < 2:
        return None
    values = {part: _values(table, part, parts[part]) for part in chain}
    if "date" in values and not given and (values["date"] % 1 > 0).any():
        return Moments((parts["date"],), table.seconds(parts["date"]), "day")
    # Keep the parts around this one for as long as each lies within the one before.
    start = end = chain.index(own)
    while start > 0 and _nests(chain[start - 1], chain[start], values):
        start -= 1
    while end + 1 < len(chain) and _nests(chain[end], chain[end + 1], values):
        end += 1
    while end > chain.index(own) and _spread(values[chain[end]]) == 0:
        end -= 1
    chain = chain[start : end + 1]
    if len(chain) < 2:
        return None
    values = {part: values[part] for part in chain}
    readable = table.kind(time) != "label"
    if readable and own == chain[-1] and _stands_alone(table, parts, values, runs):
        return None
    return _moments(table, {part: parts[part] for part in chain}, values)


def given_time(table: Table, names: Sequence[str]) -> Moments:
    """The time in several columns that the user has listed."""
    parts = time_parts(table, names)
    chain = max((_chain(start, parts) for start in _PARTS), key=len)
    values = {part: _values(table, part, parts[part]) for part in chain}
    if len(chain) < len(names) or not all(_nests(*pair, values) for pair in pairwise(chain)):
        raise table.error(
            f"{' and '.join(map(repr, names))} do not make one time: --time joins a date and a "
            "clock, or columns called year, month, day, hour, minute and second"
        )
    return _moments(table, {part: parts[part] for part in chain}, values)


def _chain(start: str, parts: dict[str, str]) -> list[str]:
    """This part and the ever finer ones that the table has."""
    if start not in parts:
        return []
    finer = next((part for part in _PARTS[start].finer if part in parts), "")
    return [start, *_chain(finer, parts)]


def _values(table: Table, part: str, name: str) -> np.ndarray:
    """A part's numbers. Dates count in days and clocks in seconds."""
    advice = f"correct it, or --ignore {name!r}"
    if part == "date":
        return table.seconds(name) / _DAY
    if part == "clock":
        return table.converted(name, dates.clock_seconds, f"is not a time of day: {advice}")
    if part in {"month", "quarter"} and table.kind(name) == "label":
        convert = dates.month_number if part == "month" else dates.quarter_number
        return table.converted(name, convert, f"is not a {part}: {advice}")
    return table.numbers(name, f"give --date-format if it is a date; else {advice}")


def _spread(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.ptp(known)) if len(known) else 0.0


def _nests(larger: str, finer: str, values: dict[str, np.ndarray]) -> bool:
    """Whether the finer part divides the larger one, and is not a running count of its own."""
    least, most = _PARTS[larger].finer[finer]
    outside = (values[finer] < least) | (values[finer] > most)
    fractional = values[larger] % 1 > 0
    if finer in {"month", "quarter"}:
        fractional |= values[finer] % 1 > 0
    return not (outside.any() or fractional.any())


def _stands_alone(
    table: Table, parts: dict[str, str], values: dict[str, np.ndarray], runs: list[np.ndarray]
) -> bool:
    """Whether the finest part is the time by itself, as hours 0, 12, 24 are beside days 0, 0, 1."""
    *larger, finest = values
    changing = [rows for rows in runs if any(_spread(values[part][rows]) for part in larger)]
    counted = values[finest] * _PARTS[finest].seconds
    size = _PARTS[larger[-1]].seconds
    lead = sum(values[part] * _PARTS[part].seconds for part in larger) - counted
    if not all(counted[rows[0]] == 0 and _spread(lead[rows]) < size for rows in changing):
        return False
    if changing and not (counted >= size).any():
        name, other = parts[finest], parts[larger[-1]]
        raise table.error(
            f"{name!r} could count from the first row, or from the start of each {other!r}: "
            f"give --ignore {other!r}, or --time {','.join(parts[part] for part in values)!r}"
        )
    return True


def _moments(table: Table, columns: dict[str, str], values: dict[str, np.ndarray]) -> Moments:
    *larger, finest = values
    for part in larger:
        blank = np.isnan(values[part]) & ~np.isnan(values[finest])
        table.refuse(columns[part], blank, f"is missing beside a {columns[finest]!r}: fill it in")
    seconds = np.zeros(len(table))
    on_calendar = not values.keys().isdisjoint({"year", "month"})
    if "week" in values and "year" in values and not (values["week"] == 0).any():
        seconds += _first_weeks(values["year"], values["week"])
    elif on_calendar:
        seconds += _month_starts(table, columns, values)
    for part in values.keys() - {"year", "quarter", "month"}:
        first = 1 if on_calendar and _PARTS[part].seconds >= _DAY else 0
        seconds += (values[part] - first) * _PARTS[part].seconds
    days = any(_PARTS[part].seconds >= _DAY and _spread(values[part]) for part in values)
    return Moments(tuple(columns.values()), seconds, "day" if days else "s")


def _first_weeks(year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """Seconds to the first week of each row's year. Numbered weeks are whole: 52 a year, or 53."""
    longer = np.searchsorted(np.unique(year[week == 53]), year)
    return (52 * year + longer) * _PARTS["week"].seconds


def _month_starts(
    table: Table, columns: dict[str, str], values: dict[str, np.ndarray]
) -> np.ndarray:
    """Seconds since 1970 at the start of each row's month, or of its year if it has no month."""
    year = values.get("year", np.full(len(table), _LEAP_YEAR))
    month = values.get("month", 3 * values.get("quarter", np.ones(len(table))) - 2)
    if "year" not in values and (month <= 2).any() and (month > 2).any():
        raise table.error(
            f"the days between two values of {columns['month']!r} depend on the year: "
            "add a column called year"
        )
    if not (year >= 100).any() and _spread(year) >= 90:
        raise table.error(f"{columns['year']!r} does not give the century: write four digits")
    months = 12 * (year - 1970) + month - 1
    index = np.nan_to_num(months).astype(np.int64).astype("datetime64[M]")
    start, end = ((index + n).astype("datetime64[D]").astype(float) for n in (0, 1))
    if "month" in values and "day" in values:
        late = values["day"] >= end - start + 1
        table.refuse(columns["day"], late & ~np.isnan(months), "is past the end of its month")
    return np.where(np.isnan(months), np.nan, start * _DAY)
