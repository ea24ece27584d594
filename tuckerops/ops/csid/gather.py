"""The CSID model's gather and Hadamard product."""

import torch
from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.csid.reference import products as reference
from tuckerops.ops.precision import computable
from tuckerops.ops.wiring import FusedOp, Tensors


def _reference(tensors: Tensors) -> Tensor:
    table, fraction, index = tensors
    return reference(table, index, fraction)


def _fake(tensors: Tensors) -> Tensor:
    return tensors[0].new_empty((tensors[2].shape[0], tensors[0].shape[1]))


_PRODUCTS = FusedOp("csid_products", _reference, _fake)


def products(table: Tensor, index: Tensor, fraction: Tensor) -> Tensor:
    """`Π_n ((1 - t) table[i] + t table[i + 1])`, with i = index[m, n] and t = fraction[m, n].

    Differentiable in `table` and `fraction`. The running product is float64.

    Args:
        table: [rows, rank], the factors of all the modes, stacked.
        index: int64 [samples, modes]. Rows outside the table are clamped to it.
        fraction: [samples, modes], of the table's dtype.

    Returns:
        [samples, rank].
    """
    if table.dim() != 2 or table.numel() == 0:
        raise ValueError(f"table must be [rows, rank] and not empty, got {tuple(table.shape)}")
    if index.dim() != 2 or index.shape[1] == 0 or index.shape != fraction.shape:
        raise ValueError(
            "index and fraction must both be [samples, modes], with at least one mode, "
            f"got {tuple(index.shape)} and {tuple(fraction.shape)}"
        )
    if index.dtype != torch.int64 or index.device != table.device:
        raise TypeError(
            f"index must be int64 on {table.device}, got {index.dtype} on {index.device}"
        )
    fraction, (table,), narrow = computable("fraction", fraction, [table])
    result = (_PRODUCTS if plans.runs_natively(table) else _reference)([table, fraction, index])
    return result if narrow is None else result.to(narrow)
