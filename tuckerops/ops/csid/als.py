"""Alternating least squares for the CSID model. F is a `padded_rank` here."""

import torch
from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.csid import reference
from tuckerops.ops.csid.design import Design, LeastSquares

_refresh = torch.ops.tuckerops.csid_refresh.default
_sweep = torch.ops.tuckerops.csid_sweep.default


def refresh(table: Tensor, offsets: Tensor, position: Tensor) -> Tensor:
    """The Hadamard products [M, F], with no gradient. Positions are trusted to lie in the table."""
    return (_refresh if plans.runs_natively(table) else reference.refresh)(table, offsets, position)


def sweep(
    design: Design,
    table: Tensor,
    product: Tensor,
    problem: LeastSquares,
    noise: Tensor | None = None,
) -> Tensor:
    """Updates every factor once, in place, and returns each column's penalty [modes, F].

    Args:
        table: [rows, F], with each mode's average row up to date.
        product: [M, F], from `refresh` or from the sweep before; it is kept up to date.
        noise: [rows, F]. With standard normal numbers, each factor is drawn from the Gaussian whose
            density is exp(-objective / 2), in place of taking its mean.
    """
    if not plans.runs_natively(table):
        return reference.sweep(design, table, product, problem, noise)
    output = problem.output
    tensors = [
        design.weight,
        problem.target,
        output,
        output.T @ output,
        problem.ridge,
        problem.smooth,
    ]
    options = design.layout, problem.centre, problem.by_row
    return _sweep(table, product, design.tensors(), tensors, noise, *options)
