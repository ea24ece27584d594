"""Changing the import changes no result."""

import pytest
import torch
import torchdiffeq
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import tuckerops as tk
from tests.ode import systems
from tests.ode.systems import TIGHT, gradients, grid
from tuckerops.ode import step_size

EXACT = {"rtol": 1e-10, "atol": 1e-11}


def starts(*batch, device=None):
    return (0.2 * torch.randn(*batch, 3, dtype=torch.float64)).to(device).requires_grad_()


def assert_agree(model, y0, t, tolerances, **settings):
    ours = tk.odeint(model, y0, t, **settings)
    theirs = torchdiffeq.odeint(tk.VectorField(model), y0, t, **settings)
    assert_close(ours, theirs, **tolerances)
    assert_close(gradients(ours, model, y0), gradients(theirs, model, y0), **tolerances)


@pytest.fixture
def fused_only(monkeypatch):
    monkeypatch.setattr(torchdiffeq, "odeint", None)
    monkeypatch.setattr(torchdiffeq, "odeint_adjoint", None)


@pytest.mark.parametrize("kind", systems.MODELS)
@pytest.mark.parametrize("method", ["euler", "midpoint", "heun2", "rk4"])
def test_fixed_steps(kind, method, device):
    t = (0.05 * torch.rand(7, dtype=torch.float64)).cumsum(0).to(device)
    model = systems.random_field(kind, device=device)
    assert_agree(model, starts(19, device=device), t, EXACT, method=method)


@pytest.mark.parametrize("kind", systems.MODELS)
@pytest.mark.parametrize("end", [0.2, -0.2])
def test_dopri5(kind, end, device):
    model, t = systems.random_field(kind, device=device), grid(0, end, 6, device)
    assert_agree(model, starts(5, device=device), t, {"rtol": 1e-6, "atol": 1e-6}, **TIGHT)


@pytest.mark.parametrize("kept_values", [0, 1 << 20])
@pytest.mark.parametrize(
    ("times", "size"),
    [
        ([0.0, 0.1, 0.2], 0.025),
        ([0.0, 0.1, 0.2], 0.013),
        ([0.0, 0.1, 0.2], 0.15),
        ([0.0, 0.2], 7.0),
        ([1.0, 1.001, 1.002, 1.12, 1.2], 0.01),
        ([0.1, 0.03, -0.1], 0.011),
        ([0.0, 0.05, 0.1, 0.1625], 0.0125),
    ],
)
def test_step_size(times, size, kept_values, monkeypatch, device):
    monkeypatch.setattr(step_size, "_KEPT_VALUES", kept_values)
    model = systems.random_field("tucker", device=device)
    t = torch.tensor(times, dtype=torch.float64, device=device)
    assert_agree(
        model, starts(2, device=device), t, EXACT, method="rk4", options={"step_size": size}
    )


@pytest.mark.parametrize("batch", [(), (1,), (2, 3), (2, 1, 2)])
@pytest.mark.parametrize("method", ["dopri5", "rk4"])
@pytest.mark.parametrize("count", [1, 3])
def test_layouts(batch, method, count):
    model, y0, t = systems.random_field("pinet"), starts(*batch), torch.linspace(0, 0.1, count)
    theirs = torchdiffeq.odeint(tk.VectorField(model), y0, t, method=method)
    assert_close(tk.odeint(model, y0, t, method=method), theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "settings", [TIGHT, {"method": "rk4"}, {"method": "rk4", "options": {"step_size": 0.03}}]
)
def test_gradient_for_the_times(settings):
    model, y0 = systems.random_field("polynet"), starts(2)
    t = grid(0, 0.2, 4).requires_grad_()
    ours, theirs = [
        gradients(solve(tk.VectorField(model), y0, t, **settings), model, t)
        for solve in (tk.odeint, torchdiffeq.odeint)
    ]
    assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": None, "options": {}},
        {"rtol": torch.tensor(1e-6), "options": {"max_num_steps": 1000}},
        {"method": "euler", "options": {"step_size": torch.tensor(0.01)}},
        {"method": "rk4", "options": {"step_size": None}},
    ],
)
def test_a_vector_field_and_the_adjoint_are_fused(settings, fused_only):
    model, y0, t = systems.random_field("tucker"), starts(4), grid(0, 0.2, 4)
    y = tk.odeint(model, y0, t, **settings)
    assert torch.equal(tk.odeint(tk.VectorField(model), y0, t, **settings), y)
    assert torch.equal(tk.odeint(torch.compile(model, backend="eager"), y0, t, **settings), y)
    adjoint = {"adjoint_params": model.parameters(), "adjoint_options": {"norm": "seminorm"}}
    assert torch.equal(tk.odeint_adjoint(model, y0, t, **settings, **adjoint), y)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "bosh3", "rtol": 1e-4},
        {"method": "heun3"},
        {"options": {"max_step": 0.05}},
        {"method": "rk4", "options": {"step_size": 0.07, "interp": "cubic"}},
        {"atol": torch.tensor([1e-3, 1e-6, 1e-9])},
    ],
)
def test_other_methods_and_options_go_to_torchdiffeq(settings):
    model, t = systems.random_field("tucker"), grid(0, 0.2, 3)
    assert_agree(model, starts(2), t, {"rtol": 0, "atol": 0}, **settings)


