"""Fits one model's unknowns and path to the data, by Gauss-Newton."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from tuckerops.estimation.defects import choose_substeps, shooting_defects
from tuckerops.estimation.field import Field
from tuckerops.estimation.regression import Regression, Triangle
from tuckerops.series.nodes import Series

F = TypeVar("F", bound=Field)

_LEAST_STRIDE = 1 / 64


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
    design: np.ndarray | None = None  # whitened, [unknowns, L * S]
    residual: np.ndarray | None = None  # whitened, [L * S]


@dataclass(frozen=True)
class _Step:
    """A Gauss-Newton step from one model and path."""

    model: Field
    path: np.ndarray
    regression: Regression
    change: np.ndarray  # of the unknowns
    move: np.ndarray  # of the path
    residual: np.ndarray  # what the step is predicted to leave
    pending: float

    @classmethod
    def solve(cls, model: Field, path: np.ndarray, regression: Regression) -> "_Step":
        change = Triangle(regression.design, regression.residual).step()
        gain = change @ regression.design
        move = regression.path_step(regression.residual + gain)
        pending = float(gain @ gain + (move**2 / regression.cell_variance).sum())
        return cls(model, path, regression, change, move, regression.residual + gain, pending)

    def taken(self, stride: float) -> tuple[Field, np.ndarray]:
        return self.model.moved(stride * self.change), self.path + stride * self.move


def refine(
    series: Series,
    start: Estimate,
    *,
    iterations: int = 12,
    tolerance: float = 2.0,
    ceiling: float = np.inf,
) -> Estimate:
    """Improves `start` under its own noises. It gives up once it settles above `ceiling`."""
    substeps = choose_substeps(series, start.model, start.path, start.noise)
    point, step, lowest, stride = (start.model, start.path), None, np.inf, 1.0
    for iteration in range(iterations):
        regression = _linearised(series, *point, start, substeps)
        merit = _merit(series, regression) if regression else np.inf
        # The merit is itself linearised in the path, so a step may raise it a little.
        if regression is None or not merit < 1.5 * lowest + 10:
            stride /= 2
            if step is None or stride < _LEAST_STRIDE:
                break
        else:
            previous, step = step, _Step.solve(*point, regression)
            lowest = min(lowest, merit)
            squares = step.residual @ step.residual
            if step.pending < tolerance * max(1.0, squares / max(series.freedom, 1)):
                return _finished(series, step, start.process_noise, converged=True)
            if iteration > 0 and squares - step.pending > ceiling:
                break
            # Steps that stop shrinking are overshooting, as they do when residuals are large.
            shrinking = previous is None or step.pending < previous.pending
            stride = min(1.0, 1.5 * stride) if shrinking else max(stride / 2, 0.2)
        point = step.taken(stride)
    if step is None:
        return Estimate(start.model, start.path, start.noise, start.process_noise)
    return _finished(series, step, start.process_noise, converged=False)


def _inflation(series: Series, regression: Regression) -> float:
    return float(np.exp(regression.volume / max(series.freedom, 1)))


def _merit(series: Series, regression: Regression) -> float:
    """The likelihood at the best common scale of the noise, written as a sum of squares."""
    return float(regression.residual @ regression.residual) * _inflation(series, regression)


def _finished(series: Series, step: _Step, process_noise: float, converged: bool) -> Estimate:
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
        level=float(np.exp(np.log(noise).mean()) * np.sqrt(_inflation(series, regression))),
        design=regression.design,
        residual=step.residual,
    )


def _linearised(
    series: Series, model: Field, path: np.ndarray, start: Estimate, substeps: np.ndarray
) -> Regression | None:
    defects = shooting_defects(series, model, path, substeps)
    try:
        return (
            Regression(series, defects, path, start.noise, start.process_noise)
            if defects.finite
            else None
        )
    except np.linalg.LinAlgError:
        return None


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
