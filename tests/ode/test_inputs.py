import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline

import tuckerops as tk
from tests.ode.systems import U, X, field, grid
from tuckerops.ode.inputs import interpolate_inputs, moves_in_steps

FRACTIONS = torch.linspace(0, 1, 5, dtype=torch.float64)
ENDS = [(0, slice(0, 4)), (-1, slice(-4, None))]


def values(segments):
    """[T - 1, B, U, fractions]"""
    return segments @ FRACTIONS ** torch.arange(4)[:, None]


def times_within(t):
    return t[:-1, ..., None] + t.diff(dim=0)[..., None] * FRACTIONS


def uneven(*shape):
    generator = torch.Generator().manual_seed(shape[0])
    return (0.02 + torch.rand(shape, generator=generator, dtype=torch.float64)).cumsum(0)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 9, 200])
@pytest.mark.parametrize("direction", [1, -1])
def test_cubic_is_exact_for_the_highest_degree_that_the_samples_fix(count, direction):
    t = direction * uneven(count, 3) / count
    signal = np.polynomial.Polynomial([0.3, -1.0, 2.0, 0.7][:count])
    segments = interpolate_inputs(t, torch.tensor(signal(t.numpy()))[..., None], "cubic")
    assert segments.shape == (count - 1, 3, 1, 4)
    np.testing.assert_allclose(values(segments)[:, :, 0], signal(times_within(t)), atol=1e-12)


def test_cubic_is_the_spline_of_scipy():
    t, u = uneven(300), uneven(300, 2).sin()
    ends = [np.polyfit(t[part] - t[i], u[part], 3)[2] for i, part in ENDS]
    spline = CubicSpline(t, u, bc_type=[(1, slope) for slope in ends])
    expected = spline(times_within(t)).swapaxes(1, 2)
    np.testing.assert_allclose(
        values(interpolate_inputs(t, u, "cubic"))[:, 0], expected, atol=1e-10
    )


@pytest.mark.parametrize("interpolation", ["cubic", "linear", "hold", ["hold", "cubic"], None])
def test_a_reversed_grid_describes_the_same_signal(interpolation):
    t, u = uneven(12), uneven(12, 3, 2).sin()
    forward = values(interpolate_inputs(t, u, interpolation))
    backward = values(interpolate_inputs(t.flip(0), u.flip(0), interpolation))
    torch.testing.assert_close(backward.flip(0, 3), forward)


def test_linear_and_hold():
    t, u = torch.tensor([0.0, 2.0, 3.0]), torch.tensor([[1.0], [5.0], [4.0]])
    assert interpolate_inputs(t, u, "linear")[:, 0, 0].tolist() == [[1, 4, 0, 0], [5, -1, 0, 0]]
    assert interpolate_inputs(t, u, "hold")[:, 0, 0].tolist() == [[1, 0, 0, 0], [5, 0, 0, 0]]


def test_a_repeated_time_separates_two_splines():
    t, u = uneven(11), uneven(11, 1).sin()
    t[6:] -= t[6] - t[5]
    whole = interpolate_inputs(t, u, "cubic")
    torch.testing.assert_close(whole[:5], interpolate_inputs(t[:6], u[:6], "cubic"))
    torch.testing.assert_close(whole[6:], interpolate_inputs(t[6:], u[6:], "cubic"))


@pytest.mark.parametrize("interpolation", ["cubic", "linear", "hold", ["hold", "cubic"], None])
def test_one_signal_on_many_grids_and_a_single_sample(interpolation):
    assert interpolate_inputs(uneven(6, 4), uneven(6, 2), interpolation).shape == (5, 4, 2, 4)
    assert interpolate_inputs(uneven(1), uneven(1, 2), interpolation).shape == (0, 1, 2, 4)


@pytest.mark.parametrize(
    ("t", "u", "interpolation", "message"),
    [
        (uneven(5), uneven(4, 1), "cubic", "one row of inputs for each time"),
        (uneven(5, 2), uneven(5, 3, 1), "cubic", "t has 2 trajectories but u has 3"),
        (uneven(5), uneven(5, 1), "spline", "interpolation must be"),
    ],
)
def test_bad_arguments(t, u, interpolation, message):
    with pytest.raises(ValueError, match=message):
        interpolate_inputs(t, u, interpolation)


SIGNALS = {
    "one step": (True, lambda t: (t > 3).double()),
    "random bits": (True, lambda t: torch.randint(2, t.shape).double()),
    "staircase": (True, lambda t: (t / 2).floor()),
    "sine": (False, torch.sin),
    "noise": (False, torch.randn_like),
    "constant": (False, torch.ones_like),
    "finely rounded sine": (False, lambda t: (12 * (t / 3).sin()).round()),
    "rectified sine": (False, lambda t: (4 * t).sin().relu()),
}


@pytest.mark.parametrize(("held", "signal"), SIGNALS.values(), ids=SIGNALS)
def test_the_default_holds_only_steps_however_the_trajectory_is_padded(held, signal):
    t = grid(0, 10, 101)
    u = signal(t)[:, None]
    assert torch.equal(interpolate_inputs(t, u), interpolate_inputs(t, u, ["cubic", "hold"][held]))
    padded = torch.arange(400).clamp(max=100)
    assert moves_in_steps(t[padded], 1e-9 * u[padded]).item() == held


@pytest.mark.parametrize("run", [lambda f: f, torch.compile], ids=["eager", "compiled"])
def test_each_trajectory_gets_its_own_default(run, device):
    model, t = field([U - X], [X, U], device=device), grid(0, 4, 41, device)
    u = torch.stack([(t > 0.95).double(), 100 * t], dim=1)[..., None]
    options = {} if run is not torch.compile else {"backend": "aot_eager", "fullgraph": True}
    y = run(tk.odeint, **options)(model, t.new_zeros(2, 1), t, u=u)[..., 0]
    exact = torch.stack([(1 - (1 - t).exp()).relu(), 100 * (t - 1 + (-t).exp())], dim=1)
    torch.testing.assert_close(y, exact, rtol=1e-6, atol=1e-6)
