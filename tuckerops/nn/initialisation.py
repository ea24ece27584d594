"""Starting weights that give outputs of mean square 1 on standard normal inputs, at any degree.

A product of n zero-mean linear forms is nearly always tiny and now and then huge, so no scale
suits it. Here each factor is instead a unit bias plus a linear form of variance r / n, where
r = |x|² / d is about 1. The mean square of a product is then (1 + r / n)ⁿ, which lies between
1 and exp(r) whatever the degree. Its average over x is known, and the last layer divides by it.
"""

import numpy as np
from torch import Tensor


def average(power_series: np.ndarray, d: int) -> float:
    """The mean of a polynomial in r = |x|² / d, by the moments of the chi-squared distribution."""
    moments = np.cumprod([1.0, *(1 + 2 * k / d for k in range(len(power_series) - 1))])
    return float(power_series @ moments)


def unit_rows(matrix: Tensor) -> Tensor:
    return matrix.div_(matrix.norm(dim=-1, keepdim=True))
