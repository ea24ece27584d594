"""Which columns give the time, and what it is."""

import datetime
import re

import numpy as np
import pandas as pd
import pytest

from tuckerops.cli.reading import read_files
from tuckerops.tables import Roles
from tuckerops.tables.trajectories import arrange


def timeline(table, **roles):
    return arrange(table, Roles(**roles))[1]


def csv(index=False, **columns):
    return pd.DataFrame(columns).to_csv(index=index)


def wave(count):
    return np.sin(np.arange(count) + 0.5).round(3)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d %b %Y", "%Y/%m/%d"]
)
def test_dates_are_days_and_rows_are_sorted(read, spelling):
    days = [datetime.date(2024, 2, 27) + datetime.timedelta(day) for day in (3, 0, 34)]
    result = timeline(read("when,x\n" + "".join(f"{day:{spelling}},1\n" for day in days)))
    assert result.times[result.groups[0]].tolist() == [0, 3, 34]


def test_offsets_clocks_and_ambiguous_dates(read):
    zones = "t,x\n2024-03-31T01:00:00+01:00,1\n2024-03-31T03:00:00+02:00,2\n"
    assert timeline(read(zones), time_unit="h").times.tolist() == [0, 1]
    assert timeline(read("t,x\n9:59:59.5,1\n10:00:01,2\n")).times.tolist() == [0, 1.5]
    unclear = "t,x\n01/02/2024,1\n01/03/2024,2\n"
    with pytest.raises(ValueError, match=r"line 2.*'%d/%m/%Y' or '%m/%d/%Y'"):
        timeline(read(unclear))
    assert timeline(read(unclear, "--date-format", "%d/%m/%Y")).times.tolist() == [0, 29]
    with pytest.raises(ValueError, match=r"line 3.*not a date"):
        timeline(read("t,x\n2024-02-28,1\n2024-02-30,2\n2024-03-01,2\n"))


def test_a_clock_runs_past_midnight_but_unsorted_times_do_not(read):
    def seconds(*clocks):
        return timeline(read("t,x\n" + "".join(f"{clock},1\n" for clock in clocks))).times.tolist()

    assert seconds("23:59:40", "23:59:50", "00:00:05", "00:00:15") == [0, 10, 25, 35]
    assert seconds("23:00:00", "23:00:10", "01:00:00") == [79200, 79210, 0]
    assert seconds("10:00:00", "20:00:00", "15:00:00") == [0, 36000, 18000]


def test_which_column_is_time(read):
    assert timeline(read(",age,x\n0,0.5,9\n1,1,3\n2,1.5,2\n")).time == "age"
    assert timeline(read("step,x,y\n0,0.5,9\n1,1,3\n2,1.2,2\n")).time == "step"
    assert timeline(read("T,x,Time (s)\n3,1,0\n1,2,1\n2,3,2\n")).time == "Time (s)"
    assert timeline(read("z,x\n2,1\n0,2\n1,3\n")).time == "z"
    with pytest.raises(ValueError, match="may not be the time"):
        timeline(read("prey,predator\n30,4\n47,6\n20,9\n21,35\n"))


def test_experiments_are_never_merged_silently(read):
    body = "".join(f"{t},{flask},{t + flask / 7}\n" for flask in (1, 2) for t in range(6))
    assert [len(g) for g in timeline(read("t,trial,x\n" + body)).groups] == [6, 6]
    with pytest.raises(ValueError, match="--experiment 'flask'"):
        timeline(read("t,flask,x\n" + body))
    assert len(timeline(read("t,flask,x\n" + body), experiment="flask").groups) == 2
    assert len(timeline(read("t,trial,x\n" + body + "6,two,1\n")).groups) == 2
    with pytest.raises(ValueError, match="starts again on line 8"):
        timeline(read("t,x\n" + re.sub(",[12],", ",", body)))


