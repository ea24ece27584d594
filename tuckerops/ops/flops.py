"""What `torch.utils.flop_counter.FlopCounterMode` counts for each op.

As for PyTorch's own ops, that is two for each multiply-add of a matrix product, and nothing for
biases. It describes the model and not the plan: a weight is used once for each sample, and nothing
is recomputed. A formula gives multiply-adds. It names those of the op's arguments that it needs,
and gets shapes in place of tensors.
"""

import inspect
import math
from collections.abc import Callable, Sequence

import torch
from torch import Size
from torch.utils.flop_counter import register_flop_formula

from tuckerops.ops import wide_cuda  # noqa: F401, as it defines some of the ops
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.methods import TABLEAUS
from tuckerops.ops.training_data import Quadratic

Shapes = Sequence[Size]
Code = Sequence[int]
Formula = Callable[..., int]
_EVERY = -1  # as `wanted`


def counts(*names: str) -> Callable[[Formula], Formula]:
    """Registers a formula for the ops of these names."""

    def register(formula: Formula) -> Formula:
        for name in names:
            op = getattr(torch.ops.tuckerops, name)
            order = [argument.name for argument in op.default._schema.arguments]
            places = [order.index(each) for each in inspect.signature(formula).parameters]
            register_flop_formula(op)(
                lambda *given, places=places, **_: 2 * formula(*[given[i] for i in places])
            )
        return formula

    return register


def _rows(shape: Size) -> int:
    return math.prod(shape[:-1])


def _matrices(code: Code) -> dict[str, int]:
    """The multiply-adds of each of a model's weights, for one sample."""
    shapes = Architecture.from_code(code).weight_shapes
    return {name: 0 if "bias" in name else math.prod(shape) for name, shape in shapes.items()}


def _forward(code: Code) -> int:
    return sum(_matrices(code).values())


def _backward(code: Code, weights: int, to_input: int) -> int:
    """A matrix takes one product for its own gradient, and one to pass the gradient on."""
    (on_the_input, _), _ = Architecture.from_code(code).end_maps()
    return sum(
        size * ((weights >> i & 1) + bool(to_input or name != on_the_input))
        for i, (name, size) in enumerate(_matrices(code).items())
    )


@counts("evaluate", "evaluate_keeping")
def _evaluate(tensors: Shapes, architecture: Code) -> int:
    return _rows(tensors[0]) * _forward(architecture)


@counts("evaluate_backward", "evaluate_keeping_backward")
def _evaluate_backward(tensors: Shapes, wanted: int, architecture: Code) -> int:
    return _rows(tensors[0]) * _backward(architecture, wanted >> 1, wanted & 1)


@counts("evaluate_mse")
def _evaluate_mse(tensors: Shapes, wanted: int, architecture: Code) -> int:
    return _evaluate(tensors, architecture) + _evaluate_backward(tensors, wanted, architecture)


def _slopes(t: Size, method: int, substeps: int) -> int:
    """How many times a solve evaluates the model for one trajectory."""
    return (t[0] - 1) * substeps * TABLEAUS[method].stages


@counts("runge_kutta")
def _solve(tensors: Shapes, architecture: Code, method: int, substeps: int) -> int:
    return tensors[0][0] * _slopes(tensors[1], method, substeps) * _forward(architecture)


@counts("runge_kutta_backward")
def _solve_backward(
    tensors: Shapes, wanted: int, architecture: Code, method: int, substeps: int
) -> int:
    model = Architecture.from_code(architecture)
    weights = wanted >> 2 + (model.in_features > model.out_features)
    return (
        tensors[0][0] * _slopes(tensors[1], method, substeps) * _backward(architecture, weights, 1)
    )


@counts("adaptive_solve")
def _adaptive(tensors: Shapes, architecture: Code, method: int) -> int:
    """Its steps depend on the data, so it counts as one step between each pair of times."""
    return _solve(tensors, architecture, method, 1)


@counts("adaptive_solve_backward")
def _adaptive_backward(tensors: Shapes, wanted: int, architecture: Code, method: int) -> int:
    return _solve_backward(tensors, wanted, architecture, method, 1)


@counts("sensitivities")
def _sensitivities(
    start: Size, t: Size, coefficients: Size, derivatives: Size, method: int, substeps: int
) -> int:
    """The field, its Jacobian, and the Jacobian times each tangent."""
    states = coefficients[0]
    slope = coefficients.numel() + derivatives.numel() + (start[1] - states) * states
    return start[0] * _slopes(t, method, substeps) * slope


