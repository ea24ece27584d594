"""Every row and column of a file is used, or named in a note."""

import numpy as np
import pytest

NUMBERS = "".join(f"{t},{t * t + 0.5}\n" for t in range(6))


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "labels", [["mg", "%", "# 2", "// x", "% w/w", "#"], ["# 1", "# 2", "# 3"], ["%", "%", "mg"]]
)
@pytest.mark.parametrize("name", ["unit", "#", "# of dose"])
def test_full_rows_that_start_with_a_mark_are_data(read, labels, separator, name):
    rows = [[name, "dose", "y"], *([text, str(i), ""] for i, text in enumerate(labels))]
    table = read("".join(separator.join(row) + "\n" for row in rows))
    assert table.labels(name).tolist() == labels
    assert table.numbers("dose").tolist() == list(range(len(labels)))


def test_a_header_keeps_a_mark_that_belongs_to_a_name(read):
    assert list(read("% fat,% water\n" + NUMBERS).columns) == ["% fat", "% water"]
    assert read("% fat,water\n" + NUMBERS).find("% fat", "--target") == "fat"
    assert list(read("# t x\n# s m\n" + NUMBERS.replace(",", " ")).columns) == ["t", "x"]


def test_each_line_is_used_or_counted(read, notes):
    lines = ["Run 7", "# by hand", "t,x,y", "s,m,m", "0,1,2", "# paused, then, resumed", "1,3,4"]
    lines += ["# 2,5,6", "#3,5,6", "t,x,y", "s,m,m", "4,7,8", "5,8,9", "6,1,1", "7,2,2"]
    lines += ["Mean,4,5", "Source: lab"]
    assert read("\n".join(lines), "--rows", "1:").lines.tolist() == [7, 12, 13, 14, 15]
    assert notes().splitlines() == [
        "note: left out 2 lines above the table: line 1, 2",
        "note: took line 3 as the column names and line 4 as units",
        "note: left out 2 lines with the header again: line 10, 11",
        "note: left out 3 lines of comment: line 6, 8, 9",
        "note: left out 2 lines of totals or remarks below the table: line 16, 17",
        "note: left out 1 row of 6, as --where or --rows asks",
    ]


def test_rows_that_only_resemble_others_are_data(read):
    assert len(read("0,1\n5,6\n0,1\n", "--header", "1")) == 2
    assert len(read("grade,x\ngood,1\npoor,2\nfine,3\naverage,9\n")) == 4
    assert len(read("grade,x\ngood,1\npoor,2\nfine,3\naverage,2\n")) == 3
    assert len(read("sex,x\nm,-\nf,2\nm,3\nf,4\n")) == 4


@pytest.mark.parametrize("mark", ["", "# "])
@pytest.mark.parametrize("first", ["pre-dose,<LOD", "start,n.d.", "blank,NA", "#REF!,#DIV/0!"])
def test_a_first_row_of_text_is_not_the_header(read, mark, first):
    table = read(f"{mark}age,drug\n{first}\n{NUMBERS}")
    assert (list(table.columns), table.lines[0]) == (["age", "drug"], 2)
    with pytest.raises(ValueError, match="line 2, column 'age'"):
        table.numbers("age")


@pytest.mark.parametrize(
    ("top", "names", "first"),
    [
        ("time,drug\nbaseline,none taken", ["time", "drug"], 2),
        ("time,height\nseconds,furlongs", ["time", "height"], 3),
        ("Operator,Smith\ntime,drug", ["time", "drug"], 3),
        ("Operator,Smith\n\nage,drug", ["age", "drug"], 4),
        ("age,Na", ["age", "Na"], 2),
        ("age,<5", ["age", "<5"], 2),
        ("0,<LOD", ["column1", "column2"], 1),
    ],
)
def test_the_header_among_rows_of_words(read, top, names, first):
    table = read(f"{top}\n{NUMBERS}")
    assert (list(table.columns), table.lines[0]) == (names, first)


def test_two_possible_headers_are_refused(read):
    content = "age,drug\nyoung,plenty\n" + NUMBERS
    with pytest.raises(ValueError, match="--header 1 or --header 2"):
        read(content)
    assert list(read(content, "--header", "1").columns) == ["age", "drug"]
    assert list(read("site,x\nnorth,lost\nnorth,1\nsouth,2\nnorth,3\n").columns) == ["site", "x"]


def test_columns_that_are_not_used_are_named(runs, notes):
    content = "t,x,y,z,w\n0,1,5,2,3\n1,3,4,7,1\n"
    runs(content, "--states", "x", "--inputs", "w")
    assert "left out 2 columns, 'y', 'z'" in notes()
    runs(content, "--ignore", "z")
    assert "left out column 'z'" in notes()


def test_cells_guarded_against_spreadsheets_read_as_they_were(read):
    table = read("a,b,c\n'-,'-5 kg,'=x\n2,3 kg,'tis\n")
    np.testing.assert_equal((table.numbers("a"), table.numbers("b")), ([np.nan, 2], [-5, 3]))
    assert table.labels("c").tolist() == ["=x", "'tis"]


@pytest.mark.parametrize("content", [np.linspace(0, 1, 9).tobytes(), bytes(range(9))])
def test_a_binary_file(read, content):
    with pytest.raises(ValueError, match="binary file, export the table"):
        read(content, name="data.bin")
    with pytest.raises(ValueError, match=r"\.mat files are not supported"):
        read(content, name="data.mat")
