"""The right terms from noisy data, with no settings."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import tuckerops as tk
from tests.discovery.cases import T, assert_finds, noisy, pelts, true_coefficients
from tests.training.systems import duffing, lorenz, predator_prey, rabinovich_fabrikant, solved


def brusselator(x, y):
    return [1 - 4 * x + x**2 * y, 3 * x - x**2 * y]


def quintic(x, v):
    return [v, -0.1 * v - x - 0.4 * x**5]


def epidemic(s, i, r):
    return [-0.9 * s * i, 0.9 * s * i - 0.2 * i, 0.2 * i]


@pytest.mark.parametrize(
    ("system", "start", "end", "level", "rtol"),
    [
        (lorenz, [-8, 7, 27], 10, 0.0, 1e-6),
        (lorenz, [-8, 7, 27], 10, 0.05, 0.08),
        (rabinovich_fabrikant, [1, 0, 0.5], 30, 0.01, 0.02),
        (brusselator, [1, 1], 25, 0.02, 0.03),
        (quintic, [2, 0], 30, 0.01, 0.05),
    ],
)
def test_finds_the_equations(system, start, end, level, rtol):
    t = np.linspace(0, end, 600)
    result = tk.discover(t, noisy(solved(system, start, t), level))
    assert_finds(result, system, rtol)
    assert result.verdict == "fits"


@pytest.mark.parametrize("seed", range(3))
def test_units_change_only_the_coefficients(seed):
    rng = np.random.default_rng(seed)
    units, hour = 10.0 ** rng.uniform(-9, 9, 2) * [1, -1], 10.0 ** rng.uniform(-9, 9)
    y = pelts(seed=seed)
    plain, scaled = tk.discover(T, y), tk.discover((T + 1900) * hour, y * units)
    restored = scaled.polynomial.transformed(units, 0, hour / units)
    np.testing.assert_allclose(restored.dense(3), plain.polynomial.dense(3), rtol=2e-4)
    np.testing.assert_allclose(scaled.starts / units, plain.starts, rtol=1e-4)
    assert (scaled.verdict, scaled.notes) == (plain.verdict, plain.notes)


@pytest.mark.parametrize("seed", range(3))
def test_unequal_trajectories_with_uneven_times_and_missing_cells(seed):
    rng = np.random.default_rng(seed)
    starts = [(10, 5), (3, 1), (6, 4)]
    times = [np.r_[0, np.sort(rng.uniform(0, n / 6, n))] for n in (150, 60, 90)]
    runs = [pelts(0.02, t, start, seed) for t, start in zip(times, starts, strict=True)]
    for run in runs:
        run[rng.random(run.shape) < 0.25] = np.nan
    result = tk.discover(times, runs)
    assert_finds(result, predator_prey, 0.02)
    np.testing.assert_allclose(result.starts, starts, rtol=0.04)


def test_a_long_break_in_the_record_is_not_bridged():
    t = np.r_[T, T + 500]
    assert_finds(tk.discover(t, np.vstack([pelts(), pelts(start=(3, 1))])), predator_prey, 0.02)


def test_chaos_with_sensors_that_drop_out():
    t = np.linspace(0, 9, 300)
    y = noisy(solved(lorenz, [-8, 7, 27], t), 0.02)
    y[80:200, :2] = np.nan
    result = tk.discover(t, y, degree=2)
    assert_finds(result, lorenz, 0.08)
    assert result.verdict == "fits"


def test_terms_that_hardly_matter_are_pointed_out():
    t = np.linspace(0, 30, 2000)
    y = solved(lambda x, v: [v, -x + 0.03 * x**2 - 0.04 * v**2], [1, 0], t)
    result = tk.discover(t, noisy(y[:, 0], 0.03), order=2, degree=2)
    assert any(note.startswith("A far simpler model") for note in result.notes)


def test_outliers_are_left_out_and_named():
    y = pelts(0.01)
    y[[40, 120], [0, 1]] += 30
    result = tk.discover(T, y, names=["hare", "lynx"])
    assert_finds(result, predator_prey, 0.01)
    assert f"outliers: hare at t = {T[40]:.10g}, lynx at" in " ".join(result.notes)


@pytest.mark.parametrize("weights", ["relative", None])
def test_errors_in_proportion_to_the_readings(weights):
    y = pelts(0) * np.random.default_rng(0).normal(1, 0.03, (len(T), 2))
    assert_finds(tk.discover(T, y, weights=weights), predator_prey, 0.01)


def test_weights_silence_bad_readings():
    y, weights = pelts(0.01), np.ones((len(T), 2))
    y[::3], weights[::3] = 50 * np.random.default_rng(0).random(y[::3].shape), 0
    assert_finds(tk.discover(T, y, weights=weights), predator_prey, 0.01)


def force(t):
    return np.sin(0.7 * t) + 0.8 * np.cos(1.9 * t)


def test_second_order_with_an_input_from_position_alone():
    t = np.linspace(0, 60, 600)
    states = solved(duffing, [1, 0.5], t, force)
    result = tk.discover(t, noisy(states[:, 0], 0.01), u=force(t), order=2)
    assert result.polynomial.names == ("x0", "x0'", "u")
    assert_finds(result, lambda *variables: duffing(*variables)[1:], 0.02)
    np.testing.assert_allclose(result.simulate([1, 0.5], t, force(t)), states, atol=0.02)


@pytest.mark.parametrize("interpolation", ["hold", "linear"])
def test_the_input_runs_between_samples_as_chosen(interpolation, tmp_path):
    u, y, decay = np.random.default_rng(0).normal(size=100), np.ones(100), np.exp(-0.5)
    slopes = np.diff(u) * (interpolation == "linear")
    for k, slope in enumerate(slopes):
        y[k + 1] = decay * y[k] + (1 - decay) * (2 * u[k] - 4 * slope) + 2 * slope
    t = np.arange(100.0)
    tk.save(tk.discover(t, y, u=u, interpolation=interpolation), tmp_path / "tank.tk")
    result = tk.load(tmp_path / "tank.tk")
    assert_finds(result, lambda x, drive: [drive - 0.5 * x], 1e-6)
    np.testing.assert_allclose(result.simulate([1], t, u)[:, 0], y, atol=1e-6)


@pytest.mark.parametrize("level", [0, 0.01])
@pytest.mark.parametrize("delay", [0, 0.3, 0.9])
def test_an_input_that_steps_is_held_wherever_it_switches(level, delay, tmp_path):
    on, off = T[[40, 120]] - delay * T[1]
    u = np.column_stack([2.0 * (on <= T) - 3.0 * (off <= T), np.sin(T)])
    rises = 1 - np.exp(-0.5 * np.maximum(T[:, None] - [on, off], 0))
    y = rises @ [4, -6] + 0.4 * np.sin(T) - 0.8 * np.cos(T)
    tk.save(tk.discover(T, noisy(y, level), u=u), tmp_path / "tank.tk")
    result = tk.load(tmp_path / "tank.tk")
    assert_finds(result, lambda x, steps, wave: [steps + wave - 0.5 * x], 0.03)
    assert result.interpolation == ["hold", "cubic"]
    assert any("switch between samples" in note for note in result.notes) == (delay > 0)


@pytest.mark.parametrize("level", [0, 0.01])
def test_a_transient_that_is_over_within_a_few_samples(level):
    def rossler(x, y, z):
        return [-5 * y - 5 * z, 5 * x - y, 1 - 30 * z + 5 * x * z]

    t = np.linspace(0, 10, 150)
    runs = [noisy(solved(rossler, start, t), level) for start in ([2, 1, 1], [0, 4, -2])]
    assert_finds(tk.discover(t, runs), rossler, 0.1)


def test_the_errors_of_a_loose_solver_are_not_mistaken_for_terms():
    def schnakenberg(x, y):
        return [0.24 - x + x**2 * y, 1.43 - x**2 * y]

    t = np.linspace(0, 10, 150)
    starts = [0.14, 0.6], [1.5, 0.9]
    runs = [solve_ivp(lambda _, s: schnakenberg(*s), (0, 10), y0, t_eval=t).y.T for y0 in starts]
    assert_finds(tk.discover(t, runs), schnakenberg, 0.02)


@pytest.mark.parametrize("level", [0, 0.01])
def test_a_conserved_total_gives_the_sparsest_equations_and_a_note(level):
    y = noisy(solved(epidemic, [0.99, 0.01, 0], T), level)
    result = tk.discover(T, y, names=["S", "I", "R"])
    assert_finds(result, epidemic, 0.01)
    assert any("not unique" in note for note in result.notes)


@pytest.mark.parametrize("level", [0, 0.01])
def test_a_circle_gives_a_rotation_and_a_note(level):
    result = tk.discover(T, noisy(np.column_stack([np.cos(T), np.sin(T)]), level))
    assert_finds(result, lambda x, y: [-y, x], 0.01)
    assert any("not unique" in note for note in result.notes)


def test_intervals_cover_the_truth_about_95_times_in_100():
    truth, clean = true_coefficients(predator_prey, 2, 2), pelts(0, T[::3])
    scores = []
    for seed in range(40):
        result = tk.discover(T[::3], noisy(clean, 0.03, seed), degree=2)
        error = (result.polynomial.dense(2) - truth)[truth != 0]
        stderr = tk.Polynomial(result.polynomial.exponents, result.stderr).dense(2)
        scores.extend(error / stderr[truth != 0])
    assert np.mean(np.abs(scores) < 1.96) > 0.88
    assert 0.8 < np.std(scores) < 1.2


def test_a_pendulum_is_only_approximately_cubic():
    y = solved(lambda x, v: [v, -np.sin(x) - 0.05 * v], [2.8, 0], T)
    assert tk.discover(T, noisy(y, 0.001), degree=3).verdict == "approximate"


@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_noise_does_not_fit(walk, seed):
    steps = np.random.default_rng(seed).normal(size=(len(T), 2))
    assert tk.discover(T, steps.cumsum(axis=0) if walk else steps).verdict == "does not fit"


def test_a_higher_degree_that_forecasts_far_better_is_taken_though_it_is_not_exact():
    y = noisy(solved(lambda x, v: [v, -np.sin(x) - 0.05 * v], [2.8, 0], T), 0.0005)
    cubic, free = tk.discover(T, y, degree=3), tk.discover(T, y)
    assert free.polynomial.degree == 5
    assert free.holdout_error.max() < cubic.holdout_error.max() / 2
