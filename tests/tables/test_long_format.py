"""A row for each reading gives what a column for each variable gives."""

import numpy as np
import pandas as pd
import pytest


def wide(seed=0):
    random = np.random.default_rng(seed)
    hare, lynx, rain = random.uniform(1, 9, (3, 12)).round(2)
    times = {"run": np.repeat([1, 2], 6), "time": np.tile(np.arange(6) / 2, 2)}
    return pd.DataFrame({**times, "rain": rain, "hare": hare, "lynx": lynx})


def long(frame, variable="species", value="count"):
    return frame.melt(["run", "time", "rain"], var_name=variable, value_name=value)


def assert_same(data, frame, states=("hare", "lynx")):
    assert list(data.states) == list(states)
    for (_, run), t, y in zip(frame.groupby("run"), data.t, data.y, strict=True):
        np.testing.assert_equal((t, y), (run["time"].to_numpy(), run[list(states)].to_numpy()))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("variable", "value", "flags"),
    [("species", "n", []), ("name", "value", []), ("animal", "n", ["--long", "animal"])],
)
def test_long_gives_the_wide_table(runs, notes, variable, value, flags, seed):
    frame = wide(seed)
    frame.loc[seed + 1, "lynx"] = np.nan
    rows = long(frame, variable, value).dropna().sample(frac=1, random_state=seed)
    rows = rows.sort_values("run", kind="stable").assign(unit=rows[variable].str[0])
    data = runs(rows.to_csv(), *flags, "--inputs", "rain", "--states", "hare,lynx")
    assert_same(data, frame)
    assert np.concatenate(data.u).ravel().tolist() == frame["rain"].tolist()
    said = notes()
    assert f"read {value!r} as 2 variables, which {variable!r} names" in said
    assert "left out 2 columns, 'column1', 'unit'" in said


def test_three_columns_need_no_option(runs):
    data = runs("time,species,count\n0,a,1\n1,a,3\n1,a,4\n0.5,b,7\n1,b,9\n")
    np.testing.assert_equal(data.t[0], [0, 0.5, 1, 1])
    np.testing.assert_equal(data.y[0], [[1, np.nan], [np.nan, 7], [3, 9], [4, np.nan]])
    stepped = runs("species,count\na,1\nb,7\na,3\nb,9\n", "--step", "2")
    assert (stepped.t[0].tolist(), stepped.y[0].tolist()) == ([0, 2], [[1, 7], [3, 9]])


def test_options_can_say_otherwise(runs):
    content = long(wide()).query("run == 1").to_csv(index=False)
    assert len(runs(content, "--experiment", "species").t) == 2
    assert list(runs(content, "--where", "species=hare").states) == ["rain", "count"]
    assert list(runs(content, "--ignore", "rain,lynx").states) == ["hare"]


def test_what_is_unclear_is_refused(runs):
    rows = long(wide(), value="mean")
    spread = rows.assign(sd=rows["mean"] / 7).to_csv(index=False)
    with pytest.raises(ValueError, match="'mean', 'sd': choose with --values"):
        runs(spread)
    assert_same(runs(spread, "--values", "mean", "--ignore", "rain"), wide())
    with pytest.raises(ValueError, match="--experiment 'site'"):
        runs(rows.rename(columns={"run": "site"}).to_csv(index=False))
    with pytest.raises(ValueError, match=r"--experiment 'animal'.*--long 'animal'"):
        runs(long(wide(), "animal").query("run == 1").drop(columns="run").to_csv(index=False))


def test_a_faulty_reading_is_reported_on_its_own_line(runs):
    with pytest.raises(ValueError, match="line 7, column 'b': '<1'"):
        runs("t,species,n\n0,a,1\n1,a,3\n2,a,4\n0,b,7\n1,b,9\n2,b,<1\n")


def test_case_tells_variables_apart_only_where_it_must(runs):
    data = runs("t,species,n\n1,S,3\n0,Hare,5\n0,S,1\n0,s,2\n1,s,4\n1,hare,6\n2,hare,7\n")
    assert list(data.states) == ["S", "hare", "s"]
    np.testing.assert_equal(data.y[0], [[1, 5, 2], [3, 6, 4], [np.nan, 7, np.nan]])
