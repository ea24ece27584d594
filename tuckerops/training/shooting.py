"""Drives the shooting engine for `fit_ode`: from one step at a time to unbroken solutions."""

from dataclasses import replace
from functools import partial

import numpy as np

from tuckerops.estimation.continuation import LOOSE, tightened
from tuckerops.estimation.defects import choose_substeps, shooting_defects
from tuckerops.estimation.fitting import Estimate, Step, refine
from tuckerops.estimation.noise import autocorrelation
from tuckerops.estimation.ranks import Ranks
from tuckerops.series.nodes import NOISE_FLOOR, Series
from tuckerops.training.network import Network
from tuckerops.training.objective import Objective
from tuckerops.training.progress import Progress
from tuckerops.training.windows import LONGEST_HORIZON, Windowing

# A stage takes at most this many rounds, each with its own noise and substeps, of so many steps.
_ROUNDS, _STEPS = 6, 150
# Less process noise is preferred until it forecasts the next reading this much worse.
_SLACK = 1.2
# Successive residuals that correlate by this much are not white.
_CLEAR_CORRELATION = 0.25
# The integration error on a link, over the residual. Absorbing it would bend the coefficients.
_TOLERANCE = 1e-2
# Derivatives are integrated as if for this much noise: their error only slows the last steps.
_DERIVATIVE_NOISE = 3e-4


class Shooting:
    """`fit` is the latest estimate, of `series`. Its path is one solution for `horizon` steps."""

    def __init__(self, windowing: Windowing, ranks: Ranks) -> None:
        self.windowing, self.ranks = windowing, ranks
        self.fit: Estimate | None = None
        self._use(one_step=windowing.horizon == 1)

    def _use(self, one_step: bool) -> None:
        """Single steps start at the readings. Longer runs have their starts fitted too."""
        series, self.one_step = self.windowing.series, one_step
        if one_step:
            trusted = series.observed | series.exact
            series = replace(series, exact=trusted, noise_ratios=1 / self.windowing.scale)
        # Pieces are what ranks, and a GPU's blocks, can work on side by side.
        self.series = series.cut((not one_step and self.windowing.asked_horizon) or LONGEST_HORIZON)

    def train(self, network: Network, progress: Progress) -> bool:
        """Leaves the best weights in `progress`. False if the network overflows from the start."""
        windowing, self._progress = self.windowing, progress
        progress.optimizers["lm"] = None
        earlier = self.fit or Estimate(network, windowing.states, self.series.noise, 0.0)
        start = Estimate(network, earlier.path, earlier.noise, 1.0 if self.one_step else LOOSE)
        fit = self._settled(self.series, start)
        if fit.last is None:
            return progress.spent
        if not (asked := windowing.asked_horizon) and not progress.spent:
            fit = self._reconsidered(fit)
        level = fit.level
        while not (self.one_step or fit.process_noise == 0 or self._exact(fit) or progress.spent):
            tighter = tightened(self.series, fit, self._settled)
            if not tighter.level < (np.inf if asked else _SLACK * level):
                break
            fit, level = tighter, min(level, tighter.level)

        self.fit, progress.weights = fit, fit.model.weights
        converged = not progress.spent and self._converged
        progress.status = "converged" if converged else "step limit"
        reach = round(1 / max(fit.process_noise, 1 / np.diff(self.series.bounds).max()))
        self.horizon = windowing.horizon if asked else 1 if self._exact(fit) else reach
        return True

    def objective(self) -> Objective:
        """Free runs from the fitted path, by which the model is compared with what it was."""
        assert self.fit is not None
        windowing, horizon = self.windowing, min(self.horizon, self.series.horizon // 2)
        windows = windowing.cut(horizon, self.series.values, windowing.scale, self.fit.path)
        return Objective(windows, self.ranks)

    def _exact(self, fit: Estimate) -> bool:
        return bool((fit.noise < 10 * NOISE_FLOOR * self.series.deviation).all())

    def _reconsidered(self, fit: Estimate) -> Estimate:
        """Changes between single steps and longer runs, if the residuals show the other cause.

        Noise in the readings makes one-step errors correlate by -0.5. Equations that miss
        something leave errors that correlate positively.
        """
        assert fit.residual is not None
        lags, was = autocorrelation(self.series, fit.residual), self.one_step
        # A column that is fitted far within its assumed noise has little say.
        correlation = lags[1].sum() / max(lags[0].sum(), 1.0)
        if (-correlation if was else correlation) < _CLEAR_CORRELATION:
            return fit
        self._use(one_step=not was)
        other = self._settled(self.series, replace(fit, process_noise=LOOSE if was else 1.0))
        if other.last and other.level < fit.level * (_SLACK if was else 1 / _SLACK):
            return other
        self._use(one_step=was)
        return fit

    def _settled(self, series: Series, fit: Estimate, iterations: int = _STEPS) -> Estimate:
        """Refines until the noise agrees with the residuals, and the substeps with both."""
        windowing, errors = self.windowing, fit.noise
        finest = np.sqrt(windowing.negligible) / windowing.scale / _TOLERANCE / 40
        for _ in range(_ROUNDS):
            if self._progress.spent:
                break
            substeps, rough = self._substeps(series, fit, errors)
            shoot = partial(
                shooting_defects, series, substeps=substeps, ranks=self.ranks, rough=rough
            )
            self._noise, self._taken = fit.noise, 0
            trial = refine(
                series, fit, iterations=iterations, tolerance=0.1, shoot=shoot, watch=self._record
            )
            if trial.last is None:
                return fit if fit.last and errors is not fit.noise else trial
            windowing.substeps, self._converged = int(substeps.max()), self._taken < iterations
            # The noise has a floor, under which exact data still show their residual.
            left = np.maximum(fit.noise * np.sqrt(trial.squares / max(series.freedom, 1)), finest)
            agrees = np.abs(np.log(trial.noise / fit.noise)).max() < 0.2
            fit, coarse, errors = trial, (left < errors / 4).all(), np.minimum(left, trial.noise)
            if (agrees and not coarse) or not self._converged:
                break
        return fit

    def _substeps(
        self, series: Series, fit: Estimate, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Each link's steps for residuals of this size [S], and fewer if derivatives need fewer."""
        if asked := self.windowing.asked_substeps:
            return np.full(len(series.left), asked), None
        choose = partial(choose_substeps, series, fit.model, fit.path)
        if errors.max() > _DERIVATIVE_NOISE / 10:
            return choose(errors, _TOLERANCE), None
        return choose(errors, _TOLERANCE), choose(_DERIVATIVE_NOISE * series.deviation, _TOLERANCE)

    def _record(self, step: Step) -> bool:
        assert isinstance(step.model, Network)
        errors = step.regression.residual.reshape(-1, len(self._noise)) * self._noise
        self._progress.weights, self._taken = step.model.weights, self._taken + 1
        self._progress.record(
            [float(np.mean((errors * self.windowing.scale) ** 2) * step.inflation)]
        )
        return self._progress.spent
