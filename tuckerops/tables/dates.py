"""Dates and clock times, as seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

SECONDS = {"s": 1.0, "min": 60.0, "h": 3600.0, "day": 86400.0, "year": 365.25 * 86400.0}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d{{4}}-\d\d|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} (?:\d\d?,? )?\d{{4}})(?:[ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(
    r"(\d+):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?|Z|UTC|GMT)?", re.I
)
# 20240131, with or without a time after it.
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{4}|\d{6})?")
_COMPACT_MONTH = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])")
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Times that read as plain numbers, and the rows after a jump that it takes to know them.
_PACKED_FORMATS = ("%H%M", "%H%M%S", "%Y%m", "%Y.%m", "%y%m%d", "%Y%j", "%Y%m%d%H")
_AFTER_JUMP = 4
_DAY_FORMATS = [
    *(
        order.replace("/", separator) + year
        for order, separators in [("%d/%m/", "/-."), ("%m/%d/", "/-"), ("%d/%b/", " -")]
        for separator in separators
        for year in ["%Y", "%y"]
    ),
    *["%y-%m-%d", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y"],
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None or is_clock(text)


def is_clock(text: str) -> bool:
    """A time of day that can be read in only one way. 8:30 could be minutes and seconds."""
    match = _TIME_OF_DAY.fullmatch(text)
    return bool(match and (match[3] or match[4]))


def is_time_of_day(text: str) -> bool:
    return _TIME_OF_DAY.fullmatch(text) is not None


def is_half_day(text: str) -> bool:
    return re.fullmatch(r"[ap]\.?m\.?", text, re.I) is not None


def is_compact_date(text: str, or_month: bool) -> bool:
    return bool(_COMPACT.fullmatch(text) or (or_month and _COMPACT_MONTH.fullmatch(text)))


def clock_seconds(text: str) -> float:
    """Seconds since midnight, or NaN."""
    if (match := _TIME_OF_DAY.fullmatch(text)) is None:
        return np.nan
    hours, minutes, seconds, half = match.groups("")
    hour = int(hours) % 12 + 12 * (half in "pP") if half else float(hours)
    return 3600 * hour + 60 * int(minutes) + float(seconds.replace(",", ".") or 0)


def month_number(text: str) -> float:
    return _MONTHS.index(text[:3].lower()) + 1 if re.fullmatch(_MONTH, text, re.I) else np.nan


def quarter_number(text: str) -> float:
    return int(text[1]) if re.fullmatch("[Qq][1-4]", text) else np.nan


def packed_format(cells: Sequence[str], numbers: np.ndarray) -> str | None:
    """The format in which numbers that jump, as 950 does to 1000, are evenly spaced times."""

    def jumps(times: np.ndarray) -> np.ndarray:
        steps = np.diff(times)
        return np.flatnonzero(~np.isclose(steps, np.median(steps), rtol=0.12, atol=0))

    uneven = jumps(numbers) if len(numbers) > _AFTER_JUMP else np.empty(0)
    # A schedule may well end in 40, 50, 100.
    if not len(uneven) or len(numbers) - uneven[0] <= _AFTER_JUMP:
        return None
    for date_format in _PACKED_FORMATS:
        seconds = _seconds(cells, date_format)
        if np.isfinite(seconds).all() and 2 * len(jumps(seconds)) < len(uneven):
            return date_format
    return None


def _padded(cells: Sequence[str], date_format: str) -> list[str]:
    """A time such as 0130 loses its zero when it is saved as a number."""
    digits_only = re.fullmatch("(%[HMSymd])+", date_format)
    return [t.zfill(len(date_format)) if digits_only and t.isdecimal() else t for t in cells]


def _seconds(cells: Sequence[str], date_format: str) -> np.ndarray:
    cells = _padded(cells, date_format)
    moments = pd.to_datetime(pd.Series(cells), format=date_format, utc=True, errors="coerce")
    return (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy()


def date_readings(cells: Sequence[str], date_format: str | None) -> dict[str, np.ndarray]:
    """Seconds since 1970 (NaN where unreadable) under each format that reads the most cells."""
    first = next((text for text in cells if is_date(text)), "")
    if date_format is None and is_clock(first):
        return {"clock": np.array([clock_seconds(text) for text in cells])}
    if date_format is None and not first:
        date_format = _COMPACT_FORMATS.get(max(map(len, cells)))
    if date_format is not None or re.match(r"\d{4}", first):
        return {date_format or "ISO8601": _seconds(cells, date_format or "ISO8601")}

    days = [day for day in _DAY_FORMATS if _starts_with(first, day)] or ["ISO8601"]
    times = _TIME_FORMATS if any(":" in text for text in cells) else [""]
    readings = {}
    for day in days:
        # Spreadsheets leave out a time of midnight, so one column may mix time formats.
        values = np.full(len(cells), np.nan)
        for time in times:
            values = np.fmax(values, _seconds(cells, day + time))
        readings[day + next((t for t in times if reads(first, day + t)), "")] = values
    fewest = min(np.isnan(values).sum() for values in readings.values())
    return {name: values for name, values in readings.items() if np.isnan(values).sum() == fewest}


def reads(text: str, date_format: str) -> bool:
    return not np.isnan(_seconds([text], date_format)[0])


def _starts_with(text: str, day: str) -> bool:
    return any(reads(text, day + time) for time in _TIME_FORMATS)
