import _thread
import math
import threading
from itertools import pairwise

import numpy as np
import pytest
import torch

import tuckerops as tk
from tuckerops.ops.monomials import monomial_exponents

F64 = {"dtype": torch.float64}
MODELS = {
    "tucker": lambda **kw: tk.TuckerNet(3, 2, 3, 3, **kw),
    "shared": lambda **kw: tk.TuckerNet(3, 2, 3, 4, shared_factors=True, output_rank=2, **kw),
    "v1": lambda **kw: tk.PiNet(3, 2, 3, 8, **kw),
    "ccp": lambda **kw: tk.PiNet(3, 2, 3, 12, variant="ccp", **kw),
    "dense": lambda **kw: tk.PolyNet(3, 2, 3, **kw),
}


def cubic(samples=300, **kw):
    truth = tk.Polynomial(monomial_exponents(3, 3), torch.randn(2, 20))
    x = torch.randn(samples, 3, **kw)
    return truth, x, truth(x)


def error(model, x, y):
    return (model(x) - y).double().square().mean().item()


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize("kind", MODELS)
def test_defaults_recover_a_polynomial(kind, device):
    truth, x, y = cubic(device=device, **F64)
    model = MODELS[kind](device=device, **F64)
    report = tk.fit(model, x, y)
    np.testing.assert_allclose(model.polynomial().coefficients, truth.coefficients, atol=1e-9)
    assert report.converged
    assert report.loss < 1e-20


@pytest.mark.parametrize("kind", MODELS)
def test_noisy_data_give_the_least_squares_solution(kind):
    _, x, y = cubic(**F64)
    y += torch.randn_like(y)
    design = (x[:, None] ** torch.tensor(monomial_exponents(3, 3))).prod(dim=2)
    model = MODELS[kind](**F64)
    before, report = error(model, x, y), tk.fit(model, x, y)
    expected = torch.linalg.lstsq(design, y).solution.T
    np.testing.assert_allclose(model.polynomial().coefficients, expected, atol=1e-8)
    assert (report.initial_loss, report.loss) == pytest.approx((before, error(model, x, y)))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("optimizer", ["auto", "adam", "lbfgs"])
def test_units_do_not_matter(kind, optimizer):
    _, x, y = cubic(**F64)
    x = (x + torch.tensor([30.0, 0, -5])) * torch.tensor([1e-6, 1, 1e5], **F64)
    y = y * torch.tensor([1e8, 1e-7], **F64)
    model = MODELS[kind](**F64)
    tk.fit(
        model,
        x,
        y,
        optimizer=optimizer,
        steps=None if optimizer == "auto" else 300 if optimizer == "lbfgs" else 3000,
    )
    assert ((model(x) - y).std(dim=0) / y.std(dim=0)).max() < (
        1e-8 if optimizer == "auto" else 0.02
    )


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-12), (torch.bfloat16, 1e-3)])
def test_lower_precisions_reach_their_rounding(dtype, limit, device):
    _, x, y = cubic(device=device, dtype=dtype)
    model = MODELS["tucker"](device=device, dtype=dtype)
    assert tk.fit(model, x, y).loss < limit * y.var()
    assert model.core.dtype == dtype


@pytest.mark.parametrize("optimizer", ["auto", "lm"])
def test_a_wide_model_learns_from_fewer_samples_than_monomials(optimizer):
    truth, model = tk.TuckerNet(30, 2, 3, 1, **F64), tk.TuckerNet(30, 2, 3, 1, **F64)
    x, unseen = torch.randn(2, 1000, 30, **F64)
    tk.fit(model, x, truth(x), optimizer=optimizer)
    assert error(model, unseen, truth(unseen)) < 1e-10


@pytest.mark.parametrize(("samples", "noise"), [(1400, 0), (6000, 0.01)])
def test_a_planted_model_is_found_past_its_false_minima(samples, noise, device):
    truth, model = (tk.TuckerNet(24, 2, 3, 3, device=device, **F64) for _ in range(2))
    x, unseen = torch.randn(2, samples, 24, device=device, **F64)
    tk.fit(model, x, truth(x) + noise * torch.randn_like(x[:, :2]))
    assert error(model, unseen, truth(unseen)) < 1e-16 + 0.2 * noise**2


@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_default_does_not_stall_on_correlated_inputs_and_many_outputs(noise):
    torch.manual_seed(1)
    truth, model = (tk.PiNet(12, 10, 3, 3, variant="ccp", **F64) for _ in range(2))
    x = torch.randn(4600, 12, **F64)
    x = x @ (0.3 * torch.eye(12) + torch.randn(12, 3, **F64) @ torch.randn(3, 12, **F64) / 3)
    y = truth(x).detach()
    tk.fit(model, x, y + noise * torch.randn_like(y))
    assert error(model, x, y) < 1e-20 + 0.05 * noise**2


def test_degenerate_columns_and_few_samples_give_a_tame_model():
    x = torch.randn(12, 3, **F64)
    x[:, 1], x[:, 2] = 0.1, x[:, 0]
    y = torch.stack([x[:, 0] ** 2, torch.zeros(12)], dim=1)
    for build in MODELS.values():
        model = build(**F64)
        assert tk.fit(model, x, y).loss < 1e-18
        assert np.abs(model.polynomial().coefficients).max() < 100


@pytest.mark.parametrize("optimizer", ["auto", "adam", "lbfgs"])
@pytest.mark.parametrize("frozen", ["core", "factors", "factor_bias"])
def test_frozen_parameters_keep_every_bit(optimizer, frozen):
    _, x, y = cubic()
    model = MODELS["tucker"]()
    kept = model.get_parameter(frozen).requires_grad_(False).clone()
    report = tk.fit(model, 2 * x + 1, y, optimizer=optimizer, steps=100)
    assert torch.equal(model.get_parameter(frozen), kept)
    assert report.loss < 0.8 * report.initial_loss


