"""The loss that training minimises, divided between the ranks."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from tuckerops.estimation.ranks import Ranks
from tuckerops.ops import losses
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.losses import Samples, Windows

Data = Samples | Windows


def samples_last(values: Tensor, dtype: torch.dtype) -> Tensor:
    """[..., B, columns] stored column by column, so that the kernels need not transpose it."""
    return values.mT.to(dtype, memory_format=torch.contiguous_format).contiguous().mT


def in_precision(data: Data, dtype: torch.dtype) -> Data:
    y = samples_last(data.y, dtype)
    if isinstance(data, Samples):
        return Samples(samples_last(data.x, dtype), y, data.scale.to(dtype))
    return replace(data, y=y, scale=samples_last(data.scale, dtype))


def predictions(architecture: Architecture, flat: Tensor, data: Data) -> Tensor:
    return data.predictions(architecture, architecture.unflatten(flat.to(data.y.dtype)))


def shared_loss_and_gradient(
    architecture: Architecture, flat: Tensor, own: Data, total: int, ranks: Ranks
) -> tuple[Tensor, Tensor]:
    """The loss and gradient over `total` samples, of which this rank holds `own`."""
    if ranks.count == 1:
        return losses.loss_and_gradient(architecture, flat, own)
    joined = flat.new_zeros(1 + len(flat))
    if own.size:
        joined[0], joined[1:] = losses.loss_and_gradient(architecture, flat, own)
    ranks.sum(joined.mul_(own.size / total))
    return joined[0], joined[1:]


class Objective:
    """The mean of (scale * error)² over `data`, for flat weights of any precision."""

    def __init__(self, data: Data, ranks: Ranks, dtype: torch.dtype = torch.float64) -> None:
        self.data, self.ranks, self.dtype = in_precision(data, dtype), ranks, dtype
        self.size, self.count = data.size, data.targets.numel()
        self.own = self.data.taken(ranks.share(self.size))

    def loss(self, architecture: Architecture, flat: Tensor) -> float:
        return self.mean_square(predictions(architecture, flat, self.own) - self.own.targets)

    def mean_square(self, errors: Tensor) -> float:
        """The loss of these errors, one for each of this rank's targets."""
        return float(self.ranks.sum((errors * self.own.scale).square_().sum())) / self.count

    def loss_and_gradient(
        self, architecture: Architecture, flat: Tensor, own: Data | None = None
    ) -> tuple[float, Tensor]:
        """`own` stands in for this rank's data."""
        loss, gradient = shared_loss_and_gradient(
            architecture, flat.to(self.dtype), own or self.own, self.size, self.ranks
        )
        return float(loss), gradient.to(flat.dtype)

    @cached_property
    def baseline(self) -> float:
        """The loss of a model that has learned nothing: the mean, or no motion."""
        guess = self.data.y.mean(dim=0) if isinstance(self.data, Samples) else self.own.y[0]
        return self.mean_square(self.own.targets - guess)

    @cached_property
    def goal(self) -> float:
        """A loss that is all rounding, for targets of size 1."""
        return (3 * torch.finfo(self.dtype).eps * float(self.data.scale.mean())) ** 2

    def gradient_cost(self, architecture: Architecture) -> float:
        """The floating-point operations of one gradient."""
        slopes = 1 if isinstance(self.data, Samples) else 4 * self.data.substeps
        return 8.0 * slopes * architecture.weight_count * self.count / architecture.out_features
