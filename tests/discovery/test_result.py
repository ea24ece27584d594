"""Every form of a result says the same thing."""

import json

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
