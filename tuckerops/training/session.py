"""One call of a trainer: taking the model into standard units, and handing it back."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tuckerops import ops
from tuckerops.factorise.layout import flatten
from tuckerops.nn.initialisation import initial_weights
from tuckerops.training.checks import Options, checked_model
from tuckerops.training.objective import Objective
from tuckerops.training.progress import Progress
from tuckerops.training.ranks import Ranks
from tuckerops.training.report import FitReport
from tuckerops.training.units import Scale, converted, output_weights, rescaled, shift_weights

_PROBES = 512
_STARTING_OUTPUT = 0.3


class Session:
    """Flat weights are float64 and in standard units, inside `training`.

    Attributes:
        dtype: the precision of first-order optimisers: the model's, and at least float32.
        step_scale: each weight's natural size, or zero where it is frozen.
        objective: what the best weights are judged by. A trainer may replace it.
    """

    def __init__(self, model: nn.Module, options: Options) -> None:
        self.model, self.options = checked_model(model), options
        self.architecture, self.ranks = self.model.architecture, Ranks(options.distributed)
        self.weights = self.architecture.named(self.model.weights())
        self.like = self.model.weights()[0].detach()
        self.dtype = torch.promote_types(self.like.dtype, torch.float32)
        self.generator = torch.Generator().manual_seed(options.seed)
        self.centres_inputs, self.centres_outputs = (
            name is not None and self.weights[name].requires_grad
            for name in shift_weights(self.architecture)
        )

    def current(self) -> Tensor:
        """The model's flat weights, in the user's units. The first rank's serve all."""
        return self.ranks.agree(flatten([w.detach().double() for w in self.weights.values()]))

    @contextmanager
    def training(
        self, inputs: Scale, outputs: Scale, objective: Objective, x: Tensor, sizes: Tensor
    ) -> Iterator[Progress]:
        """Chooses a start, and on leaving gives the model the best weights, after Ctrl-C too.

        `x` [N, d] holds standard inputs, and `sizes` [o] the size of each standard output.
        """
        self.inputs, self.outputs, self.objective = inputs, outputs, objective
        self.original = self.current()
        trainable = [torch.full_like(w, w.requires_grad).double() for w in self.weights.values()]
        self.step_scale = rescaled(self.architecture, flatten(trainable), sizes)
        self.given = converted(self.architecture, self.original, inputs, outputs)
        start = self._start(x[:: max(1, len(x) // _PROBES)].double(), sizes)
        self.progress = Progress(start, self.options.steps, self.options.callback)
        try:
            yield self.progress
        except BaseException:
            # No time is spent on judging, and other ranks may be gone.
            if self.progress.history:
                self._write(self._in_user_units(self.progress.weights))
            raise
        self._finish()

    def report(self, loss: float, initial_loss: float, **details: Any) -> FitReport:
        progress = self.progress
        status = progress.status if math.isfinite(loss) or not progress.history else "diverged"
        optimizer = "+".join(progress.optimizers)
        steps = len(progress.history)
        return FitReport(loss, initial_loss, status, optimizer, steps, progress.history, **details)

    def _start(self, x: Tensor, sizes: Tensor) -> Tensor:
        """The model's own function if it explains something or is well scaled for the data.

        A new model's weights are meant for standard units, so otherwise they are read in those.
        """
        useful = self.objective.loss(self.architecture, self.given) < 0.9 * self.objective.baseline
        if useful or not all(weight.requires_grad for weight in self.weights.values()):
            return self.given
        fresh = flatten(initial_weights(self.architecture, self.generator)).to(x.device)
        candidates = (self.given, rescaled(self.architecture, self.original, sizes))
        start = next((flat for flat in candidates if self._scaled_like(fresh, flat)), fresh)
        y = ops.evaluate(self.architecture, self.architecture.unflatten(start), x)
        shrink = _STARTING_OUTPUT * sizes / y.square().mean(dim=0).sqrt()
        return rescaled(self.architecture, start, shrink.clamp(max=1))

    def _scaled_like(self, fresh: Tensor, flat: Tensor) -> bool:
        parts = (self.architecture.unflatten(each) for each in (fresh, flat))
        return bool(flat.isfinite().all()) and all(
            0.2 < weight.norm() / usual.norm() < 3
            for name, usual, weight in zip(self.weights, *parts, strict=True)
            if usual.any() and name not in output_weights(self.architecture)
        )

    def _in_user_units(self, flat: Tensor) -> Tensor:
        """Rounded as the model will hold them."""
        exact = converted(self.architecture, flat, self.inputs.inverse(), self.outputs.inverse())
        return exact.to(self.like.dtype).double().where(self.step_scale != 0, self.original)

    def _finish(self) -> None:
        def loss(flat: Tensor) -> float:
            value = self.objective.loss(self.architecture, flat)
            return math.inf if math.isnan(value) else value

        best = self.ranks.agree(self.progress.weights.double().contiguous())
        result = self._in_user_units(best)
        held = loss(converted(self.architecture, result, self.inputs, self.outputs))
        improved = self.options.steps != 0 and held < loss(self.given)
        self._write(result if improved else self.original)
        if held > 1e-4 * (self.objective.baseline or 1) and held > 2 * loss(best):
            warnings.warn(
                f"{self.like.dtype} weights cannot hold the fit in these units; "
                "centre and scale the data, or use a float64 model",
                RuntimeWarning,
                stacklevel=6,
            )

    def _write(self, flat: Tensor) -> None:
        values = self.architecture.unflatten(flat)
        for weight, value in zip(self.weights.values(), values, strict=True):
            weight.detach().copy_(value)
