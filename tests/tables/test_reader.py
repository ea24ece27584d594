"""Every form of a file gives the clean file's values, or a message that names the cause."""

import datetime
import re

import numpy as np
import openpyxl
import pytest

from tuckerops.tables import Roles, rows
from tuckerops.tables.trajectories import arrange

CLEAN = "t,x,y\n0,30.5,4\n0.5,1247.25,-6.125\n1,70.2,9.8\n1.5,77.4,35.2\n"
VALUES = {"t": [0, 0.5, 1, 1.5], "x": [30.5, 1247.25, 70.2, 77.4], "y": [4, -6.125, 9.8, 35.2]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


def numbers(table):
    return {name: table.numbers(name).tolist() for name in table.columns}


def timeline(table, **roles):
    return arrange(table, Roles(**roles))[1]


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", "\n  "),
    "spaces and tabs": CLEAN.replace(",", " ").replace(" 70", "\t70"),
    "comma and space": "My results\n" + CLEAN.replace(",", ", "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN).replace(";", ","),
    "thousands commas": CLEAN.replace("1247.25", '"1,247.25"'),
    "thousands points": EUROPEAN.replace("1247", "1.247"),
    "thousands spaces": EUROPEAN.replace("1247", "1\u00a0247"),
    "typographic minus": CLEAN.replace("-", "−"),
    "fortran": CLEAN.replace("30.5", "3.05D+01"),
    "comments": '# from "Lab 2, bench 3\n% a; b\n' + CLEAN.replace("1,70", "# restart, ok\n1,70"),
    "title": "Run 7, March,,\n,,\n" + CLEAN,
    "title with commas": "Run 7, March\nby A, B\n" + EUROPEAN,
    "metadata": "Samples,4\nDate,2024-01-31\n\n" + CLEAN,
    "group row": "Clock,Values,Values\n" + CLEAN,
    "units row": "t,x,y\ns,m,m/s\n" + BODY,
    "currency row": "t,x,y\n,$,€/kg\n" + BODY,
    "dashes row": "t,x,y\n-,-,-\n" + BODY,
    "numpy header": "# t x y\n" + BODY.replace(",", " "),
    "numpy header with commas": "# made today\n# t,x,y\n" + BODY,
    "blank rows": CLEAN.replace("\n", "\n \n,,\n"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "trailing commas below the header": "t,x,y\n" + BODY.replace("\n", ",\n"),
    "sep line": "sep=;\n" + EUROPEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "repeated header": CLEAN.replace("1,70", "t,x,y\n1,70"),
    "total row": CLEAN + "Total,1425.35,42.875\n",
    "units in cells": re.sub(r"(\d)\n", r"\1 kg\n", CLEAN),
}


@pytest.mark.parametrize("form", SAME)
def test_same_values(read, form):
    assert numbers(read(SAME[form])) == VALUES


@pytest.mark.parametrize("missing", ["", "NaN", "NA", "n/a", "#N/A", "?", "-"])
def test_missing_cells(read, missing):
    table = read(CLEAN.replace("0,30.5,4", ",".join([missing] * 2 + ["NaN"])))
    np.testing.assert_equal(numbers(table), {n: [np.nan, *v[1:]] for n, v in VALUES.items()})


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (CLEAN.encode("utf-16"), "--encoding", ["--encoding", "utf-16"]),
        (("# µ\n" + CLEAN).encode("cp1252"), "--encoding", ["--encoding", "cp1252"]),
        (
            "% x y\n" + BODY.replace(",", " "),
            "has 2 columns but line 2 has 3",
            ["--names", "t,x,y"],
        ),
        ("x,y\n" + BODY, "unclear which is which", ["--names", "t,x,y"]),
        ("t,x,x\n" + BODY, "two columns are called 'x'", ["--names", "t,x,y"]),
    ],
)
def test_the_option_in_the_message_settles_it(read, content, message, flags):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert numbers(read(content, *flags)) == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("t,x,y\n", "no rows"),
        (CLEAN.replace("70.2", "about 70"), "line 4, column 'x': 'about 70'"),
        (CLEAN.replace("30.5", "#DIV/0!"), "line 2, column 'x'"),
        (CLEAN.replace("70.2", "inf"), "not a finite number"),
        (CLEAN.replace("70.2", "1e999"), "not a finite number"),
        (CLEAN.replace("70.2", "7_0"), "not a finite number"),
        (CLEAN.replace("70.2", "10²"), "not a finite number"),
        (CLEAN.replace("70.2", "70,2"), "line 4 has 4"),
        (CLEAN.replace("70.2", '"70.2'), "line 4 opens a quote"),
        (CLEAN.removesuffix(",35.2\n"), "line 5 has 2"),
        (EUROPEAN.replace("70,2", "70.2"), "line 4.*decimal mark"),
        ("t;x\n1;1,250\n2;2,500\n", "line 2.*--decimal"),
        ("t;x\n1;1.250\n2;950\n", "line 2.*--decimal"),
        ("t,x\n1,5 kg\n2,700 g\n", "line 2, column 'x'"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(ValueError, match=message):
        numbers(read(content))


def test_the_decimal_mark_comes_from_other_columns_or_the_option(read):
    assert numbers(read("t;x\n0,5;1,250\n1;2,500\n"))["x"] == [1.25, 2.5]
    assert numbers(read("t;x\n0.5;1,250\n1;2,500\n"))["x"] == [1250, 2500]
    assert numbers(read("t;x\n1;1,250\n2;2,500\n", "--decimal", ","))["x"] == [1.25, 2.5]


def test_headers_that_are_absent_numeric_or_partly_blank(read):
    assert list(numbers(read(BODY)).values()) == list(VALUES.values())
    assert list(read("t,1,2\n" + BODY).columns) == ["t", "1", "2"]
    assert list(read("0,1,2\n" + BODY, "--header", "1").columns) == ["0", "1", "2"]
    assert list(read(",x,y\n" + BODY).columns) == ["column1", "x", "y"]
    assert list(read("#,x,y\n" + BODY).columns) == ["#", "x", "y"]
    assert list(read("t;x, m;y, m\n" + EUROPEAN.partition("\n")[2]).columns)[1] == "x, m"


def test_labels(read):
    table = read('site,ok,n\n"a;b, c",TRUE,1.0\n#12,false,1\n"two\nlines",,(2)\n')
    assert table.labels("site").tolist() == ["a;b, c", "#12", "two lines"]
    assert table.labels("ok").tolist() == ["true", "false", None]
    assert [table.kind(name) for name in table.columns] == ["label", "label", "number"]
    assert read("city\nNew York\nLos Angeles\n").labels("city")[1] == "Los Angeles"


def test_columns_are_found_loosely_but_never_wrongly(read):
    table = read("T,t,Algae (cells/ml),egg_ratio\n1,2,3,4\n")
    assert table.find_all(["t,algae", "Egg ratio", "1"], "--states") == [
        "t",
        "Algae (cells/ml)",
        "egg_ratio",
        "T",
    ]
    with pytest.raises(ValueError, match="did you mean 'egg_ratio'"):
        table.find("eg_ratio", "--states")
    with pytest.raises(ValueError, match="two columns"):
        table.require(["algae", "Algae"], "the model")


def test_choosing_rows(read):
    content = "run,t\n" + "".join(f"{run},{t}\n" for run in ("1.0", "2", "3") for t in range(4))
    assert read(content, "--where", "run=1,3", "--rows", "3:-2").lines.tolist() == [5, 10, 11]
    with pytest.raises(ValueError, match="takes the values 1, 2, 3"):
        read(content, "--where", "run=4")
    with pytest.raises(ValueError, match="none of its 12"):
        read(content, "--rows", "12:")


def test_workbooks(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet("run 1")
    for row in [["Title"], [], list(VALUES), *zip(*VALUES.values(), strict=True)]:
        sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    assert numbers(read(None, name="data.xlsx")) == VALUES

    dated = book.create_sheet("run 2")
    for row in [["date", "x"], *([datetime.date(2024, 1, day), 1.234] for day in (1, 2, 5))]:
        dated.append(row)
    book.save(tmp_path / "data.xlsx")
    with pytest.raises(ValueError, match=r"run 1, run 2.*--sheet"):
        read(None, name="data.xlsx")
    table = read(None, "--sheet", "run 2", name="data.xlsx")
    assert (timeline(table).times.tolist(), table.numbers("x")[0]) == ([0, 1, 4], 1.234)
    with pytest.raises(ValueError, match="not a readable"):
        read(CLEAN, name="renamed.xlsx")


def test_a_file_past_the_limit_is_refused_unread(read, tmp_path):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(rows.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="the limit is 500 MB"):
        read(None)


def test_files_as_their_publishers_saved_them(read, shared_data):
    found = shared_data / "as_found"
    pelts = numbers(read(None, name=found / "hudson-bay-lynx-hare.csv"))
    assert {name: column[1] for name, column in pelts.items()} == {
        "Year": 1901,
        "Lynx": 6.1,
        "Hare": 47.2,
    }
    chemostat = read(None, name=found / "blasius_C1.csv")
    np.testing.assert_equal(chemostat.numbers("rotifers (animals/ml)")[:2], [np.nan, 5.42])
    with pytest.raises(ValueError, match="has 2 columns but line 2 has 4"):
        read(None, name=found / "real_linear_h_1.txt")
    track = read(None, "--names", "trial,t,x,v", name=found / "real_linear_h_1.txt")
    assert (timeline(track).time, track.numbers("x")[0]) == ("t", -102)
