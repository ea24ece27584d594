import datetime

import numpy as np
import pandas as pd
import pytest
import torch

import tuckerops as tk
from tests.discovery.cases import T, pelts
from tuckerops.series.measurements import read_measurements

Y = pelts()
SHUFFLED = np.random.default_rng(0).permutation(len(T))
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(T, unit="D")


@pytest.mark.parametrize(
    ("t", "y"),
    [
        (torch.tensor(T), torch.tensor(Y, requires_grad=True)),
        (T.tolist(), Y.tolist()),
        ([T], [Y]),
        (T, Y[:, None]),
        (T[:, None], Y),
        (T[SHUFFLED], Y[SHUFFLED]),
        (np.r_[T, T], np.vstack([Y + 0.1, Y - 0.1])),
        (pd.Series(DATES), pd.DataFrame(Y).astype("Float64")),
        (DATES.tz_localize("UTC"), Y),
    ],
    ids=["tensors", "lists", "nested", "batch", "column", "unsorted", "repeated", "dates", "zoned"],
)
def test_every_form_of_the_same_data_gives_the_same_equations(t, y):
    expected = tk.discover(T, Y, degree=2).polynomial.dense(2)
    np.testing.assert_allclose(tk.discover(t, y, degree=2).polynomial.dense(2), expected, rtol=1e-4)


def test_tables_are_matched_by_name_and_left_unchanged():
    first = pd.DataFrame(Y, columns=["hare", "lynx"])
    second = pd.DataFrame(pelts(start=(3, 1)), columns=first.columns)[["lynx", "hare"]]
    result = tk.discover([T, T], [first, second], degree=2)
    assert result.names == ("hare", "lynx")
    np.testing.assert_allclose(result.starts, [[10, 5], [3, 1]], rtol=0.03)
    np.testing.assert_array_equal(first, pelts())


