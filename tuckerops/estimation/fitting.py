"""Fits one model's unknowns and path to the data, by Gauss-Newton."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from tuckerops.estimation.defects import Defects, choose_substeps, shooting_defects
from tuckerops.estimation.field import Field
from tuckerops.estimation.regression import Regression
from tuckerops.estimation.triangle import Triangle
from tuckerops.series.nodes import Series

F = TypeVar("F", bound=Field)

# A step that fails is shortened, or else damped, up to these.
_LEAST_STRIDE, _MOST_DAMPING = 1 / 64, 1e3


@dataclass(frozen=True)
class Estimate(Generic[F]):
    model: F
    path: np.ndarray  # [N, S]
    noise: np.ndarray  # [S], as this fit's residuals show it
    process_noise: float
    squares: float = np.inf  # in units of the noise that the fit assumed; infinite if it failed
    pending: float = np.inf  # the squared length of the last step, in the same units
    volume: float = np.inf  # see Regression
    level: float = np.inf  # the typical error in forecasting a reading from those before it
    residual: np.ndarray | None = None  # whitened, [L * S]
    last: "Step | None" = None


class Step:
    """A Gauss-Newton step from one model and path."""

    def __init__(
        self, series: Series, model: Field, path: np.ndarray, regression: Regression
    ) -> None:
        self.model, self.path, self.regression = model, path, regression
        self._freedom, self._prior = max(series.freedom, 1), model.prior
        self._squares = float(regression.residual @ regression.residual)
        self.inflation = float(np.exp(regression.volume / self._freedom))
        # The likelihood at the best common scale of the noise, written as a sum of squares. The
        # prior is a factor, so that exact data are still fitted exactly.
        self.merit = self._squares * self.inflation
        if self._prior is not None:
            self.merit *= 1 + self._prior[-1, -1] / self._freedom

    @cached_property
    def _sums(self) -> np.ndarray:
        return self.regression.sums()

    def solve(self, damping: float) -> None:
        self.triangle = self.reduced(self._sums, damping)
        self.change = self.triangle.step()  # of the unknowns
        self.residual, self.move = self.regression.after(self.change)
        gain = self.residual - self.regression.residual
        moves = self.move / self.regression.observation.cell_noise
        self.pending = float(gain @ gain + np.vdot(moves, moves))

    def reduced(self, sums: np.ndarray, damping: float) -> Triangle:
        """Normal equations of this step's regression, with the prior."""
        if self._prior is not None:
            sums = sums + self._prior * (self._squares / (self._freedom + self._prior[-1, -1]))
        return Triangle.of_sums(sums, damping)

    def shifts(self, folds: np.ndarray) -> np.ndarray:
        """[K, folds]: how the unknowns move when a fold is left out. `folds` gives each link's."""
        sums, damping = self.regression.sums(folds), self.model.damping
        total = sums.sum(axis=0)
        # A trace of the fold is kept, so that what only it can tell stays as it was fitted.
        steps = [self.reduced(total - (1 - 1e-6) * own, damping).step() for own in sums]
        return np.column_stack(steps) - self.reduced(total, damping).step()[:, None]

    def taken(self, stride: float) -> tuple[Field, np.ndarray]:
        return self.model.moved(stride * self.change), self.path + stride * self.move


def refine(
    series: Series,
    start: Estimate,
    *,
    iterations: int = 12,
    tolerance: float = 2.0,
    ceiling: float = np.inf,
    shoot: Callable[[Field, np.ndarray], Defects] | None = None,
    watch: Callable[[Step], bool] = lambda step: False,
) -> Estimate:
    """Improves `start` under its own noises.

    It gives up once it settles above `ceiling`, or when `watch` says so of a step. `shoot`
    gives the defects of a model and a path, for a caller that chooses how they are integrated.
    """
    if shoot is None:
        substeps = choose_substeps(series, start.model, start.path, start.noise)
        shoot = partial(shooting_defects, series, substeps=substeps)
    point, step, lowest = (start.model, start.path), None, np.inf
    stride, damping = 1.0, start.model.damping
    for iteration in range(iterations):
        defects = shoot(*point)
        # The merit is itself linearised in the path, so a step may raise it a little.
        allowed = lowest + tolerance if damping else 1.5 * lowest + 10
        try:
            if not defects.finite:
                raise np.linalg.LinAlgError("the fit overflows")
            regression = Regression(series, defects, point[1], start.noise, start.process_noise)
            trial = Step(series, *point, regression)
            if accepted := trial.merit < allowed:
                trial.solve(damping)
        except np.linalg.LinAlgError:
            accepted = False
        if accepted:
            previous, step, lowest = step, trial, min(lowest, trial.merit)
            squares = step.residual @ step.residual
            stopped = watch(step)
            if step.pending < tolerance * max(1.0, squares / max(series.freedom, 1)):
                return _finished(step, start.process_noise, converged=True)
            if stopped or (iteration > 0 and squares - step.pending > ceiling):
                break
            # Steps that stop shrinking are overshooting, as they do when residuals are large.
            shrinking = previous is None or step.pending < previous.pending
            stride = min(1.0, 1.5 * stride) if shrinking or damping else max(stride / 2, 0.2)
            damping /= 4
        elif step is None or stride / 2 < _LEAST_STRIDE or damping > _MOST_DAMPING:
            break
        elif damping:
            step.solve(damping := 16 * damping)
        else:
            stride /= 2
        assert step is not None
        point = step.taken(stride)
    if step is None:
        return Estimate(start.model, start.path, start.noise, start.process_noise)
    return _finished(step, start.process_noise, converged=False)


def _finished(step: Step, process_noise: float, converged: bool) -> Estimate:
    """Unconverged, the last step is not to be trusted, and neither is the gain that it promises."""
    regression = step.regression
    residual = step.residual if converged else regression.residual
    noise = regression.noise(residual, len(step.change))
    return Estimate(
        *step.taken(1.0 if converged else 0.0),
        noise,
        process_noise,
        squares=float(residual @ residual) + (0.0 if converged else step.pending),
        pending=step.pending,
        volume=regression.volume,
        level=float(np.exp(np.log(noise).mean()) * np.sqrt(step.inflation)),
        residual=step.residual,
        last=step,
    )


def polish(series: Series, fit: Estimate) -> Estimate:
    """Converges fully, re-estimating the noise until it agrees with the residuals."""
    for _ in range(8):
        trial = refine(series, fit, iterations=30, tolerance=1e-3)
        if trial.squares == np.inf:
            break
        settled, fit = np.abs(np.log(trial.noise / fit.noise)).max() < 0.005, trial
        if settled or trial.pending > 1:
            break
    return fit
