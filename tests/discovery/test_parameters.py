"""However parameters enter the given equations, the fit is that of the plain form."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import tuckerops as tk
from tests.discovery.cases import noisy
from tests.training.systems import solved
from tuckerops.discovery.equations import parse_equations

T = np.linspace(0, 12, 90)
SWING = noisy(np.exp(-0.15 * T) * np.cos(2 * T), 0.03)


def spring(equation):
    return tk.discover(T, SWING, names=["x"], order=2, equations=[equation])


def assert_same_fit(result, plain, rtol=1e-4):
    np.testing.assert_allclose(result.polynomial.dense(3), plain.polynomial.dense(3), rtol=rtol)
    errors = [tk.Polynomial(r.polynomial.exponents, r.stderr).dense(3) for r in (result, plain)]
    np.testing.assert_allclose(*errors, rtol=0.01)
    assert result.verdict == plain.verdict


@pytest.fixture(scope="module")
def plain():
    return spring("-k*x - c*x'")


@pytest.mark.parametrize(
    ("stiffness", "damping", "undetermined"),
    [
        ("k/m", "c/m", "k, m, c"),
        ("a*b", "c", "a, b"),
        ("a*b", "a*c", "a, b, c"),
        ("1/(L*C)", "R/L", "L, C, R"),
        ("a - b", "c", "a, b"),
        ("a**2 + b**2", "c/1e-9", "a, b"),
        ("-a*b**2", "c + 0*d", "a, b, d"),
        ("w**2", "2*z*w", None),
        ("(2*pi*f)**2", "1/tau", None),
        ("-1/a", "-1/(b*a**2)", None),
        ("k**3", "10**p", None),
        ("k**0.5", "1 - g**2", None),
        ("1e30*k", "1e-30/c", None),
    ],
)
def test_combinations_get_the_plain_forms_values_and_errors(
    plain, stiffness, damping, undetermined
):
    result = spring(f"-({stiffness})*x - ({damping})*x'")
    assert_same_fit(result, plain)
    values = [eval(text, {"pi": np.pi}, result.parameters) for text in (stiffness, damping)]
    np.testing.assert_allclose(values, list(plain.parameters.values()), rtol=1e-4)
    named = [note for note in result.notes if "do not determine" in note]
    assert named == ([f"The data do not determine {undetermined}."] if undetermined else [])
    for name in undetermined.split(", ") if undetermined else []:
        assert abs(result.parameters[name]) < 100
        assert result.parameter_stderr[name] == np.inf


def test_errors_are_carried_through_to_the_parameters(plain):
    result, k = spring("-(2*pi*f)^2*x - x'/tau"), plain.parameters["k"]
    assert result.parameters["f"] == pytest.approx(k**0.5 / (2 * np.pi), rel=1e-4)
    shares = [[r.parameter_stderr[n] / v for n, v in r.parameters.items()] for r in (result, plain)]
    np.testing.assert_allclose(shares[0], np.multiply(shares[1], [0.5, 1]), rtol=1e-3)


def test_what_is_determined_is_named_and_saved(plain, tmp_path):
    tk.save(spring("-(k*x + c*x')/m"), tmp_path / "spring.tk")
    result = tk.load(tmp_path / "spring.tk")
    assert f"k/m = {plain.parameters['k']} +- " in str(result)
    assert result.summary()["parameter_stderr"] == {"k": None, "c": None, "m": None}


@pytest.mark.parametrize("term", ["g^2", "g^2*h^2", "g^2 + h^2", "(g/3)^4"])
def test_a_square_that_should_be_negative_is_held_at_zero(term):
    result = spring(f"-k*x + ({term})*x'")
    assert_same_fit(result, spring("-k*x"))
    assert result.parameters["g"] == 0
    assert 0 < result.parameter_stderr["g"] < np.inf
    assert any(note.startswith("g is held at 0") for note in result.notes)


@pytest.mark.parametrize("term", ["1/g^2", "2^g"])
def test_a_coefficient_that_cannot_reach_zero_comes_close(term):
    result = spring(f"-k*x + {term}*x'")
    assert result.parameters["k"] == pytest.approx(spring("-k*x").parameters["k"], rel=1e-3)
    assert 0 <= result.polynomial.dense(1)[0, 2] < 1e-3
    assert abs(result.parameters["g"]) < 1e9


@pytest.mark.parametrize("seed", range(4))
def test_a_capacity_that_is_never_felt_may_have_either_sign(seed):
    y = np.exp(0.2 * T) + np.random.default_rng(seed).normal(0, 0.05, len(T))
    forms = "r*x*(1 - x/K)", "r*x - s*x^2"
    result, plain = (tk.discover(T, y, equations=[form]) for form in forms)
    assert_same_fit(result, plain)
    r, s = plain.parameters.values()
    assert result.parameters["K"] == pytest.approx(r / s, rel=1e-4)


@pytest.mark.parametrize(
    "form", ["-k*x + a*u*x", "-k/m*x + a*u*x", "-k*x + a^2*u*x", "-k*x + (a + 0.01/a)*u*x"]
)
def test_terms_that_a_steady_input_cannot_tell_apart_stay_small(form):
    result = tk.discover(T, noisy(np.exp(-0.3 * T), 0.02), u=np.full_like(T, 2), equations=[form])
    assert result.polynomial([1, 2]) == pytest.approx(-0.3, rel=0.02)
    assert np.abs(result.polynomial.coefficients).max() < 1
    assert any(note.startswith("The data do not determine k") for note in result.notes)


def relaxation(a, leak):
    return lambda x, y: [a * (y - x**3 / 3 + x), -x / a - leak * y]


@pytest.mark.parametrize(
    ("rate", "leak", "truth"),
    [("a", "c", 0.1), ("(a*b)", "c", 0.1), ("a", "c^2", 0.1), ("a", "c^2", -0.05)],
)
def test_tied_coefficients_match_scipys_fit(rate, leak, truth):
    y = noisy(solved(relaxation(2, truth), [0.5, 0], T), 0.03)
    free = np.array([1, truth > 0, 1, 1])
    best = least_squares(
        lambda p: (solved(relaxation(*(p * free)[:2]), p[2:], T) - y).ravel(), [2, 0.1, 0.5, 0]
    )
    equations = [f"{rate}*(y - x^3/3 + x)", f"-x/{rate} - {leak}*y"]
    result = tk.discover(T, y, equations=equations, weights="uniform")
    found = result.polynomial.dense(3)[:, 2] * [1, -1]
    np.testing.assert_allclose(found, (best.x * free)[:2], rtol=0.02 if truth < 0 else 1e-3)
    if truth > 0:
        variance = np.linalg.inv(best.jac.T @ best.jac)[0, 0] * 2 * best.cost / (y.size - 4)
        errors = tk.Polynomial(result.polynomial.exponents, result.stderr).dense(3)
        assert errors[0, 2] == pytest.approx(variance**0.5, rel=0.02)


def test_a_square_among_tied_coefficients_is_held_too():
    y = noisy(solved(relaxation(2, -0.05), [0.5, 0], T), 0.03)
    first = "a*(y - x^3/3 + x)"
    result = tk.discover(T, y, equations=[first, "-x/a - c^2*(y + a*y^3)"])
    assert result.parameters["c"] == 0
    assert_same_fit(result, tk.discover(T, y, equations=[first, "-x/a"]))


def test_a_column_may_be_called_pi():
    result = tk.discover(T, np.exp(-0.3 * T), names=["pi"], equations=["-π*k*pi"])
    assert result.parameters == pytest.approx({"k": 0.3 / np.pi}, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9^9^9^9*x", "too large"),
        ("(2*a)^(10^12)*x", "too large"),
        ("1e999*x", "too large"),
        ("1e300*1e300*a*x", "too large"),
        ("(-8)^0.5*x", "not real"),
        ("(-2)^k*x", "no finite value"),
        ("x/(k - k)", "division by zero"),
        ("(x + a + b + c + d + e + f + g + h)^10", "expands past"),
        ("((x + 1)^10 + 1)^10", "expands past"),
        ("*".join(f"(x + a{j} + b{j})" for j in range(10)), "expands past"),
        ("2^x", "exponent"),
        ("x^k", "whole number"),
        ("x // 2", "cannot read"),
        ("-" * 4000 + "x", "cannot read"),
        ("__import__(x)", "not a polynomial"),
    ],
    ids=lambda text: text[:20],
)
def test_text_without_a_usable_value_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        tk.discover(T, SWING, equations=[text])


@pytest.mark.parametrize("size", [1e160, 1e-160])
@pytest.mark.parametrize("equation", [None, "-k*x"])
def test_a_linear_law_is_found_at_any_size(size, equation):
    result = tk.discover(T, size * noisy(np.exp(-0.3 * T), 0.01), equations=[equation])
    np.testing.assert_allclose(result.polynomial.dense(1), [[0, -0.3]], rtol=0.02)
    assert 0 < result.stderr.max() < 0.01
    assert all(np.isfinite(each.polynomial.coefficients).all() for each in result.alternatives)
    assert result.simulate([size], [0, 1])[1, 0] == pytest.approx(size * np.exp(-0.3), rel=0.01)


@pytest.mark.parametrize("size", [1e160, 1e-160])
@pytest.mark.parametrize("equation", [None, "r*x - s*x^2"])
def test_terms_that_float64_cannot_hold_are_refused(size, equation):
    with pytest.raises(ValueError, match="other units"):
        tk.discover(T, size / (1 + 30 * np.exp(-T)), equations=[equation])


@pytest.mark.parametrize(
    "equations",
    [
        ["(e - x/c)/r", "y*(g - y/h)/m"],
        ["r*x*(1 - (x + a*y)/K)", "s*y*(1 - (y + b*x)/L)"],
        ["-b*x*y/N + (1 - p)*g*y", "b*x*y/N - y/d - p*g*y^2"],
        ["-w^2*x - 2*z*w*y + F/m", "x/(R*C) - y/(R*C*Q)"],
        ["r*x*(1 - x/K)*(x/A - 1)", "k^3*y"],
    ],
)
def test_parameters_of_any_sign_and_size_are_solved_for(equations):
    combinations = parse_equations(equations, "xy", "xy", {}).combinations
    rng = np.random.default_rng(0)
    for _ in range(5):
        shape = len(combinations.generic)
        wanted = combinations.values(rng.choice([-1, 1], shape) * 10 ** rng.uniform(-3, 3, shape))
        found, reached = combinations.solve(wanted, 1e-9 * np.abs(wanted))
        assert reached
        np.testing.assert_allclose(combinations.values(found), wanted, rtol=1e-7)