@pytest.mark.parametrize("optimizer", ["auto", "adam", "lbfgs", "lm"])
def test_steps_are_a_limit_and_a_second_call_goes_on(optimizer):
    _, x, y = cubic(**F64)
    model, seen = tk.TuckerNet(3, 2, 3, 2, **F64), []
    before = flat(model)
    assert tk.fit(model, x, y, optimizer=optimizer, steps=0).steps == 0
    assert torch.equal(flat(model), before)
    options = {"optimizer": optimizer, "steps": 3, "callback": lambda step, _: seen.append(step)}
    reports = [tk.fit(model, 5 * x + 2, 100 * y, **options) for _ in range(4)]
    assert [(r.steps, len(r.history), r.status) for r in reports] == [(3, 3, "step limit")] * 4
    assert all(later.loss < earlier.loss for earlier, later in pairwise(reports))
    assert seen[-1] == 3


def test_adam_takes_the_steps_of_torchs_adam(device):
    _, x, y = cubic(device=device, **F64)
    x = (x - x.mean(dim=0)) / x.std(dim=0, correction=0)
    y = y / y.square().mean(dim=0).sqrt()
    model, twin = (MODELS["tucker"](device=device, **F64) for _ in range(2))
    tk.fit(model, x, y, optimizer="lbfgs", steps=5)
    twin.load_state_dict(model.state_dict())
    steps, losses = 450, []
    optimizer = torch.optim.Adam(twin.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 1e-3 * math.sin(math.pi * max(0.5, step / steps)) ** 2
        optimizer.zero_grad()
        losses.append((twin(x) - y).square().mean())
        losses[-1].backward()
        optimizer.step()
    report = tk.fit(model, x, y, optimizer="adam", steps=steps, lr=1e-3)
    np.testing.assert_allclose(report.history, [loss.item() for loss in losses], rtol=1e-7)
    torch.testing.assert_close(flat(model), flat(twin), rtol=0, atol=1e-7)


def test_minibatches_of_sorted_data_converge_and_repeat(device):
    _, x, y = cubic(1000, device=device)
    order = x[:, 0].argsort()
    results, state = [], torch.get_rng_state()
    for _ in range(2):
        torch.set_rng_state(state)
        model = MODELS["tucker"](device=device)
        drawn = torch.get_rng_state()
        assert tk.fit(model, x[order], y[order], batch_size=96, steps=4000).loss < 1e-3 * y.var()
        assert torch.equal(torch.get_rng_state(), drawn)
        results.append(flat(model))
    assert torch.equal(*results)


@pytest.mark.parametrize("lr", [1e2, 1e12])
def test_divergence_is_reported_and_loses_nothing(lr, device):
    _, x, y = cubic(device=device)
    model = MODELS["tucker"](device=device)
    good = tk.fit(model, x, y, optimizer="lbfgs", steps=20).loss
    report = tk.fit(model, x, y, lr=lr, steps=200)
    assert report.diverged
    assert "diverged" in str(report)
    assert error(model, x, y) == pytest.approx(good, rel=1e-4)


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs", "lm"])
def test_ctrl_c_stops_the_fit_and_keeps_its_progress(optimizer):
    _, x, y = cubic()
    model = MODELS["tucker"]()
    before = error(model, x, y)

    def interrupt(step, _):
        if step >= 3:
            threading.Thread(target=_thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        tk.fit(model, x, y, optimizer=optimizer, steps=10**12, callback=interrupt)
    assert error(model, x, y) < 0.8 * before


@pytest.mark.parametrize(
    "context", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_context_changes_nothing(context):
    _, x, y = cubic()
    model = MODELS["tucker"]()
    with context():
        assert tk.fit(model, x.requires_grad_(), y).loss < 1e-10
    model(x).sum().backward()
    assert model.core.grad.isfinite().all()


def test_arrays_lists_and_single_columns_are_taken():
    x = np.arange(10)
    for given in (
        (x, x**2),
        (x.tolist(), (x**2).tolist()),
        (x.reshape(2, 5, 1), x.reshape(2, 5) ** 2),
    ):
        model = tk.PolyNet(1, 1, 2)
        tk.fit(model, *given)
        np.testing.assert_allclose(model.polynomial().coefficients, [[0, 0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.zeros(5, 4)}, ValueError, "x must have shape"),
        ({"y": torch.zeros(4, 2)}, ValueError, "y must have shape"),
        ({"x": torch.zeros(0, 3)}, ValueError, "x is empty"),
        ({"x": torch.zeros(5, 3).double()}, TypeError, "x has dtype"),
        ({"y": torch.zeros(5, 2, device="meta")}, ValueError, "y is on device"),
        ({"y": torch.full((5, 2), math.nan)}, ValueError, "y has NaN"),
        ({"x": np.full((5, 3), 1e200)}, ValueError, "x has values beyond"),
        ({"x": "table.csv"}, TypeError, "x must be"),
        ({"model": torch.nn.Linear(3, 2)}, TypeError, "model must be"),
        ({"optimizer": "sgd"}, ValueError, "optimizer"),
        ({"steps": -1}, ValueError, "steps"),
        ({"lr": 0}, ValueError, "lr"),
        ({"batch_size": 0}, ValueError, "batch_size"),
    ],
)
def test_bad_arguments_are_named_and_leave_the_model_alone(change, error, message):
    model = MODELS["tucker"]()
    before = flat(model)
    with pytest.raises(error, match=message):
        tk.fit(**{"model": model, "x": torch.zeros(5, 3), "y": torch.zeros(5, 2)} | change)
    assert torch.equal(flat(model), before)