def test_other_callables_tuples_and_events_go_to_torchdiffeq():
    t, one = grid(0, 1, 3), torch.ones(1, dtype=torch.float64)
    position, speed = tk.odeint(lambda t, y: (y[1], 6 * t * one), (one, one), t)
    assert_close((position[:, 0], speed[:, 0]), (1 + t + t**3, 1 + 3 * t**2))
    decay = systems.field([-systems.X], [systems.X])
    when, _ = tk.odeint(decay, one, t[:2], event_fn=lambda t, y: y - 0.5)
    assert_close(when, torch.tensor(2.0).log().double(), rtol=1e-6, atol=0)


def test_the_continuous_adjoint_agrees():
    model, y0, t = systems.random_field("tucker"), starts(2), grid(0, 0.2, 3)
    fused = gradients(tk.odeint_adjoint(model, y0, t, **TIGHT), model, y0)
    theirs = tk.odeint_adjoint(model, y0, t, adjoint_method="dopri8", **TIGHT)
    assert "OdeintAdjointMethod" in theirs.grad_fn.name()
    assert_close(fused, gradients(theirs, model, y0), rtol=1e-6, atol=1e-7)


def test_adjoint_params_limit_the_gradients():
    model = systems.random_field("tucker")
    tk.odeint_adjoint(
        model, starts(), grid(0, 0.1, 2), adjoint_params=[model.core]
    ).sum().backward()
    assert model.core.grad is not None
    assert model.factors.grad is None


class Reversed(tk.PolyNet):
    def forward(self, x):
        return -super().forward(x)


class Forced(tk.PolyNet):
    def forward(self, t, x):
        return super().forward(x) + t


class Damped(tk.VectorField):
    def forward(self, t, y):
        return self.model(y) - y


def hooked(model):
    model.register_forward_hook(lambda module, x, y: 2 * y)
    return model


def pruned(model):
    prune.l1_unstructured(model, "coefficients", 0.5)
    model.coefficients_orig.data *= 2
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: Reversed(3, 3, 2),
        lambda: Forced(3, 3, 2),
        lambda: Damped(tk.PolyNet(3, 3, 2)),
        lambda: hooked(tk.PolyNet(3, 3, 2)),
        lambda: hooked(tk.VectorField(tk.PolyNet(3, 3, 2))),
        lambda: hooked(torch.compile(tk.PolyNet(3, 3, 2), backend="eager")),
        lambda: pruned(tk.PolyNet(3, 3, 2)),
        lambda: tk.VectorField(nn.Linear(3, 3)),
    ],
)
def test_subclasses_and_hooks_are_not_skipped(make):
    func, y0, t = make().double(), starts(2), grid(0, 0.1, 2)
    y = tk.odeint(func, y0, t, method="euler")
    slope = func(t[0], y0) if isinstance(func, (Forced, tk.VectorField)) else func(y0)
    assert_close(y[1], y0 + 0.1 * slope)


def test_callbacks_are_called():
    func, steps = tk.VectorField(systems.random_field("polynet")), []
    func.callback_step = lambda t, y, dt: steps.append(t.item())
    tk.odeint(func, starts(), grid(0, 0.2, 3), method="euler")
    assert steps == [0, 0.1]


@pytest.mark.parametrize("event", ["step", "accept_step", "reject_step"])
@pytest.mark.parametrize("direction", ["", "_adjoint"])
def test_each_callback_is_called_wherever_it_is_defined(event, direction):
    def count(solve, func):
        calls.clear()
        solve(func, torch.ones(1), torch.tensor([0, 6.0]), rtol=1e-2, atol=1e-4).sum().backward()
        return len(calls)

    def decay(kind=tk.PolyNet):
        model = kind(1, 1, 1)
        model.coefficients.data[:] = torch.tensor([0, -3])
        return model

    calls, callback = [], {f"callback_{event}{direction}": lambda *_: calls.append(1)}
    field, model = tk.VectorField(decay()), decay()
    vars(field).update(callback)
    vars(model).update(callback)
    expected = count(torchdiffeq.odeint_adjoint, field)
    assert expected > 0
    for func in (field, model, decay(type("Watched", (tk.PolyNet,), callback))):
        assert count(tk.odeint_adjoint, func) == expected
