"""A polynomial ODE's solution together with its derivatives, for Gauss-Newton."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.architecture import LIMITS, Architecture
from tuckerops.ops.methods import TABLEAUS, method_index
from tuckerops.ops.monomials import monomial_exponents, raised_monomials
from tuckerops.ops.precision import computable
from tuckerops.ops.reference import fixed
from tuckerops.ops.solvers import checked_problem, checked_substeps
from tuckerops.ops.torch_private import transformed

_sensitivities = torch.ops.tuckerops.sensitivities.default
_architecture = functools.lru_cache(maxsize=64)(Architecture.polynomial)


def sensitivities(
    coefficients: Tensor,
    degree: int,
    y0: Tensor,
    t: Tensor,
    *,
    terms: Tensor | np.ndarray | Sequence[int] | None = None,
    inputs: Tensor | None = None,
    method: str = "classical_rk4",
    substeps: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """`runge_kutta` for coefficients [S, M], with the exact derivatives of its steps.

    `terms` holds K indices into the flattened coefficients; by default, all of them.

    Returns:
        y [T, B, S], and its derivatives by y0 [T, B, S, S] and by those terms [T, B, S, K].
        Autograd does not track them.
    """
    y0, (coefficients,), narrow = computable("y0", y0, [coefficients])
    states = y0.shape[-1]
    sampled = 0 if inputs is None else inputs.shape[-2]
    architecture = _architecture(states + sampled, states, degree)
    if coefficients.shape != (shape := architecture.weight_shapes["coefficients"]):
        raise ValueError(f"coefficients must have shape {shape}, got {tuple(coefficients.shape)}")
    problem = checked_problem(architecture, y0, t, inputs)
    chosen = _checked_terms(terms, coefficients)
    index, substeps = method_index(method), checked_substeps(substeps)
    with torch.no_grad():
        if transformed() or not plans.serves(architecture, y0, "sensitivities", index, len(chosen)):
            arguments = (chosen.to(y0.device), problem, TABLEAUS[index], substeps)
            y, by_start, by_terms = fixed.sensitivities(architecture, coefficients, *arguments)
        else:
            y, by_start, by_terms = _fused(
                architecture, coefficients, chosen, problem, index, substeps
            )
    if narrow is None:
        return y, by_start, by_terms
    return y.to(narrow), by_start.to(narrow), by_terms.to(narrow)


def _checked_terms(
    terms: Tensor | np.ndarray | Sequence[int] | None, coefficients: Tensor
) -> Tensor:
    total, states = coefficients.numel(), len(coefficients)
    chosen = np.arange(total) if terms is None else np.asarray(torch.as_tensor(terms, device="cpu"))
    if chosen.ndim != 1 or (
        chosen.size and (chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= total)
    ):
        raise ValueError(f"terms must be a list of integers from 0 to {total - 1}")
    if states * (1 + states + chosen.size) > LIMITS["sensitivities"]:
        raise ValueError(
            f"{states} states and {chosen.size:,} terms have too many sensitivities: "
            f"the limit is {LIMITS['sensitivities']:,}"
        )
    return torch.from_numpy(chosen.astype(np.int64))


def _fused(
    architecture: Architecture,
    coefficients: Tensor,
    terms: Tensor,
    problem: list[Tensor],
    method: int,
    substeps: int,
) -> tuple[Tensor, Tensor, Tensor]:
    y0, t, *inputs = problem
    segments = inputs[0] if inputs else None
    states, monomials = coefficients.shape
    start = y0.new_zeros((len(y0), 1 + states + len(terms), states))
    start[:, 0] = y0
    start[:, 1:].diagonal(dim1=1, dim2=2).fill_(1)
    raised, powers = _differentiation(architecture, coefficients.device, coefficients.dtype)
    pairs = torch.from_numpy(np.stack(np.divmod(terms.numpy(), monomials), axis=1)).to(y0)
    weights = (coefficients, coefficients[:, raised] * powers, pairs)
    solved = _sensitivities(
        start.flatten(1), t, segments, *weights, architecture.code, method, substeps
    )
    solved = solved.view(len(solved), *start.shape).mT
    return solved[..., 0], solved[..., 1 : 1 + states], solved[..., 1 + states :]


@functools.lru_cache(maxsize=64)
def _differentiation(
    architecture: Architecture, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Monomial m of ∂f/∂y_j has the coefficient `f[raised[j, m]] * powers[j, m]`."""
    states, below = architecture.out_features, max(architecture.degree - 1, 0)
    kept = slice(None if architecture.degree else 0)
    raised = raised_monomials(architecture.in_features, below)[:states, kept]
    powers = monomial_exponents(architecture.in_features, below).T[:states, kept] + 1
    return torch.tensor(raised, device=device), torch.tensor(powers, device=device, dtype=dtype)
