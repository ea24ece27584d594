import math

import numpy as np
import pandas as pd
import pytest
import torch

import tuckerops as tk
from tests.training.systems import (
    coefficient_error,
    duffing,
    lorenz,
    most_likely,
    predator_prey,
    rabinovich_fabrikant,
    solved,
)

F64 = {"dtype": torch.float64}


@pytest.fixture(scope="module")
def paper_data():
    t = np.linspace(0, 30, 600)
    return t, solved(rabinovich_fabrikant, [1, 0, 0.5], t)


@pytest.fixture(scope="module")
def cycles():
    t = np.linspace(0, 40, 400)
    return t, solved(predator_prey, [10, 5], t)


@pytest.mark.parametrize("seed", range(10))
def test_defaults_recover_every_rabinovich_fabrikant_coefficient(paper_data, seed, device):
    torch.manual_seed(seed)
    model = tk.TuckerNet(3, 3, 3, 3, device=device, **F64)
    report = tk.fit_ode(model, *(torch.tensor(each, device=device) for each in paper_data))
    assert coefficient_error(model, rabinovich_fabrikant) < 1e-6
    assert (report.status, report.horizon, report.verdict) == ("converged", 1, "fits")


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda: tk.PolyNet(3, 3, 3, **F64), 1e-6),
        (lambda: tk.PiNet(3, 3, 3, 8, **F64), 1e-6),
        (lambda: tk.TuckerNet(3, 3, 3, 3), 1e-4),
    ],
)
def test_other_models_and_float32_recover_it_too(paper_data, build, limit):
    model = build()
    tk.fit_ode(model, *paper_data)
    assert coefficient_error(model, rabinovich_fabrikant) < limit


def test_the_loss_is_that_of_one_classical_runge_kutta_step(cycles, device):
    t, y = (torch.tensor(each, device=device) for each in cycles)
    model = tk.TuckerNet(2, 2, 2, 2, device=device, **F64)
    report = tk.fit_ode(model, t, y, optimizer="adam", substeps=1, horizon=1, steps=3000)
    h, slopes = t.diff()[:, None], [model(y[:-1])]
    for fraction in (0.5, 0.5, 1):
        slopes.append(model(y[:-1] + fraction * h * slopes[-1]))
    end = y[:-1] + h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
    assert report.loss == pytest.approx((end - y[1:]).square().mean().item(), rel=1e-6)
    assert report.loss < 1e-4 * y.diff(dim=0).square().mean()


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs", "lm"])
@pytest.mark.parametrize("horizon", ["auto", 5, 1000])
def test_unequal_trajectories_with_uneven_times(optimizer, horizon):
    rng = np.random.default_rng(0)
    t = [rng.uniform(0.01, 0.2, size).cumsum() for size in (30, 2, 13)]
    y = [solved(predator_prey, rng.uniform(2, 8, 2), times) for times in t]
    model = tk.PolyNet(2, 2, 2, **F64)
    tk.fit_ode(
        model, [*t, np.zeros(1)], [*y, np.ones((1, 2))], optimizer=optimizer, horizon=horizon
    )
    assert coefficient_error(model, predator_prey) < 1e-6


def test_units_of_time_and_state_do_not_matter(cycles):
    t, y = cycles
    model, units, shift = (
        tk.TuckerNet(2, 2, 2, 3, **F64),
        np.array([1e7, 1e-5]),
        np.array([0, 1e-3]),
    )
    tk.fit_ode(model, 1.7e9 + 3600 * t, y * units + shift)
    rates = model(torch.tensor(y * units + shift)).detach().numpy() * 3600 / units
    np.testing.assert_allclose(rates, np.transpose(predator_prey(*y.T)), atol=1e-6)


def test_a_pause_in_the_record_is_not_integrated_over():
    t = np.r_[np.linspace(0, 2, 200), np.linspace(12, 14, 200)]
    model = tk.TuckerNet(3, 3, 2, 3, **F64)
    tk.fit_ode(model, t, solved(lorenz, [-8, 7, 27], t))
    assert coefficient_error(model, lorenz) < 1e-6


def test_coarse_samples_are_fitted_exactly():
    t = np.linspace(0, 10, 101)
    model = tk.PolyNet(3, 3, 2, **F64)
    tk.fit_ode(model, t, solved(lorenz, [-8, 7, 27], t))
    assert coefficient_error(model, lorenz) < 1e-6


