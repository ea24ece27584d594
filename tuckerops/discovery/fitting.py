"""Fits one model's unknowns and path to the data, by Gauss-Newton."""

from dataclasses import dataclass, replace

import numpy as np

from tuckerops.discovery.defects import choose_substeps, shooting_defects
from tuckerops.discovery.grid import Grid
from tuckerops.discovery.model import Model
from tuckerops.discovery.regression import Regression, Triangle, estimate_noise

_LEAST_STRIDE = 1 / 64


@dataclass(frozen=True)
class Fit:
    model: Model
    path: np.ndarray  # [N, S]
    noise: np.ndarray  # [S], as this fit's residuals show it
    memory: float
    squares: float = np.inf  # in units of the noise that the fit assumed; infinite if it failed
    pending: float = np.inf  # the squared length of the last step, in the same units
    design: np.ndarray | None = None  # whitened, [unknowns, L * S]
    residual: np.ndarray | None = None  # whitened, [L * S]

    @property
    def level(self) -> float:
        """One number for the size of the residuals."""
        return float(np.exp(np.log(self.noise).mean())) if self.squares < np.inf else np.inf


def refine(
    grid: Grid,
    start: Fit,
    *,
    iterations: int = 12,
    tolerance: float = 2.0,
    ceiling: float = np.inf,
    substeps: np.ndarray | None = None,
) -> Fit:
    """Improves `start` under its noise and memory. It gives up once it settles above `ceiling`."""
    if substeps is None:
        substeps = choose_substeps(grid, start.model, start.path, start.noise)
    model, path = start.model, start.path
    latest = replace(start, squares=np.inf, pending=np.inf)
    base, merit, stride = None, np.inf, 1.0
    for iteration in range(iterations):
        regression = _linearised(grid, model, path, start, substeps)
        before = regression.residual @ regression.residual if regression else np.inf
        # The merit is itself linearised in the path, so a step may raise it a little.
        if regression is None or not before < 1.5 * merit + 10:
            stride /= 2
            if base is None or stride < _LEAST_STRIDE:
                break
        else:
            step = Triangle(regression.design, regression.residual).step()
            residual = regression.residual + step @ regression.design
            move, squares = regression.path_step(residual)
            after = float(residual @ residual)
            pending = before - after + (move**2 / regression.cell_variance).sum()
            # Steps that stop shrinking are overshooting, as they do when residuals are large.
            stride = min(1.0, 1.5 * stride) if pending < latest.pending else max(stride / 2, 0.2)
            noise = estimate_noise(grid, start.noise, squares, len(step))
            latest = Fit(
                model.moved(step), path + move, noise, start.memory, after, pending,
                regression.design, residual,
            )  # fmt: skip
            base, merit = (model, path, step, move), before
            dispersion = max(1.0, after / max(grid.freedom, 1))
            if pending < tolerance * dispersion:
                return latest
            if iteration > 0 and after - pending > ceiling:
                break
        model, path = base[0].moved(stride * base[2]), base[1] + stride * base[3]
    if base is None:
        return latest
    # Unconverged, the last step is not to be trusted, and neither is the gain that it promises.
    return replace(latest, model=base[0], path=base[1], squares=merit + latest.pending)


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
