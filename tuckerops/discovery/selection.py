"""Settles the terms at one level of process noise, by fitting each promising set of them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tuckerops.discovery.model import Model
from tuckerops.discovery.survey import Survey, widened
from tuckerops.estimation.defects import choose_substeps, shooting_defects
from tuckerops.estimation.fitting import Estimate, refine
from tuckerops.series.nodes import Series

Progress = Callable[[str], None]

_ROUNDS = 6
_CHALLENGERS = 4
# A subset is refitted if its predicted cost is within this of the best.
_REACH = 8.0
# A cost this close is odds of under 20 to 1.
_UNDECIDED = 6.0
_FREE_VOLUME = 10.0


@dataclass(frozen=True)
class Choice:
    fit: Estimate
    rivals: list[Model] = field(default_factory=list)  # models that the data cannot rule out


@dataclass(frozen=True)
class Selector:
    series: Series
    degree: int
    max_terms: int | None
    progress: Progress

    def settle(self, fit: Estimate) -> Choice:
        """Ranks subsets about the present fit and refits the best, until none beats it."""
        choice, seen = Choice(fit), set()
        for _ in range(_ROUNDS):
            seen.add(choice.fit.model.terms.tobytes())
            choice = self._challenge(choice.fit)
            if choice.fit.model.terms.tobytes() in seen:
                break
        return choice

    def survey(self, fit: Estimate) -> Survey:
        substeps = choose_substeps(self.series, fit.model, fit.path, fit.noise)
        wide, used = widened(fit, self.degree)
        defects = shooting_defects(self.series, wide.model, fit.path, substeps, whole=True)
        if not defects.finite:
            raise np.linalg.LinAlgError("the fit overflows")
        return Survey(self.series, wide, defects, used)

    def _challenge(self, fit: Estimate) -> Choice:
        self.progress(f"choosing terms ({len(fit.model.terms)} so far)")
        try:
            survey = self.survey(fit)
        except np.linalg.LinAlgError:
            return Choice(fit)
        contenders = self._contenders(survey)
        # Among good fits the volume only reflects a disturbance that is assumed, not seen.
        least = min(trial.volume for trial, _ in contenders)
        if least == np.inf:
            return Choice(fit)
        free = least + (abs(least) + _FREE_VOLUME) / survey.redundancy
        scored = [
            (cost + survey.dispersion * max(trial.volume - free, 0), trial)
            for trial, cost in contenders
        ]
        (best, winner), *others = sorted(scored, key=lambda pair: pair[0])
        close = best + _UNDECIDED * survey.dispersion
        return Choice(winner, [rival.model for score, rival in others if score < close])

    def _contenders(self, survey: Survey) -> list[tuple[Estimate, float]]:
        """The present terms and the most promising others, refitted, each with its cost."""
        ranking = survey.ranking(self.max_terms)
        holder = refine(self.series, survey.start(survey.used))
        contenders = [(holder, holder.squares + survey.penalty(survey.used))]
        reach = min(ranking.values()) + _REACH * survey.dispersion
        subsets = [s for s, cost in ranking.items() if s != survey.used and cost <= reach]
        for subset in subsets[:_CHALLENGERS]:
            self.progress("fitting trajectories")
            penalty = survey.penalty(subset)
            ceiling = min(cost for _, cost in contenders) + _REACH * survey.dispersion - penalty
            trial = refine(self.series, survey.start(subset), ceiling=ceiling)
            contenders.append((trial, trial.squares + penalty))
        return contenders
