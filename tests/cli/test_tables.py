"""`fit` and `predict`, on tables whose targets are known functions."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tuckerops as tk
from tuckerops.cli import main

GAINS = {"oak": 1.0, "pine": -1.0, "=teak": 2.0}
QUICK = ["--rank", "2"]


def timber(rows, seed):
    """No linear model explains a product."""
    random = np.random.default_rng(seed)
    span, wood = random.uniform(-1, 1, rows).round(3), random.choice(list(GAINS), rows)
    sag = 10 + span * [GAINS[each] for each in wood]
    return pd.DataFrame({"span (m)": span, "wood": wood, "sag": sag.round(4)})


def write(frame, name="table.csv", **style):
    frame.to_csv(name, index=False, **style)
    return name


def table(outcome, **style):
    return pd.read_csv(io.StringIO(outcome.out), **style)


def rmse(first, second):
    return np.sqrt(np.mean(np.square(np.subtract(first, second))))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    source, path = write(timber(200, 0), folder / "timber.csv"), str(folder / "timber.tk")
    assert main(["fit", str(source), "--target", "sag", "--holdout", "0", "--out", path]) == 0
    return path


def test_the_held_out_error_stands_beside_the_baselines(cli):
    frame = timber(200, 0)
    frame.insert(0, "id", np.arange(200) + 7001)
    frame["batch"], frame["tag"] = 4, [f"T{row}" for row in range(200)]
    frame.loc[5, "sag"] = np.nan
    outcome = cli.ok("fit", write(frame), "--target", "SAG", *QUICK, "--json", "--plot", "f.png")
    report, scores = outcome.json, outcome.json["holdout"]["scores"]
    assert (report["rows"], report["holdout"]["rows"]) == (199, 41)  # 40, and one's copy
    assert (report["inputs"], report["nominal"]) == (["span (m)", "wood"], ["wood"])
    assert scores["CSID"]["sag"] < 0.05 < 0.5 < scores["linear regression"]["sag"]
    assert scores["mean"]["sag"] == pytest.approx(frame["sag"].std(), rel=0.3)
    assert all(f"left out column {name!r}" in outcome.err for name in ("id", "batch", "tag"))
    assert "no target, from line 7" in outcome.err
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")


def test_columns_that_are_not_inputs_are_named(cli):
    source = write(timber(20, 0).assign(age=np.arange(20) % 7))
    outcome = cli.ok("fit", source, "--target", "sag", "--inputs", "wood", *QUICK, "--holdout", 0)
    assert "left out 2 columns, 'span (m)', 'age'" in outcome.err


def test_held_out_rows_are_not_trained_on(cli):
    frame = timber(200, 0).assign(sag=np.random.default_rng(1).normal(size=200))
    text = cli.ok("fit", write(frame), "--target", "sag", *QUICK).out
    assert "RMSE for sag, on 40 held-out rows" in text
    assert float(text.partition("CSID")[2].split()[0]) > 0.6


def test_copies_of_held_out_rows_are_not_trained_on(cli):
    frame = timber(100, 0).assign(sag=np.random.default_rng(1).normal(size=100))
    copies = frame[["span (m)", "wood", "sag"]].loc[np.tile(frame.index, 4)]
    holdout = cli.ok("fit", write(copies), "--target", "sag", *QUICK, "--json").json["holdout"]
    assert holdout["rows"] == 80
    assert holdout["scores"]["CSID"]["sag"] > 0.9 * holdout["scores"]["mean"]["sag"]


def test_columns_are_matched_by_name(cli, model):
    new = timber(30, 1)
    shuffled = new.rename(columns={"wood": "Wood"}).assign(note="x")
    outcome = cli.ok("predict", model, write(shuffled[["note", "Wood", "sag", "span (m)"]]))
    result = table(outcome)
    assert list(result) == ["note", "Wood", "sag", "span (m)", "predicted sag"]
    expected = tk.load(model).predict(new[["span (m)", "wood"]])
    np.testing.assert_allclose(result["predicted sag"], expected, rtol=1e-12)
    assert rmse(expected, new["sag"]) < 0.05
    assert f"RMSE against the file: sag {rmse(expected, new['sag']):.4g}" in outcome.err
    assert set(result["Wood"]) == {"oak", "pine", "'=teak"}


def test_its_own_output_can_be_read_again(cli, model):
    new = timber(30, 1).astype(object)[["wood", "span (m)", "sag"]]
    new.iloc[:3, 0], new.iloc[3:6, 1] = ["%", "# 2", "-oak"], ["-", "--", "-nan"]
    first = cli.ok("predict", model, write(new), "--out", "once.csv", "--json").json
    assert len(first["predictions"]["sag"]) == 30
    assert cli.ok("predict", model, "once.csv", "--json").json == first
    assert list(table(cli.ok("predict", model, "once.csv")))[-1] == "predicted sag_"


def test_the_output_keeps_the_file_s_separator_and_decimal_mark(cli, model):
    new, style = timber(5, 1), {"sep": ";", "decimal": ","}
    result = table(cli.ok("predict", model, write(new, **style)), **style)
    assert result["span (m)"].tolist() == new["span (m)"].tolist()
    assert rmse(result["predicted sag"], new["sag"]) < 0.05


def test_case_matters_only_where_the_training_rows_use_it(cli):
    gains = {"Aa": 0, "AA": 10, "wild": 20}
    frame = pd.DataFrame({"gene": list(gains) * 10, "size": list(gains.values()) * 10})
    fitted = cli.ok("fit", write(frame), "--target", "size", *QUICK, "--holdout", 0, "--out", "m")
    assert "'Aa' and 'AA' count as different labels" in fitted.err
    outcome = cli.ok("predict", "m", write(pd.DataFrame({"gene": ["Aa", "AA", "WILD.", "aa"]})))
    assert table(outcome)["predicted size"].tolist() == pytest.approx([0, 10, 20, 10], abs=0.5)
    assert outcome.err.endswith("averaged over the training rows: 'aa'\n")


def test_doubtful_inputs_are_predicted_and_counted(cli, model):
    rows = {"span (m)": [0.5, 0.5, np.nan, 500], "wood": ["elm", None, "oak", "oak"]}
    outcome = cli.ok("predict", model, write(pd.DataFrame(rows).assign(sag="tbd")), "--json")
    average = 10 + 0.5 * timber(200, 0)["wood"].map(GAINS).mean()
    assert outcome.json["predictions"]["sag"] == pytest.approx([average, average, 10, 11], abs=0.1)
    assert outcome.json["rmse"] is None
    for words in ("'wood' is empty in 1", "not seen in training in 1", "'elm'", "far outside"):
        assert words in outcome.err


@pytest.mark.parametrize(
    ("classes", "options"), [(("down", "up"), []), ((0, 1), ["--nominal", "sag"])]
)
def test_classes(cli, classes, options):
    def signs(frame):
        return frame.assign(sag=np.where(frame["sag"] > 10, classes[1], classes[0]))

    fit = ["--target", "sag", *options, *QUICK, "--json", "--out", "m.tk"]
    holdout = cli.ok("fit", write(signs(timber(150, 0))), *fit).json["holdout"]
    assert holdout["metric"] == "accuracy"
    assert holdout["scores"]["CSID"]["sag"] > 0.9 > holdout["scores"]["most frequent class"]["sag"]
    new = signs(timber(40, 1))
    outcome = cli.ok("predict", "m.tk", write(new, "new.csv"))
    result = table(outcome)
    accuracy = (result["predicted sag"] == new["sag"]).mean()
    assert accuracy > 0.9
    assert f"Accuracy against the file: sag {accuracy:.4g}" in outcome.err
    chances = result[[f"probability of {each}" for each in classes]].to_numpy()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert np.take(classes, chances.argmax(axis=1)).tolist() == result["predicted sag"].tolist()


def test_several_targets_and_dates(cli):
    def dated(days):
        return pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})

    days = np.arange(100)
    source = write(dated(days).assign(up=days, down=-1000 * days))
    report = cli.ok("fit", source, "--target", "up,down", *QUICK, "--json", "--out", "m.tk")
    assert report.json["holdout"]["scores"]["linear regression"]["up"] < 1
    new = write(dated([20, 80]), "new.csv", date_format="%d %b %Y")
    predictions = cli.ok("predict", "m.tk", new, "--json").json["predictions"]
    assert predictions["up"] == pytest.approx([20, 80], abs=1)
    assert predictions["down"] == pytest.approx([-20_000, -80_000], abs=1000)


@pytest.mark.parametrize("named", [True, False])
def test_a_model_fitted_in_python(cli, named):
    frame = timber(100, 0)
    x = pd.DataFrame({"x0": frame["span (m)"] > 0, "x1": frame["wood"].replace("oak", "TRUE")})
    given = x if named else x.to_numpy()
    fitted = tk.CSIDRegressor(2, sweeps=4, n_starts=1).fit(given, frame["sag"].to_numpy())
    tk.save(fitted, "m.tk")
    outcome = cli.ok("predict", "m.tk", write(x), "--json")
    assert outcome.json["predictions"]["y"] == pytest.approx(fitted.predict(given).tolist())


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, "--target sog", "no column 'sog' for --target; did you mean 'sag'?"),
        ({}, "", "--target"),
        ({}, "--target sag --inputs age", "no column 'age' for --inputs"),
        ({}, "--target sag --inputs sag", "both a target and an input"),
        ({}, "--target sag --ignore 1,2", "no column is left"),
        ({}, "--target sag --rows 0:9", "too few rows"),
        ({}, "--target sag,wood", "must be fitted alone"),
        ({}, "--target sag --holdout 20", "--holdout"),
        ({}, "--target sag --rank 100000", "rank"),
        ({}, "--target sag --out table.csv", "would overwrite an input"),
        ({"sag": 3.5}, "--target sag", "is constant"),
        ({"sag": pd.date_range("2024-01-01", periods=20)}, "--target sag", "holds dates"),
        ({"sag": np.nan}, "--target sag", "0 of 20 have a value"),
        ({"sag": [f"n{row}" for row in range(20)]}, "--target sag", "neither numbers nor classes"),
        ({"sag": ["<0.1", *range(19)]}, "--target sag", "line 2, column 'sag': '<0.1'"),
    ],
)
def test_fit_refuses(cli, change, options, cause):
    assert cause in cli.refuses("fit", write(timber(20, 0).assign(**change)), *options.split())


def test_predict_refuses(cli, model):
    new = timber(3, 1)
    assert "column(s) 'wood'" in cli.refuses("predict", model, write(new.drop(columns="wood")))
    wordy = new.assign(**{"span (m)": [1, "long", 2]})
    assert "line 3, column 'span (m)'" in cli.refuses("predict", model, write(wordy))
    assert "held numbers" in cli.refuses(
        "predict", model, write(new.assign(**{"span (m)": "2024-01-01"}))
    )
    assert "not a saved tuckerops file" in cli.refuses("predict", write(new), model)
    shutil.copy(model, "copy.tk")
    assert "would overwrite" in cli.refuses("predict", "copy.tk", write(new), "--out", "copy.tk")
    assert "tuckerops predict" in cli.refuses("simulate", model)
    tk.save(tk.PolyNet(2, 2, 1), "net.tk")
    assert "tuckerops simulate" in cli.refuses("predict", "net.tk", write(new))
