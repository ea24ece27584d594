"""`discover` and `simulate`, on systems with exact solutions."""

import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tuckerops as tk

T = np.linspace(0, 10, 81)
DECAY = np.exp(-0.2 * T)
SPIRAL = {"x": DECAY * np.cos(T), "y": DECAY * np.sin(T)}
SPIRAL_TERMS = {("x'", "x"): -0.2, ("x'", "y"): -1, ("y'", "x"): 1, ("y'", "y"): -0.2}
# x' = -x + u from 0, with u = sin t.
DRIVEN = {"x": (np.sin(T) - np.cos(T) + np.exp(-T)) / 2, "u": np.sin(T)}


def write(name, columns, **style):
    pd.DataFrame(columns).to_csv(name, index=False, **style)
    return name


def terms(result):
    return {(term["equation"], term["term"]): term["coefficient"] for term in result["terms"]}


def near(expected):
    return pytest.approx(expected, rel=1e-3, abs=1e-4)


def table(outcome):
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.fixture
def spiral(cli):
    return write("spiral.csv", {"t": T, **SPIRAL})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "spiral.tk"
    tk.save(tk.discover(T, pd.DataFrame(SPIRAL), degree=1), path)
    return path


def test_a_file_alone_is_enough_and_every_output_agrees(cli, spiral):
    outputs = ["--out", "s.tk", "--plot", "s.svg", "--python", "s.py", "--latex", "s.tex"]
    text = cli.ok("discover", spiral, *outputs).out
    result = tk.load("s.tk")
    assert terms(result.summary()) == near(SPIRAL_TERMS)
    assert str(result) in text
    assert "Verdict: fits" in text
    assert list(runpy.run_path("s.py")["rhs"](0, [1, 2])) == near([-2.2, 0.6])
    assert Path("s.tex").read_text().strip() == result.to_latex()
    assert "<svg" in Path("s.svg").read_text()


def test_a_spreadsheet_s_export_gives_the_same_equations(cli):
    days = pd.Timestamp("2024-01-20") + pd.to_timedelta(T, "D")
    columns = {"note": "ok", "x (µm)": SPIRAL["x"].copy(), "Date": days, "y (µm)": SPIRAL["y"]}
    columns["x (µm)"][7] = np.nan
    shuffled = pd.DataFrame(columns).sample(frac=1, random_state=0)
    write("lab.csv", shuffled, sep=";", decimal=",", encoding="utf-8-sig")
    outcome = cli.ok("discover", "lab.csv", "--degree", 1, "--json")
    assert terms(outcome.json) == near(SPIRAL_TERMS)
    assert outcome.json["data"]["time_unit"] == "day"
    assert "left out column 'note'" in outcome.err


def test_experiments_in_one_file_or_in_several(cli):
    runs = [{"t": T, "x": start * DECAY} for start in (1, 3)]
    both = pd.concat(
        pd.DataFrame(run).assign(flask=name) for run, name in zip(runs, "ab", strict=True)
    )
    files = [write(f"{i}.csv", run) for i, run in enumerate(runs)]
    for source in (files, [write("both.csv", both), "--experiment", "flask"]):
        result = cli.ok("discover", *source, "--degree", 1, "--json").json
        assert terms(result) == near({("x'", "x"): -0.2})
        assert np.ravel(result["starts"]).tolist() == near([1, 3])


def test_known_equations_and_start(cli):
    write("decay.csv", {"t": T[5:], "a": DECAY[5:], "b": 1 - DECAY[5:]})
    known = ["--equation", "a' = -k*a", "--equation", "b' = k*a", "--start", "1,0"]
    result = cli.ok("discover", "decay.csv", *known, "--start-time", 0, "--json").json
    assert result["parameters"] == near({"k": 0.2})
    assert result["starts"] == [[1, 0]]
    partly = cli.ok("discover", "decay.csv", *known[:-1], "b=0", "--start-time", 0, "--json").json
    assert partly["starts"] == [[near(1), 0]]


def test_second_order(cli, spiral):
    options = ["--states", "x", "--order", 2, "--degree", 1, "--json", "--out", "s.tk"]
    result = cli.ok("discover", spiral, *options).json
    assert terms(result) == near({("x''", "x"): -1.04, ("x''", "x'"): -0.4})
    assert cli.ok("simulate", "s.tk", "--data", spiral, "--json").json["rmse"]["x"] < 5e-3


def test_inputs(cli):
    write("driven.csv", {"t": T, **DRIVEN})
    options = ["--inputs", "u", "--degree", 1, "--json", "--out", "d.tk"]
    assert terms(cli.ok("discover", "driven.csv", *options).json) == near(
        {("x'", "x"): -1, ("x'", "u"): 1}
    )
    assert table(cli.ok("simulate", "d.tk"))["x"].tolist() == near(DRIVEN["x"].tolist())
    held = table(cli.ok("simulate", "d.tk", "--inputs", "u=2", "--start", 0, "--until", 1))
    assert held["x"].tolist() == near((2 - 2 * np.exp(-held["t"])).tolist())
    assert "driven by u" in cli.refuses("simulate", "d.tk", "--until", 20)
    assert "'u'" in cli.refuses("simulate", "d.tk", "--data", write("x.csv", {"t": T, "x": T}))


