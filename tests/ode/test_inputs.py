import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline

from tuckerops.ode.inputs import input_segments

FRACTIONS = torch.linspace(0, 1, 5, dtype=torch.float64)
ENDS = [(0, slice(0, 4)), (-1, slice(-4, None))]


def values(segments):
    """[B, T - 1, U, fractions]"""
    return segments @ FRACTIONS ** torch.arange(4)[:, None]


def times_within(t):
    return t[..., :-1, None] + t.diff()[..., None] * FRACTIONS


def uneven(*shape):
    generator = torch.Generator().manual_seed(shape[-1])
    return (0.02 + torch.rand(shape, generator=generator, dtype=torch.float64)).cumsum(-1)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 9, 200])
@pytest.mark.parametrize("direction", [1, -1])
def test_cubic_is_exact_for_the_highest_degree_that_the_samples_fix(count, direction):
    t = direction * uneven(3, count) / count
    signal = np.polynomial.Polynomial([0.3, -1.0, 2.0, 0.7][:count])
    segments = input_segments(t, torch.tensor(signal(t.numpy()))[..., None], "cubic")
    assert segments.shape == (3, count - 1, 1, 4)
    np.testing.assert_allclose(values(segments)[:, :, 0], signal(times_within(t)), atol=1e-12)


def test_cubic_is_the_spline_of_scipy():
    t, u = uneven(300), uneven(300, 2).sin()
    ends = [np.polyfit(t[part] - t[i], u[part], 3)[2] for i, part in ENDS]
    spline = CubicSpline(t, u, bc_type=[(1, slope) for slope in ends])
    expected = spline(times_within(t)).swapaxes(1, 2)
    np.testing.assert_allclose(values(input_segments(t, u, "cubic"))[0], expected, atol=1e-10)


@pytest.mark.parametrize("interpolation", ["cubic", "linear", "hold"])
def test_a_reversed_grid_describes_the_same_signal(interpolation):
    t, u = uneven(12), uneven(2, 12, 3).sin()
    forward = values(input_segments(t, u, interpolation))
    backward = values(input_segments(t.flip(0), u.flip(1), interpolation))
    torch.testing.assert_close(backward.flip(1, 3), forward)


def test_linear_and_hold():
    t, u = torch.tensor([0.0, 2.0, 3.0]), torch.tensor([[1.0], [5.0], [4.0]])
    assert input_segments(t, u, "linear").tolist() == [[[[1, 4, 0, 0]], [[5, -1, 0, 0]]]]
    assert input_segments(t, u, "hold").tolist() == [[[[1, 0, 0, 0]], [[5, 0, 0, 0]]]]


def test_a_repeated_time_separates_two_splines():
    t, u = uneven(11), uneven(11, 1).sin()
    t[6:] -= t[6] - t[5]
    whole = input_segments(t, u, "cubic")
    torch.testing.assert_close(whole[:, :5], input_segments(t[:6], u[:6], "cubic"))
    torch.testing.assert_close(whole[:, 6:], input_segments(t[6:], u[6:], "cubic"))


@pytest.mark.parametrize("interpolation", ["cubic", "linear", "hold"])
def test_one_signal_on_many_grids_and_a_single_sample(interpolation):
    assert input_segments(uneven(4, 6), uneven(6, 2), interpolation).shape == (4, 5, 2, 4)
    assert input_segments(uneven(1), uneven(1, 2), interpolation).shape == (1, 0, 2, 4)


@pytest.mark.parametrize(
    ("t", "u", "interpolation", "message"),
    [
        (uneven(5), uneven(4, 1), "cubic", "one row of inputs for each time"),
        (uneven(2, 5), uneven(3, 5, 1), "cubic", "t has 2 trajectories but u has 3"),
        (uneven(5), uneven(5, 1), "spline", "interpolation must be"),
    ],
)
def test_bad_arguments(t, u, interpolation, message):
    with pytest.raises(ValueError, match=message):
        input_segments(t, u, interpolation)