# Each form's columns, and the smallest step that it can show.
SPLIT = {
    "date and clock": ({"date": "%Y-%m-%d", "time": "%H:%M:%S"}, "s"),
    "clock first": ({"Time": "%H:%M:%S", "Date": "%d/%m/%Y"}, "s"),
    "short clock": ({"Date": "%d.%m.%Y", "Time": "%H:%M"}, "min"),
    "zone": ({"date": "%Y-%m-%d", "Time (UTC)": "%H:%M:%SZ"}, "s"),
    "one stem": ({"obs_year": "%Y", "obs_month": "%m", "obs_day": "%d"}, "D"),
    "am and pm": ({"date": "%m/%d/%Y", "time": "%I:%M %p"}, "min"),
    "other names": ({"Datum": "%d.%m.%Y", "Uhrzeit": "%H:%M:%S"}, "s"),
    "workbook's date": ({"date": "%Y-%m-%d 00:00:00", "time": "%H:%M:%S"}, "s"),
    "clock and timestamp": ({"time": "%H:%M:%S", "timestamp": "%Y-%m-%d %H:%M:%S"}, "s"),
    "compact": ({"date": "%Y%m%d"}, "D"),
    "compact with time": ({"stamp": "%Y%m%d%H%M"}, "min"),
    "compact and clock": ({"date": "%Y%m%d", "time": "%H:%M:%S"}, "s"),
    "date and hour": ({"date": "%Y-%m-%d", "hour": "%H"}, "h"),
    "date among its parts": ({"day": "%d", "month": "%m", "date": "%Y-%m-%d", "hr": "%H"}, "h"),
    "calendar": ({"year": "%Y", "month": "%m", "day": "%d"}, "D"),
    "calendar backwards": ({"Day": "%d", "Month": "%B", "Year": "%y"}, "D"),
    "calendar and clock": ({"year": "%Y", "month": "%b", "day": "%d", "time": "%H:%M"}, "min"),
    "six parts": (
        {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M", "second": "%S"},
        "s",
    ),
    "day of the year": ({"year": "%Y", "DOY": "%j", "hour": "%H"}, "h"),
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("form", SPLIT)
def test_a_time_in_several_columns_is_joined(runs, form, shuffled):
    formats, unit = SPLIT[form]
    random = np.random.default_rng(len(form))
    days = np.cumsum(random.choice([0.3, 0.3, 1.1, 3.0], 90) * random.uniform(1, 1.1, 90))
    moments = (pd.Timestamp("2023-12-09") + pd.to_timedelta(days, "D")).floor(unit).unique()
    order = random.permutation(len(moments)) if shuffled else np.arange(len(moments))
    columns = {name: moments[order].strftime(spelling) for name, spelling in formats.items()}
    data = runs(csv(**columns, x=wave(len(moments))[order]))
    assert (list(data.states), data.timeline.unit) == (["x"], "day")
    np.testing.assert_allclose(data.t[0], (moments - moments[0]) / pd.Timedelta(days=1), atol=1e-9)
    assert data.y[0][:, 0].tolist() == wave(len(moments)).tolist()


@pytest.mark.parametrize(
    ("columns", "flags", "times", "unit"),
    [
        ({"year": [2023, 2023, 2024, 2024], "month": [11, 12, 1, 3]}, "", [0, 30, 61, 121], "day"),
        ({"year": [2023, 2023, 2024], "quarter": ["Q3", "Q4", "Q1"]}, "", [0, 92, 184], "day"),
        ({"month": [5, 5, 6, 7], "day": [30, 31, 1, 1]}, "", [0, 1, 2, 32], "day"),
        ({"day": [1, 1, 2, 4], "hour": [8, 20, 8, 2]}, "--time-unit h", [0, 12, 24, 66], "h"),
        ({"hours": [9, 9, 10], "minutes": [30, 45, 15]}, "", [0, 900, 2700], "s"),
        ({"date": [202311, 202312, 202401]}, "", [0, 30, 61], "day"),
        ({"date": "2024-01-01", "time": ["9:00", "9:30", "11:00"]}, "", [0, 1800, 7200], "s"),
        # These are running counts, or their larger parts never change.
        ({"day": [0, 0, 0, 1], "hour": [0, 6, 12, 24]}, "", [0, 6, 12, 24], None),
        ({"day": [1, 1, 2, 3], "hour": [2, 12, 30, 50]}, "", [2, 12, 30, 50], None),
        ({"day": [0, 0.25, 0.5], "hour": [0, 6, 12]}, "", [0, 0.25, 0.5], None),
        ({"year": 2020, "month": 5, "day": [3, 4, 9]}, "", [3, 4, 9], None),
        ({"year": [1990, 1991, 1993], "month": 6}, "", [1990, 1991, 1993], None),
        (
            {"date": ["2024-01-01", "2024-01-01", "2024-01-03"], "t": [0, 5, 50]},
            "",
            [0, 5, 50],
            None,
        ),
        # The user's choice is completed by larger parts only.
        ({"month": [5, 5, 6], "day": [30, 31, 1]}, "--time day", [0, 1, 2], "day"),
        ({"month": [5, 5, 6], "day": [30, 31, 1]}, "--time month", [5, 5, 6], None),
        ({"month": [5, 5, 6], "day": [3, 4, 9]}, "--ignore month", [3, 4, 9], None),
        ({"a": ["2024-01-01", "2024-01-03"], "b": "6:00"}, "--time b,a", [0, 2], "day"),
    ],
)
def test_parts_of_a_time(runs, columns, flags, times, unit):
    data = runs(csv(**columns, x=wave(len(times))), *flags.split(), "--states", "x")
    assert (data.t[0].tolist(), data.timeline.unit) == (pytest.approx(times), unit)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"year": 2023, "month": [2, 2, 3], "day": [28, 29, 1]}, "line 3.*end of its month"),
        ({"month": [2, 2, 3], "day": [27, 28, 1]}, "depend on the year"),
        ({"year": [99, 99, 0], "month": [11, 12, 1]}, "century"),
        ({"date": ["2024-01-01", "2024-01-01", "2024-01-02"], "time": [900, 1700, 830]}, "join"),
        ({"day": ["Mon", "Mon", "Thu"], "time": ["9:00:00", "17:00:00", "1:00:00"]}, "'Mon'"),
        ({"date": ["9 Jan", "9 Jan", "3 Feb"], "time": ["9:00", "17:00", "1:00"]}, "--date-format"),
        ({"date": ["2024-01-01", "2024-01-02", "2024-01-03"], "time": [900, 1700, 830]}, "join"),
        ({"date": ["2024-01-01", "2024-01-02", "2024-01-03"], "time": [*"abc"]}, "time of day"),
        ({"date": ["2024-01-01", "", "2024-01-03"], "hour": [8, 9, 7]}, "line 3.*fill it in"),
        ({"day": [1, 1, 2], "hour": [0, 6, 7]}, "--ignore 'day', or --time 'day,hour'"),
        ({"time": ["9:00", "9:30", "10:00"]}, "hours or minutes"),
    ],
)
def test_a_time_that_cannot_be_joined_is_refused(runs, columns, cause):
    with pytest.raises(ValueError, match=cause):
        runs(csv(**columns, x=wave(3)))


