"""Trajectories of any lengths, laid end to end, and the windows that are cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tuckerops.ode.inputs import Interpolation, check_interpolation, interpolate_inputs
from tuckerops.ops.losses import Windows
from tuckerops.training.checks import checked_array, with_columns
from tuckerops.training.session import Session
from tuckerops.training.units import Scale


@dataclass(frozen=True)
class Trajectories:
    """N samples in all, in float64.

    Attributes:
        t: [N], counted from each trajectory's start.
        x: [N, S + U], the states and then the inputs.
        segments: [N, U, 4], the inputs' cubics from each sample to the next.
        joined: [N], whether the next sample follows from this one.
    """

    t: Tensor
    x: Tensor
    segments: Tensor
    joined: Tensor

    @property
    def y(self) -> Tensor:
        return self.x[:, : self.x.shape[1] - self.segments.shape[1]]

    @property
    def spans(self) -> Tensor:
        """[N]: the time to the next sample, or zero where none follows."""
        return (self.t.roll(-1) - self.t) * self.joined

    def remaining(self) -> Tensor:
        """[N]: how many samples follow each one in its trajectory."""
        index = torch.arange(len(self.t), device=self.t.device)
        return index.masked_fill(self.joined, len(index)).flip(0).cummin(0).values.flip(0) - index

    def standardised(self, scale: Scale, time_unit: float) -> "Trajectories":
        states = self.y.shape[1]
        segments = self.segments - pad(scale.centre[states:, None], (0, 3))
        segments /= scale.spread[states:, None]
        return replace(self, t=self.t / time_unit, x=scale.standardised(self.x), segments=segments)

    def window_index(self, horizon: int, stride: int) -> Tensor:
        """[horizon + 1, B]: each window's samples. A short window repeats its last."""
        index, remaining = torch.arange(len(self.t), device=self.t.device), self.remaining()
        first = index.masked_fill(self.joined.roll(1), 0).cummax(0).values
        starts = index[self.joined & ((index - first) % stride == 0)]
        return starts + torch.minimum(index[: horizon + 1, None], remaining[starts])

    def windows(self, index: Tensor, scale: Tensor, substeps: int, method: str) -> Windows:
        """`scale` [S] weighs each state's error. Padding weighs nothing, also in the mean."""
        real = (index[1:] > index[:-1]).double()
        weights = (real / real.mean().sqrt())[..., None] * scale
        inputs = self.segments[index[:-1]] if self.segments.shape[1] else None
        return Windows(self.y[index], self.t[index], weights, inputs, method, substeps)


def checked_trajectories(
    session: Session, t: Any, y: Any, u: Any, interpolation: Interpolation
) -> Trajectories:
    states = session.architecture.out_features
    drives = session.architecture.in_features - states
    check_interpolation(interpolation, drives)
    if drives < 0 or (drives > 0) != (u is not None):
        raise ValueError(
            f"model maps {states + drives} features to {states}, and u is "
            f"{'not ' * (u is None)}given: it must map the states, then the columns of u, to the "
            "states' rates"
        )
    if _is_several(y):
        several = zip(_each("t", t, len(y)), y, _each("u", u, len(y)), strict=True)
        parts = [_part(session, f"[{i}]", *each, interpolation) for i, each in enumerate(several)]
    else:
        parts = [_part(session, "", t, y, u, interpolation)]
    fields = [torch.cat(pieces) for pieces in zip(*parts, strict=True)]
    trajectories = Trajectories(*session.ranks.pooled(fields))
    if not trajectories.joined.any():
        raise ValueError("t and y must hold a trajectory of at least two samples")
    return trajectories


def _is_several(y: Any) -> bool:
    """Whether this is a list of trajectories, and not one trajectory as a list of rows."""
    if not isinstance(y, list | tuple) or not y:
        return False
    first = y[0]
    if isinstance(first, list | tuple):
        return bool(first) and isinstance(first[0], Sequence | np.ndarray)
    return getattr(first, "ndim", 0) > 0


def _each(name: str, value: Any, count: int) -> Sequence[Any]:
    listed = isinstance(value, list | tuple) and len(value) > 0 and hasattr(value[0], "__len__")
    if listed and getattr(value[0], "ndim", 1) > 0:
        if len(value) != count:
            raise ValueError(f"{name} holds {len(value)} trajectories but y holds {count}")
        return value
    return [value] * count


def _part(
    session: Session, label: str, t: Any, y: Any, u: Any, interpolation: Interpolation
) -> list[Tensor]:
    """The fields of `Trajectories` for y [T, S], or for a batch [T, B, S] on one time grid."""
    states = session.architecture.out_features
    drives = session.architecture.in_features - states
    t = checked_array(f"t{label}", t, session.like, strict=False)
    if t.ndim != 1:
        raise ValueError(f"t{label} must have shape [T], got {list(t.shape)}")
    if not (rises := t[1:] > t[:-1]).all():
        at = int((~rises).nonzero()[0]) + 1
        raise ValueError(f"t{label} must increase, but entry {at} is {t[at]:g} after {t[at - 1]:g}")
    t = t - t[0]

    def series(name: str, value: Any, columns: int, batch: torch.Size | None) -> Tensor:
        values = checked_array(name + label, value, session.like).double()
        batch = values.shape[1:2] if batch is None else batch
        leading = t.shape + batch if values.ndim == 3 else t.shape
        values = with_columns(name + label, values, columns, torch.Size(leading))
        return values.transpose(0, 1) if values.ndim == 3 else values[None]

    x = series("y", y, states, None)
    segments = x.new_zeros(*x.shape[:2], drives, 4)
    if drives:
        inputs = series("u", u, drives, x.shape[:1]).expand(len(x), -1, -1)
        x = torch.cat([x, inputs], dim=2)
        segments[:, :-1] = interpolate_inputs(t, inputs.transpose(0, 1), interpolation).transpose(
            0, 1
        )
    return [t.repeat(len(x)), x.flatten(0, 1), segments.flatten(0, 1), (t < t[-1]).repeat(len(x))]
