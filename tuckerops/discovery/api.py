"""The steps of `discover`, in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tuckerops.discovery.equations import MAX_DEGREE, parse_equations
from tuckerops.discovery.report import Reporter
from tuckerops.discovery.result import Discovery
from tuckerops.discovery.search import DECISIVE, Outcome, Search
from tuckerops.discovery.weighting import reweighted_search
from tuckerops.ops.architecture import checked_size
from tuckerops.ops.monomials import monomial_count
from tuckerops.series.inputs import chosen_interpolation, switches
from tuckerops.series.measurements import Measurements, read_measurements

# Candidate terms (equations times monomials) that a search may have.
MAX_CANDIDATES = 2000
# degree="auto" tries a degree at once, or only in a second search, up to this many candidates.
_AT_ONCE, _ABOVE_CUBIC = 400, 300
_HIGHEST_DEGREE = 5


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
    interpolation: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Discovery:
    """Finds sparse polynomial differential equations that explain measurements.

    Args:
        t: times or dates [T], in any order and spacing. For trajectories on different times,
            [T, trajectories] or a list.
        y: readings [T, columns] with NaN where missing; [T, trajectories, columns]; or a list of
            trajectories. Arrays, tensors and DataFrames all serve.
        degree: the highest degree of a candidate term. "auto" allows 3, and up to 5 where
            that clearly helps.
        max_terms: the most terms in all the discovered equations together.
        equations: a right-hand side per column, such as "a*x - b*x*y", or None for one to be
            discovered; or a dict of some, by column name. Unknown names are parameters.
        u: measured inputs [T, inputs], batched or listed like y.
        order: 1, or 2 where the columns are positions and the equations give accelerations.
        names: the columns' names. By default a DataFrame's own, else x0, x1, ...
        t0: the time of the known start, by default each trajectory's first.
        y0: a known start [states] or [trajectories, states], with NaN for any unknown entry.
        input_names: the inputs' names. By default a DataFrame's own, else u, or u0, u1, ...
        weights: None estimates each column's noise. "relative" makes errors proportional to the
            readings. "uniform", or an array that broadcasts to y, weights the squared residuals.
        interpolation: how u runs between samples: "cubic", "linear" or "hold". By default it is
            cubic, except that an input which moves in steps is held.
        progress: called with a short phrase at every step.
    """
    order = checked_size("order", order, 2)
    if max_terms is not None:
        max_terms = checked_size("max_terms", max_terms, 1 << 30)
    data = read_measurements(
        t, y, u, weights=weights, order=order, t0=t0, y0=y0, names=names, input_names=input_names
    )
    _check_coverage(data)
    between = chosen_interpolation(data, interpolation)
    variables = _variables(data, order)
    given = parse_equations(equations, data.names, variables, _aliases(data, order))
    unknown = len(data.names) - len(given.columns)
    readings = int(np.count_nonzero(data.weights))
    first, highest = _degrees(degree, unknown, len(variables), readings)
    report = progress or (lambda stage: None)
    search = Search(given, first, highest, max_terms, between, report)
    # Trial models overflow as a matter of course; they then score as infinite.
    with np.errstate(all="ignore"), torch.no_grad():
        outcome, notes = reweighted_search(search, data)
        if interpolation is None and between != "cubic":
            outcome, notes = _with_stepped_inputs(search, data, outcome, notes)
        result = Reporter(data, outcome, variables, between).result(notes)
    return replace(result, time_unit="day" if data.dated else None, undated=not data.dated)


def _with_stepped_inputs(
    search: Search, data: Measurements, outcome: Outcome, notes: list[str]
) -> tuple[Outcome, list[str]]:
    """An input may have switched at any time between two samples, so try without those links."""
    held = "Inputs that move in steps are held between samples."
    if switches(data.inputs, data.trajectory).any():
        trial, trial_notes = reweighted_search(replace(search, skip_switches=True), data)
        if 2 * trial.series.freedom * np.log(outcome.level / trial.level) > DECISIVE:
            return trial, [
                held,
                "They seem to switch between samples, so the fit skips those intervals.",
                *trial_notes,
            ]
    return outcome, [held, *notes]


def _check_coverage(data: Measurements) -> None:
    if np.bincount(data.trajectory).min() < 2:
        raise ValueError("every trajectory needs at least 2 distinct times")
    for name, count in zip(data.names, np.count_nonzero(data.weights, axis=0), strict=True):
        if count < 4:
            raise ValueError(f"every column needs at least 4 values; {name!r} has {count}")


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
        return max([least, *(n for n in range(least, most + 1) if candidates(n) <= limit)])

    if isinstance(degree, str) and degree != "auto":
        raise ValueError(f'degree must be an integer or "auto", got {degree!r}')
    least = 2 if isinstance(degree, str) else checked_size("degree", degree, MAX_DEGREE)
    if candidates(least) > MAX_CANDIDATES:
        raise ValueError(
            f"degree {least} in {variables} variables makes {candidates(least):,} candidate terms "
            f"and the limit is {MAX_CANDIDATES:,}; lower the degree, or fit a low-rank TuckerNet "
            "with fit_ode"
        )
    first = last = least
    if degree == "auto":
        first = highest(highest(1, 2, 2 * readings), 3, min(_AT_ONCE, readings / 4))
        last = highest(first, 3, min(MAX_CANDIDATES, readings))
        last = highest(last, _HIGHEST_DEGREE, min(_ABOVE_CUBIC, readings / 4))
    return (first, last) if equations else (1, 1)
