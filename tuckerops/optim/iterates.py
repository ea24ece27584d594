"""What the optimisers yield, and when to stop reading it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Iterate(NamedTuple):
    """A point [P] and its loss."""

    point: Tensor
    loss: float


def until_stalled(
    iterates: Iterable[Iterate],
    *,
    tolerance: float,
    patience: int,
    goal: float = 0.0,
    negligible: float = 0.0,
) -> Iterator[Iterate]:
    """Stop at a loss of `goal`, or when `patience` steps cut less than `tolerance` of the loss.

    A `negligible` loss is only pursued while each step halves it.
    """
    recent: deque[float] = deque(maxlen=patience)
    for iterate in iterates:
        yield iterate
        if iterate.loss <= goal or (recent and recent[-1] / 2 < iterate.loss <= negligible):
            return
        if len(recent) == patience and iterate.loss > (1 - tolerance) * recent[0]:
            return
        recent.append(iterate.loss)


def final(start: Iterate, iterates: Iterable[Iterate]) -> Iterate:
    """Run an optimiser to its end. Gives `start` if it took no step."""
    last = deque(iterates, maxlen=1)
    return last[0] if last else start


def restarted(
    best: Iterate,
    descend: Callable[[Tensor], Iterable[Iterate]],
    starts: Iterable[Tensor],
    enough: Callable[[list[float], int], bool],
) -> Iterator[Iterate]:
    """`best`, then the best iterate so far over descents from one start after another.

    It ends once `enough(the least loss of each descent so far, the steps taken)`.
    """
    yield best
    ends, steps = [], 0
    for start in starts:
        ends.append(math.inf)
        for iterate in descend(start):
            if iterate.loss < best.loss or math.isnan(best.loss):
                best = iterate
            ends[-1], steps = min(ends[-1], iterate.loss), steps + 1
            yield best
        if enough(ends, steps):
            return


def in_lockstep(searches: Sequence[Iterator[Iterate]], positions: Tensor) -> Iterator[Iterate]:
    """Joins searches over separate parts of one point, whose losses add up.

    `positions` [parts, size] says where each part lies. Every search must yield at least once.
    """
    latest = [next(search) for search in searches]
    order = positions.flatten().argsort()
    while True:
        point = torch.cat([iterate.point for iterate in latest])[order]
        yield Iterate(point, sum(iterate.loss for iterate in latest))
        following = [next(search, None) for search in searches]
        if not any(following):
            return
        latest = [new or old for new, old in zip(following, latest, strict=True)]
