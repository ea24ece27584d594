"""The CSID kernels: the model's gather and Hadamard product, and alternating least squares."""

from tuckerops.ops.csid.als import refresh, sweep
from tuckerops.ops.csid.design import MAX_RANK, Design, LeastSquares, first_rows, padded_rank
from tuckerops.ops.csid.gather import products

__all__ = [
    "MAX_RANK",
    "Design",
    "LeastSquares",
    "first_rows",
    "padded_rank",
    "products",
    "refresh",
    "sweep",
]
