"""The record of one fit: its best weights, its losses and the steps that it has left."""

from collections.abc import Iterable
from itertools import islice

from torch import Tensor

from tuckerops.optim import Iterate
from tuckerops.training.checks import Callback
from tuckerops.training.report import Status


class Progress:
    """`weights` is always fit to hand back, so that an interrupt loses nothing."""

    def __init__(
        self, weights: Tensor, steps: int | None = None, callback: Callback | None = None
    ) -> None:
        self.weights, self.steps, self.callback = weights, steps, callback
        self.history: list[float] = []
        self.optimizers: dict[str, None] = {}
        self.status: Status = "step limit"

    def allowed(self, default: int) -> int:
        """The steps that the next optimiser may take; `default` if the user set no limit."""
        return default if self.steps is None else self.steps - len(self.history)

    @property
    def spent(self) -> bool:
        return self.allowed(1) == 0

    def record(self, losses: list[float]) -> None:
        self.history += losses
        if self.callback is not None:
            self.callback(len(self.history), losses[-1])

    def follow(self, optimizer: str, iterates: Iterable[Iterate], default: int) -> Iterate | None:
        """Runs an optimiser whose points begin with the weights. Returns its last iterate."""
        self.optimizers[optimizer] = None
        allowed, iterate = self.allowed(default), None
        end = len(self.history) + allowed
        for iterate in islice(iterates, allowed):
            self.weights = iterate.point[: len(self.weights)]
            self.record([iterate.loss])
        self.status = "step limit" if len(self.history) == end else "converged"
        return iterate
