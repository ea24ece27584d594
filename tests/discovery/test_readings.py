"""Clipped and wrong readings are told from true ones."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

import tuckerops as tk
from benchmarks.discovery_forms import FORMS
from tests.discovery.cases import noisy

PREY = FORMS["predator and prey"]


@pytest.mark.parametrize(
    ("name", "low", "high", "noise"),
    [
        ("predator and prey", 0, 0.95, 0.02),
        ("predator and prey", 0.3, 1, 0.05),
        ("van der Pol", 0.05, 0.95, 0.02),
        ("logistic", 0, 0.7, 0.02),
        ("spring", 0, 0.85, 0),
    ],
)
def test_a_saturated_sensor_adds_no_terms(name, low, high, noise):
    form = FORMS[name]
    t, y = form.record(200, noise, seed=0)
    y[:, -1] = np.clip(y[:, -1], *np.quantile(y[:, -1], [low, high]))
    result = tk.discover(t, y, degree=3)
    np.testing.assert_allclose(result.polynomial.dense(3), form.truth.dense(3), rtol=noise + 1e-5)
    assert result.verdict == "fits"
    assert sum("saturated" in note for note in result.notes) == (low > 0) + (high < 1)


def test_a_decay_that_rests_at_a_detection_limit_is_not_mimicked():
    t = np.linspace(0, 10, 60)
    y = np.maximum(np.exp(-t / 2) + np.random.default_rng(0).normal(0, 0.005, 60), 0.1)
    result = tk.discover(t, y)
    np.testing.assert_allclose(result.polynomial.dense(1), [[0, -0.5]], rtol=0.02)
    assert "saturated" in result.notes[0]


def test_growth_that_a_whole_number_gauge_cuts_off_is_not_mimicked():
    t = np.linspace(0, 10, 60)
    y = 100 / (1 + 99 * np.exp(-t)) + np.random.default_rng(0).normal(0, 0.5, 60)
    result = tk.discover(t, np.minimum(y, 80).round())
    np.testing.assert_allclose(result.polynomial.dense(2), [[0, 1, -0.01]], rtol=0.05)


def test_noise_cut_off_at_a_detection_limit_gives_the_tobit_estimate():
    t = np.linspace(0, 12, 300)
    y = np.maximum(1 + 4 * np.exp(-0.8 * t) + np.random.default_rng(0).normal(0, 0.2, 300), 1)

    def cost(point):
        rate, level, start, noise = point
        path = level + (start - level) * np.exp(-rate * t)
        return -np.where(y > 1, norm.logpdf(y, path, noise), norm.logcdf(1, path, noise)).sum()

    best = minimize(cost, [0.8, 1, 5, 0.2], method="Nelder-Mead").x
    result = tk.discover(t, y, equations=["k*(a - x)"])
    for name, expected in zip("ka", best, strict=False):
        assert abs(result.parameters[name] - expected) < 0.3 * result.parameter_stderr[name]


def test_a_code_for_no_reading_is_no_bound():
    t, y = PREY.record(200, 0.02, seed=0)
    y[np.random.default_rng(0).choice(200, 20, replace=False), 0] = -999
    result = tk.discover(t, y, degree=2)
    np.testing.assert_allclose(result.polynomial.dense(2), PREY.truth.dense(2), rtol=0.02)


def test_given_weights_keep_clipped_readings_and_say_so():
    t, y = PREY.record(100, 0.02, seed=0)
    y = np.minimum(y, 60)
    result = tk.discover(t, y, equations=PREY.equations, weights="uniform")
    assert result.notes[0].startswith(f"x0 stays at 60 in {(y == 60).sum()} readings")


@pytest.mark.parametrize("seed", range(3))
def test_small_counts_are_neither_clipped_nor_outliers(seed):
    t = np.linspace(0, 15, 200)
    counts = np.random.default_rng(seed).poisson(200 * np.exp(-0.6 * t))
    result = tk.discover(t, counts, equations=["-k*x"])
    assert result.parameters["k"] == pytest.approx(0.6, rel=0.05)
    assert not [note for note in result.notes if "saturated" in note or "outliers" in note]


@pytest.mark.parametrize("seed", range(1, 4))
def test_noise_in_proportion_to_a_decay_makes_no_outliers_at_its_top(seed):
    t = np.linspace(0, 10, 60)
    result = tk.discover(t, np.exp(-t + np.random.default_rng(seed).normal(0, 0.1, 60)))
    assert result.notes == ["The noise of x0 is uneven, so noisier readings count less."]


def test_a_rounded_steady_state_is_not_clipped():
    t = np.linspace(0, 20, 200)
    assert not tk.discover(t, (9 - 8 * np.exp(-t)).round(2), degree=1).notes


def test_spikes_one_sample_wide_are_kept_while_a_wrong_reading_is_dropped():
    form, t = FORMS["Roessler"], np.arange(0, 120, 0.8)
    y = noisy(form.solved(t), 0.01, seed=1)
    y[70, 0] += 4
    result = tk.discover(t, y, degree=2)
    assert form.has_the_terms_of(result), result
    assert result.notes == ["Left out as outliers: x0 at t = 56."]


def test_large_counts_keep_the_weight_that_shows_crowding():
    t = np.linspace(0, 10, 60)
    result = tk.discover(t, np.random.default_rng(1).poisson(300 / (3 * np.exp(t) - 2)))
    np.testing.assert_allclose(result.polynomial.dense(2), [[0, -1, -1 / 150]], rtol=0.1)
