"""Fits one model's unknowns and path to the data, by Gauss-Newton."""

from dataclasses import dataclass

import numpy as np

from tuckerops.discovery.defects import choose_substeps, shooting_defects
from tuckerops.discovery.grid import Grid
from tuckerops.discovery.model import Model
from tuckerops.discovery.regression import Regression, Triangle

_LEAST_STRIDE = 1 / 64


@dataclass(frozen=True)
class Fit:
    model: Model
    path: np.ndarray  # [N, S]
    noise: np.ndarray  # [S], as this fit's residuals show it
    memory: float
    squares: float = np.inf  # in units of the noise that the fit assumed; infinite if it failed
    pending: float = np.inf  # the squared length of the last step, in the same units
    volume: float = np.inf  # see Regression
    level: float = np.inf  # the typical error in forecasting a reading from those before it
    design: np.ndarray | None = None  # whitened, [unknowns, L * S]
    residual: np.ndarray | None = None  # whitened, [L * S]


@dataclass(frozen=True)
class _Step:
    """A Gauss-Newton step from one model and path."""

    model: Model
    path: np.ndarray
    regression: Regression
    change: np.ndarray  # of the unknowns
    move: np.ndarray  # of the path
    residual: np.ndarray  # what the step is predicted to leave
    pending: float

    @classmethod
    def solve(cls, model: Model, path: np.ndarray, regression: Regression) -> "_Step":
        change = Triangle(regression.design, regression.residual).step()
        gain = change @ regression.design
        move = regression.path_step(regression.residual + gain)
        pending = float(gain @ gain + (move**2 / regression.cell_variance).sum())
        return cls(model, path, regression, change, move, regression.residual + gain, pending)

    def taken(self, stride: float) -> tuple[Model, np.ndarray]:
        return self.model.moved(stride * self.change), self.path + stride * self.move


def refine(
    grid: Grid,
    start: Fit,
    *,
    iterations: int = 12,
    tolerance: float = 2.0,
    ceiling: float = np.inf,
) -> Fit:
    """Improves `start` under its noise and memory. It gives up once it settles above `ceiling`."""
    substeps = choose_substeps(grid, start.model, start.path, start.noise)
    point, step, lowest, stride = (start.model, start.path), None, np.inf, 1.0
    for iteration in range(iterations):
        regression = _linearised(grid, *point, start, substeps)
        merit = _merit(grid, regression) if regression else np.inf
        # The merit is itself linearised in the path, so a step may raise it a little.
        if regression is None or not merit < 1.5 * lowest + 10:
            stride /= 2
            if step is None or stride < _LEAST_STRIDE:
                break
        else:
            previous, step = step, _Step.solve(*point, regression)
            lowest = min(lowest, merit)
            squares = step.residual @ step.residual
            if step.pending < tolerance * max(1.0, squares / max(grid.freedom, 1)):
                return _finished(grid, step, start.memory, converged=True)
            if iteration > 0 and squares - step.pending > ceiling:
                break
            # Steps that stop shrinking are overshooting, as they do when residuals are large.
            shrinking = previous is None or step.pending < previous.pending
            stride = min(1.0, 1.5 * stride) if shrinking else max(stride / 2, 0.2)
        point = step.taken(stride)
    if step is None:
        return Fit(start.model, start.path, start.noise, start.memory)
    return _finished(grid, step, start.memory, converged=False)


def _inflation(grid: Grid, regression: Regression) -> float:
    return float(np.exp(regression.volume / max(grid.freedom, 1)))


def _merit(grid: Grid, regression: Regression) -> float:
    """The likelihood at the best common scale of the noise, written as a sum of squares."""
    return float(regression.residual @ regression.residual) * _inflation(grid, regression)


def _finished(grid: Grid, step: _Step, memory: float, converged: bool) -> Fit:
    """Unconverged, the last step is not to be trusted, and neither is the gain that it promises."""
    regression = step.regression
    residual = step.residual if converged else regression.residual
    noise = regression.noise(residual, len(step.change))
    return Fit(
        *step.taken(1.0 if converged else 0.0),
        noise,
        memory,
        squares=float(residual @ residual) + (0.0 if converged else step.pending),
        pending=step.pending,
        volume=regression.volume,
        level=float(np.exp(np.log(noise).mean()) * np.sqrt(_inflation(grid, regression))),
        design=regression.design,
        residual=step.residual,
    )


def _linearised(
    grid: Grid, model: Model, path: np.ndarray, start: Fit, substeps: np.ndarray
) -> Regression | None:
    defects = shooting_defects(grid, model, path, substeps)
    try:
        return (
            Regression(grid, defects, path, start.noise, start.memory) if defects.finite else None
        )
    except np.linalg.LinAlgError:
        return None


def polish(grid: Grid, fit: Fit) -> Fit:
    """Converges fully, re-estimating the noise until it agrees with the residuals."""
    for _ in range(8):
        trial = refine(grid, fit, iterations=30, tolerance=1e-3)
        if trial.squares == np.inf:
            break
        settled, fit = np.abs(np.log(trial.noise / fit.noise)).max() < 0.005, trial
        if settled or trial.pending > 1:
            break
    return fit
