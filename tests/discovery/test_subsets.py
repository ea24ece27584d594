"""The subset search against trying every subset."""

import itertools

import numpy as np
import pytest

from tuckerops.discovery.subsets import SubsetRegression, cheapest, search, search_by_size


@pytest.mark.parametrize("seed", range(10))
def test_search_finds_the_cheapest_subset_and_prices_all_correctly(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(30, 1)) + 0.3 * rng.normal(size=(30, 9))
    target = matrix[:, :4] @ rng.normal(0, 4, 4) + rng.normal(size=30)
    regression = SubsetRegression(matrix, target, rng.uniform(3, 6, 9)).given(
        np.arange(0), np.arange(9)
    )
    exact = {}
    for size in range(10):
        for subset in itertools.combinations(range(9), size):
            columns = matrix[:, subset]
            residual = target - columns @ np.linalg.lstsq(columns, target, rcond=None)[0]
            exact[subset] = residual @ residual + regression.penalty[list(subset)].sum()
    costs = search(regression, np.arange(9) % 2, ())
    assert cheapest(costs) == cheapest(exact)
    costs |= search_by_size(regression, cheapest(costs), 3)
    assert costs == pytest.approx({subset: exact[subset] for subset in costs})
    assert cheapest({s: cost for s, cost in exact.items() if len(s) == 3}) in costs
