"""The ops that multiply a model out into monomial coefficients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.reference import models as reference
from tuckerops.ops.wiring import FusedOp, Tensors, register_fake

_pull_back = torch.ops.tuckerops.coefficients_pullback.default


def _reference(weights: Tensors, code: Sequence[int]) -> Tensor:
    return reference.coefficients(Architecture.from_code(code), weights)


def _fake(weights: Tensors, code: Sequence[int]) -> Tensor:
    architecture = Architecture.from_code(code)
    return weights[0].new_empty((architecture.out_features, architecture.monomials))


def _fake_pull_back(weights: Tensors, cotangents: Tensor, code: Sequence[int]) -> Tensor:
    return cotangents.new_empty((len(cotangents), Architecture.from_code(code).weight_count))


def _backward(weights: Tensors, gradient: Tensor, wanted: int, code: Sequence[int]) -> Tensors:
    gradients = Architecture.from_code(code).unflatten(_pull_back(weights, gradient[None], code)[0])
    return [each for i, each in enumerate(gradients) if wanted >> i & 1]


_COEFFICIENTS = FusedOp("coefficients", _reference, _fake, backward=_backward)
register_fake("coefficients_pullback", _fake_pull_back)


def coefficients(architecture: Architecture, weights: Tensors) -> Tensor:
    """The model's coefficients [o, M], in float64 and differentiably."""
    architecture.check_expandable()
    weights = [weight.double() for weight in weights]
    if architecture.kind == "polynomial":
        return weights[0].clone()
    run = _COEFFICIENTS if plans.runs_natively(weights[0]) else _reference
    return run(weights, architecture.code)


def coefficient_jacobian(architecture: Architecture, weights: Tensors) -> Tensor:
    """The derivative [o * M, P] of the flat coefficients by the flat weights, in float64."""
    architecture.check_expandable()
    weights = [weight.detach().double() for weight in weights]
    count = architecture.out_features * architecture.monomials
    if architecture.kind != "polynomial" and not plans.runs_natively(weights[0]):
        blocks = torch.func.jacrev(_reference)(weights, architecture.code)
        return torch.cat([block.reshape(count, -1) for block in blocks], dim=1)
    identity = torch.eye(count, dtype=torch.float64, device=weights[0].device)
    if architecture.kind == "polynomial":
        return identity
    return _pull_back(
        weights, identity.view(count, architecture.out_features, -1), architecture.code
    )
