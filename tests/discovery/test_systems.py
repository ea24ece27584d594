"""A quick copy of the discovery benchmarks, on records made from formulas."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.linalg import expm
from scipy.optimize import least_squares

import tuckerops as tk
from benchmarks.discovery_forms import FORMS
from tests.discovery.cases import assert_finds, noisy
from tests.training.systems import duffing, solved


@pytest.mark.parametrize("noise", [0, 0.01, 0.05])
@pytest.mark.parametrize("name", FORMS)
def test_textbook_systems_are_recovered(name, noise):
    form = FORMS[name]
    result = tk.discover(*form.record(max(300, 4 * form.fewest), noise, seed=0), degree=3)
    assert form.has_the_terms_of(result), result
    found, truth = result.polynomial.dense(3), form.truth.dense(3)
    assert np.linalg.norm(found - truth) < (noise + 1e-5) * np.linalg.norm(truth)
    assert result.verdict == "fits"


def test_twenty_yearly_counts_of_predator_and_prey():
    form = FORMS["predator and prey"]
    t, y = form.record(21, 0.15, seed=0)
    result = tk.discover(t, y, degree=2, max_terms=4, weights="uniform")
    assert form.has_the_terms_of(result), result
    run = result.simulate(result.starts[0], t)
    assert np.linalg.norm(run - y) < np.linalg.norm(form.solved(t) - y)


def test_eight_samples_of_a_reaction_scheme_reach_the_least_squares():
    def amounts(rates):
        a, b, c, d = rates
        flows = np.array([[-a - b, 0, 0, 0], [a, 0, 0, 0], [b, 0, -c, d], [0, 0, c, -d]])
        return np.array([expm(1e-5 * time * flows)[:, 0] for time in t]) * 100

    t, rates = np.geomspace(1000, 40_000, 8), [6, 3, 25, 4]
    y = amounts(rates) + np.random.default_rng(0).normal(0, 0.7, (8, 4))
    best = least_squares(lambda trial: (amounts(trial) - y).ravel(), rates)
    scheme = ["-(a + b)*x0", "a*x0", "b*x0 - c*x2 + d*x3", "c*x2 - d*x3"]
    result = tk.discover(t, y, equations=scheme, t0=0, y0=[100, 0, 0, 0], weights="uniform")
    np.testing.assert_allclose(list(result.parameters.values()), 1e-5 * best.x, rtol=1e-3)
    assert result.verdict == "fits"


def test_a_circuit_under_a_multisine_forecasts_another_signal():
    rng, t = np.random.default_rng(0), np.arange(0, 300, 0.4)

    def experiment():
        speeds, phases = rng.uniform(0.1, 2.2, 20), rng.uniform(0, 2 * np.pi, 20)
        u = 0.15 * np.sin(np.outer(t, speeds) + phases).sum(axis=1)
        return u, solved(duffing, [0, 0], t, CubicSpline(t, u))[:, 0]

    (u, x), (test_u, test_x) = experiment(), experiment()
    result = tk.discover(t, noisy(x, 0.005), u=u, order=2, degree=3)
    assert_finds(result, lambda *variables: duffing(*variables)[1:], 0.01)
    assert np.std(result.simulate([0, 0], t, test_u)[:, 0] - test_x) < 0.005 * test_x.std()


def test_a_lightly_damped_spring_with_friction_forecasts_its_second_half():
    t = np.linspace(0, 60, 860)
    x = solved(lambda x, v: [v, -6.2 * x - 0.01 * v - 0.004 * np.tanh(20 * v)], [1, 0], t)[:, 0]
    result = tk.discover(t[:430], noisy(x, 0.01)[:430], order=2, degree=1)
    assert result.polynomial.dense(1)[0, 1] == pytest.approx(-6.2, rel=0.002)
    assert np.std((result.simulate(result.starts[0], t)[:, 0] - x)[430:]) < 0.03 * x.std()


def test_cycles_that_chance_drives_do_not_fit():
    rng, turn = np.random.default_rng(0), expm(np.array([[-0.25, -0.9], [0.9, -0.25]]))
    logs = np.zeros((300, 2))
    for k in range(1, len(logs)):
        logs[k] = turn @ logs[k - 1] + rng.normal(0, 0.25, 2)
    assert tk.discover(np.arange(300), np.exp(logs), degree=2).verdict == "does not fit"


def test_a_wake_with_an_unmeasured_mode_is_approximate():
    def wake(a, b, shift, hidden):
        growth = 0.15 - 0.1 * shift - 0.05 * hidden
        return [growth * a - b, growth * b + a, a**2 + b**2 - shift, 0.3 * (shift - hidden)]

    t = np.linspace(0, 80, 600)
    y = solved(wake, [0.05, 0, 0, 0], t)[:, :3]
    result = tk.discover(t, noisy(y, 0.001), degree=2)
    assert result.verdict == "approximate"
    assert np.std(result.simulate(y[-100], t[-100:]) - y[-100:]) < 0.05 * y.std()
