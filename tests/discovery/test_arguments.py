import numpy as np
import pandas as pd
import pytest
import torch

import tuckerops as tk
from tests.discovery.cases import T, pelts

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


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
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
