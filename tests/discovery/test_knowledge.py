"""What the user knows: equations, a size, a start."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import tuckerops as tk
from tests.discovery.cases import T, assert_finds, noisy, pelts
from tests.training.systems import predator_prey, solved


def test_parameters_and_their_errors_match_scipys_trajectory_fit():
    t = T[:60]
    y = pelts(0.05, t)

    def residuals(p):
        a, b, c, d, *start = p
        return (solved(lambda x, z: [a * x - b * x * z, c * x * z - d * z], start, t) - y).ravel()

    best = least_squares(residuals, [1.1, 0.4, 0.1, 0.4, 10, 5], diff_step=1e-6)
    covariance = np.linalg.inv(best.jac.T @ best.jac) * 2 * best.cost / (y.size - 6)
    result = tk.discover(t, y, equations=["a*x - b*x*y", "c*x*y - d*y"], weights="uniform")
    assert list(result.parameters) == list("abcd")
    np.testing.assert_allclose([*result.parameters.values(), *result.starts[0]], best.x, rtol=1e-4)
    errors = list(result.parameter_stderr.values())
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance))[:4], rtol=0.01)


def test_a_shared_parameter_a_fixed_number_and_an_equation_left_open():
    result = tk.discover(T, pelts(), equations=["1.1*x - k*x*y", None])
    assert_finds(result, predator_prey, 0.02)
    assert result.polynomial.dense(2)[0, 1] == 1.1
    shared = tk.discover(T, pelts(), equations=["a*x - k*x*y", "(b*x - k)*y"])
    assert shared.parameters == pytest.approx({"a": 1.1, "k": 0.4, "b": 0.1}, rel=0.01)


@pytest.mark.parametrize(("rate", "capacity"), [(0.4, 50), (3e-6, 2e9), (2e4, 1e-6)])
def test_equations_need_not_be_linear_in_their_parameters(rate, capacity):
    t = np.linspace(0, 10 / rate, 40)
    y = noisy(capacity / (1 + 30 * np.exp(-rate * t)), 0.01)
    result = tk.discover(t, y, names=["cells (n)"], equations=["r*`cells (n)`*(1 - `cells (n)`/K)"])
    assert result.parameters == pytest.approx({"r": rate, "K": capacity}, rel=0.03)


def test_a_known_start_before_the_first_reading_is_kept():
    t = np.linspace(2, 6, 9)
    y = noisy(np.column_stack([np.exp(-0.7 * t), 1 - np.exp(-0.7 * t)]), 0.05)
    result = tk.discover(t, y, equations=["-k*x", "k*x"], t0=0, y0=[1, 0])
    assert result.parameters["k"] == pytest.approx(0.7, rel=0.015)
    np.testing.assert_allclose(result.starts, [[1, 0]])
    assert result.start_times.tolist() == [0]


@pytest.mark.parametrize("limit", [1, 3, 4, 9])
def test_max_terms_is_a_ceiling(limit):
    result = tk.discover(T, pelts(), degree=2, max_terms=limit)
    assert np.count_nonzero(result.polynomial.coefficients) <= min(limit, 4)
    assert (result.verdict == "fits") == (limit >= 4)


def test_parameters_that_only_act_together_are_called_undetermined():
    result = tk.discover(T, noisy(np.exp(-0.2 * T), 0.01), equations=["-(a + b)*x"])
    assert "The data do not determine a, b." in result.notes
    assert_finds(result, lambda x: [-0.2 * x], 0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sin(x)", "not a polynomial"),
        ("a/x", "divisor"),
        ("x^0.5", "whole number"),
        ("x^99", "whole number"),
        ("a*x +", "cannot read"),
        ("a*t*x", "time is not a variable"),
        ("x/0", "division by zero"),
        ("open('made', 'w')", "cannot read"),
        ("x.real", "cannot read"),
    ],
)
def test_other_text_is_refused_and_never_run(text, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=cause):
        tk.discover(T, np.exp(-T), equations=[text])
    assert not list(tmp_path.iterdir())
