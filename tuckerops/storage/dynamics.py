"""What a model needs beside its weights to be run as an ODE on a user's columns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

_PLAIN = ("states", "inputs", "time_unit", "interpolation")
_ARRAYS = ("scale", "start", "t", "u")
# No parameter's name has a slash in it.
PREFIX = "dynamics/"


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`tuckerops train` leaves one in its model's `dynamics` attribute, and `save` keeps it.

    Attributes:
        states, inputs: the names of the model's S + U features, in order.
        time_unit: what dates were counted in; None if the times were plain numbers.
        interpolation: how the inputs run between samples; a list if they differ, and None if
            that is chosen for each trajectory.
        scale: [S] each state's typical size.
        start, t, u: the first trajectory's start [S], times [T] and inputs [T, U].
    """

    states: list[str]
    inputs: list[str]
    time_unit: str | None
    interpolation: str | list[str] | None
    scale: np.ndarray
    start: np.ndarray
    t: np.ndarray
    u: np.ndarray

    def to_state(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        tensors = {PREFIX + name: torch.tensor(getattr(self, name)) for name in _ARRAYS}
        return {name: getattr(self, name) for name in _PLAIN}, tensors

    @classmethod
    def from_state(
        cls, meta: dict[str, Any], tensors: dict[str, torch.Tensor], model: torch.nn.Module
    ) -> Self:
        arrays: dict[str, Any] = {name: tensors[PREFIX + name].numpy() for name in _ARRAYS}
        record = cls(**{name: meta[name] for name in _PLAIN}, **arrays)
        states, inputs, rows = len(record.states), len(record.inputs), max(1, record.t.size)
        shapes = [(states,), (states,), (rows,), (rows, inputs)]
        if (model.in_features, model.out_features) != (states + inputs, states) or shapes != [
            array.shape for array in arrays.values()
        ]:
            raise ValueError("its names and its first trajectory do not match its shape")
        return record