@pytest.mark.parametrize("build", [lambda: tk.TuckerNet(2, 2, 2, 2), lambda: tk.PolyNet(2, 2, 2)])
def test_noisy_data_give_the_most_likely_equations(cycles, build):
    t, y = cycles
    noise = 0.05 * y.std(axis=0)
    noisy = y + noise * np.random.default_rng(0).normal(size=y.shape)
    likeliest, errors = most_likely(predator_prey, 2, t, noisy, noise, y[0])
    distances = []
    for horizon in ("auto", 1):
        tk.fit_ode(model := build(), t, noisy, horizon=horizon)
        distances.append(np.abs((model.polynomial().coefficients - likeliest) / errors).max())
    assert distances[0] < 1
    assert distances[1] > 3


def test_slight_noise_is_averaged_over_long_runs(cycles):
    t, y = cycles
    noisy = y + 1e-4 * np.random.default_rng(0).normal(size=y.shape)
    likeliest, errors = most_likely(predator_prey, 2, t, noisy, 1e-4, y[0])
    assert tk.fit_ode(model := tk.PolyNet(2, 2, 2, **F64), t, noisy).horizon == len(t) - 1
    assert np.abs((model.polynomial().coefficients - likeliest) / errors).max() < 1


@pytest.mark.parametrize(("optimizer", "limit"), [("auto", 1e-6), ("lbfgs", 0.05)])
def test_it_takes_missing_cells_dates_and_unsorted_rows(cycles, optimizer, limit):
    (t, y), rng = cycles, np.random.default_rng(0)
    frame = pd.DataFrame(np.where(rng.random(y.shape) < 0.2, np.nan, y), columns=["hare", "lynx"])
    frame["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(t, unit="D")
    frame = frame.sample(frac=1, random_state=0)
    model = tk.PolyNet(2, 2, 2, **F64)
    tk.fit_ode(model, frame.date, frame[["hare", "lynx"]], optimizer=optimizer)
    assert coefficient_error(model, predator_prey) < limit


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs"])
def test_a_reading_of_weight_zero_is_left_out(cycles, optimizer):
    (t, y), weights = cycles, np.ones(400)
    spoiled, weights[-1] = np.vstack([y[:-1], [1e3, 1e3]]), 0
    tk.fit_ode(
        model := tk.PolyNet(2, 2, 2, **F64), t, spoiled, weights=weights, optimizer=optimizer
    )
    assert coefficient_error(model, predator_prey) < 1e-6


def test_a_known_start_settles_what_late_readings_cannot():
    t = np.linspace(20, 21, 30)
    y = 100 * np.exp(-0.1 * t) + 0.3 * np.random.default_rng(0).normal(size=30)
    model = tk.TuckerNet(1, 1, 1, 1, bias=False, **F64)
    tk.fit_ode(model, t, y, t0=0, y0=[100])
    assert model.polynomial().dense(1)[0, 1] == pytest.approx(-0.1, abs=1e-3)


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs"])
def test_the_verdict_tells_good_equations_from_ones_that_only_converged(cycles, optimizer):
    (t, y), rng = cycles, np.random.default_rng(0)
    noisy = y + 0.02 * y.std(axis=0) * rng.normal(size=y.shape)
    good = tk.fit_ode(tk.PolyNet(2, 2, 2, **F64), t, noisy, optimizer=optimizer)
    assert good.verdict == ("fits" if optimizer == "auto" else "approximate")
    assert good.holdout_error.max() < 0.2
    walk = rng.normal(size=y.shape).cumsum(axis=0)
    bad = tk.fit_ode(tk.PolyNet(2, 2, 3, **F64), t, walk, optimizer=optimizer)
    assert (bad.status, bad.verdict) == ("converged", "does not fit")
    assert "does not fit" in str(bad)


def test_weights_that_only_memorise_a_noisy_record_do_not_fit():
    def lorenz96(*x):
        return [(x[(i + 1) % 10] - x[i - 2]) * x[i - 1] - x[i] + 8 for i in range(10)]

    rng, t = np.random.default_rng(0), np.linspace(0, 2, 200)
    y = solved(lorenz96, 3 * rng.normal(size=10), t) + 0.05 * rng.normal(size=(200, 10))
    model = tk.PolyNet(10, 10, 2, **F64)
    assert tk.fit_ode(model, t, y, optimizer="lbfgs", steps=200).verdict == "does not fit"


def test_a_low_rank_model_with_the_wrong_coefficients_does_not_fit():
    def lorenz96(*x):
        return [(x[(i + 1) % 20] - x[i - 2]) * x[i - 1] - x[i] + 8 for i in range(20)]

    rng, t = np.random.default_rng(0), np.linspace(0, 20, 1000)
    y = solved(lorenz96, 3 * rng.normal(size=20), t)
    y += 0.01 * y.std(axis=0) * rng.normal(size=y.shape)
    report = tk.fit_ode(model := tk.TuckerNet(20, 20, 2, 2, **F64), t, y)
    assert report.verdict == "does not fit" or coefficient_error(model, lorenz96) < 1


def test_sums_in_blocks_give_the_same_fit(cycles, monkeypatch):
    t, y = cycles
    noisy, found = y + 0.1 * np.random.default_rng(0).normal(size=y.shape), []
    for values in (1 << 22, 1000):
        monkeypatch.setattr("tuckerops.estimation.defects._BLOCK_VALUES", values)
        report = tk.fit_ode(model := tk.PolyNet(2, 2, 2, **F64), t, noisy)
        found.append(np.r_[model.polynomial().coefficients.ravel(), report.holdout_error])
    np.testing.assert_allclose(*found, atol=1e-9)


def test_equations_that_miss_much_are_fitted_step_by_step():
    t = np.linspace(0, 5, 500)
    y = solved(lorenz, [-8, 7, 27], t) + 0.1 * np.random.default_rng(0).normal(size=(500, 3))
    report = tk.fit_ode(tk.PolyNet(3, 3, 1, **F64), t, y)
    assert (report.horizon, report.verdict) == (1, "does not fit")
    assert report.loss < np.mean(np.diff(y, axis=0) ** 2)


def test_a_constant_column_does_not_make_noisy_data_look_exact(cycles):
    t, y = cycles
    noisy = np.column_stack([y + 0.1 * np.random.default_rng(0).normal(size=y.shape), 0 * t + 3])
    assert tk.fit_ode(tk.PolyNet(3, 3, 2, **F64), t, noisy).horizon > 100


def test_a_state_that_relaxes_within_one_sample_is_fitted_exactly():
    def follower(x, v, z):
        return [v, -x - 0.1 * v + 0.3 * z, -40 * (z - x * v)]

    t = np.arange(0, 15, 0.25)
    y = [solved(follower, start, t) for start in ([2, 0, 0], [0, 1, 1], [-1, 1.5, -1])]
    tk.fit_ode(model := tk.PolyNet(3, 3, 2, **F64), t, y)
    assert coefficient_error(model, follower) < 1e-4


def test_auto_is_exact_where_the_data_barely_determine_the_terms():
    rng, t = np.random.default_rng(0), np.linspace(0, 6, 40)
    rivalry = np.eye(7) + 0.5 * rng.normal(size=(7, 7)) * (rng.random((7, 7)) < 0.2) * (
        1 - np.eye(7)
    )

    def competition(*x):
        return list(np.array(x) * (rivalry @ (1 - np.array(x))))

    y = [solved(competition, rng.uniform(0.1, 2.5, 7), t) for _ in range(5)]
    tk.fit_ode(model := tk.PolyNet(7, 7, 2, **F64), t, y)
    assert coefficient_error(model, competition) < 1e-3


def test_a_model_of_too_low_a_rank_beats_adam(paper_data):
    reports = [
        tk.fit_ode(tk.PiNet(3, 3, 3, 2, **F64), *paper_data, optimizer=optimizer)
        for optimizer in ("auto", "adam")
    ]
    assert reports[0].loss < 1.01 * reports[1].loss


def test_sampled_inputs_drive_the_model(device):
    t = np.linspace(0, 20, 1000)
    forces = [lambda s: np.sin(1.3 * s) + np.cos(0.4 * s), lambda s: 2 * np.sin(0.7 * s)]
    y = np.stack([solved(duffing, [1, 0], t, force) for force in forces], axis=1)
    u = np.stack([force(t) for force in forces], axis=1)[..., None]
    for data in ({"y": y, "u": u}, {"y": [y[:, 0], y[:, 1]], "u": [u[:, 0, 0], u[:, 1, 0]]}):
        model = tk.TuckerNet(3, 2, 3, 3, device=device, **F64)
        tk.fit_ode(model, t, **data)
        assert coefficient_error(model, duffing) < 1e-6


def test_held_inputs_match_the_exact_discrete_system():
    t, u, y = 0.3 * np.arange(100), 50 + 10 * np.random.default_rng(0).normal(size=100), [0.0]
    for held in u[:-1]:
        y.append(held / 2 + (y[-1] - held / 2) * math.exp(-2 * 0.3))
    model = tk.PolyNet(2, 1, 1, **F64)
    tk.fit_ode(model, t, y, u=u, interpolation="hold")
    np.testing.assert_allclose(model.polynomial().coefficients, [[0, -2, 1]], atol=1e-7)


def test_many_states_are_fitted_without_sensitivities():
    def lorenz96(*x):
        return [(x[(i + 1) % 8] - x[i - 2]) * x[i - 1] - x[i] + 8 for i in range(8)]

    t, model = np.linspace(0, 10, 500), tk.TuckerNet(8, 8, 2, 3, **F64)
    tk.fit_ode(model, t, solved(lorenz96, np.arange(8.0), t))
    assert coefficient_error(model, lorenz96) < 1e-6


def test_a_wide_driven_system_is_learned_from_fewer_samples_than_monomials():
    truth, model = (tk.TuckerNet(22, 2, 3, 2, **F64).requires_grad_(own) for own in (False, True))
    t, u = torch.linspace(0, 0.04, 3, **F64), torch.randn(3, 400, 20, **F64)
    options = {"interpolation": "hold", "rtol": 1e-12, "atol": 1e-12}
    y = tk.odeint(truth, torch.randn(400, 2, **F64), t, u=u, **options)
    assert tk.fit_ode(model, t, y, u=u, interpolation="hold").converged
    x = torch.randn(100, 22, **F64)
    torch.testing.assert_close(model(x), truth(x), rtol=0, atol=1e-6)


@pytest.mark.parametrize("optimizer", ["auto", "adam", "lbfgs"])
def test_states_at_rest_give_no_motion(optimizer):
    model, y = tk.TuckerNet(2, 2, 2, 2), torch.tensor([3.0, 0.0]).expand(20, 2)
    tk.fit_ode(model, torch.arange(20), y, optimizer=optimizer)
    assert model(y).abs().max() < 1e-5


def test_divergence_is_reported_and_loses_nothing(cycles):
    model = tk.TuckerNet(2, 2, 2, 2, **F64)
    tk.fit_ode(model, *cycles)
    assert tk.fit_ode(model, *cycles, lr=1e3, steps=200).diverged
    assert coefficient_error(model, predator_prey) < 1e-6


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"t": [0, 1, math.nan, 3]}, ValueError, "no missing value"),
        ({"t": torch.zeros(4, 3)}, ValueError, "y must have shape"),
        ({"t": [0], "y": torch.zeros(1, 2)}, ValueError, "at least two samples"),
        ({"y": torch.zeros(2, 4)}, ValueError, "Time is the first axis"),
        ({"y": torch.zeros(3, 4, 2)}, ValueError, "Time is the first axis"),
        ({"y": torch.zeros(4, 3)}, ValueError, "y has 3 columns"),
        ({"y": torch.tensor([[1, math.nan]] * 4)}, ValueError, "no value in column 'x1'"),
        ({"y": np.full((4, 2), 1e160)}, ValueError, "squares overflow"),
        ({"y": [torch.zeros(4, 2), torch.full((4, 2), math.inf)]}, ValueError, "y holds an inf"),
        ({"t": [torch.arange(4)] * 3, "y": [torch.zeros(4, 2)] * 2}, ValueError, "t holds 3"),
        ({"u": torch.zeros(4, 1)}, ValueError, "u has 1"),
        ({"model": tk.PolyNet(3, 2, 1)}, ValueError, "u is not given"),
        ({"model": tk.PolyNet(3, 2, 1), "u": torch.zeros(3, 1)}, ValueError, "u must have shape"),
        ({"substeps": 0}, ValueError, "substeps"),
        ({"horizon": "long"}, ValueError, "horizon"),
        ({"method": "rk45"}, ValueError, "method"),
        ({"interpolation": "nearest"}, ValueError, "interpolation"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = {"model": tk.PolyNet(2, 2, 1), "t": torch.arange(4), "y": torch.zeros(4, 2)}
    with pytest.raises(error, match=message):
        tk.fit_ode(**arguments | change)
