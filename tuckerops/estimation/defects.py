"""How far a model misses the next node on every link, and the derivatives of that miss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tuckerops.estimation.field import CPU, Field, Runs
from tuckerops.estimation.ranks import ALONE, Ranks
from tuckerops.series.nodes import Series

MAX_SUBSTEPS = 128
# The most derivatives by the unknowns that are held at once.
_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Defects:
    misses: np.ndarray  # [L, S]: the state carried across a link, less the next node's
    by_start: np.ndarray  # [L, S, S]
    unknowns: int
    # The derivatives [links, S, K] by the unknowns, for this rank's links, a block at a time.
    blocks: Callable[[], Iterator[tuple[slice, Tensor]]]
    device: torch.device = CPU
    ranks: Ranks = ALONE

    @classmethod
    def whole(cls, misses: np.ndarray, by_start: np.ndarray, by_unknown: Tensor) -> "Defects":
        block = slice(0, len(misses)), by_unknown
        return cls(misses, by_start, by_unknown.shape[2], lambda: iter([block]), by_unknown.device)

    @property
    def finite(self) -> bool:
        return all(np.abs(part).max(initial=0) < 1e100 for part in (self.misses, self.by_start))

    def along(self, step: np.ndarray) -> np.ndarray:
        """[L, S]: how the misses change with a step of the unknowns."""
        change = torch.zeros(self.misses.shape, dtype=torch.float64, device=self.device)
        for links, block in self.blocks():
            change[links] = block @ torch.from_numpy(step).to(self.device)
        return self.ranks.sum(change).numpy(force=True)


def shooting_defects(
    series: Series,
    model: Field,
    path: np.ndarray,
    substeps: np.ndarray,
    ranks: Ranks = ALONE,
    *,
    whole: bool = False,
    rough: np.ndarray | None = None,
) -> Defects:
    """Multiple shooting from every node of path [N, S], in substeps [L] Runge-Kutta steps.

    Unless they are few, or wanted `whole`, the derivatives by the unknowns are not kept. They need
    fewer digits than the misses, and take `rough` [L] steps if that is given.
    """
    total, unknowns = len(series.left), len(model.unknowns)
    size = max(1, _BLOCK_VALUES // (series.states * max(unknowns, 1)))
    whole = whole or (total <= size and ranks.count == 1)
    rough = substeps if rough is None else rough

    def crossed(
        links: slice, counts: np.ndarray, cross: Callable[[Runs, int], list[Tensor]]
    ) -> list[Tensor]:
        results: list[Tensor] = []
        for count in np.unique(own := counts[links]):
            group = np.flatnonzero(own == count)
            parts = cross(_runs(series, path, links.start + group[:, None], model), int(count))
            if len(group) == len(own):
                return parts
            results = results or [each.new_empty(len(own), *each.shape[1:]) for each in parts]
            for result, part in zip(results, parts, strict=True):
                result.index_copy_(0, torch.from_numpy(group).to(model.device), part)
        return results

    def blocks() -> Iterator[tuple[slice, Tensor]]:
        # The filter runs along a piece, so the ranks divide the links where pieces end.
        share = ranks.share(total)
        first, end = series.bounds[np.searchsorted(series.bounds, [share.start, share.stop])]
        for start in range(first, end, size):
            links = slice(start, min(start + size, end))
            yield links, crossed(links, rough, partial(model.sensitivities, by_unknown=True))[2]

    every = slice(0, total)
    ends, by_start, by_unknown = crossed(
        every, rough, partial(model.sensitivities, by_unknown=whole)
    )
    if rough is not substeps:
        (ends,) = crossed(every, substeps, lambda runs, count: [model.solve(runs, count)[1]])
    parts = ends.numpy(force=True) - path[series.left + 1], by_start.numpy(force=True)
    if whole:
        return Defects.whole(*parts, by_unknown)
    return Defects(*parts, unknowns, blocks, model.device, ranks)


def choose_substeps(
    series: Series, model: Field, path: np.ndarray, noise: np.ndarray, tolerance: float = 1e-3
) -> np.ndarray:
    """[L]: on each link, the fewest steps that doubling changes by under `tolerance * noise`."""
    substeps = np.ones(len(series.left), dtype=int)
    # Off the path, so that a decay that is over still counts as fast.
    path = path + noise * np.sqrt(series.spread)
    pending, count = np.arange(len(substeps)), 1
    coarse = free_runs(series, model, path, pending[:, None], count)[0]
    while len(pending) and count < MAX_SUBSTEPS:
        count *= 2
        fine = free_runs(series, model, path, pending[:, None], count)[0]
        allowed = tolerance * noise * np.sqrt(series.spread[series.left[pending] + 1])
        rough = ~(np.abs(fine - coarse) < np.maximum(allowed, 1e-13)).all(axis=1)
        pending, coarse = pending[rough], fine[rough]
        substeps[pending] = count
    return substeps


def free_runs(
    series: Series, model: Field, path: np.ndarray, windows: np.ndarray, substeps: int
) -> np.ndarray:
    """The states [H, B, S] after each link of windows [B, H], which -1 pads."""
    return model.solve(_runs(series, path, windows, model), substeps)[1:].numpy(force=True)


def _runs(series: Series, path: np.ndarray, windows: np.ndarray, model: Field) -> Runs:
    times, device = np.zeros((len(windows), windows.shape[1] + 1)), model.device
    np.cumsum(series.steps[windows] * (windows >= 0), axis=1, out=times[:, 1:])
    starts = torch.from_numpy(path[series.left[windows[:, 0]]]).to(device)
    inputs = torch.from_numpy(series.inputs[windows.T]).to(device) if series.inputs.size else None
    return Runs(starts, torch.from_numpy(times.T / model.time_unit).to(device), inputs)