@counts("coefficients")
def _expansion(architecture: Code) -> int:
    """An upper bound: the model on polynomials, with one sample for each monomial."""
    return Architecture.from_code(architecture).monomials * _forward(architecture)


@counts("coefficients_pullback")
def _expansion_backward(cotangents: Size, architecture: Code) -> int:
    return 2 * cotangents[0] * _expansion(architecture)


def _loss(kind: int, data: Shapes, samples: int, code: Code, method: int, substeps: int) -> int:
    if kind == Quadratic.kind:
        return 3 * _expansion(code) + data[0].numel() * data[0][1]
    passes = _forward(code) + _backward(code, _EVERY, substeps)
    return passes * samples * (_slopes(data[3], method, substeps) if substeps else 1)


@counts("loss_and_gradient")
def _loss_and_gradient(
    kind: int, data: Shapes, architecture: Code, method: int, substeps: int
) -> int:
    return _loss(kind, data, data[0][0], architecture, method, substeps)


@counts("adam_steps")
def _adam_steps(
    rates: Size,
    kind: int,
    data: Shapes,
    architecture: Code,
    method: int,
    substeps: int,
    batch_size: int,
    first_batch: int,
) -> int:
    starts = range(0, data[0][0], batch_size)
    firsts = [starts[(first_batch + step) % len(starts)] for step in range(rates.numel())]
    sizes = [min(batch_size, data[0][0] - first) for first in firsts]
    return sum(
        sizes.count(size) * _loss(kind, data, size, architecture, method, substeps)
        for size in set(sizes)
    )


def _single_product(name: str, weight: int, samples: Callable[[Shapes], int]) -> None:
    """An op whose one matrix is tensor number `weight`."""

    @counts(name)
    def forward(tensors: Shapes) -> int:
        return tensors[weight].numel() * samples(tensors)

    @counts(f"{name}_backward")
    def backward(tensors: Shapes, wanted: int) -> int:
        return forward(tensors) * ((wanted >> weight & 1) + bool(wanted & ~(1 << weight)))


_single_product("multilinear", 0, lambda tensors: _rows(tensors[1]))
_single_product("stacked_multilinear", 0, lambda tensors: tensors[1][-1])
_single_product("dense_polynomial", 1, lambda tensors: tensors[0][0])


@counts("multilinear_layer")
def _layer(tensors: Shapes, modes: int) -> int:
    return _rows(tensors[0]) * sum(each.numel() for each in tensors[modes:] if len(each) > 1)


@counts("multilinear_layer_backward")
def _layer_backward(tensors: Shapes, wanted: int, modes: int, slots: int) -> int:
    """The slots are the core, the output's factor, each input's factor and the bias."""
    present = [slot for slot in range(modes + 2) if slots >> slot & 1]
    bits = {slot: wanted >> modes + i & 1 for i, slot in enumerate(present)}
    inputs = {k + 2: wanted >> k & 1 for k in range(modes)}
    before_core = any(inputs.values()) or any(bit for slot, bit in bits.items() if slot >= 2)
    passes_on = {0: before_core, 1: before_core or bits.get(0, 0), **inputs}
    pairs = zip(present, tensors[modes:], strict=False)
    return _rows(tensors[0]) * sum(w.numel() * (bits[slot] + passes_on[slot]) for slot, w in pairs)


@counts("multilinear_layer_mse")
def _layer_mse(tensors: Shapes, wanted: int, modes: int, slots: int) -> int:
    return _layer(tensors, modes) + _layer_backward(tensors, wanted, modes, slots)


# Elementwise work is not counted, as in PyTorch.
counts("hadamard", "hadamard_backward")(lambda: 0)

# CSID's products have no matrix: each entry that they gather counts as a multiply-add.
counts("csid_products")(lambda tensors: tensors[1].numel() * tensors[0][1])
counts("csid_products_backward")(lambda tensors: 2 * tensors[1].numel() * tensors[0][1])
counts("csid_refresh")(lambda table, position: position.numel() * table[1])


@counts("csid_sweep")
def _sweep(table: Size, product: Size, design: Shapes) -> int:
    """Each mode sums a Gram matrix over the samples, and factorises one for each of its rows."""
    (rows, rank), modes = table, design[0][0]
    return modes * product[0] * rank**2 + rows * rank**3


counts("kalman_gains")(lambda transitions: 4 * transitions.numel() * transitions[1])
counts("kalman_innovations", "kalman_multipliers")(
    lambda transitions, given: 2 * transitions.numel() * given[2]
)
