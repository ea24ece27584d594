"""A dense polynomial by cuBLAS. The monomials are formed for a run of samples, and not kept."""

import functools

import numpy as np
import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import monomial_count, monomial_exponents, raised_monomials
from tuckerops.ops.precision import without_autocast
from tuckerops.ops.reference import models as reference
from tuckerops.ops.wide_cuda.contraction import multilinear
from tuckerops.ops.wide_cuda.cublas import runs
from tuckerops.ops.wide_cuda.library import define
from tuckerops.ops.wiring import Tensors


@without_autocast
def _forward(tensors: Tensors, degree: int) -> Tensor:
    x, coefficients = tensors
    y = _fake(tensors, degree)
    for run in runs(len(x), coefficients.shape[1], coefficients):
        torch.mm(_monomials(x[run], degree).T, coefficients.T, out=y[run])
    return y


@without_autocast
def _backward(tensors: Tensors, gradient: Tensor, wanted: int, degree: int) -> list[Tensor]:
    x, coefficients = tensors
    found = [x.new_zeros(each.shape) for i, each in enumerate(tensors) if wanted >> i & 1]
    if wanted & 1:
        # The Jacobian is a polynomial of one degree less: [inputs, outputs, its monomials].
        _, _, raised, exponents = _tables(x.shape[1], degree, x.device)
        jacobian = (coefficients[:, raised] * exponents).transpose(0, 1)
    for run in runs(len(x), coefficients.shape[1], coefficients):
        monomials = _monomials(x[run], degree)
        if wanted & 1:
            found[0][run] = multilinear([jacobian, gradient[run], monomials[: raised.shape[1]].T])
        if wanted & 2:
            found[-1].addmm_(gradient[run].T, monomials.T)
    return found


def _monomials(x: Tensor, degree: int) -> Tensor:
    """[monomials, samples], one degree at a time."""
    parents, variables, _, _ = _tables(x.shape[1], degree, x.device)
    monomials, columns = x.new_empty((len(parents), len(x))), x.T.contiguous()
    monomials[0].fill_(1)
    for below in range(degree):
        level = slice(monomial_count(len(columns), below), monomial_count(len(columns), below + 1))
        torch.mul(monomials[parents[level]], columns[variables[level]], out=monomials[level])
    return monomials


# Never evicted, since a CUDA graph may hold their addresses.
@functools.cache
def _tables(inputs: int, degree: int, device: torch.device) -> tuple[Tensor, ...]:
    """Each monomial as parent times a variable; and each x_i · parent's index and x_i's power."""
    raised = raised_monomials(inputs, degree - 1)
    variables, parents = np.zeros((2, monomial_count(inputs, degree)), dtype=np.int64)
    variables[raised], parents[raised] = np.indices(raised.shape)
    tables = (parents, variables, raised, monomial_exponents(inputs, degree - 1).T + 1)
    return tuple(torch.tensor(table, device=device) for table in tables)


@without_autocast
def _reference(tensors: Tensors, degree: int) -> Tensor:
    x, coefficients = tensors
    architecture = Architecture.polynomial(x.shape[1], len(coefficients), degree)
    return reference.evaluate(architecture, [coefficients], x)


def _fake(tensors: Tensors, degree: int) -> Tensor:
    return tensors[0].new_empty((tensors[0].shape[0], tensors[1].shape[0]))


dense_polynomial = define(
    "dense_polynomial", _forward, _backward, _reference, _fake, options=", int degree"
)
