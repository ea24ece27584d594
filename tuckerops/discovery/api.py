"""The steps of `discover`, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tuckerops.discovery.equations import MAX_DEGREE, parse_equations
from tuckerops.discovery.fitting import Fit, polish, refine
from tuckerops.discovery.grid import Grid, build_grid
from tuckerops.discovery.measurements import Measurements, read_measurements
from tuckerops.discovery.model import Structure
from tuckerops.discovery.proposal import propose
from tuckerops.discovery.report import Reporter
from tuckerops.discovery.result import Discovery
from tuckerops.discovery.selection import SHORT_MEMORY, Choice, Progress, Selector
from tuckerops.discovery.validation import is_white
from tuckerops.ops.architecture import checked_size
from tuckerops.ops.monomials import monomial_count

INTERPOLATIONS = ("cubic", "linear", "hold")
# Candidate terms (equations times monomials) that a search may have.
MAX_CANDIDATES = 2000
# degree="auto" starts at the first degree, and tries the second if it has few enough candidates.
_USUAL_DEGREE, _HIGHEST_DEGREE, _FEW_CANDIDATES = 3, 5, 300
# The search reads at most this many links, and fewer if its design matrix would pass this size.
_SEARCH_LINKS, _SEARCH_VALUES = 20_000, 8_000_000


def discover(
    t: Any,
    y: Any,
    *,
    degree: int | str = "auto",
    max_terms: int | None = None,
    equations: Sequence[str | None] | Mapping[str, str] | None = None,
    u: Any = None,
    order: int = 1,
    names: Sequence[str] | None = None,
    t0: Any = None,
    y0: Any = None,
    input_names: Sequence[str] | None = None,
    weights: Any = None,
    interpolation: str = "cubic",
    progress: Progress | None = None,
) -> Discovery:
    """Finds sparse polynomial differential equations that explain measurements.

    Args:
        t: times [T], in any order and spacing, or a list with one such array per trajectory.
        y: readings [T, columns] with NaN where missing, or a list of them. Arrays, tensors and
            DataFrames all serve.
        degree: the highest degree of a candidate term. "auto" allows 3, and up to 5 where
            that clearly helps.
        max_terms: the most terms in all the discovered equations together.
        equations: a right-hand side per column, such as "a*x - b*x*y", or None for one to be
            discovered; or a dict of some, by column name. Unknown names are parameters.
        u: measured inputs [T, inputs], or a list of them.
        order: 1, or 2 where the columns are positions and the equations give accelerations.
        names: the columns' names. By default a DataFrame's own, else x0, x1, ...
        t0: the time of the known start, by default each trajectory's first.
        y0: a known start [states] or [trajectories, states], with NaN for any unknown entry.
        input_names: the inputs' names. By default a DataFrame's own, else u, or u0, u1, ...
        weights: None estimates each column's noise. "relative" makes errors proportional to the
            readings. "uniform", or an array that broadcasts to y, weights the squared residuals.
        interpolation: how u runs between samples: "cubic", "linear" or "hold".
        progress: called with a short phrase at every step.
    """
    order = checked_size("order", order, 2)
    if max_terms is not None:
        max_terms = checked_size("max_terms", max_terms, 1 << 30)
    if interpolation not in INTERPOLATIONS:
        raise ValueError(f"interpolation must be one of {INTERPOLATIONS}, got {interpolation!r}")
    data = read_measurements(t, y, u, weights, names, input_names)
    variables = _variables(data, order)
    given = parse_equations(equations, data.names, variables, _aliases(data, order))
    unknown = len(data.names) - len(given.trees)
    readings = sum(np.count_nonzero(run.weights) for run in data.trajectories)
    first, highest = _degrees(degree, unknown, len(variables), readings)
    report = progress or (lambda stage: None)

    # Trial models overflow as a matter of course; they then score as infinite.
    with np.errstate(all="ignore"), torch.no_grad():
        report("estimating the noise")
        grid = build_grid(data, order, interpolation, t0, y0)
        structure = Structure(grid, given, highest)
        if grid.freedom <= len(given.parameters):
            raise ValueError("y has too few readings to fit the starts and the parameters")
        candidates = len(structure.candidates(highest)) + len(structure.given_terms)
        links = max(_SEARCH_VALUES // (grid.states * max(candidates, 1)), 2 * candidates)
        selector = Selector(grid.sample(min(links, _SEARCH_LINKS)), first, max_terms, report)
        report("proposing terms")
        choice = selector.select(propose(selector.grid, structure, first, max_terms))
        if highest > first:
            selector, choice = _with_higher_degree(selector, choice, highest)
        report("fitting the coefficients")
        fit = polish(grid, choice.fit if selector.grid is grid else _on_all_data(grid, choice.fit))
        return Reporter(data, grid, variables, interpolation).result(fit, selector, choice)


def _variables(data: Measurements, order: int) -> tuple[str, ...]:
    variables = (*(name + "'" * n for n in range(order) for name in data.names), *data.input_names)
    if len(set(variables)) < len(variables):
        raise ValueError(f"names clash with the names of their rates in {list(variables)}")
    return variables


def _aliases(data: Measurements, order: int) -> dict[str, int]:
    """Up to three unnamed columns also answer to x, y and z."""
    columns = len(data.names)
    if columns > 3 or data.names != tuple(f"x{j}" for j in range(columns)):
        return {}
    return {"xyz"[j] + "'" * n: n * columns + j for n in range(order) for j in range(columns)}


def _degrees(degree: int | str, equations: int, variables: int, readings: int) -> tuple[int, int]:
    """The degree at which the search starts, and the highest that it may try."""

    def candidates(n: int) -> int:
        return equations * monomial_count(variables, n)

    def highest(least: int, most: int, limit: float) -> int:
        return max([least, *(n for n in range(least, most + 1) if 0 < candidates(n) <= limit)])

    if isinstance(degree, str):
        if degree != "auto":
            raise ValueError(f'degree must be an integer or "auto", got {degree!r}')
        least = highest(1, 2, min(MAX_CANDIDATES, 2 * readings))
        first = highest(least, _USUAL_DEGREE, min(MAX_CANDIDATES, readings / 2))
        last = highest(first, _HIGHEST_DEGREE, min(_FEW_CANDIDATES, readings / 4))
    else:
        first = last = checked_size("degree", degree, MAX_DEGREE)
    if candidates(first) > MAX_CANDIDATES:
        raise ValueError(
            f"degree {first} in {variables} variables makes {candidates(first):,} candidate terms "
            f"and the limit is {MAX_CANDIDATES:,}; lower the degree, or fit a low-rank TuckerNet "
            "with fit_ode"
        )
    return (first, last) if equations else (1, 1)


def _with_higher_degree(selector: Selector, choice: Choice, degree: int) -> tuple[Selector, Choice]:
    """Higher terms extrapolate badly, so they must leave white residuals or halve them."""
    wider = replace(selector, degree=degree)
    trial = wider.settle(choice.fit)
    if trial.fit.model.degree > selector.degree:
        trial = wider.tighten(trial)
        if is_white(selector.grid, trial.fit) or trial.fit.level < 0.5 * choice.fit.level:
            return wider, trial
    return selector, choice


def _on_all_data(grid: Grid, fit: Fit) -> Fit:
    loose = refine(grid, Fit(fit.model, grid.smooth, fit.noise, SHORT_MEMORY))
    tight = refine(grid, replace(loose, memory=fit.memory))
    return tight if tight.level < 2 * fit.level else loose
