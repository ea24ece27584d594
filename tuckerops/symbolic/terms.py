"""Algebra on lists of terms: exponents [M, d] with coefficients [o, M]."""

from typing import Any

import numpy as np
import torch

from tuckerops.ops.monomials import monomial_exponents

Terms = tuple[np.ndarray, np.ndarray]

# Monomial values held at once, so that memory does not grow with samples x monomials.
_BLOCK_VALUES = 1 << 20


def combine(exponents: np.ndarray, coefficients: np.ndarray) -> Terms:
    """Adds like terms, drops unused monomials and sorts the rest into the kernels' order."""
    if len(exponents) == 0:
        return exponents, coefficients
    order = np.lexsort((*-exponents.T[::-1], exponents.sum(axis=1)))
    exponents = exponents[order]
    starts = np.flatnonzero(np.r_[True, (exponents[1:] != exponents[:-1]).any(axis=1)])
    sums = np.add.reduceat(coefficients[:, order], starts, axis=1)
    used = sums.any(axis=0)
    return exponents[starts[used]], sums[:, used]


def densify(exponents: np.ndarray, coefficients: np.ndarray, degree: int) -> np.ndarray:
    """Spreads distinct terms over every monomial up to `degree`."""
    basis = monomial_exponents(exponents.shape[1], degree)
    position = {row.tobytes(): index for index, row in enumerate(basis)}
    dense = np.zeros((len(coefficients), len(basis)))
    dense[:, [position[row.tobytes()] for row in exponents]] = coefficients
    return dense


def substitute(terms: Terms, matrix: np.ndarray, offset: np.ndarray) -> Terms:
    """The terms in z of a polynomial in x = matrix z + offset."""
    old, new = matrix.shape
    forms = np.column_stack([matrix, offset])
    raises = np.eye(new + 1, old + new, k=old, dtype=np.int64)
    exponents, coefficients = combine(np.pad(terms[0], ((0, 0), (0, new))), terms[1])
    # Each round replaces one factor x_j of every term, so zeros in the map create no terms.
    while (pending := exponents[:, :old].any(axis=1)).any():
        rows = np.flatnonzero(pending)
        variable = (exponents[rows, :old] > 0).argmax(axis=1)
        exponents[rows, variable] -= 1
        term, entry = np.nonzero(forms[variable])
        products = coefficients[:, rows[term]] * forms[variable[term], entry]
        exponents, coefficients = combine(
            np.vstack([exponents[~pending], exponents[rows[term]] + raises[entry]]),
            np.hstack([coefficients[:, ~pending], products]),
        )
    return exponents[:, old:], coefficients


def _factors(exponents: np.ndarray) -> np.ndarray:
    """[degree, M]: each monomial's variables, with repeats, padded with the index d."""
    ends = exponents.cumsum(axis=1)
    degree = int(ends.max(initial=1))
    return np.stack([(ends <= k).sum(axis=1) for k in range(degree)])


def monomial_blocks(exponents: np.ndarray, x: Any) -> Any:
    """Yields the monomials' values [rows, M] for successive rows of x [B, d], array or tensor."""
    factors: Any = _factors(exponents)
    if isinstance(x, torch.Tensor):
        padded: Any = torch.nn.functional.pad(x, (0, 1), value=1.0)
        factors = torch.as_tensor(factors, device=x.device)
    else:
        padded = np.column_stack([x, np.ones(len(x))])
    rows = max(1, _BLOCK_VALUES // max(1, len(exponents)))
    for start in range(0, max(1, len(x)), rows):
        block = padded[start : start + rows]
        values = block[:, factors[0]]
        for factor in factors[1:]:
            values = values * block[:, factor]
        yield values


def evaluate(exponents: np.ndarray, coefficients: np.ndarray, x: Any) -> Any:
    """x [B, d] -> [B, o], for an array or a tensor."""
    used = coefficients.any(axis=0)
    weights: Any = coefficients[:, used].T
    join: Any = np.concatenate
    if isinstance(x, torch.Tensor):
        weights, join = torch.as_tensor(weights, dtype=x.dtype, device=x.device), torch.cat
    return join([values @ weights for values in monomial_blocks(exponents[used], x)])
