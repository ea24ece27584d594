"""Says in words what the data leave open."""

from collections.abc import Iterator, Sequence

import numpy as np

from tuckerops.discovery.model import Model
from tuckerops.discovery.result import Alternative
from tuckerops.discovery.subsets import SubsetRegression
from tuckerops.estimation.fitting import Estimate
from tuckerops.ops.monomials import monomial_count, monomial_exponents
from tuckerops.series.nodes import Series
from tuckerops.symbolic import Polynomial
from tuckerops.symbolic.notation import text_monomials, text_name
from tuckerops.symbolic.terms import monomial_blocks

# A conservation law is sought on at most so many samples, among at most so many monomials.
_POINTS, _MAX_MONOMIALS = 2000, 100
# A law's constant under this share of its largest coefficient is rounding.
_NO_CONSTANT = 1e-9
# The sum of squares that a term of a law must remove: five standard deviations.
_LAW_TERM_PRICE = 25.0
# A simpler model is mentioned if its error is within this factor of the chosen one's.
_NEARLY = 1.5


def rival_notes(
    model: Model, rivals: list[Model], variables: Sequence[str], outputs: Sequence[str]
) -> list[str]:
    structure = model.structure

    def listed(terms: np.ndarray, others: np.ndarray, row: int) -> str:
        own = np.setdiff1d(terms[terms % structure.states == row], others)
        labels = text_monomials(structure.exponents[own // structure.states], variables)
        return " and ".join(label or "a constant" for label in labels)

    def changes(rival: Model) -> Iterator[str]:
        for row, output in enumerate(outputs, start=structure.first_row):
            old, new = listed(model.terms, rival.terms, row), listed(rival.terms, model.terms, row)
            if old or new:
                change = f"has {new} in place of {old}" if old else f"also has {new}"
                yield f"{text_name(output)} {change if new else f'lacks {old}'}"

    return [
        f"The data cannot tell these equations from ones where {', and '.join(changes(rival))}."
        for rival in rivals
        if len(np.setdiff1d(model.terms, rival.terms))
    ][:2]


def simpler_notes(alternatives: list[Alternative], size: int) -> list[str]:
    """Precise data can prove many terms that hardly matter, and may belong to the instrument."""
    error = next(each.error for each in alternatives if each.size == size)
    return [
        "A far simpler model forecasts nearly as well: "
        + "; ".join(each.polynomial.to_text(4).splitlines())
        for each in alternatives
        if 0 < each.size <= size / 2 and each.error <= _NEARLY * error
    ][:1]


def conservation_notes(
    series: Series, fit: Estimate, white: bool, degree: int, variables: Sequence[str]
) -> list[str]:
    """Looks for a polynomial of degree 1 or 2 that the data keep constant, to within their noise.

    Any multiple of such a law can be added to an equation without changing the fit.
    """
    links = np.unique(np.linspace(0, len(series.left) - 1, _POINTS).astype(int))
    nodes = series.left[links]
    path = np.hstack([fit.path[nodes], series.inputs[links, :, 0]])
    points = path.copy()
    points[:, : series.states] = np.where(series.observed, series.values, fit.path)[nodes]
    # A misfit is not noise: there the model-free estimate is the fair yardstick.
    noise = fit.noise if white else np.minimum(fit.noise, series.noise)
    errors = np.full(points.shape, 1e-9)
    errors[:, : series.states] = noise * np.sqrt(series.spread[nodes])
    for law_degree in range(1, min(degree, 2) + 1):
        count = monomial_count(len(variables), law_degree)
        if count > min(_MAX_MONOMIALS, len(points) / 1.2):
            break
        exponents = monomial_exponents(len(variables), law_degree)
        law = _constant_polynomial(exponents, points, errors)
        # Heavy noise puts any cloud near some conic; the fitted path has none to excuse it.
        if law is not None and (not white or _distance(law, exponents, path, errors) < 0.5):
            law[0] *= abs(law[0]) > _NO_CONSTANT * np.abs(law).max()
            law /= np.exp(exponents @ np.log(series.scale))
            law /= law[np.flatnonzero(law[1:])[0] + 1]
            side = Polynomial(exponents[1:], law[1:], variables).expressions(3)[0]
            return [
                f"The data obey {side} = {0 - law[0]:.3g} to within their noise, so the equations "
                "are not unique; these are the sparsest of the equivalent ones."
            ]
    return []


def _monomials(
    exponents: np.ndarray, points: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values [n, M] at n points, and the changes [d * n, M] from each variable's error."""

    def at(x: np.ndarray) -> np.ndarray:
        return np.vstack(list(monomial_blocks(exponents, x)))

    nudges = [errors * unit for unit in np.eye(points.shape[1])]
    return at(points), np.vstack([(at(points + d) - at(points - d)) / 2 for d in nudges])


def _distance(
    law: np.ndarray, exponents: np.ndarray, points: np.ndarray, errors: np.ndarray
) -> float:
    """How far the points lie from the law's zero set, in units of their errors."""
    values, slopes = _monomials(exponents, points, errors)
    return float(np.linalg.norm(values @ law) / np.linalg.norm(slopes @ law))


def _constant_polynomial(
    exponents: np.ndarray, points: np.ndarray, errors: np.ndarray
) -> np.ndarray | None:
    """Taubin's fit: the polynomial whose zeros are nearest the points, in units of their noise."""
    values, slopes = _monomials(exponents[1:], points, errors)
    centred = values - values.mean(axis=0)
    floor = 1e-12 * np.eye(values.shape[1])
    root = np.linalg.qr(np.vstack([slopes, floor]), mode="r")
    _, distances, directions = np.linalg.svd(centred @ np.linalg.inv(root), full_matrices=False)
    if distances[-1] > 1 + 3 / np.sqrt(len(points)) + 0.1:
        return None
    law = np.linalg.solve(root, directions[-1])

    # Keep the largest term, and of the others only those that the law needs.
    lead = int(np.abs(law * np.sqrt((centred**2).sum(axis=0) + (slopes**2).sum(axis=0))).argmax())
    others = np.delete(np.arange(len(law)), lead)
    unit = np.linalg.norm(slopes @ law / law[lead]) / np.sqrt(len(points)) + 1e-12
    matrix = np.vstack([centred, floor]) / unit
    if len(others):
        prices = np.full(len(others), _LAW_TERM_PRICE)
        subsets = SubsetRegression(matrix[:, others], matrix[:, lead], prices)
        others = others[list(subsets.descend(subsets.eliminate(tuple(range(len(others))))[-1], {}))]
    law = np.zeros(len(law))
    law[lead] = 1.0
    law[others] = -np.linalg.lstsq(centred[:, others], centred[:, lead], rcond=None)[0]
    return np.r_[-values.mean(axis=0) @ law, law]