def test_weights_inputs_and_starts_are_matched_by_label():
    y = pd.DataFrame(Y, columns=["hare", "lynx"], index=np.arange(len(T)) + 7)
    weights = pd.DataFrame({"hare": 1 + T, "lynx": 4.0}, index=y.index)
    u, start = pd.DataFrame({"rain": T**2}, index=y.index), pd.Series({"hare": 10, "lynx": 5})
    expected = read_measurements(T, Y, u.to_numpy(), weights=weights.to_numpy(), y0=[10, 5])
    found = read_measurements(
        pd.Series(T, y.index).iloc[SHUFFLED],
        y,
        u.iloc[::-1],
        weights=weights.iloc[SHUFFLED, ::-1],
        y0=start.iloc[::-1],
    )
    for name in ("times", "values", "inputs", "weights", "starts"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    by_column = read_measurements(T, y, weights=pd.Series({"lynx": 2, "hare": 3}))
    assert by_column.weights[0].tolist() == [3, 2]
    with pytest.raises(ValueError, match="weights is labelled"):
        read_measurements(T, y, weights=weights.rename(columns={"lynx": "wolf"}))
    with pytest.raises(ValueError, match="would swap"):
        read_measurements(T, y, names=["lynx", "hare"])


@pytest.mark.parametrize("label", ["t", "day"])
def test_only_the_time_itself_keeps_the_time_columns_name(label):
    frame = pd.DataFrame({label: T})
    t = frame[label]
    for u, name in ((np.sin(t), "u"), (np.sin(frame), "u"), (t, label)):
        data = read_measurements(t, np.exp(-t), u)
        assert (data.names, data.input_names) == (("x0",), (name,))


@pytest.mark.parametrize("t0", [np.datetime64("2019-12-28"), datetime.date(2019, 12, 28), -4])
@pytest.mark.parametrize("t", [DATES, DATES.to_numpy(), list(DATES)])
def test_a_date_serves_as_the_known_start(t, t0):
    data = read_measurements(t, Y, t0=t0, y0=[10, 5])
    assert data.start_times - data.times[0] == pytest.approx([-4])


def test_a_batch_has_time_first():
    t, y = np.column_stack([T, 2 * T]), np.stack([Y, -Y], axis=1)
    batch, listed = read_measurements(t, y, T), read_measurements([T, 2 * T], [Y, -Y], T)
    for name in ("trajectory", "times", "values", "inputs"):
        np.testing.assert_array_equal(getattr(batch, name), getattr(listed, name))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": np.stack([Y, Y])}, "Time is the first axis"),
        ({"t": np.stack([T, T]), "y": np.stack([Y, Y])}, "Time is the first axis"),
        ({"t0": np.datetime64("2020-01-01"), "y0": [1, 1]}, "same kind of time"),
        ({"t": T[1:]}, "a row per time"),
        ({"t": np.r_[np.nan, T[1:]]}, "no missing value"),
        ({"t": T[:3], "y": Y[:3]}, "at least 4 values"),
        ({"y": Y * [1, np.nan]}, "'x1' has 0"),
        ({"y": Y * np.inf}, "infinite"),
        ({"y": pd.DataFrame({"site": ["north"] * len(T)})}, "real numbers"),
        ({"t": [T, T]}, "list of 2"),
        ({"u": T[1:]}, "u must have shape"),
        ({"names": ["a", "a"]}, "distinct"),
        ({"weights": -1}, "negative"),
        ({"weights": "equal"}, "weights must be"),
        ({"order": 3}, "order"),
        ({"degree": "high"}, "degree"),
        ({"max_terms": 0}, "max_terms"),
        ({"interpolation": "sinc"}, "interpolation"),
        ({"equations": ["a*x"]}, "2 right-hand sides"),
        ({"equations": {"wolf": "a*x"}}, "wolf"),
        ({"t0": 0}, "t0 needs y0"),
        ({"t0": 1, "y0": [1, 1]}, "not after"),
        ({"y0": [1, 1, 1]}, "y0 must have shape"),
        ({"y": np.tile(Y, 15)}, r"14,880 candidate terms.*fit_ode"),
    ],
)
def test_bad_arguments_are_refused_by_name(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        tk.discover(**{"t": T, "y": Y} | changes)


def test_labels_are_matched_wherever_they_can_be():
    frame = pd.DataFrame(Y, columns=["hare", "lynx"])
    first = frame.assign(t=T).iloc[0][::-1]
    for y, y0, names in [
        (frame, first, None),
        (frame, first, ["h", "l"]),
        ([frame, frame], [first, first.to_dict()], None),
        (Y, frame.iloc[0], None),
    ]:
        assert (read_measurements(T, y, y0=y0, names=names).starts == Y[0]).all()
    precisions = pd.DataFrame({"hare_weight": 1 + 0 * T, "lynx_weight": 2.0})
    assert (read_measurements(T, frame, weights=precisions).weights == [1, 2]).all()
    numbered = pd.DataFrame(Y)
    assert (read_measurements(T, [numbered, numbered[[1, 0]]]).values == np.vstack([Y, Y])).all()
    equations = pd.Series({"lynx": "c*hare*lynx - d*lynx", "hare": "a*hare - b*hare*lynx"})
    assert tk.discover(T, frame, equations=equations).verdict == "fits"


def test_a_renumbered_input_beside_reordered_readings_is_refused():
    frame = pd.DataFrame(Y).iloc[SHUFFLED]
    with pytest.raises(ValueError, match=r"index of u .* by label or by position"):
        read_measurements(T[SHUFFLED], frame, u=pd.Series(np.sin(T[SHUFFLED])))


def test_a_numeric_start_time_counts_from_the_zero_of_durations():
    data = read_measurements(pd.to_timedelta(T + 2, unit="D"), Y, t0=0, y0=[1, 1])
    assert data.times[0] - data.start_times[0] == pytest.approx(T[0] + 2)
