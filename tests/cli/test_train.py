"""`train`, and `simulate` on what it saves, against exact solutions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tuckerops as tk
from tuckerops.storage import container

T = np.linspace(0, 8, 81)


def logistic(start, t=T):
    """x' = x - x² / 4."""
    return 4 / (1 + (4 / start - 1) * np.exp(-t))


def tank(valve, start=1.0):
    """level' = valve - level / 2, where the valve is held from each sample to the next."""
    levels = [start]
    for opening in valve[:-1]:
        levels.append(2 * opening + (levels[-1] - 2 * opening) * np.exp(-0.5 * T[1]))
    return np.array(levels)


def write(name, **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    ("option", "kind"), [("tucker", tk.TuckerNet), ("PiNet", tk.PiNet), ("poly", tk.PolyNet)]
)
def test_each_model_learns_the_equation(cli, option, kind):
    files = [write(f"{start}.csv", t=T, cells=logistic(start)) for start in (0.2, 7.0)]
    state = torch.get_rng_state()
    result = cli.ok("train", *files, "--model", option, "--json", "--out", "m.tk").json
    assert torch.equal(torch.get_rng_state(), state)
    assert (result["verdict"], result["degree"]) == ("fits", 2)
    assert [each["degree"] for each in result["tried"]] == [1, 2]
    assert type(tk.load("m.tk")) is kind
    run = cli.ok("simulate", "m.tk", "--start", "cells=1", "--points", 81, "--json").json
    assert run["names"] == ["cells"]
    np.testing.assert_allclose(np.ravel(run["y"]), logistic(1.0), rtol=1e-4)


def test_a_messy_file_gives_a_verdict_and_a_plot(cli):
    noise = 0.02 * np.random.default_rng(0).normal(size=len(T))
    x, y = np.exp(-0.2 * T) * np.cos(T) + noise, np.exp(-0.2 * T) * np.sin(T) + noise[::-1]
    x[[0, 30]] = np.nan
    rows = pd.DataFrame({"time": T, "x": x, "y": y}).melt("time").sample(frac=1, random_state=0)
    rows.to_csv("long.csv")
    text = cli.ok("train", "long.csv", "--states", "x,y", "--plot", "p.svg", "--out", "m.tk").out
    assert "TuckerNet of degree 1" in text
    assert "Verdict: fits" in text
    assert "<svg" in Path("p.svg").read_text()
    rates = tk.load("m.tk")(torch.eye(2, dtype=torch.float64)).detach()
    np.testing.assert_allclose(rates, [[-0.2, 1], [-1, -0.2]], atol=0.03)
    run = cli.ok("simulate", "m.tk", "--points", 81, "--json").json
    np.testing.assert_allclose(np.array(run["y"])[:, 1], np.exp(-0.2 * T) * np.sin(T), atol=0.04)


def test_a_random_walk_does_not_fit(cli):
    walk = np.random.default_rng(0).normal(size=len(T)).cumsum()
    result = cli.ok("train", write("w.csv", x=walk), "--step", 1, "--degree", 1, "--json").json
    assert result["verdict"] == "does not fit"


def test_names_unit_and_interpolation_survive_the_save(cli):
    def dated(name, valve):
        date = pd.Timestamp("2024-05-01") + pd.to_timedelta(T, "h")
        return write(name, **{"valve (l/h)": valve, "date": date, "level (m)": tank(valve)})

    # It changes at every sample, so only the saved choice says that it is held.
    first, second = np.random.default_rng(0).uniform(0, 2, (2, len(T)))
    options = ["--inputs", "valve", "--time-unit", "h", "--interpolation", "hold"]
    cli.ok("train", dated("a.csv", first), *options, "--out", "m.tk")
    tk.save(tk.load("m.tk"), "again.tk")
    record = tk.load("again.tk").dynamics
    assert (record.states, record.inputs, record.time_unit) == (["level"], ["valve"], "h")

    def levels(*arguments):
        return np.ravel(cli.ok("simulate", "again.tk", *arguments, "--json").json["y"])

    np.testing.assert_allclose(levels(), tank(first), rtol=1e-4)
    np.testing.assert_allclose(levels("--data", dated("b.csv", second)), tank(second), rtol=1e-4)
    held = levels("--inputs", "valve=1", "--start", 0, "--points", 81)
    np.testing.assert_allclose(held, tank(np.ones(len(T)), 0), atol=1e-4)
    assert "driven by valve" in cli.refuses("simulate", "m.tk", "--until", 20)

    kind, meta, tensors = container.read(Path("m.tk"))
    meta["dynamics"]["states"].append("another")
    container.write(Path("m.tk"), container.Contents(kind, meta, tensors))
    assert "do not match its shape" in cli.refuses("simulate", "m.tk")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model poly --rank 2", "no rank"),
        ("--model mlp", "invalid choice"),
        ("--degree 1000", "degree"),
        ("--rows 0:1", "no column of measurements"),
        ("--out a.csv", "would overwrite an input"),
    ],
)
def test_train_refuses(cli, options, cause):
    error = cli.refuses("train", write("a.csv", t=T, x=logistic(0.2)), *options.split())
    assert cause in error
