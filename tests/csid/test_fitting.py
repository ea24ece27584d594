"""What the methods learn, on functions whose answer is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr
from sklearn.datasets import make_friedman1
from sklearn.linear_model import RidgeCV

import tuckerops as tk
from tuckerops.csid.data import originals
from tuckerops.csid.levels import fit_levels
from tuckerops.csid.search import choose, sampled_share

# One candidate, so that there is no search.
ONE = {"levels": 12, "difference": 1, "rho": 1.0, "mu": 1.0, "n_starts": 2, "sweeps": 60}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def relative_error(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2)) / np.std(y)


@pytest.mark.parametrize("kind", [tk.CSIDRegressor, tk.CSIDClassifier])
@pytest.mark.parametrize("method", ["als", "paper"])
@pytest.mark.parametrize("seed", range(4))
def test_the_objective_never_rises(kind, method, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(150, 3)), rng.integers(4, size=150)])
    y = np.column_stack([x[:, 0] * x[:, 1], np.sin(x[:, 2]) + x[:, 3]])[:, : 1 + seed % 2]
    y = y if kind is tk.CSIDRegressor else y[:, 0].clip(-(seed % 2), 1).round()
    x[rng.random(x.shape) < 0.1] = np.nan
    settings = ONE | {"rho": 1e-3, "mu": 0.01, "difference": 1 + seed // 2, "sweeps": 25}
    model = kind(3, method=method, nominal=3, **settings).fit(x, y, rng.uniform(0.1, 2, 150))
    assert np.diff(model.objective_).max() <= 1e-10 * model.objective_[0]
    assert model.objective_[-1] < 0.99 * model.objective_[0]


def test_the_paper_method_minimises_the_published_objective(rng):
    x, weight = rng.integers(6, size=(200, 3)), rng.uniform(0.5, 1.5, 200)
    y, weight = 10 + x[:, 0] * np.sin(x[:, 1]) + x[:, 2], weight / weight.mean()
    model = tk.CSIDRegressor(2, method="paper", rho=1e-3, mu=0.1, nominal=2).fit(x, y, weight)
    loss = np.mean(weight * (y - model.predict(x)) ** 2)
    size = sum(np.square(factor).sum() for factor in model.factors_)
    roughness = sum(np.square(np.diff(factor, axis=0)).sum() for factor in model.factors_[:2])
    assert len(model.objective_) == 35
    assert model.objective_[-1] == pytest.approx(loss + 1e-3 * size + 0.1 * roughness)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [({"method": "paper", "rank": 3, "rho": 1e-10, "mu": 0, "sweeps": 400}, 1e-3), ({}, 0.02)],
    ids=["paper", "default"],
)
def test_a_planted_tensor_is_recovered_from_a_hundredth_of_it(settings, tolerance, rng):
    factors = rng.uniform(0.2, 1.8, (5, 10, 3))
    x = rng.integers(10, size=(3000, 5))
    y = factors[np.arange(5), x].prod(axis=1).sum(axis=1)
    model = tk.CSIDRegressor(nominal=range(5), **settings).fit(x[:1000], y[:1000])
    assert relative_error(model, x[1000:], y[1000:]) < tolerance


@pytest.mark.parametrize(
    ("shape", "rank", "nominal"), [((9, 7, 11), 2, range(3)), ((6, 6, 7, 5), 3, None)]
)
def test_the_default_completes_an_exact_tensor_of_signed_factors(shape, rank, nominal, rng):
    x = rng.permutation(np.indices(shape).reshape(len(shape), -1).T)
    y = np.prod([rng.normal(size=(n, rank))[at] for n, at in zip(shape, x.T, strict=True)], 0).sum(
        1
    )
    seen = (np.arange(len(y)) % 2 == 0) & (np.abs(y) < 0.6 * np.abs(y).max())
    model = tk.CSIDRegressor(nominal=nominal).fit(x[seen], y[seen])
    assert relative_error(model, x[~seen], y[~seen]) < 0.01


def test_a_dense_linear_target_is_fitted_as_well_as_by_ridge(rng):
    x = rng.normal(size=(1200, 120))
    y = x @ rng.normal(size=120)
    train = x[:200], y[:200] + rng.normal(size=200)
    ours, ridge = tk.CSIDRegressor(sweeps=40).fit(*train), RidgeCV().fit(*train)
    assert relative_error(ours, x[200:], y[200:]) < 1.02 * relative_error(ridge, x[200:], y[200:])


def test_a_linear_model_extrapolates_and_is_read_like_any_other(rng, tmp_path):
    x = np.column_stack([rng.lognormal(size=80), rng.integers(3, size=80), np.ones(80)])
    slopes = np.array([[2.0, -1e6], [0, 0], [0, 0]])
    y = x @ slopes + np.array([[0, 1e6], [5, 0], [-1, 2e6]])[x[:, 1].astype(int)]
    tk.save(tk.CSIDRegressor(nominal=1, sweeps=40).fit(x, y), tmp_path / "model")
    model, new = tk.load(tmp_path / "model"), np.array([[100, 1, 1], [np.nan, np.nan, 7]])
    assert_allclose(model.predict(new), [[205, -1e8], y.mean(axis=0)], rtol=1e-4)
    assert_allclose(model.levels_[0], [x[:, 0].min(), x[:, 0].max()])
    assert_allclose(np.diff(model.effect(1)["y0"]), [5, -6], rtol=1e-4)


def test_a_log_normal_target_gets_its_mean(rng):
    x = rng.normal(size=(1400, 4))
    median = np.exp(x @ [0.6, -0.5, 0.3, 0])
    y = median[:400] * rng.lognormal(0, 1, 400)
    model, mean = tk.CSIDRegressor(sweeps=60).fit(x[:400], y), median[400:] * np.exp(0.5)
    ridge = RidgeCV().fit(x[:400], y)
    assert relative_error(model, x[400:], mean) < 0.5 * relative_error(ridge, x[400:], mean)
    assert model.predict(x[400:]).mean() == pytest.approx(mean.mean(), rel=0.15)


def test_curves_need_evidence_to_take_a_share(rng):
    noise, curve, scatter = rng.normal(size=(3, 2000))
    assert sampled_share(noise + 0.3 * scatter, noise) == 0
    assert sampled_share(noise + scatter, noise + curve) == pytest.approx(0.5, abs=0.05)
    assert sampled_share(noise, noise + np.eye(2000)[0] * 100) == 0


def test_copies_are_weights_and_are_not_remembered(rng):
    x = rng.normal(size=(1200, 2))
    truth = x[:, 0] * np.tanh(x[:, 1])
    y, counts = truth[:200] + 0.5 * rng.normal(size=200), rng.integers(1, 6, 200)
    rows, model = rng.permutation(np.repeat(np.arange(200), counts)), tk.CSIDRegressor(sweeps=60)
    weighted = model.fit(x[:200], y, counts).predict(x)
    assert_allclose(model.fit(x[rows], y[rows]).predict(x), weighted)
    assert relative_error(model, x[200:], truth[200:]) < 0.4
    assert min(each["error"] for each in model.search_results_) > 0.35 / y.std()


def test_rows_that_are_equal_by_chance_are_not_copies(rng):
    x, own = rng.integers(4, size=(500, 2)).astype(float), np.arange(500)
    assert (originals(x, rng.integers(2, size=(500, 1))) == own).all()
    assert (originals(x, x.sum(axis=1, keepdims=True)) == own).all()
    x[::7, 0] = np.nan
    twice = np.tile(own, 2)
    assert (originals(x[twice], rng.normal(size=(500, 1))[twice]) == twice).all()
    assert (originals(rng.normal(size=(500, 1))[twice], x[twice, 1:]) == twice).all()


def test_copies_are_found_among_rows_that_are_equal_by_chance(rng):
    x = rng.integers(4, size=(400, 4)).astype(float)
    y = np.round(x[:, :1] * np.sin(x[:, 1:2]) + rng.normal(size=(400, 1)))
    assert (originals(x, y) == np.arange(400)).all()
    pasted = rng.permutation(np.tile(np.arange(400), 5))
    original = originals(x[pasted], y[pasted])
    assert set(np.bincount(original)) == {0, 5}
    assert (np.hstack([x, y])[pasted][original] == np.hstack([x, y])[pasted]).all()
    uneven = np.repeat(np.arange(400), rng.integers(1, 6, 400))
    assert len(set(originals(x[uneven], y[uneven]))) <= 400


def test_a_repeated_design_is_copied_unless_it_can_only_be_recalled(rng):
    grid = np.indices((5, 5, 5)).reshape(3, -1).T.astype(float)
    labels, y = np.arange(90.0)[:, None], rng.normal(size=(125, 1))
    for x, kept in [(rng.permutation(grid)[:90], 90), (grid, 1250), (labels, 900)]:
        rows = np.repeat(np.arange(len(x)), 10)
        assert len(set(originals(x[rows], y[rows]))) == kept


def test_a_label_is_recognised_in_another_case():
    x = pd.DataFrame({"smoker": ["yes", "no"] * 20})
    model = tk.CSIDRegressor(1, sweeps=4, n_starts=1).fit(x, np.arange(40) % 2)
    assert model.encode(pd.DataFrame({"smoker": ["No", "YES"]}))[:, 0].tolist() == [0, 1]


def test_a_product_of_signs_has_rank_one(rng):
    x = rng.choice([-2, -1, 1, 2], (600, 5))
    y = np.sign(x).prod(axis=1)
    model = tk.CSIDRegressor(1, method="als", rho=1e-6, mu=1e-6).fit(x[:200], y[:200])
    assert relative_error(model, x[200:], y[200:]) < 1e-3


def test_a_sum_of_signs_has_at_most_the_rank_of_its_inputs(rng):
    x = rng.choice([-2, -1, 1, 2], (600, 5))
    y = np.sign(x).sum(axis=1)
    model = tk.CSIDRegressor(5, method="als", rho=1e-6, mu=1e-6, sweeps=100).fit(x[:300], y[:300])
    assert relative_error(model, x[300:], y[300:]) < 0.01


def test_the_defaults_reach_the_noise_and_find_the_inputs_that_matter(rng):
    x, y = make_friedman1(1500, 8, random_state=0)
    model = tk.CSIDRegressor().fit(x[:500], y[:500] + rng.normal(size=500))
    assert np.std(model.predict(x[500:]) - y[500:]) < 0.5
    assert model.importances_[:5].min() > 5 * model.importances_[5:].max()


@pytest.mark.parametrize("method", ["sample", "als", "paper"])
def test_hundreds_of_inputs(method, rng):
    """The paper's penalties cannot hold this many factors, so it is only asked to fit its rows."""
    x = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 400))
    y = x.mean(axis=1)
    settings = ONE | {"levels": 3, "n_starts": 1, "sweeps": 15}
    settings |= {"rho": 1e-4, "mu": 1e-2} if method == "paper" else {}
    model = tk.CSIDRegressor(4, method=method, **settings).fit(x[:800], y[:800])
    rows = slice(800) if method == "paper" else slice(800, None)
    assert relative_error(model, x[rows], y[rows]) < 0.7


