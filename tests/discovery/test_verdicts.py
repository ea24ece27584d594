"""Verdicts against records whose origin is known."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import tuckerops as tk
from benchmarks import discovery_verdicts as calibration
from benchmarks.discovery_forms import FORMS
from tests.discovery.cases import T, assert_finds, pelts
from tests.training.systems import lorenz


def count(tally, verdict):
    return sum(n for (_, each), n in tally.items() if each == verdict)


def test_random_walks_do_not_fit():
    tally, _ = calibration.tally(calibration.random_walk, range(12))
    assert count(tally, "fits") == 0
    assert count(tally, "approximate") <= 1


def test_neither_a_drift_nor_a_good_column_makes_a_walk_fit():
    tally, _ = calibration.tally(calibration.disguised_walk, range(12))
    assert count(tally, "fits") == 0


def test_an_equation_invented_for_a_walk_is_named():
    t, rng = np.arange(25.0), np.random.default_rng(901)
    decay, walk = np.exp(-t / 6) + rng.normal(0, 0.01, 25), rng.normal(size=25).cumsum()
    result = tk.discover(t, np.column_stack([decay, walk]), names=["a", "b"])
    assert result.verdict == "approximate"
    assert "A random walk with a drift could be fitted as well as b." in result.notes


def test_a_clock_among_the_columns_is_no_drifting_walk():
    t = np.linspace(0, 3, 30)
    assert tk.discover(t, np.column_stack([t, np.exp(-t)]), degree=1).verdict == "fits"


def test_known_equations_are_not_rejected():
    tally, worst = calibration.tally(calibration.true_form, range(32))
    assert count(tally, "does not fit") == 0
    assert count(tally, "fits") >= 28
    assert worst < 1


@pytest.mark.parametrize("seed", range(10))
def test_growth_that_is_over_within_three_of_eight_samples_is_not_rejected(seed):
    t = np.arange(8.0)
    y = 200 / (1 + 15 * np.exp(-2.2 * t)) + np.random.default_rng(seed).normal(0, 4, 8)
    result = tk.discover(t, y, equations=["r*x*(1 - x/K)"])
    assert result.verdict != "does not fit"
    assert result.verdict != "fits" or result.holdout_error[0] < 1


def test_a_zero_equation_for_a_moving_column_is_no_fit():
    t = np.linspace(0, 6, 8)
    flows = np.array([[-0.8, 0], [0.8, -0.5]])
    y = np.array([expm(flows * time)[:, 0] for time in t])
    y += np.random.default_rng(0).normal(0, 0.002, y.shape)
    result = tk.discover(t, y, names=["a", "b"], equations=["-k*a", "0"])
    assert result.verdict != "fits"
    assert "Held-out free runs of b are no better than a constant." in result.notes


def test_a_column_that_never_moves_is_no_obstacle():
    y = np.column_stack([pelts(), np.full(len(T), 3.0)])
    assert tk.discover(T, y, degree=2).verdict == "fits"
    assert tk.discover(T, y[:, 2]).verdict == "fits"


def test_a_walk_beside_true_columns_is_named():
    walk = np.random.default_rng(0).normal(size=len(T)).cumsum()
    equations = ["a*x - b*x*y", "c*x*y - d*y", "0"]
    result = tk.discover(T, np.column_stack([pelts(), walk]), equations=equations)
    assert result.verdict == "approximate"
    assert "Held-out free runs of x2 are no better than a constant." in result.notes


@pytest.fixture(scope="module")
def coarse_lorenz():
    """About seven samples a swing, with the errors of a loose solver."""
    t, truth = np.arange(0, 40, 0.1), FORMS["Lorenz"].truth
    return t, solve_ivp(lambda _, state: truth(state), (0, 40), [2, 1, 5], t_eval=t).y.T


def test_coarse_chaos_does_not_refute_its_own_equations(coarse_lorenz):
    result = tk.discover(*coarse_lorenz, equations=FORMS["Lorenz"].equations)
    assert result.verdict == "approximate"
    assert result.holdout_error.max() < 0.4


def test_given_equations_are_not_offered_as_simpler_than_themselves():
    form = FORMS["cooling"]
    assert tk.discover(*form.record(40, 0.01, seed=0), equations=form.equations).notes == []


def test_the_tested_range_covers_positions_rates_and_inputs():
    t = np.linspace(0, 20, 300)
    u = 3 * np.sin(2 * t)
    x = 5 * np.sin(t) - np.sin(2 * t)
    result = tk.discover(t, x, u=u, order=2, degree=1, names=["x"])
    columns = np.column_stack([x, 5 * np.cos(t) - 2 * np.cos(2 * t), u])
    expected = np.column_stack([columns.min(axis=0), columns.max(axis=0)])
    np.testing.assert_allclose(result.tested_range, expected, rtol=1e-4)
    assert "Tested for x from -5.34 to 5.34" in str(result)


def test_a_loose_solvers_errors_add_no_terms_to_coarse_chaos(coarse_lorenz):
    result = tk.discover(*coarse_lorenz, degree=3)
    assert_finds(result, lorenz, 0.05)
    assert result.verdict == "approximate"
