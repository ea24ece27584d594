"""What the trainers return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Status = Literal["converged", "step limit", "diverged"]


@dataclass(frozen=True)
class FitReport:
    """The outcome of `fit` or `fit_ode`.

    Attributes:
        loss: the mean squared error of the model as handed back, in the user's units. For
            `fit_ode`, that of predicting each sample from the one before.
        initial_loss: the same, before training.
        status: "converged" (more steps would not help), "step limit" or "diverged". In every
            case the model holds the best parameters that were found.
        optimizer: the optimisers that ran, such as "lm" or "adam+lbfgs".
        steps: the optimiser steps taken.
        history: the loss in standard units as training went, where about 1 is a model that has
            learned nothing. One entry per step; with minibatches, that of the minibatch.
        substeps: for `fit_ode`, the Runge-Kutta steps between two samples.
        horizon: for `fit_ode`, the samples predicted from one start.
        holdout_error: for `fit_ode`, each state's error in held-out free runs, over its standard
            deviation.
        verdict: for `fit_ode`, "fits", "approximate" or "does not fit", as `discover` gives it.
            Read this, and not `status`, to know whether the equations are any good.
        notes: for `fit_ode`, what kept the verdict from "fits".
        starts: for `fit_ode`, each trajectory's first state [trajectories, S], as well as is known.
        interpolation: for `fit_ode`, how the inputs ran between samples; give it to `odeint`.
    """

    loss: float
    initial_loss: float
    status: Status
    optimizer: str
    steps: int
    history: list[float] = field(repr=False)
    substeps: int | None = None
    horizon: int | None = None
    holdout_error: np.ndarray | None = field(default=None, compare=False)
    verdict: str | None = None
    notes: Sequence[str] = ()
    starts: np.ndarray | None = field(default=None, compare=False, repr=False)
    interpolation: str | list[str] | None = None

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def diverged(self) -> bool:
        return self.status == "diverged"

    def __str__(self) -> str:
        kept = "; the model keeps its best parameters" if self.diverged else ""
        if self.holdout_error is not None:
            kept += (
                f". Verdict: {self.verdict}. Held-out free runs miss by up to "
                f"{100 * self.holdout_error.max():.3g}% of a state's standard deviation"
            )
        return (
            f"loss {self.loss:.3g} (from {self.initial_loss:.3g}) after {self.steps:,} steps of "
            f"{self.optimizer}: {self.status}{kept}"
        )