def test_a_chain_that_could_fit_every_row_exactly_stays_bounded(rng):
    """Nearly collinear inputs and little noise once let rounding errors drive the factors."""
    hidden = rng.normal(size=(100, 3))
    x = hidden @ rng.uniform(0, [1, 0.1, 0.1], (40, 3)).T
    settings = ONE | {"levels": 32, "rho": 0.3, "mu": 0.1, "n_starts": 1, "sweeps": 500}
    model = tk.CSIDRegressor(8, **settings).fit(x, hidden[:, 1])
    assert np.abs(model.starts_[0].table).max() < 50
    assert relative_error(model, x, hidden[:, 1]) < 0.05


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("inputs", [1, 2])
def test_many_rows_that_make_the_terms_collinear(inputs, noise, rng):
    x = rng.normal(size=(30_000, 1)) if inputs == 1 else rng.choice([-1.0, 1.0], (30_000, 2))
    y, settings = x.prod(axis=1), ONE | {"levels": 2, "n_starts": 1, "sweeps": 25}
    model = tk.CSIDRegressor(32, **settings).fit(x, y + noise * rng.normal(size=len(y)))
    assert relative_error(model, x, y) < 1e-4 + noise / 30


@pytest.mark.parametrize("method", ["sample", "als"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-150, 0), (1e150, 0), (3, 1e6)])
def test_the_units_do_not_matter(method, scale, shift, rng):
    x = rng.normal(size=(100, 2))
    y = x[:, 0] * x[:, 1] + 0.1 * rng.normal(size=100)
    model = tk.CSIDRegressor(4, method=method, **ONE)
    expected = model.fit(x, y).predict(x)
    found = model.fit(scale * x + shift, scale * y + shift).predict(scale * x + shift)
    assert_allclose((found - shift) / scale, expected, atol=0.02)


