"""One call of a trainer: taking the model into standard units, and handing it back."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tuckerops import ops
from tuckerops.estimation.ranks import Ranks
from tuckerops.factorise.layout import flatten
from tuckerops.training.checks import Options, checked_model
from tuckerops.training.objective import Objective
from tuckerops.training.progress import Progress
from tuckerops.training.report import FitReport
from tuckerops.training.units import Scale, converted, output_weights, rescaled

_PROBES = 512
_STARTING_OUTPUT = 0.3
# Rounding may add this share of the fit's loss, or this share of the outputs' variance.
_ROUNDING_OF_LOSS, _ROUNDING_OF_VARIANCE = 1e-2, 1e-4


class Session:
    """The state of one call of a trainer.

    Inside `training`, the weights are one flat float64 vector, in standard units: those in which
    every column of the data has a mean square of 1.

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
            for _, name in self.architecture.end_maps()
        )

    def work_on_cpu(self) -> None:
        """Before `training`. The model stays on its device, and only receives the result."""
        self.like = self.like.cpu()

    def current(self) -> Tensor:
        """The model's flat weights, in the user's units. The first rank's serve all."""
        flat = flatten([w.detach().double() for w in self.weights.values()])
        return self.ranks.agree(flat.to(self.like.device))

    @contextmanager
    def training(
        self,
        inputs: Scale,
        outputs: Scale,
        objective: Objective,
        x: Tensor,
        sizes: Tensor,
        variance: float = 1.0,
    ) -> Iterator[Progress]:
        """Chooses a start, and on leaving gives the model the best weights, after Ctrl-C too.

        `x` [N, d] holds standard inputs, and `sizes` [o] the size of each standard output.
        `variance` is the share of the outputs' mean square that there is to learn.

        Raises ValueError, and leaves the model alone, if its dtype cannot hold those weights.
        """
        self.inputs, self.outputs, self.objective = inputs, outputs, objective
        self.probes, self.sizes = x[:: max(1, len(x) // _PROBES)].double(), sizes
        self.variance, self.baseline = variance, objective.baseline or 1.0
        self.original = self.current()
        trainable = [
            self.original.new_full(w.shape, w.requires_grad) for w in self.weights.values()
        ]
        self.step_scale = rescaled(self.architecture, flatten(trainable), sizes)
        self.given = converted(self.architecture, self.original, inputs, outputs)
        start = self._start(self.probes, sizes)
        self.progress = Progress(start, self.options.steps, self.options.callback)
        try:
            yield self.progress
        except BaseException:
            # No time is spent on judging, and other ranks may be gone.
            weights, history = self.progress.weights, self.progress.history
            if history and self._holds(weights, min(history)):
                self._write(self._in_user_units(weights))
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
        fresh = flatten(self.architecture.initial_weights(self.generator)).to(x.device)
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

    def _holds(self, flat: Tensor, loss: float) -> bool:
        """Whether the model, called in its dtype and the user's units, computes this function.

        `loss` is the function's own, in standard units: the larger, the more rounding is harmless.
        """
        architecture, dtype = self.architecture, self.like.dtype
        exact = ops.evaluate(architecture, architecture.unflatten(flat.double()), self.probes)
        weights = architecture.unflatten(self._in_user_units(flat).to(dtype))
        x = self.inputs.centre + self.inputs.spread * self.probes
        held = self.outputs.standardised(ops.evaluate(architecture, weights, x.to(dtype)))
        rounding = float(((held - exact) / self.sizes).square().mean()) / self.variance
        unexplained = min(1.0, loss / self.baseline)
        # Half precision is never exact, and whoever chose it expects that much.
        coarse = (8 * torch.finfo(dtype).eps) ** 2
        return rounding <= max(_ROUNDING_OF_LOSS * unexplained, _ROUNDING_OF_VARIANCE, coarse)

    def _finish(self) -> None:
        def loss(flat: Tensor) -> float:
            value = self.objective.loss(self.architecture, flat)
            return math.inf if math.isnan(value) else value

        best = self.ranks.agree(self.progress.weights.double().contiguous())
        least, before = loss(best), loss(self.given)
        if least == math.inf and self.options.steps != 0:
            self.progress.status = "diverged"
        if self.options.steps == 0 or not least < before:
            return self._write(self.original)
        if not self._holds(best, least):
            wider = "" if self.like.dtype == torch.float64 else ", or use a float64 model"
            raise ValueError(
                f"a {self.like.dtype} model cannot hold the fit, because the data are too far "
                f"from 0 for their spread, or too large or small; centre and scale them{wider}. "
                "The model is unchanged"
            )
        result = self._in_user_units(best)
        held = loss(converted(self.architecture, result, self.inputs, self.outputs))
        # The way back to standard units may overflow, which says nothing against the weights.
        self._write(self.original if before <= held < math.inf else result)

    def _write(self, flat: Tensor) -> None:
        values = self.architecture.unflatten(flat)
        for weight, value in zip(self.weights.values(), values, strict=True):
            weight.detach().copy_(value)