INDEXES = {
    "pandas": ("", np.arange(24)),
    "R": ("X", np.arange(1, 25)),
    "read back": ("Unnamed: 0", np.arange(24) + 500),
    "filtered": ("", np.cumsum(np.arange(24) % 3 + 1)),
    "sorted": ("sample", np.random.default_rng(0).permutation(24)),
    "joined": ("n", np.arange(24) % 12),
}


@pytest.mark.parametrize("flags", ["--experiment site", "--where site=b", "--rows 3:12"])
@pytest.mark.parametrize("form", INDEXES)
def test_a_row_index_is_no_state(runs, notes, form, flags):
    name, index = INDEXES[form]
    columns = {
        name: index,
        "Day": np.arange(24) % 12,
        "y": wave(24),
        "site": [*"a" * 12, *"b" * 12],
    }
    assert list(runs(csv(**columns), *flags.split()).states) == ["y"]
    assert f"left out column {name or 'column1'!r}: it counts rows" in notes()


@pytest.mark.parametrize("form", INDEXES)
def test_a_row_index_is_not_the_time(runs, form):
    name, index = INDEXES[form]
    even = runs(csv(**{name: index, "dpi": np.arange(24) / 2, "y": wave(24)}), "--rows", "2:")
    assert (even.timeline.time, list(even.states)) == ("dpi", ["y"])
    with pytest.raises(ValueError, match=r"only numbers the rows.*--time.*--step"):
        runs(csv(**{name: index, "dpi": np.arange(24) ** 2, "y": wave(24)}))


def test_whole_numbers_can_be_measurements(runs):
    data = runs(csv(t=[0, 1, 2, 3], NO=[4, 7, 9, 12], X=[1, 2, 4, 5], obs=[3, 8, 26, 76]))
    assert list(data.states) == ["NO", "X", "obs"]


def test_a_measurement_is_not_the_time(runs):
    for x in (np.exp(-np.arange(12) / 3), np.exp(np.arange(12) / 3)):
        with pytest.raises(ValueError, match=r"uneven steps.*--step"):
            runs(csv(x=x, y=wave(12)))
    with pytest.raises(ValueError, match="only numbers the rows"):
        runs(csv(index=True, x=wave(12), y=wave(12) ** 2))
    assert runs(csv(hpi=[0, 1, 2, 4, 8, 24, 72], y=wave(7))).timeline.time == "hpi"


