"""Turns a fit into a result in the user's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tuckerops.discovery.alternatives import best_of_each_size
from tuckerops.discovery.ambiguity import (
    conservation_notes,
    rival_notes,
    simpler_notes,
)
from tuckerops.discovery.model import Model
from tuckerops.discovery.parameters import parameter_estimates
from tuckerops.discovery.result import Alternative, Discovery
from tuckerops.discovery.search import Outcome
from tuckerops.estimation.fitting import Estimate
from tuckerops.estimation.validation import Trials
from tuckerops.estimation.verdict import Judgement
from tuckerops.series.inputs import Interpolation
from tuckerops.series.measurements import Measurements
from tuckerops.series.nodes import Series
from tuckerops.symbolic import Polynomial
from tuckerops.symbolic.notation import text_name

# The fewest and the most significant digits of a coefficient.
_DIGITS = (5, 12)
# Residuals far under the noise floor leave only integration error beyond this many digits.
_CLEAN_DIGITS = 7


@dataclass(frozen=True)
class Reporter:
    data: Measurements
    outcome: Outcome
    variables: tuple[str, ...]
    interpolation: Interpolation

    @property
    def series(self) -> Series:
        return self.outcome.series

    @property
    def outputs(self) -> list[str]:
        return [name + "'" * self.series.order for name in self.data.names]

    def result(self, notes: list[str]) -> Discovery:
        series, fit = self.series, self.outcome.fit
        trials, judgement = self.outcome.trials, self.outcome.judgement
        model = _rounded(fit)
        polynomial = self._polynomial(model).rounded(_DIGITS[1])
        root = np.hstack([judgement.root_covariance, np.diag(model.unknowns - fit.model.unknowns)])
        parameters, errors, open_parameters = parameter_estimates(model, root)
        residuals = np.sqrt(
            np.mean(
                (series.values - fit.path)[:, : series.columns] ** 2,
                axis=0,
                where=series.observed[:, : series.columns],
            )
        )
        alternatives = self._alternatives(trials, polynomial)
        notes = [*notes, *open_parameters, *self._notes(judgement)]
        if judgement.verdict != "does not fit":
            notes += simpler_notes(alternatives, len(model.terms))
        return Discovery(
            polynomial=polynomial,
            stderr=self._stderr(model, root),
            parameters=parameters,
            parameter_stderr=errors,
            verdict=judgement.verdict,
            notes=notes,
            holdout_error=judgement.errors,
            tested_range=judgement.tested_range,
            noise=residuals * series.scale[: series.columns],
            starts=series.starts(fit.path),
            start_times=series.start_times,
            alternatives=alternatives,
            order=series.order,
            interpolation=self.interpolation,
            times=self.data.split(self.data.times),
            values=self.data.split(self.data.values),
            inputs=self.data.split(self.data.inputs),
            scale=series.scale[: series.states],
        )

    def _notes(self, judgement: Judgement) -> list[str]:
        outcome, fit = self.outcome, self.outcome.fit
        notes = judgement.reasons([text_name(name) for name in self.data.names])
        if judgement.verdict != "does not fit" and len(fit.model.structure.open_rows):
            degree, rivals = outcome.selector.degree, outcome.choice.rivals
            notes += conservation_notes(self.series, fit, outcome.white, degree, self.variables)
            notes += rival_notes(fit.model, rivals, self.variables, self.outputs)
        if fit.process_noise > 0:
            length = (
                f"stretches of about {1 / fit.process_noise:.0f} samples"
                if fit.process_noise < 1
                else "single steps"
            )
            notes.append(f"The equations were fitted to {length}, not to whole trajectories.")
        return notes

    def _alternatives(self, trials: Trials, chosen: Polynomial) -> list[Alternative]:
        searched, alternatives = self.outcome.choice.fit, []
        for model in best_of_each_size(self.outcome.selector, searched):
            if not model.structure.in_range(model.terms):
                continue
            own = model is searched.model
            errors = trials.error(trials.forecast(self.outcome.fit.model if own else model))
            polynomial = chosen if own else self._polynomial(model).rounded(6)
            alternatives.append(Alternative(len(model.terms), polynomial, trials.overall(errors)))
        return alternatives

    def _in_user_units(self, model: Model, table: np.ndarray) -> np.ndarray:
        structure = model.structure
        units = structure.units[: table.size].reshape(-1, structure.states).T
        return np.where(table == 0, 0.0, table / units)[structure.first_row :]

    def _polynomial(self, model: Model) -> Polynomial:
        coefficients = self._in_user_units(model, model.coefficients)
        exponents = model.structure.exponents[: coefficients.shape[1]]
        return Polynomial(exponents, coefficients, self.variables, self.outputs)

    def _stderr(self, model: Model, root: np.ndarray) -> np.ndarray:
        monomials, rows = np.divmod(model.varying_terms, self.series.states)
        table = np.zeros_like(model.coefficients)
        slopes = model.chained(torch.from_numpy(np.eye(len(rows)))).numpy()
        table[rows, monomials] = np.linalg.norm(slopes @ root, axis=1)
        return self._in_user_units(model, table)


def _rounded(fit: Estimate) -> Model:
    """The model without digits that change no residual, so that it can be printed whole."""
    assert fit.last is not None
    model, count = fit.model, len(fit.model.parameters)
    units = np.r_[np.ones(count), model.structure.units[model.terms]]
    resolution = np.abs(model.unknowns) * fit.last.triangle.norms
    digits: Any = np.clip(np.ceil(np.log10(resolution + 1)) + 1, *_DIGITS).astype(int)
    if fit.squares < 0.01 * len(fit.last.residual):
        digits = np.minimum(digits, _CLEAN_DIGITS)
    pairs = zip(model.unknowns / units, digits, strict=True)
    unknowns = np.array([float(f"{value:.{n}g}") for value, n in pairs]) * units
    return replace(model, parameters=unknowns[:count], values=unknowns[count:])
