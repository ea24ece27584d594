"""Every form of a result says the same thing."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp

import tuckerops as tk
from tests.discovery.cases import T, pelts


@pytest.fixture(scope="module")
def result():
    return tk.discover(T, pd.DataFrame(pelts(), columns=["hare", "lynx"]))


def integrated(field):
    return solve_ivp(field, T[[0, -1]], [4, 2], "DOP853", T, rtol=1e-12, atol=1e-12).y.T


def test_text_sympy_and_python_are_what_is_simulated(result):
    symbols, namespace = sympy.symbols("hare lynx"), {}
    printed = [sympy.sympify(line.split("=")[1]) for line in str(result).splitlines()[:2]]
    exec(result.to_python(), namespace)
    arguments = [sympy.Symbol("t"), symbols]
    fields = [sympy.lambdify(arguments, sides) for sides in (printed, result.to_sympy())]
    for field in [*fields, namespace["rhs"]]:
        np.testing.assert_allclose(result.simulate([4, 2], T), integrated(field), rtol=1e-7)


def test_alternatives_have_every_size_and_level_off_at_the_right_one(result):
    sizes, polynomials, errors = zip(*result.alternatives, strict=True)
    assert list(sizes) == [np.count_nonzero(p.coefficients) for p in polynomials]
    assert sizes == (1, 2, 3, 4, 5, 6)
    assert str(polynomials[3]) == str(result.polynomial)
    assert min(errors[:3]) > 10 * errors[3]


def test_noise_and_starts_are_those_of_the_data(result):
    np.testing.assert_allclose(result.noise, 0.02 * pelts(0).std(axis=0), rtol=0.15)
    np.testing.assert_allclose(result.starts, [[10, 5]], rtol=0.01)


def test_saving_loses_nothing(result, tmp_path):
    tk.save(result, tmp_path / "pelts.tk")
    loaded = tk.load(tmp_path / "pelts.tk")
    assert str(loaded) == str(result)
    assert json.dumps(loaded.summary(), allow_nan=False) == json.dumps(result.summary())
    np.testing.assert_array_equal(loaded.simulate([4, 2], T), result.simulate([4, 2], T))
    np.testing.assert_array_equal(loaded.values, result.values)


def test_the_plot_holds_the_data_the_run_and_their_difference(result):
    series, residuals = result.plot().axes[2:]
    run = result.simulate(result.starts[0], T)[:, 1]
    assert series.get_ylabel() == "lynx"
    np.testing.assert_array_equal(series.lines[0].get_ydata(), pelts()[:, 1])
    np.testing.assert_allclose(np.interp(T, *series.lines[1].get_data()), run, rtol=1e-7)
    np.testing.assert_allclose(residuals.lines[0].get_ydata(), pelts()[:, 1] - run, atol=1e-7)


def test_names_are_only_text(tmp_path):
    names = ["$\\bad{ (µg/l)", "exit()"]
    result = tk.discover(T, pelts(), names=names, degree=2)
    assert {s.name for side in result.to_sympy() for s in side.free_symbols} == set(names)
    assert "\\bad" not in result.to_latex()
    result.plot().savefig(tmp_path / "odd.png")
    namespace = {}
    exec(result.to_python(), namespace)
    assert namespace["rhs"](0, [4, 2]) == pytest.approx(result.polynomial([4, 2]))


def test_a_solution_that_runs_away_raises():
    t = np.linspace(0, 0.8, 50)
    with pytest.raises(RuntimeError, match=r"runs away.* t = 0\.5"):
        tk.discover(t, 1 / (1 - t)).simulate([1], [0, 0.5, 2])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(([1], T), "y0 must"), (([1, 1], T[::-1]), "t must increase"), (([1, 1], T, T), "u must")],
)
def test_simulate_refuses(result, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        result.simulate(*arguments)


HOURS = pd.date_range("2031-05-01", periods=25, freq="h")
DECAY = np.exp(-0.2 * np.arange(25))


@pytest.mark.parametrize(
    "times",
    [HOURS, HOURS.values, list(HOURS), pd.Series(HOURS.tz_localize("UTC")), HOURS - HOURS[0]],
)
def test_dates_are_simulated_in_the_unit_of_the_fit(times, tmp_path):
    by_hour = tk.discover(np.arange(25), DECAY, degree=1)
    with pytest.raises(ValueError, match="unit of time is not known"):
        by_hour.simulate([1], times)
    by_hour.time_unit = "h"
    for fitted in (by_hour, tk.discover(HOURS, DECAY, degree=1)):
        tk.save(fitted, tmp_path / "decay.tk")
        run = tk.load(tmp_path / "decay.tk").simulate([1], times)
        np.testing.assert_allclose(run[:, 0], DECAY, rtol=1e-5)


def test_simulate_matches_labels(result):
    expected = result.simulate([4, 2], T)
    for start in ({"lynx": 2, "hare": 4}, pd.Series({"year": 0, "lynx": 2, "hare": 4})):
        np.testing.assert_array_equal(result.simulate(start, T), expected)
    with pytest.raises(ValueError, match=r"lacks \['hare'\]"):
        result.simulate({"lynx": 2, "rabbit": 4}, T)

    table = pd.DataFrame({"t": T, "gain": np.cos(T), "loss": np.ones_like(T)})
    level = np.sin(T) - 0.1 * T
    driven = tk.discover(T, level, u=table[["gain", "loss"]], equations=["a*gain - b*loss"])
    shuffled = table[["loss", "t", "gain"]].sample(frac=1, random_state=0)
    np.testing.assert_allclose(driven.simulate([0], table["t"], shuffled)[:, 0], level, atol=1e-3)


def test_the_tested_range_is_printed_and_saved(result, tmp_path):
    tk.save(replace(result, tested_range=np.array([[0.5, 20], [1000.1, 1000.4]])), tmp_path / "a")
    loaded = tk.load(tmp_path / "a")
    assert "Tested for hare from 0.5 to 20, lynx from 1000.1 to 1000.4." in str(loaded)
    assert loaded.summary()["tested_range"]["hare"] == [0.5, 20]
