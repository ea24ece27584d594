"""All trajectories as one chain of nodes and links, in units taken from the data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tuckerops.series.arrays import filled
from tuckerops.series.inputs import Interpolation, input_cubics, interpolated, switches
from tuckerops.series.measurements import Measurements
from tuckerops.series.smoothing import Smoother

# No column is trusted beyond this share of its deviation: integration error lives below it.
NOISE_FLOOR = 1e-6
# A step this many times longer than the median of those around it is a break in the record.
_GAP, _NEIGHBOURS = 12.0, np.arange(-4, 5)
# But such steps may only part bursts of up to this many readings, if there are at least so many.
_BURST, _FEW_BURSTS = 12, 4
# A column that varies by less than this share of its size is constant.
_CONSTANT = 1e-8
_NODE_FIELDS = ("times", "values", "observed", "exact", "spread", "smooth", "trajectory")
_LINK_FIELDS = ("steps", "middle", "inputs")


@dataclass(frozen=True)
class Series:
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
    deviation: np.ndarray  # [S]
    centre: np.ndarray  # [S + U]: a value in the user's units is centre + scale * ours
    scale: np.ndarray
    time_scale: float
    start_times: np.ndarray  # [trajectories], in the user's units
    row_nodes: np.ndarray  # the node of each row of the measurements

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
    def bounds(self) -> np.ndarray:
        """The first link of each unbroken stretch, and then L."""
        return np.r_[0, np.flatnonzero(~self.joined) + 1, len(self.left)]

    @cached_property
    def pieces(self) -> list[np.ndarray]:
        """The links of each unbroken stretch."""
        return np.split(np.arange(len(self.left)), self.bounds[1:-1])

    @cached_property
    def position(self) -> np.ndarray:
        """[L]: how many links come before each in its piece."""
        return np.arange(len(self.left)) - np.repeat(self.bounds[:-1], np.diff(self.bounds))

    @cached_property
    def freedom(self) -> int:
        """The number of readings beyond those that the pieces' starts use up."""
        reached = np.union1d(self.left, self.left + 1)
        known = (self.observed | self.exact)[reached].sum()
        return int(known) - (len(self.bounds) - 1) * self.states

    @cached_property
    def horizon(self) -> int:
        """The links in a test run: about two swings of the data, and at most a fifth of it."""
        change = np.sqrt(
            np.mean((self.smooth[self.left + 1] - self.smooth[self.left]) ** 2, axis=0)
        )
        period = 2 * np.pi * np.median(self.deviation / (change + 1e-12))
        return int(min(max(2 * period, 10), max(len(self.left) / 5, 2)))

    def sample(self, links: int, stretches: int = 8) -> "Series":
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

    def cut(self, links: int) -> "Series":
        """The same nodes, less the links that would make a piece longer than this."""
        kept = self.position % (links + 1) < links
        parts = {name: getattr(self, name)[kept] for name in ("left", *_LINK_FIELDS)}
        return replace(self, **parts)

    def starts(self, path: np.ndarray) -> np.ndarray:
        """[trajectories, S]: the first states of path [N, S], in the user's units."""
        first = np.flatnonzero(np.diff(self.trajectory, prepend=-1))
        states = np.where(self.exact[first], self.values[first], path[first])
        return self.centre[: self.states] + self.scale[: self.states] * states

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Simpson's rule along the smooth data: points [3, L, S + U] and their weights [3, L]."""
        states = np.stack([self.smooth[self.left], self.middle, self.smooth[self.left + 1]])
        inputs = self.inputs @ np.array([0, 0.5, 1]) ** np.arange(4)[:, None]
        return np.dstack([states, inputs.transpose(2, 0, 1)]), np.outer([1, 4, 1], self.steps / 6)


def build_series(
    data: Measurements,
    interpolation: Interpolation,
    *,
    skip_switches: bool = False,
    centred: bool = False,
) -> Series:
    """Scales each column to a mean square of 1, about its mean if `centred` (for order 1).

    `skip_switches` leaves out the links on which an input steps to a new level.
    """
    order, columns = data.order, len(data.names)
    row_nodes, data = _from_start_times(data)
    trajectory, first = data.trajectory, data.first
    inside = np.diff(trajectory) == 0
    if not inside.any():
        raise ValueError("t and y must hold a trajectory of at least two samples")
    time_scale = float(np.median(np.diff(data.times)[inside]))
    times = (data.times - data.times[first][trajectory]) / time_scale
    linked = _links(data)
    if skip_switches:
        linked &= ~switches(data.inputs, trajectory)
    left = np.flatnonzero(linked)
    piece = np.cumsum(np.r_[False, ~linked[:-1]])

    known = np.full((len(times), order * columns), np.nan)
    known[first] = data.starts
    exact = np.isfinite(known)
    readings = np.where(exact[:, :columns], known[:, :columns], data.values)
    centre, scale = _units(readings, centred)
    readings = (readings - centre) / scale
    known[:, :columns] -= centre
    weights = np.where(data.weights > 0, data.weights, np.nan)
    typical = np.exp(np.nanmean(np.log(weights), axis=0))
    spread = _completed(times, typical / weights, trajectory)

    smoother, stand_ins = Smoother(times, piece), _completed(times, readings, trajectory)
    trusted = np.isfinite(readings) / spread
    estimates = [smoother(*pair) for pair in zip(stand_ins.T, trusted.T, strict=True)]
    smooth, middle = with_rates(times, piece, np.column_stack([e[0] for e in estimates]), order)
    rate_centre, rate_scale = _units(smooth[:, columns:], centred=False)
    for states in (smooth, middle):
        states[:, columns:] /= rate_scale
    state_scale = np.r_[scale, rate_scale * scale[: len(rate_scale)] / time_scale]
    smooth = np.where(exact, known / state_scale, smooth)

    observed = np.pad(data.weights > 0, ((0, 0), (0, len(rate_scale)))) & ~exact
    values = np.where(observed, np.tile(readings, order), smooth)
    deviation = np.where(values.std(axis=0) > _CONSTANT, values.std(axis=0), 1.0)
    noise = np.tile(np.array([e[1] for e in estimates]) / deviation[:columns], order) * deviation
    input_centre, input_scale = _units(data.inputs, centred)
    inputs = (data.inputs - input_centre) / input_scale
    inputs = input_cubics(_end_to_end(times, trajectory), inputs, trajectory, interpolation)
    return Series(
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
        inputs=inputs[left],
        noise=np.maximum(noise, NOISE_FLOOR * deviation),
        noise_ratios=typical**-0.5 / scale if data.common_noise else None,
        deviation=deviation,
        centre=np.r_[centre, rate_centre, input_centre],
        scale=np.r_[state_scale, input_scale],
        time_scale=time_scale,
        start_times=data.start_times,
        row_nodes=row_nodes,
    )


