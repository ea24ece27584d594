"""All trajectories as one chain of nodes and links, in units taken from the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import median_filter

from tuckerops.discovery.drives import Interpolation, input_cubics, switches
from tuckerops.discovery.measurements import Measurements, Trajectory, as_numbers, filled
from tuckerops.discovery.smoothing import Smoother

# No column is trusted beyond this share of its deviation: integration error lives below it.
NOISE_FLOOR = 1e-6
# A step this many times longer than those around it is a break in the record.
_GAP = 12.0
# A column that varies by less than this share of its size is constant.
_CONSTANT = 1e-8
_NODE_FIELDS = ("times", "values", "observed", "exact", "spread", "smooth", "trajectory")
_LINK_FIELDS = ("steps", "middle", "inputs")


@dataclass(frozen=True)
class Grid:
    """N nodes (sample times) and L links (the intervals that the equations must bridge).

    There are S states: the measured columns, then with order 2 their rates, which no node observes.
    """

    order: int
    times: np.ndarray  # [N], from each trajectory's start
    values: np.ndarray  # [N, S]; the smooth estimate where nothing was measured
    observed: np.ndarray  # [N, S]
    exact: np.ndarray  # [N, S]: part of a known start
    spread: np.ndarray  # [N, S]: a cell's variance over its column's
    smooth: np.ndarray  # [N, S]
    trajectory: np.ndarray  # [N]
    left: np.ndarray  # [L]: link k joins nodes left[k] and left[k] + 1
    steps: np.ndarray  # [L]
    middle: np.ndarray  # [L, S]: the smooth estimate halfway along
    inputs: np.ndarray  # [L, U, 4]: cubics on each link
    noise: np.ndarray  # [S]: the first estimate
    noise_ratios: np.ndarray | None  # [columns], where the user's weights fix them
    noise_guess: np.ndarray  # [S]: the ratios that stand until the residuals refute them
    deviation: np.ndarray  # [S]
    scale: np.ndarray  # [S + U], in the user's units
    time_scale: float
    start_times: np.ndarray  # [trajectories], in the user's units

    @property
    def states(self) -> int:
        return self.values.shape[1]

    @property
    def columns(self) -> int:
        return self.states // self.order

    @cached_property
    def joined(self) -> np.ndarray:
        """[L - 1]: whether the next link starts where this one ends."""
        return np.diff(self.left) == 1

    @cached_property
    def piece(self) -> np.ndarray:
        """[N]: the unbroken stretch that holds each node."""
        return np.cumsum(~np.isin(np.arange(len(self.times)), self.left + 1))

    @cached_property
    def pieces(self) -> list[np.ndarray]:
        """The links of each unbroken stretch."""
        return np.split(np.arange(len(self.left)), np.flatnonzero(~self.joined) + 1)

    @cached_property
    def freedom(self) -> int:
        """The number of readings beyond those that the pieces' starts use up."""
        reached = np.union1d(self.left, self.left + 1)
        known = (self.observed | self.exact)[reached].sum()
        return int(known) - len(self.pieces) * self.states

    @cached_property
    def horizon(self) -> int:
        """The links in a test run: about two swings of the data, and at most a fifth of it."""
        change = np.sqrt(
            np.mean((self.smooth[self.left + 1] - self.smooth[self.left]) ** 2, axis=0)
        )
        period = 2 * np.pi * np.median(self.deviation / (change + 1e-12))
        return int(min(max(2 * period, 10), max(len(self.left) / 5, 2)))

    def sample(self, links: int, stretches: int = 8) -> "Grid":
        """Evenly spaced stretches with about this many links in all."""
        total = len(self.left)
        if total <= links:
            return self
        length = links // stretches
        first = np.linspace(0, total - length, stretches).astype(int)
        kept = np.unique(first[:, None] + np.arange(length))
        nodes = np.union1d(self.left[kept], self.left[kept] + 1)
        parts = {name: getattr(self, name)[nodes] for name in _NODE_FIELDS}
        parts |= {name: getattr(self, name)[kept] for name in _LINK_FIELDS}
        return replace(self, left=np.searchsorted(nodes, self.left[kept]), **parts)


