"""The parameters of given equations: where a fit starts, and what it says of them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tuckerops.discovery.equations import Held
from tuckerops.discovery.model import Model, Structure
from tuckerops.estimation.defects import Defects, choose_substeps, shooting_defects
from tuckerops.estimation.fitting import Estimate
from tuckerops.estimation.regression import Regression
from tuckerops.estimation.triangle import Triangle
from tuckerops.series.nodes import Series

# A gain of this many standard errors is not worth having.
_NEGLIGIBLE = 0.1


def first_model(
    series: Series,
    structure: Structure,
    process_noise: float,
    weak_form: Callable[[Model], Defects],
) -> Model:
    """The given equations alone, as a start. Only tied combinations need a search for it."""
    combinations = structure.equations.combinations
    plain = Model(structure, np.zeros(len(combinations.free)), np.empty(0, int), np.empty(0))
    if combinations.free.all():
        return plain
    regression = Regression(series, weak_form(plain), series.smooth, series.noise, process_noise)
    parameters = combinations.closest(*_least_squares(plain, regression.sums()))
    return replace(plain, parameters=combinations.to_unknowns(parameters), anchor=parameters)


def _least_squares(plain: Model, sums: np.ndarray) -> tuple[np.ndarray, ...]:
    """The sum of squares in the combinations, as `Combinations.closest` takes it."""
    count = len(plain.parameters)
    # With the other unknowns first, the triangle's last block has them eliminated.
    order = np.r_[np.roll(np.arange(len(plain.unknowns)), -count), -1]
    triangle = Triangle.of_sums(sums[np.ix_(order, order)])
    norms, best = triangle.norms[-count:], plain.parameters + triangle.step()[-count:]
    return triangle.matrix[-count:, -count:] * norms, best, np.abs(best) + 1 / norms


def within_reach(series: Series, fit: Estimate) -> tuple[Estimate, dict[str, Held]]:
    """Deals with a fit that needs what no parameters can give, such as k^2 < 0.

    Returns a fit as good that they can give, or else the parameters to hold for a new fit.
    """
    model, equations = fit.model, fit.model.structure.equations
    combinations = equations.combinations
    reached = combinations.solve(model.combinations[0], model.structure.faint)[1]
    if reached and (combinations.free.all() or fit.pending < _NEGLIGIBLE**2):
        return fit, {}
    plain = replace(model, parameters=model.combinations[0], anchor=None)
    defects = shooting_defects(
        series, plain, fit.path, choose_substeps(series, plain, fit.path, fit.noise)
    )
    sums = Regression(series, defects, fit.path, fit.noise, fit.process_noise).sums()
    metric, best, sizes = _least_squares(plain, sums)
    parameters = combinations.closest(metric, best, sizes)
    # Where the data cannot tell terms apart, one of them can take over what another cannot give.
    shift = combinations.values(parameters) - plain.parameters
    gram = sums[: len(shift), : len(shift)]
    if shift @ gram @ shift < _NEGLIGIBLE**2 and shift**2 @ gram.diagonal() > 1:
        anchor = None if model.anchor is None else parameters
        moved = replace(model, parameters=combinations.to_unknowns(parameters), anchor=anchor)
        return replace(fit, model=moved), {}

    def misses(parameters: np.ndarray) -> np.ndarray:
        return metric @ (combinations.values(parameters) - best)

    def pulls(parameters: np.ndarray) -> np.ndarray:
        """[P]: the gain along each one's slope. At a minimum, only a vanishing slope has any."""
        slopes = metric @ combinations.at(parameters)[1]
        return np.nan_to_num(np.abs(misses(parameters) @ slopes) / np.hypot.reduce(slopes))

    held: list[int] = []
    strongest = pulls(parameters).max()
    least = _NEGLIGIBLE * (1.0 if reached else min(1.0, strongest))
    for index, zeroed in enumerate(1 - np.eye(len(parameters))):
        loss = np.sum(misses(zeroed * parameters) ** 2) - np.sum(misses(parameters) ** 2)
        if loss < _NEGLIGIBLE**2 and pulls(parameters)[index] > least:
            parameters, held = zeroed * parameters + 0.0, [*held, index]
    if not held and not reached and strongest > 0:
        held = [int(pulls(parameters).argmax())]

    def stderr(index: int) -> float:
        """The least change of one parameter that moves the combinations by a standard error."""
        changes = np.geomspace(1e-100, 1e100, 20_000)
        trials = parameters[:, None] + np.outer(np.eye(len(parameters))[index], changes)
        moves = metric @ (combinations.evaluate(trials) - combinations.values(parameters)[:, None])
        return float(changes.min(where=np.hypot.reduce(moves) >= 1, initial=np.inf))

    return fit, {equations.parameters[j]: Held(float(parameters[j]), stderr(j)) for j in held}


def parameter_estimates(
    model: Model, root: np.ndarray
) -> tuple[dict[str, float], dict[str, float], list[str]]:
    """The parameters and their standard errors by name, and notes on those that stay open.

    The covariance of the model's unknowns is `root @ root.T`.
    """
    equations, faint = model.structure.equations, model.structure.faint
    combinations, (wanted, slopes) = equations.combinations, model.combinations
    parameters, changes = combinations.solve(wanted, faint)[0], slopes @ root[: slopes.shape[1]]
    spread = combinations.chained_back(parameters, changes, np.abs(wanted) + faint)
    spread[combinations.undetermined] = np.inf
    values = dict(zip(equations.parameters, parameters.tolist(), strict=True))
    errors = dict(zip(values, np.hypot.reduce(spread, axis=1).tolist(), strict=True))

    notes = []
    loose = [n for n in values if n not in equations.held and not errors[n] < abs(values[n])]
    if loose:
        notes.append(f"The data do not determine {', '.join(loose)}.")
    known = [
        f"{str(formula).replace('**', '^')} = {value:.6g} +- {error:.2g}"
        for formula, value, error in zip(
            equations.formulas, wanted, np.hypot.reduce(changes, axis=1), strict=True
        )
        if error < abs(value) and any(symbol.name in loose for symbol in formula.free_symbols)
    ]
    if known:
        notes.append(f"They do determine {', '.join(known)}.")
    for name, held in equations.held.items():
        values[name], errors[name] = held
        notes.append(
            f"{name} is held at {held.value:.3g}: the best fit needs a coefficient that no "
            f"{name} can give."
        )
    return {name: float(f"{value:.12g}") for name, value in values.items()}, errors, notes
