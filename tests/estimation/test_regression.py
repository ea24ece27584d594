"""The engine's linear algebra, against one dense least-squares problem in path and unknowns."""

import numpy as np
import pytest
import torch

from tuckerops.estimation.defects import Defects
from tuckerops.estimation.regression import Regression
from tuckerops.estimation.triangle import Triangle
from tuckerops.series.measurements import read_measurements
from tuckerops.series.nodes import build_series

UNKNOWNS = 11


def problem(seed, order):
    """One trajectory with a known start, one with a break, and a third of all cells missing."""
    rng = np.random.default_rng(seed)
    t = [rng.uniform(0.5, 1.5, 14).cumsum(), np.r_[0:9, 200:208]]
    y = [np.where(rng.random((len(s), 2)) < 0.3, np.nan, rng.normal(size=(len(s), 2))) for s in t]
    weights = [rng.uniform(0.5, 2, each.shape) for each in y]
    data = read_measurements(t, y, weights=weights, order=order, y0=[[1, np.nan], [np.nan] * 2])
    series = build_series(data, "cubic")
    links, states = len(series.left), series.states
    by_start = np.eye(states) + 0.3 * rng.normal(size=(links, states, states))
    by_unknown = rng.normal(size=(links, states, UNKNOWNS))
    path = series.values + 0.1 * rng.normal(size=series.values.shape)
    noise = rng.uniform(0.05, 0.2, states)
    return series, rng.normal(size=(links, states)), by_start, by_unknown, path, noise


def dense_rows(series, misses, by_start, by_unknown, path, noise, process_noise):
    """[rows, path + unknowns + 1]: an equation for each link, reading and unread start."""
    (nodes, states), rows = path.shape, []
    sigma = noise * np.sqrt(series.spread)

    def add(weight, moves, unknowns, constant):
        rows.append(weight * np.r_[moves.ravel(), unknowns, constant])

    for k, n in enumerate(series.left):
        for i in range(states):
            moves = np.zeros((nodes, states))
            moves[n], moves[n + 1, i] = by_start[k, i], -1
            weight = 1 / (process_noise * np.sqrt(series.steps[k]) * sigma[n + 1, i])
            add(weight, moves, by_unknown[k, i], misses[k, i])
    for n, i in np.ndindex(nodes, states):
        moves, none = np.zeros((nodes, states)), np.zeros(UNKNOWNS)
        moves[n, i] = 1
        if series.observed[n, i] or series.exact[n, i]:
            weight = 1e7 if series.exact[n, i] else 1 / sigma[n, i]
            add(weight, moves, none, path[n, i] - series.values[n, i])
        elif n - 1 not in series.left:
            add(0.1 / series.deviation[i], moves, none, 0)
    return np.array(rows)


def in_blocks(misses, by_start, by_unknown, size):
    def blocks():
        for start in range(0, len(misses), size):
            links = slice(start, min(start + size, len(misses)))
            yield links, torch.tensor(by_unknown[links])

    return Defects(misses, by_start, UNKNOWNS, blocks)


@pytest.mark.parametrize(
    ("seed", "order", "block"), [(0, 1, 100), (1, 2, 100), (2, 1, 4), (3, 2, 1)]
)
@pytest.mark.parametrize("process_noise", [0.01, 2.0])
def test_a_step_is_that_of_the_dense_problem(seed, order, block, process_noise):
    series, *defects, path, noise = given = problem(seed, order)
    rows = dense_rows(*given, process_noise)
    solution, squares = np.linalg.lstsq(rows[:, :-1], -rows[:, -1], rcond=None)[:2]
    covariance = np.linalg.pinv(rows[:, :-1]) @ np.linalg.pinv(rows[:, :-1]).T

    regression = Regression(series, in_blocks(*defects, block), path, noise, process_noise)
    for triangle in (
        Triangle.of_sums(regression.sums()),
        Triangle.of_sums(regression.sums(series.left % 3).sum(axis=0)),
        Triangle.of(regression.design, regression.residual),
    ):
        residual, move = regression.after(triangle.step())
        np.testing.assert_allclose(np.r_[move.ravel(), triangle.step()], solution, atol=1e-6)
        assert residual @ residual == pytest.approx(squares[0], rel=1e-7)
        root = triangle.root_covariance()
        expected = covariance[-UNKNOWNS:, -UNKNOWNS:]
        np.testing.assert_allclose(root @ root.T, expected, atol=1e-7 * expected.max())


def test_the_volume_is_the_dense_log_determinant():
    """Only differences between equations matter, so two sets of derivatives are compared."""
    series, misses, by_start, by_unknown, path, noise = problem(0, 2)
    found, expected = [], []
    for each in (by_start, 0.5 * by_start):
        defects = in_blocks(misses, each, by_unknown, 100)
        found.append(Regression(series, defects, path, noise, 0.3).volume)
        rows = dense_rows(series, misses, each, by_unknown, path, noise, 0.3)[:, : path.size]
        expected.append(2 * np.log(np.linalg.svd(rows, compute_uv=False)).sum())
    assert np.diff(found) == pytest.approx(np.diff(expected), rel=1e-6)
