"""A linear least-squares problem, reduced to a triangle."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

# Added to columns of length 1, so that they are independent: by QR, and by normal equations.
_RIDGE, _SQUARED_RIDGE = 1e-11, 1e-14
_BLOCK_OPERATIONS = 2e9


class Triangle(NamedTuple):
    """Minimise |matrix @ (step * norms) + target|². The matrix's columns have length 1."""

    matrix: np.ndarray
    target: np.ndarray
    norms: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray, residual: np.ndarray) -> Self:
        """For |residual [n] + step @ design [K, n]|², by QR, which tells near twins apart."""
        count = len(design)
        norms = _norms(np.einsum("ij,ij->i", design, design))
        factor = np.asfortranarray(np.diag(np.r_[np.full(count, _RIDGE), 0.0]))
        # In blocks of rows, so that Ctrl-C gets its turn.
        rows = int(min(2048, _BLOCK_OPERATIONS / (count + 1) ** 2))
        for start in range(0, len(residual), rows):
            part = slice(start, start + rows)
            block = np.vstack([design[:, part] / norms[:, None], residual[part]]).T
            factor = lapack.dtpqrt(0, min(count + 1, 8 + count // 40), factor, block, 1, 1)[0]
        return cls(factor[:count, :count], factor[:count, count], norms)

    @classmethod
    def of_sums(cls, sums: np.ndarray, damping: float = 0.0) -> Self:
        """From the normal equations of `Regression.sums`, damped by a share of their curvature."""
        gram, squares = sums[:-1, :-1], sums.diagonal()[:-1]
        extra = damping * squares.max(initial=0)
        norms = _norms(squares + extra)
        # Rounding can leave the sums indefinite.
        for ridge in _SQUARED_RIDGE * 100.0 ** np.arange(8):
            damped = gram / norms / norms[:, None]
            damped.flat[:: len(gram) + 1] += ridge + extra / norms**2
            matrix, failed = lapack.dpotrf(damped.T, overwrite_a=True)
            if not failed:
                return cls(matrix, _solved(matrix, sums[-1, :-1] / norms, transposed=True), norms)
        raise np.linalg.LinAlgError("the fit overflows")

    def step(self) -> np.ndarray:
        return -_solved(self.matrix, self.target) / self.norms

    def root_covariance(self) -> np.ndarray:
        """F, where F @ F.T is the covariance of `step`."""
        inverse = lapack.dtrtri(self.matrix)[0] if len(self.matrix) else self.matrix
        return inverse / self.norms[:, None]


def _norms(squares: np.ndarray) -> np.ndarray:
    if not (squares < 1e200).all():
        raise np.linalg.LinAlgError("the fit overflows")
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def _solved(matrix: np.ndarray, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
    return lapack.dtrtrs(matrix, vector, trans=int(transposed))[0] if len(vector) else vector
