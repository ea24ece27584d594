"""A model's weights as a field for the shooting engine."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuckerops import ops
from tuckerops.estimation.field import PolynomialField, Runs
from tuckerops.ops.architecture import Architecture

# Coefficients in standard units are about this large. As a prior it weighs as much as one sample,
# and settles only what the data leave open, such as the field far from a limit cycle.
_COEFFICIENT_SIZE = 3.0
_FIRST_DAMPING = 1e-6


@dataclass(frozen=True)
class Network(PolynomialField):
    """Its unknowns are the flat weights, each over its `step_scale`; 0 there freezes a weight."""

    architecture: Architecture
    weights: Tensor
    step_scale: Tensor
    method: str = PolynomialField.method
    time_unit: float = 1.0

    @property
    def device(self) -> torch.device:
        return self.weights.device

    @property
    def damping(self) -> float:
        return 0.0 if self.architecture.kind == "polynomial" else _FIRST_DAMPING

    @cached_property
    def unknowns(self) -> np.ndarray:
        return (self.weights / self.step_scale).nan_to_num(0, 0, 0).numpy(force=True)

    def moved(self, step: np.ndarray) -> "Network":
        change = torch.from_numpy(step).to(self.device) * self.step_scale
        return replace(self, weights=self.weights + change)

    @property
    def degree(self) -> int:
        return self.architecture.degree

    @cached_property
    def coefficients(self) -> np.ndarray:
        weights = self.architecture.unflatten(self.weights)
        return ops.coefficients(self.architecture, weights).numpy(force=True)

    @cached_property
    def varying_terms(self) -> np.ndarray:
        return np.arange(self.coefficients.size).reshape(-1, len(self.coefficients)).T.ravel()

    @cached_property
    def _jacobian(self) -> Tensor:
        weights = self.architecture.unflatten(self.weights)
        return ops.coefficient_jacobian(self.architecture, weights) * self.step_scale

    def chained(self, by_term: Tensor) -> Tensor:
        return by_term @ self._jacobian if self.damping else by_term * self.step_scale

    @property
    def prior(self) -> np.ndarray:
        values = self.coefficients.ravel() / _COEFFICIENT_SIZE
        if self.damping:
            rows = np.column_stack([self._jacobian.numpy(force=True) / _COEFFICIENT_SIZE, values])
            return rows.T @ rows
        slopes = self.step_scale.numpy(force=True) / _COEFFICIENT_SIZE
        gram = np.diag(np.r_[slopes**2, values @ values])
        gram[-1, :-1] = gram[:-1, -1] = slopes * values
        return gram

    def solve(self, runs: Runs, substeps: int) -> Tensor:
        weights = self.architecture.unflatten(self.weights)
        options: dict[str, Any] = {
            "inputs": runs.inputs,
            "method": self.method,
            "substeps": substeps,
        }
        return ops.runge_kutta(self.architecture, weights, runs.starts, runs.times, **options)
