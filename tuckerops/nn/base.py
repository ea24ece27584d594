"""What the polynomial models share."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from tuckerops import ops
from tuckerops.nn.hooks import refresh_weights
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import monomial_exponents
from tuckerops.symbolic import Polynomial

Device = torch.device | str | int | None


class PolynomialModule(nn.Module):
    """A polynomial map x [..., in_features] -> [..., out_features].

    Its parameters are those that `architecture.weight_shapes` names.
    """

    def __init__(
        self, architecture: Architecture, device: Device, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise TypeError(f"dtype must be a real floating-point torch.dtype, got {dtype!r}")
        self.architecture = architecture
        self.in_features = architecture.in_features
        self.out_features = architecture.out_features
        self.degree = architecture.degree
        for name, shape in architecture.weight_shapes.items():
            weight = torch.empty(shape, device=device, dtype=dtype)
            self.register_parameter(name, nn.Parameter(weight))
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return ops.evaluate(self.architecture, self._held_weights(), x)

    def weights(self) -> list[Tensor]:
        """The weights that a call would use, in the order of `architecture.weight_shapes`."""
        refresh_weights(self)
        return self._held_weights()

    def _held_weights(self) -> list[Tensor]:
        # getattr costs a microsecond a weight; only parametrized or pruned weights need it.
        own: dict[str, Any] = self._parameters
        names = self.architecture.weight_shapes
        return [own[name] if name in own else getattr(self, name) for name in names]

    def weight_names(self) -> list[str]:
        return list(self.architecture.weight_shapes)

    def __getstate__(self) -> dict[str, Any]:
        # A weight that a hook derives is part of a graph, which cannot be copied.
        state = super().__getstate__()
        derived = state.keys() & self.architecture.weight_shapes
        return state | {name: state[name].detach() for name in derived}

    def reset_parameters(self) -> None:
        """Draws weights that give outputs of mean square 1 on standard normal inputs."""
        if not self.weights()[0].is_meta:
            self._assign(self.architecture.initial_weights())

    def polynomial(self) -> Polynomial:
        """The model multiplied out: one float64 coefficient for each output and monomial."""
        self.architecture.check_expandable()
        with torch.no_grad():
            coefficients = ops.coefficients(self.architecture, self.weights())
        return Polynomial(monomial_exponents(self.in_features, self.degree), coefficients)

    def config(self) -> dict[str, Any]:
        """Constructor arguments, in plain JSON types, for a model of the same shape."""
        return {name: getattr(self, name) for name in ("in_features", "out_features", "degree")}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.config().items())

    @torch.no_grad()
    def _assign(self, values: list[Tensor]) -> Self:
        for weight, value in zip(self.weights(), values, strict=True):
            weight.copy_(value)
        return self

    @classmethod
    def _holding(
        cls, values: list[Tensor], device: Device, dtype: torch.dtype, **config: Any
    ) -> Self:
        """A model with these weights, made without drawing from the global generator."""
        device = torch.get_default_device() if device is None else device
        return cls(**config, device="meta", dtype=dtype).to_empty(device=device)._assign(values)


def polynomial_sizes(polynomial: Polynomial, least_degree: int) -> dict[str, int]:
    if not isinstance(polynomial, Polynomial):
        raise TypeError(f"polynomial must be a Polynomial, got {type(polynomial).__name__}")
    if not torch.from_numpy(polynomial.coefficients).isfinite().all():
        raise ValueError("polynomial has coefficients that are NaN or infinite")
    return {
        "in_features": polynomial.in_features,
        "out_features": polynomial.out_features,
        "degree": max(least_degree, polynomial.degree),
    }