def _from_start_times(data: Measurements) -> tuple[np.ndarray, Measurements]:
    """Adds an empty row at each start that precedes the readings. Also says where the rows go."""
    early = data.start_times < data.times[data.first]
    at, rows = data.first[early], np.arange(len(data.times))
    return rows + np.cumsum(early)[data.trajectory], replace(
        data,
        trajectory=np.insert(data.trajectory, at, data.trajectory[at]),
        times=np.insert(data.times, at, data.start_times[early]),
        values=np.insert(data.values, at, np.nan, axis=0),
        weights=np.insert(data.weights, at, 0.0, axis=0),
        inputs=np.insert(data.inputs, at, data.inputs[at], axis=0),
    )


def _links(data: Measurements) -> np.ndarray:
    """[N]: whether a node is linked to the next, as it is but for a break or the last reading."""
    read = np.union1d(np.flatnonzero(data.weights.any(axis=1)), data.first)
    inside = np.diff(data.trajectory[read]) == 0
    steps, run = np.diff(data.times[read])[inside], data.trajectory[read[:-1]][inside]
    long = np.flatnonzero(steps >= _GAP * steps.min(initial=np.inf))
    first, end = (np.searchsorted(run, run[long, None], side) for side in ("left", "right"))
    # The neighbours are mirrored at a trajectory's ends.
    period = np.maximum(2 * (end - first - 1), 1)
    around = (long[:, None] + _NEIGHBOURS - first) % period
    usual = np.median(steps[first + np.minimum(around, period - around)], axis=1)
    from_known_start = (long == first[:, 0]) & np.isfinite(data.starts[run[long]]).any(axis=1)
    gaps = np.flatnonzero(inside)[long[(steps[long] >= _GAP * usual) & ~from_known_start]]
    if not _between_bursts(data, read[gaps], read[gaps + 1], len(steps)):
        inside[gaps] = False
    linked = np.zeros(len(data.times), dtype=bool)
    linked[: read[-1]] = np.repeat(inside, np.diff(read))
    return linked


def _between_bursts(data: Measurements, before: np.ndarray, after: np.ndarray, steps: int) -> bool:
    """Whether the long steps between those rows are the usual ones, as between triplicates.

    Then they are frequent, and the readings carry on across them: they correlate by over a half.
    """
    if len(before) < max(steps / _BURST, _FEW_BURSTS):
        return False
    readings = _completed(data.times, data.values, data.trajectory)
    readings = readings / _units(readings, centred=False)[1]
    change = np.mean((readings[after] - readings[before]) ** 2, axis=0)
    return bool(np.mean(change / (readings.var(axis=0) + _CONSTANT**2)) < 1)


def _units(cells: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each column's centre, and its root mean square about that."""
    peak = np.nanmax(np.abs(cells), axis=0)
    peak[peak == 0] = 1.0
    centre = np.nanmean(cells / peak, axis=0) * centred
    size = np.sqrt(np.nanmean((cells / peak - centre) ** 2, axis=0))
    # A constant varies only by the rounding of its mean, which must not be magnified.
    return peak * centre, peak * np.where(size > 1e-14, size, 1.0)


def _completed(times: np.ndarray, cells: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """Cells with their gaps bridged, and the column's mean where a trajectory has none."""
    cells = filled(times, cells, trajectory)
    return np.where(np.isnan(cells), np.nanmean(cells, axis=0), cells)


def _end_to_end(times: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """One clock for all the pieces, on which each starts when the one before it ends."""
    return np.r_[0.0, np.cumsum(np.diff(times) * (np.diff(piece) == 0))]


def with_rates(
    times: np.ndarray, piece: np.ndarray, smooth: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray]:
    """The states at the nodes [N, S] and halfway along the links [L, S], by a spline."""
    left = np.flatnonzero(np.diff(piece) == 0)
    cubics = interpolated(_end_to_end(times, piece), smooth, "cubic")[left]
    halfway = cubics @ [1, 1 / 2, 1 / 4, 1 / 8]
    if order == 1:
        return smooth, halfway
    slopes, rates = cubics / np.diff(times)[left, None, None], np.zeros_like(smooth)
    rates[left + 1] = slopes @ [0, 1, 2, 3]
    rates[left] = slopes[..., 1]
    return np.hstack([smooth, rates]), np.hstack([halfway, slopes @ [0, 1, 1, 3 / 4]])
