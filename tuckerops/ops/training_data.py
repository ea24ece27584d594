"""The kinds of data that a loss is taken over.

The loss is the mean of `(scale * error)²`, where `scale` broadcasts to the targets; a scale of zero
leaves a target out. `kind` is each one's number in csrc/bindings/training_ops.cpp.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor

from tuckerops.ops import plans
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.expansion import coefficients
from tuckerops.ops.methods import method_index
from tuckerops.ops.models import evaluate
from tuckerops.ops.solvers import checked_problem, checked_substeps, runge_kutta
from tuckerops.ops.wiring import Tensors

# What the native ops take: the tensors, a method's index and the substeps.
Arguments = tuple[list[Tensor], int, int]


class _Targets:
    scale: Tensor
    y: Tensor

    @property
    def size(self) -> int:
        return self.y.shape[-2]

    @property
    def targets(self) -> Tensor:
        return self.y

    def loss_and_slope(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        error = self.scale * (predictions - self.targets)
        return error.square().mean(), (self.scale * error).mul_(2 / error.numel())

    def _part(self, tensor: Tensor, axis: int, index: slice | Tensor) -> Tensor:
        """`axis` counts from the end. A tensor that all samples share is returned whole."""
        shared = tensor.ndim < -axis or tensor.shape[axis] != self.size
        return tensor if shared else tensor[..., index, *[slice(None)] * (-axis - 1)]


@dataclass(frozen=True)
class Samples(_Targets):
    """Inputs x [B, d] and their targets y [B, o]."""

    kind: ClassVar = 0
    x: Tensor
    y: Tensor
    scale: Tensor

    def taken(self, index: slice | Tensor) -> "Samples":
        return Samples(self.x[index], self.y[index], self._part(self.scale, -2, index))

    def predictions(self, architecture: Architecture, weights: Tensors) -> Tensor:
        return evaluate(architecture, weights, self.x)

    def is_fused(self, architecture: Architecture) -> bool:
        return plans.serves(architecture, self.y, "sample_loss")

    def arguments(self, architecture: Architecture) -> Arguments:
        return [self.x, self.y, self.scale], 0, 0


@dataclass(frozen=True)
class Windows(_Targets):
    """Pieces of trajectories y [H + 1, B, S] at times t [H + 1, B], each solved from its start.

    The targets are `y[1:]`. The other fields are as `runge_kutta` takes them.
    """

    kind: ClassVar = 1
    y: Tensor
    t: Tensor
    scale: Tensor
    inputs: Tensor | None = None
    method: str = "classical_rk4"
    substeps: int = 1

    @property
    def targets(self) -> Tensor:
        return self.y[1:]

    def taken(self, index: slice | Tensor) -> Self:
        t = self.t if self.t.ndim == 1 else self._part(self.t, -1, index)
        inputs = None if self.inputs is None else self._part(self.inputs, -3, index)
        scale = self._part(self.scale, -2, index)
        return replace(self, y=self.y[:, index], t=t, scale=scale, inputs=inputs)

    def predictions(self, architecture: Architecture, weights: Tensors) -> Tensor:
        problem = (architecture, weights, self.y[0], self.t)
        return runge_kutta(
            *problem, inputs=self.inputs, method=self.method, substeps=self.substeps
        )[1:]

    def is_fused(self, architecture: Architecture) -> bool:
        return plans.serves(architecture, self.y, "window_loss", method_index(self.method))

    def arguments(self, architecture: Architecture) -> Arguments:
        y0, *rest = checked_problem(architecture, self.y[0], self.t, self.inputs)
        tensors = [y0, self.targets, self.scale, *rest]
        return tensors, method_index(self.method), checked_substeps(self.substeps)


@dataclass(frozen=True)
class Quadratic:
    """The loss on some samples, as the quadratic that it is in the model's coefficients c [o, M].

    With δ = c - anchor it is `value + Σ δ * (slope + δ @ curvature)`, so its cost does not depend
    on the number of samples. It has no minibatches.
    """

    kind: ClassVar = 2
    size: ClassVar = 1
    anchor: Tensor
    slope: Tensor
    curvature: Tensor
    value: Tensor

    def taken(self, index: slice | Tensor) -> Self:
        return self

    def predictions(self, architecture: Architecture, weights: Tensors) -> Tensor:
        return coefficients(architecture, weights).to(self.anchor.dtype)

    def loss_and_slope(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        delta = predictions - self.anchor
        bend = delta @ self.curvature
        return (self.value + (delta * (self.slope + bend)).sum()).abs(), self.slope + 2 * bend

    def is_fused(self, architecture: Architecture) -> bool:
        return plans.runs_natively(self.anchor)

    def arguments(self, architecture: Architecture) -> Arguments:
        return [self.anchor, self.slope, self.curvature, self.value], 0, 0


Data = Samples | Windows | Quadratic
