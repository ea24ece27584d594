"""Error control for the derivative of an adaptive solve: see csrc/kernels/ode/perturbation.h.

Here the perturbation follows w' = J w. It is the imaginary part of the field at y + iεw, which is
exact where ε² underflows, and needs no autograd inside whichever transform is running.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tuckerops.ops.methods import Tableau
from tuckerops.ops.reference.fixed import Field, Step, advance

_HASTE, _COARSEST, _HIDDEN, _VARIED_PUSH = 1.15, 1e-3, 1e4, 0.01


class Perturbation:
    """A vector w [B, S] of unit length, which the steps must resolve as well as y."""

    def __init__(
        self,
        constant_field: Callable[[torch.dtype], Field],
        y0: Tensor,
        allowed: Callable[[Tensor], Tensor],
    ) -> None:
        self.real, self.epsilon = (torch.float32, 1e-24) if y0.is_mps else (torch.float64, 1e-170)
        self.field = constant_field(torch.complex64 if y0.is_mps else torch.complex128)
        finest = 1e-15 if y0.dtype == torch.float64 else 1e-7
        self.allowed, self.states = allowed, y0.shape[1]
        size = y0.abs().amax(dim=1, keepdim=True).clamp_min(1)
        self.tolerance = (allowed(size) / size).clamp(finest, _COARSEST)
        bits = [(i + 1) * (i + 3) * 2654435761 % 2**32 for i in range(self.states)]
        direction = [(-1) ** (each >> 15) * (65536 + (each >> 16)) / 131072 for each in bits]
        self.direction = torch.tensor(direction, dtype=y0.dtype, device=y0.device)
        self.w, self.recent_sizes = torch.zeros_like(y0), torch.ones_like(y0)
        self.last_inputs: Tensor | float = 0.0

    def advance(
        self, tableau: Tableau, y: Tensor, slope: Tensor, step: Step, first: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The step's end and its slopes, each as [B, 2 S] with y before w."""
        amount = self.tolerance + _VARIED_PUSH * self._variation(y, slope, step)
        amount = torch.where(first, self.states**-0.5, amount)
        push = (
            torch.where(step.h.abs() > 1e-30, amount / step.h, 0)
            * self.direction
            * self.recent_sizes
        )

        def field(x: Tensor) -> Tensor:
            point, w, inputs = x.to(self.real).tensor_split([self.states, 2 * self.states], dim=1)
            point = torch.cat([torch.complex(point, self.epsilon * w), inputs], dim=1)
            slopes = self.field(point)
            return torch.cat([slopes.real, _HASTE / self.epsilon * slopes.imag + push], dim=1).to(
                x.dtype
            )

        return advance(field, tableau, torch.cat([y, self.w], dim=1), step, extra=1)

    def relative(self, estimate: Tensor, end: Tensor) -> Tensor:
        """An estimate of w's error, beside all of w or, in a far smaller component, beside that."""
        w = end[:, self.states :]
        whole = w.square().sum(dim=1, keepdim=True).clamp_min(1).sqrt()
        own = 3 * self.states**0.5 * torch.maximum(self.recent_sizes, w.abs())
        return (estimate[:, self.states :] + 0 * whole) / torch.minimum(whole, own)

    def squared_error(self, squared_estimate: Tensor, of_y: Tensor) -> Tensor:
        of_w = squared_estimate / (2 * self.tolerance).square()
        return torch.maximum(of_y, torch.where(_HIDDEN * of_y < of_w, of_w, 0.04 * of_w))

    def accept(self, accepted: Tensor, step: Step, end: Tensor) -> None:
        w = end[:, self.states :]
        length = (w.square().sum(dim=1, keepdim=True) + 1e-30).sqrt()
        self.w = torch.where(accepted, -w / length, self.w)
        sizes = (self.recent_sizes / length.clamp_min(1)).clamp_min(1e-20)
        self.recent_sizes = torch.where(accepted, sizes.maximum(self.w.abs()), self.recent_sizes)
        if step.inputs is not None:
            self.last_inputs = torch.where(accepted, step.inputs_at(1), self.last_inputs)

    def _variation(self, y: Tensor, slope: Tensor, step: Step) -> Tensor:
        change = step.h * slope * self.tolerance / self.allowed(y.abs())
        variation = change.square().clamp_max(1).nan_to_num(1).mean(dim=1, keepdim=True)
        if step.inputs is None:
            return variation
        first, middle, last = (step.inputs_at(fraction) for fraction in (0, 0.5, 1))
        change = (first - self.last_inputs).abs() + (middle - first).abs() + (last - middle).abs()
        shares = torch.where(change > 0, change / (first.abs() + change), 0)
        return variation + shares.sum(dim=1, keepdim=True)
