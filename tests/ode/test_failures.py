"""Blow-up, stiffness and bad arguments."""

import math
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tuckerops as tk
from tests.ode import systems
from tests.ode.systems import U, X, Y, gradients, grid
from tuckerops.ops.methods import BLEW_UP, SOLVED, STIFF, TOO_MANY_STEPS

METHODS = ["dopri5", "tsit5", "rk4"]
DTYPES = [torch.float32, torch.float64]


def square(**placement):
    """x = 1 / (1 / x0 - t)"""
    return systems.field([X**2], [X], **placement)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_blow_up_names_the_trajectory_and_the_time(method, dtype, device):
    y0 = torch.tensor([[0.1], [-1.0], [1.0]], dtype=dtype, device=device)
    with pytest.raises(tk.SolverError, match=r"trajectory 2 blew up after t = (0\.99|1)") as caught:
        tk.odeint(square(dtype=dtype, device=device), y0, grid(0, 2, 401), method=method)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert error.trajectory == (2,)
        assert error.time == pytest.approx(1, abs=0.02)


def test_the_trajectory_is_an_index_into_the_batch_axes():
    y0 = torch.zeros(2, 3, 1, dtype=torch.float64)
    y0[1, 2] = -2
    with pytest.raises(tk.SolverError, match=r"trajectory \(1, 2\) blew up after t = -0\.(5|49)"):
        tk.odeint(square(), y0, [0, -1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("plan", ["contract", "expand", "reference"])
@pytest.mark.parametrize("bad", [1.0, 1e200, math.inf, math.nan])
def test_the_other_trajectories_are_unharmed(method, plan, bad, device):
    model = tk.TuckerNet.from_polynomial(square().polynomial(), device=device)
    y0 = torch.tensor([[0.2], [bad], [-1.0]], dtype=torch.float64, device=device).requires_grad_()
    t, settings = grid(0, 2, 21, device), {"method": method, "rtol": 1e-4}
    with tk.plan(plan):
        y, status = tk.odeint(model, y0, t, return_status=True, **settings)
        alone = tk.odeint(model, y0[status.solved], t, **settings)
    assert status.code.tolist() == [SOLVED, BLEW_UP, SOLVED]
    assert status.reached[status.solved].tolist() == [2, 2]
    assert y[t > status.reached[1], 1].isnan().all()
    assert_close(y[:, status.solved], alone)
    assert_close(gradients(y[:, status.solved], model, y0), gradients(alone, model, y0))


@pytest.mark.parametrize("method", ["dopri5", "tsit5"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_stiffness_stops_only_the_stiff_trajectory(method, dtype, device):
    model = systems.field([U * (Y - X), -Y, 0 * U], [X, Y, U], dtype=dtype, device=device)
    y0 = torch.tensor([[0, 1, 1], [0, 1, 1e7]], dtype=dtype, device=device)
    t = grid(0, 10, 3, device)
    with pytest.raises(tk.SolverError, match="trajectory 1 turned stiff at t = "):
        tk.odeint(model, y0, t, method=method)
    y, status = tk.odeint(model, y0, t, method=method, return_status=True)
    assert status.code.tolist() == [SOLVED, STIFF]
    assert status.reached[1] < 1e-2
    assert_close(y[:, 0, 0].double(), t * torch.exp(-t), rtol=0, atol=1e-6)


def test_mild_stiffness_is_solved():
    model = systems.field([1e4 * (Y - X), -Y], [X, Y])
    y = tk.odeint(model, torch.ones(2, dtype=torch.float64), [0, 5])
    assert y[1, 0].item() == pytest.approx(math.exp(-5) * 1e4 / (1e4 - 1), rel=1e-5)


@pytest.mark.filterwarnings("ignore:The following arguments have no effect")
def test_the_advice_for_stiff_systems_works():
    model, y0 = systems.field([1e9 * (Y - X), -Y], [X, Y]), torch.ones(2, dtype=torch.float64)
    y = tk.odeint(model, y0, grid(0, 1, 2), method="scipy_solver", options={"solver": "BDF"})
    assert y[1, 0].item() == pytest.approx(math.exp(-1), rel=1e-5)


def test_the_step_limit():
    arguments = (systems.limit_cycle(), systems.inside_the_cycle(1)[0], [0, 100])
    with pytest.raises(AssertionError, match=r"trajectory 0 ran out of steps.*max_num_steps"):
        tk.odeint(*arguments, options={"max_num_steps": 20})
    _, status = tk.odeint(*arguments, options={"max_num_steps": 20}, return_status=True)
    assert status.code.tolist() == TOO_MANY_STEPS


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_batch_and_a_span_of_zero(method):
    model, y0 = systems.limit_cycle(), systems.inside_the_cycle(2)
    assert tk.odeint(model, y0[:0], np.arange(3), method=method).shape == (3, 0, 2)
    assert torch.equal(tk.odeint(model, y0, [4, 4], method=method), torch.stack([y0, y0]))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"y0": [0.0]}, TypeError, "y0 must be a torch.Tensor"),
        ({"y0": torch.zeros(2, 3).double()}, ValueError, r"y0 must have shape \[..., 1\]"),
        ({"y0": torch.zeros(2, 1)}, TypeError, "float32"),
        ({"t": []}, ValueError, "at least one time"),
        ({"t": torch.zeros(3, 3)}, ValueError, r"got t \[3, 3\] and y0 \[2, 1\]"),
        ({"t": [0, 2, 1]}, ValueError, "t must be increasing or decreasing"),
        ({"t": [[0, 0], [1, 1], [2, 0]]}, ValueError, "t must be increasing or decreasing"),
        ({"t": [0, math.nan, 1]}, ValueError, "t must be finite"),
        ({"t": [0, 1, math.inf]}, ValueError, "t must be finite"),
        ({"u": None}, ValueError, "u must be given"),
        ({"func": "square"}, ValueError, "u must be None"),
        ({"u": [0, 1]}, ValueError, "one row of inputs for each time"),
        ({"u": torch.zeros(3, 3, 1)}, ValueError, r"as \[3, 1\] or \[3, 2, 1\]"),
        ({"u": torch.zeros(2, 3, 1)}, ValueError, r"Time is the first axis.*u.movedim\(-2, 0\)"),
        ({"t": [[0, 1, 2], [0, 1, 3]]}, ValueError, r"Time is the first axis.*t.movedim\(-1, 0\)"),
        ({"t": [[0, 1], [0, 1]]}, ValueError, "Time is the first axis"),
        ({"t": [[0, 2], [0, 1]], "u": [[0], [1], [2]]}, ValueError, "one row of inputs"),
        ({"interpolation": ["hold", "hold"]}, ValueError, "2 names for 1 inputs"),
        ({"u": [0, math.nan, 1]}, ValueError, "u must be finite"),
        ({"interpolation": "nearest"}, ValueError, "interpolation must be"),
        ({"rtol": -1}, ValueError, "rtol and atol"),
        ({"rtol": 0, "atol": 0}, ValueError, "rtol and atol"),
        ({"options": {"max_num_steps": 0}}, ValueError, "max_num_steps"),
        ({"method": "rk4", "options": {"step_size": 0}}, ValueError, "step_size must be positive"),
        ({"method": "rk4", "options": {"step_size": 1e-12}}, ValueError, "step_size.*limit"),
        ({"method": "rk4", "options": {"substeps": 0}}, ValueError, "substeps"),
        ({"method": "dopri8"}, ValueError, "u needs a fused solve, but the method 'dopri8'"),
    ],
)
def test_bad_arguments(changes, error, message):
    model = square() if "func" in changes else systems.field([U - X], [X, U])
    good = {"y0": torch.zeros(2, 1).double(), "t": [0, 1, 2], "u": [0, 1, 0]}
    with pytest.raises(error, match=message):
        tk.odeint(**{**good, **changes, "func": model})
