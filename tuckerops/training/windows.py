"""A series cut into short runs from given starts, whose error the fused loss kernel sums."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tuckerops.estimation.defects import MAX_SUBSTEPS, choose_substeps
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.losses import Windows
from tuckerops.series.nodes import Series
from tuckerops.training.network import Network
from tuckerops.training.objective import Objective
from tuckerops.training.progress import Progress
from tuckerops.training.session import Session

Descent = Callable[[Architecture, Objective, Tensor, Progress], None]

LONGEST_HORIZON = 1024
# Noise under this share of the change in one step hardly biases a window that starts at a reading.
_CLEAN = 0.01
# With noise a window lasts until the states have moved this many times further than that.
_CLEAR = 10.0
# This many windows cover each link, to average out the noise of their starts.
_OVERLAP = 4
# The links on which substeps are chosen, and the integration error as a share of the residual.
_PROBED_LINKS, _TOLERANCE = 1024, 0.05


class Windowing:
    """The windows of one `fit_ode`. None for `horizon` or `substeps` leaves it to the data.

    Attributes:
        states: [N, S], the best guess of every true state before there is a model.
        time_unit: the steps in which a state moves by about its spread: the model's unit of time.
        rates: [S], the root mean square of each state's rate, in that unit.
        scale: [S], the weights of the states' errors, with which forecasting no change has loss 1.
        negligible: a loss that is lost in the rounding of the data or of the weights.
    """

    def __init__(
        self,
        session: Session,
        series: Series,
        horizon: int | None,
        substeps: int | None,
        method: str,
    ) -> None:
        self.series, self.method, self._session = series, method, session
        self.asked_horizon, self.asked_substeps = horizon, substeps
        self.negligible = 10 * max(1e-19, torch.finfo(session.dtype).eps ** 2)
        longest, left = int(np.diff(series.bounds).max()), series.left
        change = _size(series.values[left + 1] - series.values[left])
        # Differences cannot tell noise from motion in a few samples, nor in a constant.
        self.noisy = longest > 6 and bool((series.noise > _CLEAN * change)[change > 0].any())
        self.states = series.smooth if self.noisy else series.values
        moves = self.states[left + 1] - self.states[left]
        rates = _size(moves) / _size(series.steps)
        self.time_unit = float(1 / (_size(rates) or 1 / series.times.max()))
        # A state that never moves is weighed like the others.
        self.rates = np.where(rates * self.time_unit > 1e-12, rates * self.time_unit, 1.0)
        errors = np.maximum(series.noise, 0.1 * series.noise.max()) if self.noisy else self.rates
        errors = errors if series.noise_ratios is None else series.noise_ratios
        self.scale = 1 / errors / (_size(change / errors) or 1.0)

        reach = _CLEAR * _size(series.noise) * self.time_unit
        usual = min(max(math.ceil(reach), _OVERLAP), LONGEST_HORIZON) if self.noisy else 1
        self.horizon = min(horizon or usual, longest)
        # At first, enough substeps that a state moves a fifth of its spread in each.
        large = max(
            np.quantile(np.abs(moves).max(axis=1), 0.99), series.steps.max() / self.time_unit
        )
        self.substeps = substeps or min(32, math.ceil(5 * large))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._session.like.device)

    def network(self, architecture: Architecture, weights: Tensor, step_scale: Tensor) -> Network:
        return Network(architecture, weights.double(), step_scale, self.method, self.time_unit)

    def objective(self, dtype: torch.dtype = torch.float64) -> Objective:
        """Windows that start at the readings."""
        windows = self.cut(self.horizon, self.series.values, self.scale)
        return Objective(windows, self._session.ranks, dtype)

    def steps(self) -> Objective:
        """Single steps between the `states`, from which noise is smoothed away."""
        return Objective(self.cut(1, self.states, self.scale), self._session.ranks)

    def cut(
        self, horizon: int, states: np.ndarray, scale: np.ndarray, starts: np.ndarray | None = None
    ) -> Windows:
        """Windows through states [N, S], which begin at those or else at `starts`.

        A short window repeats its last node. That, and any unread cell, weighs nothing.
        """
        series, lengths = self.series, np.diff(self.series.bounds)
        first = np.flatnonzero(series.position % math.ceil(horizon / _OVERLAP) == 0)
        remaining = (np.repeat(lengths, lengths) - series.position)[first]
        ahead = np.minimum(np.arange(horizon + 1)[:, None], remaining)
        nodes = series.left[first] + ahead
        counted = (np.diff(ahead, axis=0) > 0)[..., None] & series.observed[nodes[1:]]
        weights = counted * scale / np.sqrt(series.spread[nodes[1:]] * counted.mean())
        y = states[nodes]
        y[0] = y[0] if starts is None else starts[nodes[0]]
        cubics = series.inputs[first + np.minimum(ahead[:-1], remaining - 1)]
        return Windows(
            self.tensor(y),
            self.tensor(series.times[nodes] / self.time_unit),
            self.tensor(weights),
            self.tensor(cubics) if cubics.size else None,
            self.method,
            self.substeps,
        )

    def descend(
        self,
        descent: Descent,
        architecture: Architecture,
        step_scale: Tensor,
        progress: Progress,
        objective: Callable[[], Objective],
    ) -> None:
        """Runs `descent` with more and more substeps, until their error is far below the residual.

        A fit absorbs integration error into wrong coefficients, so the loss alone cannot tell.
        """
        while True:
            descent(architecture, used := objective(), step_scale, progress)
            loss = used.loss(architecture, progress.weights) / self.horizon
            if self.asked_substeps or progress.spent or not math.isfinite(loss):
                return
            least = max(self.negligible, 100 * used.goal) / _TOLERANCE**2
            sample = replace(self.series, values=self.states).sample(_PROBED_LINKS)
            network = self.network(architecture, progress.weights, step_scale)
            errors = math.sqrt(max(loss, least)) / self.scale
            needed = choose_substeps(sample, network, sample.values, errors, _TOLERANCE)
            enough = int(np.quantile(needed, 0.95, method="higher"))
            if enough <= self.substeps:
                return
            self.substeps = min(enough, 4 * self.substeps, MAX_SUBSTEPS)


def _size(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(values), axis=0))
