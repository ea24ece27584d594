"""`fit` learns from the data and the model as the user sees them, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import tuckerops as tk

F64 = {"dtype": torch.float64}
X = np.random.default_rng(0).normal(size=(60, 2))
Y = 1 + 2 * X[:, 0] - X[:, 0] * X[:, 1]


def quadratic(outputs=1):
    return tk.PolyNet(2, outputs, 2, **F64)


def assert_learns(x, y):
    model = quadratic()
    tk.fit(model, x, y)
    np.testing.assert_allclose(model.polynomial().dense(2), [[1, 2, 0, 0, -1, 0]], atol=1e-10)


def assert_refused(model, error, cause, train):
    before = [weight.clone() for weight in model.parameters()]
    with pytest.raises(error, match=cause):
        train(model)
    assert all(map(torch.equal, model.parameters(), before))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.register_forward_pre_hook(lambda _, x: -x[0]), "forward or backward hook"),
        (lambda m: m.register_forward_hook(lambda _, x, y: y.relu()), "forward or backward hook"),
        (lambda m: m.register_full_backward_hook(lambda *_: None), "forward or backward hook"),
        (lambda m: m.coefficients.register_hook(torch.triu), "gradient hook on 'coefficients'"),
        (lambda m: prune.l1_unstructured(m, "coefficients", 2), "pruning mask"),
        (lambda m: parametrizations.weight_norm(m, "coefficients"), "parametrisation"),
        (lambda m: setattr(m, "forward", torch.sin), "forward of its own"),
    ],
)
def test_a_model_that_computes_something_else_is_refused(change, cause):
    model = quadratic(2)
    change(model)
    assert_refused(model, TypeError, cause, lambda m: tk.fit(m, X, X))
    assert_refused(model, TypeError, cause, lambda m: tk.fit_ode(m, np.arange(60), X))


def test_a_global_hook_is_refused_until_it_is_removed():
    with nn.modules.module.register_module_forward_hook(lambda _, x, y: 2 * y):
        assert_refused(quadratic(), TypeError, "a global one", lambda m: tk.fit(m, X, Y))
    assert_learns(X, Y)


def test_masked_samples_are_left_out():
    x, y = X.copy(), Y.copy()
    x[3, 1], x[9, 0], y[[3, 20]] = np.nan, np.inf, -999
    assert_learns(np.ma.masked_invalid(x), np.ma.masked_equal(y, -999))
    assert_learns(X.reshape(6, 10, 2), np.ma.masked_equal(y.reshape(6, 10), -999))
    assert_learns(np.ma.array(X), np.ma.array(Y, mask=False))


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.ma.masked_equal(X, X[7, 1]), "only some outputs of sample 7"),
        (np.ma.array(X, mask=True), "every sample is masked"),
        (list(np.ma.masked_equal(X, X[7, 1])), "y has masked cells"),
    ],
)
def test_masks_that_cannot_be_followed_are_refused(y, cause):
    assert_refused(quadratic(2), ValueError, cause, lambda m: tk.fit(m, X, y))


def test_pandas_rows_are_matched_by_their_index():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y}).astype({"a": "Float64"})
    shuffled = table.sample(frac=1, random_state=1)
    with pytest.raises(ValueError, match="by label or by position"):
        tk.fit(quadratic(), shuffled[["a", "b"]].reset_index(drop=True), shuffled["y"])
    table.index += 100
    x, y = table[["a", "b"]], table["y"]
    assert_learns(x, y.sort_values())
    assert_learns(x.sample(frac=1, random_state=0), y.to_frame())
    assert_learns(pd.concat([x, x]), pd.concat([y, y]))
    for other in (y[1:], y[:-1].set_axis([0] * 59)):
        with pytest.raises(ValueError, match="different indexes"):
            tk.fit(quadratic(), x[:-1], other)
    with pytest.raises(TypeError, match="x must be"):
        tk.fit(quadratic(), x.assign(b=pd.date_range("2020", periods=60)), y)


YEARS = np.linspace(1980, 2020, 200)
TREND = np.sin((YEARS - 1980) / 10)


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("optimizer", ["auto", "lbfgs"])
def test_a_fit_that_the_dtype_cannot_hold_is_refused(noise, optimizer):
    y = TREND + noise * np.random.default_rng(0).normal(size=200)
    for model in (tk.PolyNet(1, 1, 3), tk.PolyNet(1, 1, 8, **F64)):
        assert_refused(
            model, ValueError, "cannot hold", lambda m: tk.fit(m, YEARS, y, optimizer=optimizer)
        )
    best = np.mean((np.polynomial.Polynomial.fit(YEARS, y, 3)(YEARS) - y) ** 2)
    for model in (tk.PolyNet(1, 1, 3, **F64), tk.TuckerNet(1, 1, 3, 2)):
        assert tk.fit(model, YEARS, y).loss == pytest.approx(best, rel=0.01)


def test_ctrl_c_does_not_hand_back_a_fit_that_the_dtype_cannot_hold():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = tk.PolyNet(1, 1, 3)
    assert_refused(
        model, KeyboardInterrupt, None, lambda m: tk.fit(m, YEARS, TREND, callback=interrupt)
    )


def test_fit_ode_refuses_what_the_dtype_cannot_hold():
    t = np.linspace(0, 10, 100)
    y = 3000 + 1 / (1 + 20 * np.exp(-t))
    assert_refused(tk.PolyNet(1, 1, 2), ValueError, "cannot hold", lambda m: tk.fit_ode(m, t, y))


@pytest.mark.parametrize("build", [tk.PolyNet, lambda *a, **kw: tk.TuckerNet(*a, 3, **kw)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_data_of_any_size_are_fitted_or_refused(build, dtype):
    wide = dtype == torch.float64
    held = [(1, 1e-160), (1e-160, 1e-160), (1e60, 1e120)] if wide else [(1, 1e30), (1, 1e-30)]
    for x_size, y_size in held:
        model = build(2, 1, 2, dtype=dtype)
        assert tk.fit(model, X * x_size, Y * y_size).converged
        found = model(torch.tensor(X * x_size, dtype=dtype)).double().detach().numpy()
        np.testing.assert_allclose(found[:, 0] / y_size, Y, atol=1e-3)
    for x_size, y_size in [(1e160, 1), (1, 1e160)] if wide else [(1e60, 1), (1, 1e-60), (1, 1e60)]:
        with pytest.raises(ValueError, match=r"cannot hold|beyond"):
            tk.fit(build(2, 1, 2, dtype=dtype), X * x_size, Y * y_size)
