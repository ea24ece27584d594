"""The peers' models, written once for PyTorch, JAX and NumPy arrays.

A formulation takes the weights that `rearranged` gives and returns a function from x [d, B] to
y [o, B]. With the batch last, every elementwise operation runs along contiguous memory.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg
import torch

from benchmarks.speed.cases import PINETS, TUCKERS, Case
from tuckerops.ops.monomials import homogeneous_count

Array = Any
Field = Callable[[Array], Array]
Formulation = Callable[[Sequence[Array]], Field]
STEP = 0.01
MOST_MONOMIALS = 2000
MOST_FUSED_FLOPS = 600


@dataclass(frozen=True)
class Library:
    """The few operations that array libraries spell differently."""

    concatenate: Callable[[list[Array]], Array]
    ones_like: Callable[[Array], Array]
    constant: Callable[[torch.Tensor], Array]
    affine: Callable[[Array, Array, Array], Array] = lambda bias, matrix, x: matrix @ x + bias
    product: Callable[[Array, Array], Array] = lambda matrix, x: matrix @ x
    mean_squared_error: Callable[[Array, Array], Array] = lambda a, b: ((a - b) ** 2).mean()

    def without_matrix_products(self) -> "Library":
        """A compiler can fuse elementwise work with its neighbours, but not a BLAS call."""

        def product(matrix: Array, x: Array) -> Array:
            return (matrix[..., None] * x[..., None, :, :]).sum(-2)

        return replace(self, product=product, affine=lambda b, matrix, x: product(matrix, x) + b)


TORCH = Library(
    torch.cat,
    torch.ones_like,
    torch.clone,
    affine=torch.addmm,
    mean_squared_error=torch.nn.functional.mse_loss,
)
NUMPY = Library(np.concatenate, np.ones_like, torch.Tensor.numpy)


def rearranged(case: Case, weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A model's weights, or their gradients, as one matrix and one bias column for each map."""
    if case.kind in TUCKERS:
        first, factors, biases = [weights[0]], weights[1], weights[2]
        maps = list(zip(factors.split(case.ranks, 1), biases.split(case.ranks, 1), strict=True))
    elif case.kind in PINETS:
        first, maps = [], [*zip(weights[0], weights[1], strict=True), (weights[2], weights[3])]
        maps += zip(*weights[4:], strict=True)
    else:
        first, maps = [weights[0]], []
    parts = [part for matrix, bias in maps for part in (matrix.flatten(0, -2), bias.reshape(-1, 1))]
    return [part.detach().clone(memory_format=torch.contiguous_format) for part in first + parts]


