"""Fitting trajectories in stages: over longer and longer windows, with more and more substeps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tuckerops.estimation.ranks import Ranks
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.losses import Windows
from tuckerops.optim import levenberg_marquardt, until_stalled
from tuckerops.training.objective import Objective, predictions
from tuckerops.training.progress import Progress
from tuckerops.training.shooting import Shooting
from tuckerops.training.survey import LONGEST_HORIZON, Survey, first_substeps
from tuckerops.training.trajectories import Trajectories

Descent = Callable[[Architecture, Objective, Tensor, Progress], None]

_MOST_SUBSTEPS = 128
_LONGEST_WINDOW = 20.0
_OVERLAP = 4
_NEAR = 4.0


@dataclass(frozen=True)
class Stage:
    horizon: int
    substeps: int


class Schedule:
    """The windows of one `fit_ode`, in standard units. None for a setting leaves it to the data."""

    def __init__(
        self,
        trajectories: Trajectories,
        survey: Survey,
        horizon: int | None,
        substeps: int | None,
        method: str,
        ranks: Ranks,
        dtype: torch.dtype,
    ) -> None:
        self.trajectories, self.survey, self.method, self.ranks = (
            trajectories,
            survey,
            method,
            ranks,
        )
        self.states = trajectories.y  # The best guess of every true state.
        self.longest = int(trajectories.remaining().max())
        self.horizon, self.substeps = horizon and min(horizon, self.longest), substeps
        self.span = float(trajectories.spans[trajectories.joined].mean())
        # Integration error below this is lost in the rounding of the data or of the weights.
        self.resolution = max(1e-19, torch.finfo(dtype).eps ** 2)
        self.negligible = 10 * self.resolution
        reach = min(survey.reach, self.horizon or self.longest)
        self.first = Stage(reach, substeps or first_substeps(trajectories, survey))
        noise = survey.noise
        self.scale = 1 / (noise.clamp(min=0.1 * noise.max()) if survey.noisy else survey.rates)
        self.scale /= math.sqrt(self.objective(self.first).baseline) or 1.0

    def objective(self, stage: Stage, dtype: torch.dtype = torch.float64) -> Objective:
        """Windows that start at the data. They overlap, to average out the noise of the starts."""
        index = self.trajectories.window_index(stage.horizon, math.ceil(stage.horizon / _OVERLAP))
        return Objective(self._windows(index, stage), self.ranks, dtype)

    def _windows(self, index: Tensor, stage: Stage) -> Windows:
        return self.trajectories.windows(index, self.scale, stage.substeps, self.method)

    def single_stage(self) -> Stage:
        """For optimisers that cannot move the windows' starts."""
        usual = min(self.longest, max(self.first.horizon, 4)) if self.survey.noisy else 1
        return replace(self.first, horizon=self.horizon or usual)

    def _horizons(self) -> list[int]:
        by_data = min(self.longest, LONGEST_HORIZON, math.ceil(_LONGEST_WINDOW / self.span))
        last = self.horizon or (by_data if self.survey.noisy else 1)
        horizons = [self.first.horizon]
        while horizons[-1] < last:
            horizons.append(4 * horizons[-1] if 6 * horizons[-1] < last else last)
        return horizons

    def stable_start(self, architecture: Architecture, flat: Tensor) -> Stage | None:
        """The first stage, with substeps enough for these weights to beat no model, if any are."""
        stage = self.first
        while (
            not (objective := self.objective(stage)).loss(architecture, flat) < objective.baseline
        ):
            if self.substeps or stage.substeps * 4 > _MOST_SUBSTEPS:
                return None
            stage = replace(stage, substeps=stage.substeps * 4)
        return stage

    def resumed(self, architecture: Architecture, flat: Tensor, stage: Stage, loss: float) -> Stage:
        """The latest stage up to `stage` at which these weights come near an earlier fit's loss."""
        for horizon in reversed([each for each in self._horizons() if each <= stage.horizon]):
            index = self.trajectories.window_index(horizon, horizon)
            windows = self._windows(index, stage := replace(stage, horizon=horizon))
            windows.y[0] = self.states[index[0]]
            if Objective(windows, self.ranks).loss(architecture, flat) < _NEAR * loss:
                return stage
        return self.stable_start(architecture, flat) or self.first

    def descend(
        self,
        descent: Descent,
        architecture: Architecture,
        step_scale: Tensor,
        progress: Progress,
        stage: Stage,
        dtype: torch.dtype,
    ) -> tuple[Stage, Objective]:
        """Runs `descent` until it ends with substeps enough. Returns the last stage and loss."""
        while True:
            objective = self.objective(stage, dtype)
            descent(architecture, objective, step_scale, progress)
            finer = self._finer(stage, architecture, progress, objective)
            if finer is None:
                return stage, objective
            stage = finer

    def shoot(
        self, architecture: Architecture, step_scale: Tensor, progress: Progress, stage: Stage
    ) -> tuple[Stage, Objective]:
        """Gauss-Newton over ever longer windows, for as long as they fit as well as short ones."""
        states, kept, least_noise = self.states.clone(), None, math.inf
        for horizon in [each for each in self._horizons() if each >= stage.horizon]:
            finer: Stage | None = replace(stage, horizon=horizon)
            while finer is not None:
                stage = finer
                objective, noise = self._shoot(architecture, step_scale, progress, stage, states)
                finer = self._finer(stage, architecture, progress, objective)
            if kept and not noise < (math.inf if self.horizon else 1.5 * least_noise):
                break
            kept, least_noise = (stage, objective, progress.weights), min(noise, least_noise)
            self.states = states.clone()
            if progress.spent:
                break
        assert kept is not None
        stage, objective, progress.weights = kept
        return stage, objective

    def _shoot(
        self,
        architecture: Architecture,
        step_scale: Tensor,
        progress: Progress,
        stage: Stage,
        states: Tensor,
    ) -> tuple[Objective, float]:
        """Returns the loss from the fitted starts, and the noise that it implies.

        `states` [N, S] holds the best guess of every true state, and is updated.
        """
        index, free = (
            self.trajectories.window_index(stage.horizon, stage.horizon),
            stage.horizon > 1,
        )
        windows = self._windows(index, stage)
        objective = Objective(windows, self.ranks)
        problem = Shooting(architecture, objective, step_scale, free)
        point = (
            torch.cat([progress.weights, states[index[0]].view(-1)]) if free else progress.weights
        )
        dense = architecture.kind == "polynomial"
        iterates = levenberg_marquardt(problem.linearised, point, damping=1e-12 if dense else 1e-6)
        iterates = until_stalled(iterates, tolerance=1e-3, patience=1 if dense else 3)
        last = progress.follow("lm", iterates, 100 if dense else 300)
        point = point if last is None else last.point
        if free:
            flat, starts = problem.split(point)
            windows.y[0] = starts
            states[index[1:]] = predictions(architecture, flat, windows)
            states[index[0]] = starts
            objective = Objective(windows, self.ranks)
        return objective, problem.loss(point)

    def _finer(
        self, stage: Stage, architecture: Architecture, progress: Progress, objective: Objective
    ) -> Stage | None:
        """A stage with more substeps, unless the integration error is far below the residual.

        A fit absorbs integration error into wrong coefficients, so the loss alone cannot tell.
        """
        if self.substeps or progress.spent or stage.substeps >= _MOST_SUBSTEPS:
            return None
        own, flat = objective.own, progress.weights
        assert isinstance(own, Windows)
        coarse = predictions(architecture, flat, own)
        fine = predictions(architecture, flat, replace(own, substeps=2 * stage.substeps))
        error, loss = (
            objective.mean_square(coarse - fine),
            objective.mean_square(coarse - own.y[1:]),
        )
        excess = error / max(1e-3 * loss, self.resolution, 100 * objective.goal)
        if excess <= 4 or not math.isfinite(loss):
            return None
        # RK4's squared error falls as the eighth power. A lower order just takes more rounds.
        growth = min(4.0, 1.5 * excess ** (1 / 8))
        return replace(stage, substeps=min(_MOST_SUBSTEPS, math.ceil(growth * stage.substeps)))
