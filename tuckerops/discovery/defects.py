"""How far a model misses the next node on every link, and the derivatives of that miss."""

from dataclasses import dataclass

import numpy as np
import torch

from tuckerops import ops
from tuckerops.discovery.grid import Grid
from tuckerops.discovery.model import Model
from tuckerops.ops.architecture import Architecture
from tuckerops.symbolic.terms import monomial_blocks

MAX_SUBSTEPS = 128
_METHOD = "dopri5"
# Integration error allowed on one link, as a share of the noise.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Defects:
    misses: np.ndarray  # [L, S]: the state carried across a link, less the next node's
    by_start: np.ndarray  # [L, S, S]
    by_unknown: np.ndarray  # [unknowns, L * S]

    @property
    def finite(self) -> bool:
        parts = self.misses, self.by_start, self.by_unknown
        return all(np.abs(part).max(initial=0) < 1e100 for part in parts)


def weak_defects(grid: Grid, model: Model) -> Defects:
    """The weak form with one test function per link, by Simpson's rule along the smooth data.

    It is linear in the coefficients and integrates no model, so it needs no first guess.
    """
    links, states = grid.middle.shape
    exponents = model.structure.exponents[: model.coefficients.shape[1]]
    starts, ends = grid.smooth[grid.left], grid.smooth[grid.left + 1]
    integrals = np.zeros((links, len(exponents)))
    for at, state, weight in ((0.0, starts, 1), (0.5, grid.middle, 4), (1.0, ends, 1)):
        variables = np.hstack([state, grid.inputs @ at ** np.arange(4)])
        integrals += weight * np.vstack(list(monomial_blocks(exponents, variables)))
    integrals *= grid.steps[:, None] / 6
    monomials, rows = np.divmod(model.varying_terms, states)
    by_term = np.zeros((len(rows), links, states))
    by_term[np.arange(len(rows)), :, rows] = integrals[:, monomials].T
    return Defects(
        starts + integrals @ model.coefficients.T - ends,
        np.broadcast_to(np.eye(states), (links, states, states)),
        model.by_unknown(by_term.reshape(len(rows), links * states)),
    )


def shooting_defects(grid: Grid, model: Model, path: np.ndarray, substeps: np.ndarray) -> Defects:
    """Multiple shooting from every node of path [N, S], in substeps [L] Runge-Kutta steps."""
    links, states = grid.middle.shape
    coefficients = torch.from_numpy(model.coefficients)
    monomials, rows = np.divmod(model.varying_terms, states)
    terms = torch.from_numpy(rows * coefficients.shape[1] + monomials)
    ends, by_start = np.empty((links, states)), np.empty((links, states, states))
    by_term = np.empty((len(rows), links, states))
    for count in np.unique(substeps):
        group = np.flatnonzero(substeps == count)
        starts, times, inputs = _batch(grid, path, group[:, None])
        y, dy_dy0, dy_dterms = ops.sensitivities(
            coefficients,
            model.degree,
            starts,
            times,
            terms=terms,
            inputs=inputs,
            method=_METHOD,
            substeps=int(count),
        )
        ends[group], by_start[group] = y[1].numpy(), dy_dy0[1].numpy()
        by_term[:, group] = dy_dterms[1].numpy().transpose(2, 0, 1)
    by_unknown = model.by_unknown(by_term.reshape(len(rows), links * states))
    return Defects(ends - path[grid.left + 1], by_start, by_unknown)


def choose_substeps(grid: Grid, model: Model, path: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """[L]: on each link, the fewest steps that doubling would change by far less than the noise."""
    substeps = np.ones(len(grid.left), dtype=int)
    # Off the path, so that a decay that is over still counts as fast.
    path = path + noise * np.sqrt(grid.spread)
    pending, count = np.arange(len(substeps)), 1
    coarse = free_runs(grid, model, path, pending[:, None], count)[0]
    while len(pending) and count < MAX_SUBSTEPS:
        count *= 2
        fine = free_runs(grid, model, path, pending[:, None], count)[0]
        allowed = _TOLERANCE * noise * np.sqrt(grid.spread[grid.left[pending] + 1])
        rough = ~(np.abs(fine - coarse) < np.maximum(allowed, 1e-13)).all(axis=1)
        pending, coarse = pending[rough], fine[rough]
        substeps[pending] = count
    return substeps


def free_runs(
    grid: Grid, model: Model, path: np.ndarray, windows: np.ndarray, substeps: int
) -> np.ndarray:
    """The states [H, B, S] after each link of windows [B, H], which -1 pads."""
    starts, times, inputs = _batch(grid, path, windows)
    architecture = Architecture.polynomial(model.structure.variables, grid.states, model.degree)
    weights = [torch.from_numpy(model.coefficients)]
    states = ops.runge_kutta(
        architecture, weights, starts, times, inputs=inputs, method=_METHOD, substeps=substeps
    )
    return states[1:].numpy()


def _batch(
    grid: Grid, path: np.ndarray, windows: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    times = np.zeros((len(windows), windows.shape[1] + 1))
    np.cumsum(grid.steps[windows] * (windows >= 0), axis=1, out=times[:, 1:])
    inputs = torch.from_numpy(grid.inputs[windows]) if grid.inputs.shape[1] else None
    return torch.from_numpy(path[grid.left[windows[:, 0]]]), torch.from_numpy(times), inputs