def rearranged_result(case: Case, result: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A value, followed by any gradients in the peers' layout."""
    return [result[0], *(rearranged(case, result[1:]) if result[1:] else ())]


def tucker(case: Case, library: Library, folded: int, weights: Sequence[Array]) -> Field:
    """One matrix product takes the Khatri-Rao product of `folded` modes; the rest go one by one."""
    groups, ranks = 1 if case.kind == "shared" else case.outputs, case.ranks
    core = weights[0].reshape(groups, -1, math.prod(ranks[-folded:]))

    def field(x: Array) -> Array:
        batch = x.shape[1]
        modes = [
            library.affine(bias, matrix, x).reshape(groups, -1, batch)
            for matrix, bias in zip(weights[1::2], weights[2::2], strict=True)
        ]
        right = modes[-1]
        for mode in modes[-folded:-1][::-1]:
            right = (mode[:, :, None] * right[:, None]).reshape(groups, -1, batch)
        y = library.product(core, right)
        for mode in modes[:-folded][::-1]:
            y = (y.reshape(groups, -1, mode.shape[1], batch) * mode[:, None]).sum(2)
        return y.reshape(case.outputs, batch)

    return field


def algorithm_1(case: Case, weights: Sequence[Array]) -> Field:
    """The paper's listing, in PyTorch: the batch first, and a batched product for each mode."""

    def field(x: Array) -> Array:
        y = weights[0].clone()[None]
        for matrix, bias, rank in zip(
            weights[-2::-2], weights[:0:-2], case.ranks[::-1], strict=True
        ):
            y = y.reshape(len(y), case.outputs, -1, rank).permute(0, 1, 3, 2)
            mode = torch.nn.functional.linear(x.T, matrix, bias[:, 0])
            y = mode.reshape(len(mode), -1, 1, rank) @ y
        return y.reshape(len(y), case.outputs).T

    return field


def pinet(case: Case, library: Library, batch_first: bool, weights: Sequence[Array]) -> Field:
    def apply(index: int, x: Array) -> Array:
        matrix, bias = weights[2 * index], weights[2 * index + 1]
        return (
            library.affine(bias.T, x, matrix.T) if batch_first else library.affine(bias, matrix, x)
        )

    def field(x: Array) -> Array:
        x, output = x.T if batch_first else x, case.degree
        state = apply(output + 1, apply(0, x)) if case.kind == "pinet" else apply(0, x)
        for layer in range(1, case.degree):
            u = apply(layer, x)
            if case.kind == "pinet":
                state = apply(output + 1 + layer, u * (state + 1))
            else:
                gated = u * (state if case.kind == "ccp" else apply(output + layer, state))
                state = gated if case.kind == "ncp" else gated + state
        return apply(output, state).T if batch_first else apply(output, state)

    return field


def monomials(library: Library, x: Array, degree: int) -> Array:
    """[M, B], in the order of PolyNet's coefficients."""
    inputs, levels = x.shape[0], [library.ones_like(x[:1]), x]
    for below in range(1, degree):
        runs = [x[i] * levels[-1][-homogeneous_count(inputs - i, below) :] for i in range(inputs)]
        levels.append(library.concatenate(runs))
    return library.concatenate(levels[: degree + 1])


def dense(case: Case, library: Library, weights: Sequence[Array]) -> Field:
    return lambda x: library.product(weights[0], monomials(library, x, case.degree))


def formulations(case: Case, library: Library) -> dict[str, Formulation]:
    """Each way of writing the model that can be the fastest; the usual winner comes first."""
    if case.kind in TUCKERS:
        folds = ((case.degree + 1) // 2, 1)
        return {f"{n}-mode product": functools.partial(tucker, case, library, n) for n in folds}
    if case.kind in PINETS:
        layouts = {"batch last": False, "batch first": True}
        return {name: functools.partial(pinet, case, library, at) for name, at in layouts.items()}
    return {"monomials": functools.partial(dense, case, library)}


def usual(case: Case, library: Library) -> Formulation:
    return next(iter(formulations(case, library).values()))


def for_compiler(case: Case, library: Library, every_form: bool) -> dict[str, Formulation]:
    """The usual formulation or every one, and for a small model one that fuses into one loop."""
    found = dict(list(formulations(case, library).items())[: None if every_form else 1])
    if replace(case, batch=1, step=False).flops("contract", backward=False) <= MOST_FUSED_FLOPS:
        fused = formulations(case, library.without_matrix_products())
        found["broadcast"] = fused.get("1-mode product", next(iter(fused.values())))
    return found


def expansion(case: Case, library: Library, like: torch.Tensor) -> Formulation:
    """The expand plan for a peer: the coefficients from the model's values at M fixed points."""
    model = usual(case, library)
    points, inverse = (
        library.constant(torch.from_numpy(array).to(like).contiguous())
        for array in _interpolation(case.inputs, case.degree, case.monomials)
    )
    return lambda weights: dense(case, library, [model(weights)(points) @ inverse])


@functools.cache
def _interpolation(inputs: int, degree: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Well-spread points [d, M], and the inverse of their matrix of monomials."""
    candidates = 2 * np.cos(np.random.default_rng(0).uniform(0, np.pi, (inputs, 3 * count)))
    table = monomials(NUMPY, candidates, degree)
    chosen = scipy.linalg.qr(table, mode="r", pivoting=True)[1][:count]
    return candidates[:, chosen], np.linalg.inv(table[:, chosen])


def predict(case: Case, formulation: Formulation, weights: Sequence[Array], x: Array) -> Array:
    """The model's value, or one classical Runge-Kutta step of it, with the batch last."""
    field = formulation(weights)
    k1 = field(x)
    if not case.step:
        return k1
    k2 = field(x + STEP / 2 * k1)
    k3 = field(x + STEP / 2 * k2)
    return x + STEP / 6 * (k1 + field(x + STEP * k3) + 2 * (k2 + k3))
