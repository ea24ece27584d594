"""The estimators as scikit-learn, pandas and `tuckerops.save` see them."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.overrides import TorchFunctionMode

import tuckerops as tk

QUICK = {"rank": 4, "levels": 8, "difference": 1, "rho": 1, "mu": 1, "n_starts": 1, "sweeps": 20}


def regressor(**settings):
    return tk.CSIDRegressor(**QUICK | settings)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {
            "size": rng.uniform(0, 2, 300),
            "colour": rng.choice(["red", "green", "007"], 300, p=[0.5, 0.3, 0.2]),
            "grade": pd.Categorical.from_codes(rng.integers(3, size=300), list("zam"), True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=300), "D"),
        }
    )
    y = x["size"] * x["colour"].map({"red": 1, "green": -1, "007": 3}) + x["grade"].cat.codes
    return x, (y + x["day"].dt.day_of_year / 50).rename("price")


@pytest.fixture(scope="module")
def model(table):
    return regressor(method="als", rho=1e-3, mu=1e-3, sweeps=50).fit(*table)


@parametrize_with_checks(
    [kind(**QUICK | {"rank": [2, 4]}) for kind in (tk.CSIDRegressor, tk.CSIDClassifier)]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_in_a_pipeline_and_a_grid_search():
    x = np.random.default_rng(0).normal(size=(150, 2))
    pipeline = make_pipeline(StandardScaler(), regressor())
    search = GridSearchCV(pipeline, {"csidregressor__levels": [2, 12]}, cv=2)
    assert search.fit(x, np.abs(x).sum(axis=1)).best_params_ == {"csidregressor__levels": 12}


def test_validation_chooses_among_a_list(table):
    model = regressor(method="als", rho=[1e6, 1e-3], mu={"size": 0.1}).fit(*table)
    assert model.rho_ == 1e-3
    assert model.mu_[0] == 0.1


def test_a_frame_of_numbers_text_ordered_categories_and_dates(model, table):
    assert model.score(*table) > 0.999
    assert [column.nominal for column in model.columns_] == [False, True, False, False]
    assert model.levels_[2].tolist() == ["z", "a", "m"]


@pytest.mark.parametrize("unknown", [None, np.nan, "purple"])
def test_an_unknown_is_averaged_over_the_training_rows(unknown, model, table):
    x = table[0]
    row = x.iloc[[0] * len(x)].assign(colour=x["colour"].to_numpy())
    assert_allclose(model.predict(x[:1].assign(colour=unknown)), model.predict(row).mean())


def test_a_column_that_was_empty_is_ignored(table):
    x, y = table
    model = regressor().fit(x.assign(note=None), y)
    assert_allclose(model.predict(x.assign(note="new")), model.predict(x.assign(note=None)))


def test_an_array_of_text_keeps_its_labels_and_reads_its_numbers(table):
    x = table[0][["size", "colour"]].to_numpy(str)
    model, rows = regressor().fit(x, table[1]), x[:, 1] == "007"
    assert [column.kind for column in model.columns_] == ["numbers", "labels"]
    assert_allclose(model.predict(x[rows]), model.predict(x)[rows])


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        ([0.1, 0.7], np.float32([0.1, 0.7])),
        (np.float32([0.1, 0.7]), [0.1, 0.7]),
        ([0.3, 0.7], [0.1 + 0.2, "0.70"]),
        ([123456789, 223456789], np.float32([123456789, 223456789])),
        ([False, True], [0, 1]),
        ([0, 1], [False, True]),
        (["FALSE", "TRUE"], [False, True]),
        (["007", "012"], [7, 12]),
        (["2020-01-01", "2021-01-01"], pd.to_datetime(["2020-01-01", "2021-01-01"])),
        (["oak", "ash"], ["oak ", " ash"]),
    ],
    ids=str,
)
def test_a_label_is_known_in_another_type(trained, asked):
    model = regressor(nominal="a", sweeps=1).fit(pd.DataFrame({"a": trained}), [0, 1])
    expected = model.encode(pd.DataFrame({"a": trained}))
    assert_array_equal(model.encode(pd.DataFrame({"a": asked})), expected)
    assert sorted(expected[:, 0]) == [0, 1]


def test_a_neighbouring_identifier_is_unknown():
    model = regressor(nominal=0, sweeps=1).fit([[2**24], [5]], [0, 1])
    assert np.isnan(model.encode([[2**24 + 1]])).all()


@pytest.mark.parametrize("mark", ["?", " N/A", "", None])
@pytest.mark.parametrize(("name", "dtype"), [("size", object), ("size", str), ("day", str)])
def test_measurements_stored_as_text_are_measurements(name, dtype, mark, table):
    clean = table[0][[name]].iloc[:60].set_axis([0, 1] * 30)
    text = clean.astype(dtype).astype(object)
    clean.iloc[3], text.iloc[3] = None, mark
    model = regressor(sweeps=1).fit(text, table[1][:60].to_numpy())
    assert model.columns_[0].kind == {"size": "numbers", "day": "dates"}[name]
    assert_allclose(model.encode(text), model.encode(clean))


@pytest.mark.parametrize("odd", ["<0.5", "1,5", "broken"])
def test_numbers_with_other_text_are_refused_unless_declared_labels(odd, table):
    x = table[0].astype({"size": object})
    x.loc[7, "size"] = odd
    with pytest.raises(ValueError, match=f"'size' looks like numbers or dates, but '{odd}'"):
        regressor().fit(x, table[1])
    assert regressor(nominal="size", sweeps=1).fit(x, table[1]).columns_[0].nominal


def test_codes_stay_labels():
    x = pd.DataFrame({"a": ["1", "2", "9"] * 10, "b": [f"0{n}" for n in range(30)]})
    assert all(each.nominal for each in regressor(sweeps=1).fit(x, np.arange(30)).columns_)


@pytest.mark.parametrize("labels", [list("abcd"), [3, 0, 7, 1]])
def test_columns_are_matched_by_name(labels, table, tmp_path):
    x = table[0].set_axis(labels, axis="columns")
    tk.save(model := regressor(sweeps=2).fit(x, table[1]), tmp_path / "model")
    assert_array_equal(tk.load(tmp_path / "model").predict(x[labels[::-1]]), model.predict(x))


def test_rows_are_matched_by_index(table):
    (x, y), model = table, regressor(sweeps=2)
    weight = pd.Series(np.linspace(0.1, 3, len(x)))
    expected = model.fit(x, y, weight.to_numpy()).predict(x)
    assert_array_equal(model.fit(x, y, weight[::-1]).predict(x), expected)
    assert model.score(x, y, weight[::-1]) == model.score(x, y, weight)
    with pytest.raises(ValueError, match=r"index of y .* by label or by position"):
        model.fit(x[::-1], y)
    x, y, weight = (each.rename(index=str) for each in (x, y, weight))
    assert_array_equal(model.fit(x, y[::-1], weight.sort_index()).predict(x), expected)


@pytest.mark.parametrize("kind", [tk.CSIDRegressor, tk.CSIDClassifier])
def test_masked_values_are_not_read(kind):
    rng, model = np.random.default_rng(0), kind(**QUICK | {"sweeps": 2})
    x, y, weight = rng.integers(50, size=(60, 2)), rng.integers(2, size=60), rng.random(60)
    masks = [rng.random(each.shape) < 0.1 for each in (x, y, weight)]
    masked = [
        np.ma.array(np.where(mask, -999, each), mask=mask)
        for each, mask in zip((x, y, weight), masks, strict=True)
    ]
    holes, kept = np.where(masks[0], np.nan, x), ~(masks[1] | masks[2])
    expected = model.fit(holes[kept], y[kept], weight[kept]).predict(holes)
    assert_array_equal(model.fit(*masked).predict(masked[0]), expected)


def test_tensors_are_taken_on_any_device(device):
    x = torch.randn(40, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    given = [each.to(device).requires_grad_() for each in (x, x.sum(dim=1), x[:, 0].abs())]
    expected = regressor().fit(*(each.numpy(force=True) for each in given)).predict(x.detach())
    assert_array_equal(regressor().fit(*given).predict(given[0]), expected)


@pytest.mark.parametrize("method", ["sample", "als", "paper"])
def test_the_default_device_is_not_used(method, table):
    model = regressor(method=method, rho=0.01, sweeps=5)
    expected = model.fit(*table).predict(table[0])
    with torch.device("meta"):
        assert_array_equal(model.fit(*table).predict(table[0]), expected)
        assert model.to_module().factors.is_cpu


class HostTraffic(TorchFunctionMode):
    """Counts the calls that would make the host wait, were the tensors on a GPU."""

    WAITS = ("numpy", "item", "tolist", "__bool__", "__float__", "tensor", "as_tensor")
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        moves = function.__name__ == "to" and isinstance(args[1], torch.device | torch.Tensor)
        self.count += moves or function.__name__ in (*self.WAITS, "linalg_eigh", "linalg_cholesky")
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("method", ["sample", "als", "paper"])
@pytest.mark.parametrize("classify", [False, True])
def test_a_sweep_seldom_waits_for_its_device(method, classify, table):
    kind, counts = tk.CSIDClassifier if classify else tk.CSIDRegressor, []
    for sweeps in (20, 60):
        with HostTraffic() as traffic:
            model = kind(**QUICK | {"method": method, "rho": 0.01, "sweeps": sweeps})
            model.fit(table[0], table[1] > 3)
        counts.append(traffic.count)
    assert counts[0] > 0
    assert counts[1] - counts[0] <= 40 / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": 43831.0}, "'day' held dates in training, but now has '43831.0'"),
        ({"size": pd.Timestamp("2020-01-01")}, "'size' held numbers in training"),
        ({"size": ["1", "big"]}, "'size' held numbers in training, but now has 'big'"),
        ({"size": np.inf}, "'size' contains infinity"),
        ({"grade": 1}, "'grade' held labels such as 'z' in training, but now has numbers"),
        ({"extra": 1}, "extra"),
    ],
)
def test_a_column_that_changed_is_refused(change, message, model, table):
    with pytest.raises(ValueError, match=message):
        model.predict(table[0][:2].assign(**change))


@pytest.mark.parametrize(
    "bad",
    [
        {"rank": 0},
        {"rank": 257},
        {"rank": []},
        {"levels": 2.5},
        {"difference": 3},
        {"rho": -1},
        {"mu": {"absent": 1}},
        {"nominal": [9]},
        {"method": "newton"},
        {"quantizer": "even"},
        {"device": "abacus"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named_and_the_last_fit_stays(bad, table):
    model = regressor(sweeps=2).fit(*table)
    before = model.predict(table[0])
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.set_params(**bad).fit(*table)
    assert_array_equal(model.predict(table[0]), before)


def test_the_result_depends_on_the_seed_but_not_on_threads_or_row_order(table):
    (x, y), settings, threads = table, {"rank": [2, 4], "n_starts": 3}, torch.get_num_threads()
    expected = regressor(n_jobs=1, **settings).fit(x, y).predict(x)
    assert_array_equal(regressor(n_jobs=2, **settings).fit(x[::-1], y[::-1]).predict(x), expected)
    assert (regressor(random_state=1, **settings).fit(x, y).predict(x) != expected).any()
    assert torch.get_num_threads() == threads


def test_it_fits_on_any_device(table, device):
    assert regressor(device=device, sweeps=40).fit(*table).score(*table) > 0.98


def test_progress_rises_to_one(table):
    reports = []
    regressor(rank=[2, 4], n_starts=2, sweeps=2).fit(*table, progress=reports.append)
    assert reports == sorted(set(reports))
    assert reports[-1] == 1


def test_an_effect_is_the_true_one(model):
    assert_allclose(np.diff(model.effect("grade")["price"]), 1, atol=0.01)


@pytest.mark.parametrize("kind", ["factors", "effects"])
def test_a_plot_draws_the_curves(kind, model, tmp_path):
    figure = model.plot(kind, ["size", "colour", "day"])
    figure.savefig(tmp_path / "curves.png")
    curves = model.factor_curves()["size"] if kind == "factors" else model.effect("size")
    assert [panel.get_xlabel() for panel in figure.axes] == ["size", "colour", "day"]
    assert_allclose(figure.axes[0].lines[0].get_ydata(), curves.iloc[:, 0])


@pytest.mark.parametrize("method", ["sample", "als", "paper"])
def test_the_module_predicts_as_the_estimator_does(method, table):
    model = regressor(method=method, rho=0.01, mu=0.01).fit(*table)
    x = table[0][:20].copy()
    x.loc[:5, "colour"] = None
    found = model.to_module()(torch.tensor(model.encode(x)))
    assert_allclose(found.detach()[:, 0], model.predict(x), atol=1e-4)


@pytest.mark.parametrize("classify", [False, True])
def test_a_saved_estimator_comes_back_the_same(classify, table, tmp_path):
    x, y = table
    kind = tk.CSIDClassifier if classify else tk.CSIDRegressor
    target = x["colour"] if classify else pd.DataFrame({"a": y, "b": -y})
    model = kind(**QUICK | {"rank": [2, 4], "mu": {0: 0.5}, "sweeps": 5}).fit(x, target)
    tk.save(model, tmp_path / "model")
    loaded = tk.load(tmp_path / "model")
    assert_array_equal(loaded.predict(x), model.predict(x))
    assert loaded.get_params() == model.get_params()
    assert loaded.effect("day").equals(model.effect("day"))
    assert_array_equal(clone(loaded).fit(x, target).predict(x), model.predict(x))


def test_a_state_whose_sizes_disagree_is_refused(model):
    meta, arrays = model.to_state()
    with pytest.raises(ValueError, match="table must be floats of shape"):
        tk.CSIDRegressor.from_state(meta, arrays | {"0.table": arrays["0.table"][:-1]})
