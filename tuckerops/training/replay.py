"""Replays an optimiser's steps as a CUDA graph, however many minibatches an epoch has."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tuckerops.ops.losses import Data

Steps = Callable[[Data, Tensor, int], Tensor]
"""Takes a step per rate, from the batch with a given number on, and returns the losses."""

_USUAL_LEG, _LONGEST_LEG = 100, 400


class Replay:
    """A graph holds one leg of the run, and always reads the same memory.

    Where an epoch is short, a leg is some whole epochs. Otherwise each leg's samples are copied to
    that memory first, and the few batches that end an epoch run outside the graph.
    """

    def __init__(self, steps: Steps, data: Data, batch: int) -> None:
        self._steps, self._data, self._batch = steps, data, batch
        batches, full = math.ceil(data.size / batch), data.size // batch
        self._period = self.leg = self._covered = batches * math.ceil(_USUAL_LEG / batches)
        self._staged = data
        if self._period > _LONGEST_LEG:
            legs = math.ceil(full / _USUAL_LEG)
            self.leg, self._covered = full // legs, full // legs * legs
            copies: dict[str, Any] = {name: each.clone() for name, each in self._samples(0).items()}
            self._staged = replace(data, **copies)
        self._rates: Tensor | None = None
        self._replay: Callable[[], Tensor] | None = None

    def __call__(self, rates: Tensor, first: int) -> Tensor:
        """Stops at the end of a leg if it can. The next call must go on from there."""
        losses, done = [], 0
        while done < len(rates):
            at = (first + done) % self._period
            count = self.leg if at < self._covered else self._period - at
            own = rates[done : done + count]
            if len(own) < count and done > 0:
                break
            is_leg = at < self._covered and len(own) == count
            losses.append(self._leg(own, at) if is_leg else self._steps(self._data, own, at))
            done += len(own)
        return torch.cat(losses)

    def _leg(self, rates: Tensor, at: int) -> Tensor:
        if self._staged is not self._data:
            for name, each in self._samples(at).items():
                getattr(self._staged, name).copy_(each)
        if self._rates is None:
            # The first leg runs plainly, which compiles its kernels.
            self._rates = rates.clone()
            return self._steps(self._staged, rates, 0)
        fixed = self._rates.copy_(rates)
        if self._replay is None:
            self._replay = captured(lambda: self._steps(self._staged, fixed, 0), rates.device)
        return self._replay().clone()

    def _samples(self, at: int) -> dict[str, Tensor]:
        """The data's tensors, for the leg that starts at this batch."""
        part = self._data.taken(slice(at * self._batch, (at + self.leg) * self._batch))
        return {name: each for name, each in vars(part).items() if isinstance(each, Tensor)}


def captured(call: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Repeats the launches of `call`. Each repeat overwrites the last one's result."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        # The default capture stream belongs to whichever device first captured a graph.
        stream = torch.cuda.Stream()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = call()

    def replay() -> Tensor:
        with torch.cuda.device(device):
            graph.replay()
        return result

    return replay
