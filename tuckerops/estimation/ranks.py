"""Sharing one fit between the processes of a torch.distributed group."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class Ranks:
    """The default process group, or this process alone.

    Every rank holds all the data and takes the same decisions. Only sums over the data are
    divided, so the result does not depend on the number of ranks.
    """

    def __init__(self, distributed: bool) -> None:
        joined = distributed and dist.is_available() and dist.is_initialized()
        self.count = dist.get_world_size() if joined else 1
        self.index = dist.get_rank() if joined else 0

    def share(self, total: int) -> slice:
        """This rank's part of `total` items. It may be empty."""
        return slice(total * self.index // self.count, total * (self.index + 1) // self.count)

    def blocks(self, total: int, size: int) -> list[slice]:
        """This rank's share of `total` items, cut into blocks of at most `size`."""
        own = self.share(total)
        return [slice(at, min(at + size, own.stop)) for at in range(own.start, own.stop, size)]

    def sum(self, tensor: Tensor) -> Tensor:
        """Adds a contiguous tensor over the ranks, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def agree(self, tensor: Tensor) -> Tensor:
        """Overwrites a contiguous tensor with the first rank's."""
        if self.count > 1:
            dist.broadcast(tensor, 0)
        return tensor

    def pooled(self, tensors: list[Tensor]) -> list[Tensor]:
        """The data of all ranks, joined along the first axis; once, if all brought the same."""
        if self.count == 1:
            return tensors
        parts: list[Any] = [None] * self.count
        dist.all_gather_object(parts, [tensor.to("cpu", copy=True) for tensor in tensors])
        pairs = [pair for part in parts for pair in zip(parts[0], part, strict=True)]
        if all(a.shape == b.shape and a.allclose(b, 0, 0, equal_nan=True) for a, b in pairs):
            return tensors
        return [torch.cat(pieces).to(tensors[0].device) for pieces in zip(*parts, strict=True)]


ALONE = Ranks(distributed=False)