def test_names_stay_text(cli):
    names = ["=1+2", "50% of $a_b$"]
    write("odd.csv", {"t": T, **dict(zip(names, SPIRAL.values(), strict=True))})
    cli.ok("discover", "odd.csv", "--degree", 1, "--out", "o.tk", "--python", "o.py")
    assert list(runpy.run_path("o.py")["rhs"](0, [1, 2])) == near([-2.2, 0.6])
    run = table(cli.ok("simulate", "o.tk", "--plot", "o.png"))
    assert list(run) == ["t", "'=1+2", names[1]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--states z", "no column 'z' for --states"),
        ("--states x --inputs x", "two roles"),
        ("--ignore x,y", "no column of measurements"),
        ("--equation z'=a*x", "--equation must read"),
        ("--start 1", "--start takes 2"),
        ("--rows 0:2", "at least 4"),
        ("--out spiral.csv", "would overwrite an input"),
        ("--out other.csv", "not a table"),
    ],
)
def test_discover_refuses(cli, spiral, options, cause):
    before = Path(spiral).read_bytes()
    assert cause in cli.refuses("discover", spiral, *options.split())
    assert Path(spiral).read_bytes() == before


def test_simulate_follows_the_exact_solution(cli, saved):
    run = table(cli.ok("simulate", saved, "--start", "y=0,x=-2", "--until", 10, "--points", 81))
    assert run["t"].tolist() == T.tolist()
    assert run["y"].tolist() == near((-2 * SPIRAL["y"]).tolist())
    cli.ok("simulate", saved, "--points", 81, "--out", "run.csv")
    assert pd.read_csv("run.csv")["x"].tolist() == near(SPIRAL["x"].tolist())


def test_simulate_reports_its_error_against_a_file(cli, saved):
    write("test.csv", {"Y": SPIRAL["y"] + 0.5 * (T > 0), "time": T, "X": SPIRAL["x"]})
    errors = cli.ok("simulate", saved, "--data", "test.csv", "--json").json["rmse"]
    assert errors == near({"x": 0, "y": 0.5 * (80 / 81) ** 0.5})


def test_dates_are_simulated_in_the_unit_that_was_fitted(cli, saved):
    write("dated.csv", {"date": pd.Timestamp("2024-01-20") + pd.to_timedelta(T, "h"), **SPIRAL})
    cli.ok("discover", "dated.csv", "--degree", 1, "--time-unit", "h", "--out", "hours.tk")
    follow = ["--data", "dated.csv", "--json"]
    assert cli.ok("simulate", "hours.tk", *follow).json["rmse"] == near({"x": 0, "y": 0})
    assert "counts time in h" in cli.refuses("simulate", "hours.tk", *follow, "--time-unit", "s")
    assert "--time-unit" in cli.refuses("simulate", saved, *follow)
    assert cli.ok("simulate", saved, *follow, "--time-unit", "h").json["rmse"]["x"] == near(0)


def test_a_start_that_the_file_lacks_can_be_given(cli, saved):
    follow = ["--data", write("x.csv", {"t": T, "x": SPIRAL["x"]}), "--json"]
    assert "x.csv does not give the start of 'y'" in cli.refuses("simulate", saved, *follow)
    assert cli.ok("simulate", saved, *follow, "--start", "y=0").json["rmse"] == near({"x": 0})


def test_simulate_takes_models_and_polynomials(cli):
    square = tk.Polynomial([[2]], [[1.0]], ["x"])
    for model in (square, tk.TuckerNet.from_polynomial(square)):
        tk.save(model, "m.tk")
        run = cli.ok("simulate", "m.tk", "--start", 1, "--until", 0.5, "--json").json
        assert run["y"][-1] == near([2])
        assert "t = " in cli.refuses("simulate", "m.tk", "--start", 1, "--until", 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--start 1,nan", "finite"),
        ("--start z=1", "--start takes 2"),
        ("--until -5", "after the start"),
        ("--points 1000000000", "limited"),
        ("--inputs 1", "have none"),
        ("--out run.xlsx", ".csv"),
    ],
)
def test_simulate_refuses(cli, saved, options, cause):
    assert cause in cli.refuses("simulate", saved, *options.split())


def test_simulate_refuses_what_is_not_a_model(cli, spiral):
    assert "not a saved tuckerops file" in cli.refuses("simulate", spiral)
    tk.save(tk.PolyNet(2, 3, 1), "m.tk")
    assert "one rate for each state" in cli.refuses("simulate", "m.tk")


def test_the_pelts_as_published_give_lotka_volterra(cli, shared_data):
    pelts = shared_data / "as_found" / "hudson-bay-lynx-hare.csv"
    options = ["--degree", 2, "--max-terms", 4, "--weights", "uniform", "--json"]
    found = sorted(map(abs, terms(cli.ok("discover", pelts, *options).json).values()))
    assert found == pytest.approx([0.0248, 0.0275, 0.481, 0.926], rel=0.01)
