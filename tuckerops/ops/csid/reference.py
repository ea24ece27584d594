"""The CSID kernels in plain PyTorch."""

import torch
from torch import Tensor

from tuckerops.ops.csid.design import Design, LeastSquares


def products(table: Tensor, index: Tensor, fraction: Tensor) -> Tensor:
    last = table.shape[0] - 1
    lower = index.clamp(0, last)
    result = table.new_ones((), dtype=torch.float64)
    for row, t in zip(lower.unbind(1), fraction[..., None].unbind(1), strict=True):
        result = result * ((1 - t) * table[row] + t * table[(row + 1).clamp(max=last)])
    return result.to(table.dtype)


def refresh(table: Tensor, offsets: Tensor, position: Tensor) -> Tensor:
    level = position.long()
    return products(
        table + (1e-15 if table.dtype == torch.float32 else 1e-40),
        offsets + level,
        position - level,
    )


def sweep(
    design: Design, table: Tensor, product: Tensor, problem: LeastSquares, noise: Tensor | None
) -> Tensor:
    """Solves each mode as one dense system, whose unknowns are ordered by level, then by column."""
    energies = []
    for mode, (first, levels) in enumerate(
        zip(design.offsets.tolist(), design.levels, strict=True)
    ):
        rows = slice(first, first + levels)
        shares, factor = design.shares[rows], table[rows]
        penalty = _penalty(design.stiffness[rows], problem.ridge[mode], problem.smooth[mode])
        gram, side = _normal_equations(design, table, problem, mode)
        descent = side - torch.einsum("ifjg,jg->if", gram, table[first : first + levels + 1])
        descent = (descent[:-1] + shares[:, None] * descent[-1]).flatten()
        descent -= penalty @ (factor - problem.centre).flatten()
        hessian = gram[:-1, :, :-1].reshape(penalty.shape) + penalty
        hessian += torch.kron(shares.diag(), gram[-1, :, -1].contiguous())
        factor += _step(
            hessian, descent, problem.by_row, None if noise is None else noise[rows], levels
        )
        table[first + levels] = shares @ factor
        offset = (factor - problem.centre).flatten()
        energies.append((offset * (penalty @ offset)).view_as(factor).sum(dim=0))
    product.copy_(refresh(table, design.offsets, design.position))
    return torch.stack(energies)


def _penalty(bands: Tensor, ridge: Tensor, smooth: Tensor) -> Tensor:
    levels = len(bands)
    above = bands[:, 1].diag(1)[:levels, :levels] + bands[:, 2].diag(2)[:levels, :levels]
    stiffness = bands[:, 0].diag() + above + above.T
    return torch.kron(stiffness.contiguous(), smooth.diag()) + ridge.repeat(levels).diag()


def _normal_equations(
    design: Design, table: Tensor, problem: LeastSquares, mode: int
) -> tuple[Tensor, Tensor]:
    """[I + 1, F, I + 1, F] and [I + 1, F], as if the average row were free."""
    others = [other for other in range(len(design.levels)) if other != mode]
    q = refresh(table, design.offsets[others], design.position[:, others])
    knots = torch.arange(design.levels[mode] + 1, device=table.device)
    basis = (1 - (design.position[:, mode, None] - knots).abs()).clamp_min(0)
    features = basis[:, :, None] * q.expand(len(basis), table.shape[1])[:, None]
    weighted = design.weight[:, None, None] * features
    gram = torch.einsum("mif,mjg->ifjg", weighted, features)
    coupling = problem.output.T @ problem.output
    return gram * coupling[:, None], (weighted * (problem.target @ problem.output)[:, None]).sum(0)


def _step(
    hessian: Tensor, descent: Tensor, by_row: bool, noise: Tensor | None, levels: int
) -> Tensor:
    step = torch.zeros_like(descent)
    damping = 4e-6 if hessian.dtype == torch.float32 else 1e-13
    for block in torch.arange(len(step), device=step.device).chunk(levels if by_row else 1):
        free = block[hessian.diagonal()[block] > 0]
        part = hessian[free][:, free]
        root = torch.linalg.cholesky(part + damping * part.diagonal().diag())
        side = (descent[free] - hessian[free] @ step)[:, None]
        half = torch.linalg.solve_triangular(root, side, upper=False)
        if noise is not None:
            half += noise.flatten()[free, None]
        step[free] = torch.linalg.solve_triangular(root.T, half, upper=True)[:, 0]
    return step.view(levels, -1)
