"""The three models. The batch is the last axis throughout, which is fastest for small ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import homogeneous_count

Weights = dict[str, Tensor]


def evaluate(architecture: Architecture, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    model = {"tucker": _tucker, "pinet": _pinet, "polynomial": _polynomial}[architecture.kind]
    columns = x.reshape(-1, architecture.in_features).T
    y = model(architecture, architecture.named(weights), columns)
    return y.T.contiguous().view(*x.shape[:-1], architecture.out_features)


def _tucker(architecture: Architecture, weights: Weights, x: Tensor) -> Tensor:
    z = weights["factors"] @ x
    if architecture.bias:
        z = z + weights["factor_bias"][..., None]
    leading = list(z.split(list(architecture.ranks), dim=1))
    columns = leading.pop()
    groups = z.shape[0]
    # One matrix product takes about half of the modes, so nothing is of size batch × core.
    while (
        leading
        and leading[-1].shape[1] * columns.shape[1] ** 2 <= weights["core"].numel() // groups
    ):
        columns = (leading.pop()[:, :, None] * columns[:, None]).flatten(1, 2)
    partial = weights["core"].reshape(groups, -1, columns.shape[1]) @ columns
    for mode in reversed(leading):
        rank = mode.shape[1]
        partial = (partial.unflatten(1, (partial.shape[1] // rank, rank)) * mode[:, None]).sum(2)
    y = partial.flatten(0, 1)
    return weights["output"] @ y if architecture.output_rank else y


def _pinet(architecture: Architecture, weights: Weights, x: Tensor) -> Tensor:
    def affine(name: str, value: Tensor, *layer: int) -> Tensor:
        bias = weights[f"{name}_bias"][layer]
        return torch.addmm(bias[:, None], weights[f"{name}_weight"][layer], value)

    state = affine("input", x, 0)
    if architecture.variant == "v1":
        state = affine("mix", state, 0)
    for layer in range(1, architecture.degree):
        u = affine("input", x, layer)
        if architecture.variant == "v1":
            state = affine("mix", u * (state + 1), layer)
        elif architecture.variant == "ccp":
            state = u * state + state
        else:
            product = u * affine("mix", state, layer - 1)
            state = product + state if architecture.variant == "ncp_skip" else product
    return affine("output", state)


def _polynomial(architecture: Architecture, weights: Weights, x: Tensor) -> Tensor:
    variables = architecture.in_features
    levels = [torch.ones_like(x[:1]), x][: architecture.degree + 1]
    for below in range(1, architecture.degree):
        runs = [homogeneous_count(variables - i, below) for i in range(variables)]
        levels.append(torch.cat([x[i] * levels[-1][-run:] for i, run in enumerate(runs)]))
    return weights["coefficients"] @ torch.cat(levels)