def test_a_step_counts_the_rows_of_each_run(runs):
    data = runs(csv(index=True, run=[*"ababab"], x=wave(6), y=-wave(6)), "--step", "1/4")
    assert [t.tolist() for t in data.t] == [[0, 0.25, 0.5]] * 2
    assert (list(data.states), data.y[1][:, 0].tolist()) == (["x", "y"], wave(6)[1::2].tolist())
    alone = runs("x\n3\n# restarted\nNA\n1.5\n", "--step", "2", "--time-unit", "h")
    assert (alone.t[0].tolist(), alone.timeline.unit) == ([0, 2, 4], "h")
    frames = runs("frame,x\n0,3\n1,2\n5,1\n", "--step", "0.5", "--time", "frame")
    assert frames.t[0].tolist() == [0, 0.5, 2.5]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("x\n3\n2.5\n\n1\n", ""),
        ("x,y\n3,1\n2.5,1\n#2,4\n1,2\n", ""),
        ("x,ok\n3,y\n2.5,y\n2,n\n1,y\n", "--where ok=y"),
        (",x\n0,3\n1,2.5\n2,2\n4,1\n", ""),
    ],
)
def test_a_step_is_not_counted_over_a_missing_row(runs, content, flags):
    with pytest.raises(ValueError, match="before line 5, so --step cannot tell"):
        runs(content, "--step", "1", *flags.split())


def test_runs_on_different_times_are_not_merged(runs):
    t = np.r_[np.arange(6), np.arange(6) + 0.1]
    with pytest.raises(ValueError, match="--experiment 'patient'"):
        runs(csv(t=t, patient=np.repeat(["a", "b"], 6), x=wave(12)))


def test_several_files_count_in_one_unit(options):
    given = options("date,time,x\n2024-01-01,23:00,1\n2024-01-02,05:00,2\n")
    second = options("date,time,x\n2024-01-05,01:00,3\n2024-01-05,13:00,5\n", name="b.csv")
    given.files += second.files
    assert [t.tolist() for t in read_files(given).t] == [[0, 0.25], [0, 0.5]]


def test_a_column_of_am_and_pm_belongs_to_the_clock(read):
    moments = pd.date_range("2024-01-01 11:00", periods=9, freq="30min")
    text = csv(time=moments.strftime("%I:%M"), half=moments.strftime("%p"), x=wave(9))
    assert timeline(read(text), time_unit="h").times.tolist() == [k / 2 for k in range(9)]


@pytest.mark.parametrize(
    ("spelling", "step"),
    [("%H%M", "10min"), ("%H%M%S", "610s"), ("%Y.%m", "MS"), ("%Y%m%d%H", "3h"), ("%y%m%d", "2D")],
)
def test_the_digits_of_a_time_are_not_taken_for_a_number(read, spelling, step):
    moments = pd.date_range("2023-12-01", periods=30, freq=step)
    text = csv(time=[cell.lstrip("0") or "0" for cell in moments.strftime(spelling)], x=wave(30))
    with pytest.raises(ValueError, match=f"--date-format '{spelling}'"):
        timeline(read(text))
    seconds = timeline(read(text, "--date-format", spelling), time_unit="s").times
    assert seconds.tolist() == (moments - moments[0]).total_seconds().tolist()
    assert timeline(read(text), time="time").unit is None


@pytest.mark.parametrize(
    "schedule",
    [[0, 10, 20, 30, 40, 50, 100], [0, 5, 10, 15, 30, 45, 100, 200, 300], range(0, 900, 100)],
)
def test_a_schedule_is_a_number(read, schedule):
    assert timeline(read(csv(time=schedule, x=wave(len(schedule))))).times.tolist() == [*schedule]


@pytest.mark.parametrize(("name", "first", "last"), [("doy", 1, 365), ("hour", 0, 23)])
def test_a_time_that_wraps_round_is_not_sorted(read, name, first, last):
    text = csv(**{name: [*range(last - 5, last + 1), *range(first, first + 6)]}, x=wave(12))
    with pytest.raises(ValueError, match="starts again on line 8"):
        timeline(read(text))
    assert timeline(read(text), time=name).groups[0][0] == 6


@pytest.mark.parametrize("names", [("Y", "M", "D"), ("rok", "miesiac", "dzien")])
def test_a_year_month_and_day_are_known_by_their_values(read, names):
    days = pd.date_range("2023-12-20", periods=20)
    text = csv(**dict(zip(names, (days.year, days.month, days.day), strict=True)), x=wave(20))
    assert timeline(read(text)).times.tolist() == list(range(20))


def test_numbered_weeks_are_seven_days_apart_across_new_year(read):
    weeks = pd.date_range("2020-11-02", periods=70, freq="7D").isocalendar()
    text = csv(year=weeks.year, week=weeks.week, x=wave(70))
    assert set(np.diff(timeline(read(text)).times)) == {7}
