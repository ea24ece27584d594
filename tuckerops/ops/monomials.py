"""The order of monomials that every kernel uses: by degree, then as sorted variable lists."""

import functools
import itertools
import math

import numpy as np
from numpy.typing import NDArray


def monomial_count(variables: int, degree: int) -> int:
    """The number of monomials of at most this degree, the constant included."""
    return math.comb(variables + degree, degree)


def homogeneous_count(variables: int, degree: int) -> int:
    """The number of monomials of exactly this degree, in at least one variable."""
    return math.comb(variables + degree - 1, degree)


@functools.lru_cache(maxsize=16)
def monomial_exponents(variables: int, degree: int) -> NDArray[np.int64]:
    """Read-only exponents [M, variables]: 1, x, y, x², xy, y², ..."""
    exponents = np.zeros((monomial_count(variables, degree), variables), dtype=np.int64)
    end = 1
    for below, variable in itertools.product(range(degree), range(variables)):
        # x_i multiplies those monomials of one degree less that hold no earlier variable.
        count = homogeneous_count(variables - variable, below)
        parents_end = monomial_count(variables, below)
        exponents[end : end + count] = exponents[parents_end - count : parents_end]
        exponents[end : end + count, variable] += 1
        end += count
    exponents.flags.writeable = False
    return exponents


@functools.lru_cache(maxsize=32)
def raised_monomials(variables: int, degree: int) -> NDArray[np.int64]:
    """Indices [variables, M] of x_i times each monomial of at most this degree."""
    tails = monomial_exponents(variables, degree)[:, ::-1].cumsum(axis=1)[:, ::-1]
    # A monomial's index counts, for each j, those of lower degree in the variables from x_j on.
    lower = np.array(
        [
            [math.comb(left + tail - 1, left) for tail in range(degree + 2)]
            for left in range(variables, 0, -1)
        ]
    )
    before, after = (lower[np.arange(variables), tails + extra] for extra in (0, 1))
    return (before.sum(axis=1, keepdims=True) + (after - before).cumsum(axis=1)).T.copy()
