"""Dates and clock times, as seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

SECONDS = {"s": 1.0, "min": 60.0, "h": 3600.0, "day": 86400.0, "year": 365.25 * 86400.0}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d{{4}}-\d\d|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} (?:\d\d?,? )?\d{{4}})(?:[ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d+:\d\d:\d\d(?:[.,]\d+)?")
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
    return _CLOCK.fullmatch(text) is not None


def _seconds(cells: Sequence[str], date_format: str) -> np.ndarray:
    moments = pd.to_datetime(pd.Series(cells), format=date_format, utc=True, errors="coerce")
    return (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy()


def date_readings(cells: Sequence[str], date_format: str | None) -> dict[str, np.ndarray]:
    """Seconds since 1970 (NaN where unreadable) under each format that reads the most cells."""
    first = next((text for text in cells if is_date(text)), "")
    if date_format is None and is_clock(first):
        clocks = [text.replace(",", ".") if is_clock(text) else "" for text in cells]
        return {"clock": np.asarray(pd.to_timedelta(clocks, errors="coerce").total_seconds())}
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
        readings[day + next((t for t in times if _reads(first, day + t)), "")] = values
    fewest = min(np.isnan(values).sum() for values in readings.values())
    return {name: values for name, values in readings.items() if np.isnan(values).sum() == fewest}


def _reads(text: str, date_format: str) -> bool:
    return not pd.isna(pd.to_datetime(text, format=date_format, errors="coerce"))


def _starts_with(text: str, day: str) -> bool:
    return any(_reads(text, day + time) for time in _TIME_FORMATS)