def test_outputs_of_unlike_sizes_are_all_fitted(rng):
    x = rng.uniform(-1, 1, (600, 2))
    y = np.column_stack([1e6 * x.prod(axis=1), 1e-6 * np.abs(x[:, 0]), np.full(600, 7.0)])
    found = tk.CSIDRegressor(8, **ONE).fit(x[:400], y[:400]).predict(x[400:])
    assert ((found - y[400:]).std(axis=0)[:2] < 0.1 * y.std(axis=0)[:2]).all()
    assert_allclose(found[:, 2], 7)


def test_weights_give_the_weighted_mean():
    x, y = np.repeat([[0], [1]], 100, axis=0), np.tile([0.0, 1.0], 100)
    weight = np.where(y == x[:, 0], 0.9, 0.1)
    model = tk.CSIDRegressor(2, **ONE).fit(x, y, weight)
    assert_allclose(model.predict([[0], [1]]), [0.1, 0.9], atol=0.03)


def test_no_prediction_passes_a_limit_at_which_the_target_piles_up(rng):
    x = rng.normal(size=(400, 2))
    y = np.maximum(x.sum(axis=1), 0)
    assert tk.CSIDRegressor(4, **ONE).fit(x[:200], y[:200]).predict(x).min() == 0


def test_probabilities_are_near_the_true_ones(rng):
    x = rng.uniform(-1, 1, (3000, 2))
    chance = ndtr(3 * x[:, 0] * x[:, 1])
    model = tk.CSIDClassifier(4, **ONE).fit(x, np.where(rng.random(3000) < chance, "yes", "no"))
    assert np.abs(model.predict_proba(x)[:, 1] - chance).mean() < 0.04


def test_starts_go_to_the_candidates_whose_errors_cancel(rng):
    shared, own = rng.normal(size=500), 0.1 * rng.normal(size=(2, 500))
    errors = np.stack([np.full(500, np.nan), 3 * shared, shared + own[0], own[1] - 0.9 * shared])
    assert choose(errors, 1, seed=0) == [3]
    assert sorted(choose(errors[[0, 2, 3]], 4, seed=0)) == [1, 1, 2, 2]


def test_lloyd_max_levels_of_a_gaussian_are_the_published_ones():
    """Max, Quantizing for minimum distortion, table I."""
    x = np.random.default_rng(0).normal(size=200_000)
    levels = fit_levels(x, np.ones(len(x)), 4, "lloyd-max", ends=False)
    assert_allclose(levels, [-1.510, -0.4528, 0.4528, 1.510], atol=0.02)


def test_quantile_levels(rng):
    x = rng.exponential(size=1001)
    levels = fit_levels(x, np.ones(len(x)), 5, "quantile", ends=True)
    assert_allclose(levels, np.quantile(x, [0, 0.25, 0.5, 0.75, 1]))