def build_grid(
    data: Measurements,
    order: int,
    interpolation: Interpolation,
    t0: Any,
    y0: Any,
    skip_switches: bool,
) -> Grid:
    columns = len(data.names)
    start_times, starts = _known_starts(data.trajectories, order * columns, columns, t0, y0)
    runs = [_from(*pair) for pair in zip(data.trajectories, start_times, strict=True)]
    trajectory = np.repeat(np.arange(len(runs)), [len(run.times) for run in runs])
    first = np.flatnonzero(np.diff(trajectory, prepend=-1))
    time_scale = float(np.median(np.concatenate([np.diff(run.times) for run in runs])))
    times = np.concatenate([run.times - run.times[0] for run in runs]) / time_scale
    linked = np.concatenate([_links(*pair) for pair in zip(runs, starts, strict=True)])
    if skip_switches:
        linked &= ~np.concatenate([switches(run.inputs) for run in runs])
    left = np.flatnonzero(linked)
    piece = np.cumsum(np.r_[False, ~linked[:-1]])

    known = np.full((len(times), order * columns), np.nan)
    known[first] = starts
    exact = np.isfinite(known)
    readings = np.where(exact[:, :columns], known[:, :columns], np.vstack([r.values for r in runs]))
    scale = _size(readings)
    readings /= scale
    weights = np.vstack([run.weights for run in runs])
    typical = np.exp(np.nanmean(np.log(np.where(weights > 0, weights, np.nan)), axis=0))
    spread = _filled_runs(times, typical / np.where(weights > 0, weights, np.nan), first)

    smoother, stand_ins = Smoother(times, piece), _filled_runs(times, readings, first)
    trusted = np.isfinite(readings) / spread
    estimates = [smoother(*pair) for pair in zip(stand_ins.T, trusted.T, strict=True)]
    smooth, middle = with_rates(times, piece, np.column_stack([e[0] for e in estimates]), order)
    rate_scale = _size(smooth[:, columns:])
    for states in (smooth, middle):
        states[:, columns:] /= rate_scale
    state_scale = np.r_[scale, rate_scale * scale[: len(rate_scale)] / time_scale]
    smooth = np.where(exact, known / state_scale, smooth)

    observed = np.pad(weights > 0, ((0, 0), (0, len(rate_scale)))) & ~exact
    values = np.where(observed, np.tile(readings, order), smooth)
    deviation = np.where(values.std(axis=0) > _CONSTANT, values.std(axis=0), 1.0)
    noise = np.tile(np.array([e[1] for e in estimates]) / deviation[:columns], order) * deviation
    input_scale = _size(np.vstack([run.inputs for run in runs]))
    inputs = np.concatenate(
        [input_cubics(run.times, run.inputs / input_scale, interpolation) for run in runs]
    )
    return Grid(
        order=order,
        times=times,
        values=values,
        observed=observed,
        exact=exact,
        spread=np.tile(spread, order),
        smooth=smooth,
        trajectory=trajectory,
        left=left,
        steps=np.diff(times)[left],
        middle=middle,
        inputs=inputs[left - trajectory[left]],
        noise=np.maximum(noise, NOISE_FLOOR * deviation),
        noise_ratios=typical**-0.5 / scale if data.common_noise else None,
        noise_guess=deviation,
        deviation=deviation,
        scale=np.r_[state_scale, input_scale],
        time_scale=time_scale,
        start_times=np.array(start_times),
    )


def _known_starts(
    runs: list[Trajectory], states: int, columns: int, t0: Any, y0: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each trajectory's first time [R] and what is known of its state there [R, S]."""
    first = np.array([run.times[0] for run in runs])
    starts = np.full((len(runs), states), np.nan)
    if y0 is None:
        if t0 is not None:
            raise ValueError("t0 needs y0, the state at that time")
        return first, starts
    given = np.atleast_2d(as_numbers(y0, "y0"))
    if (
        given.ndim > 2
        or len(given) not in (1, len(runs))
        or given.shape[1] not in (columns, states)
    ):
        raise ValueError(
            f"y0 must have shape [{states}] or [{len(runs)}, {states}], got {list(np.shape(y0))}"
        )
    starts[:, : given.shape[1]] = given
    times = first if t0 is None else as_numbers(t0, "t0")
    if times.shape not in {(), (1,), first.shape} or not (times <= first).all():
        raise ValueError("t0 must be one time, or one per trajectory, and not after the first of t")
    return np.broadcast_to(times, len(runs)), starts


def _from(run: Trajectory, start: float) -> Trajectory:
    """The trajectory with an empty row at an earlier start."""
    if start == run.times[0]:
        return run
    above = ((1, 0), (0, 0))
    return Trajectory(
        np.r_[start, run.times],
        np.pad(run.values, above, constant_values=np.nan),
        np.pad(run.weights, above),
        np.vstack([run.inputs[:1], run.inputs]),
    )


def _links(run: Trajectory, start: np.ndarray) -> np.ndarray:
    """[T]: whether a node is linked to the next."""
    read = np.union1d(np.flatnonzero(run.weights.any(axis=1)), [0])
    steps = np.diff(run.times[read])
    bridged = steps < _GAP * median_filter(steps, size=9, mode="mirror")
    bridged[:1] |= np.isfinite(start).any()
    linked = np.zeros(len(run.times), dtype=bool)
    linked[: read[-1]] = np.repeat(bridged, np.diff(read))
    return linked


def _size(cells: np.ndarray) -> np.ndarray:
    """Each column's root mean square. Zero is kept in place, because sparsity depends on it."""
    peak = np.nanmax(np.abs(cells), axis=0)
    peak[peak == 0] = 1.0
    size = peak * np.sqrt(np.nanmean((cells / peak) ** 2, axis=0))
    return np.where(size > 0, size, 1.0)


def _filled_runs(times: np.ndarray, cells: np.ndarray, first: np.ndarray) -> np.ndarray:
    runs = zip(np.split(times, first[1:]), np.split(cells, first[1:]), strict=True)
    result = np.vstack([filled(*run) for run in runs])
    return np.where(np.isnan(result), np.nanmean(result, axis=0), result)


def with_rates(
    times: np.ndarray, piece: np.ndarray, smooth: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray]:
    """The states at the nodes [N, S] and halfway along the links [L, S]."""
    at_nodes, halfway = np.pad(smooth, ((0, 0), (0, (order - 1) * smooth.shape[1]))), []
    for nodes in np.split(np.arange(len(times)), np.flatnonzero(np.diff(piece)) + 1):
        if len(nodes) > 1:
            own = times[nodes]
            spline, middles = CubicSpline(own, smooth[nodes]), (own[1:] + own[:-1]) / 2
            at_nodes[nodes] = np.hstack([spline(own, n) for n in range(order)])
            halfway.append(np.hstack([spline(middles, n) for n in range(order)]))
    return at_nodes, np.vstack(halfway)
