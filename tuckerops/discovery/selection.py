"""Settles the terms by fitting trajectories, with a longer and longer memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from tuckerops.discovery.defects import choose_substeps, shooting_defects
from tuckerops.discovery.fitting import Fit, refine
from tuckerops.discovery.grid import Grid
from tuckerops.discovery.model import Model
from tuckerops.discovery.regression import EXACT
from tuckerops.discovery.survey import Survey, widened

Progress = Callable[[str], None]

SHORT_MEMORY = 6.0
_GROWTH = 6.0
_ROUNDS = 6
_CHALLENGERS = 4
# A subset is refitted if its predicted cost is within this of the best.
_REACH = 8.0
# A cost this close is odds of under 20 to 1.
_UNDECIDED = 6.0


@dataclass(frozen=True)
class Choice:
    fit: Fit
    rivals: list[Model] = field(default_factory=list)  # models that the data cannot rule out


@dataclass(frozen=True)
class Selector:
    grid: Grid
    degree: int
    max_terms: int | None
    progress: Progress

    def select(self, proposals: list[Model]) -> Choice:
        for model in proposals:
            fit = refine(self.grid, Fit(model, self.grid.smooth, self.grid.noise, SHORT_MEMORY))
            if fit.squares < np.inf:
                return self.tighten(self.settle(fit))
        raise ValueError("equations: their solutions overflow between one sample and the next")

    def tighten(self, choice: Choice) -> Choice:
        """Lengthens the memory for as long as the equations can follow the data."""
        grid = self.grid
        longest = max(map(len, grid.pieces))
        while choice.fit.memory < EXACT:
            loose = choice.fit
            trial = refine(grid, replace(loose, memory=EXACT), iterations=8)
            if not (trial.level < 1.3 * loose.level and trial.pending < 0.1 * grid.freedom):
                memory = loose.memory * _GROWTH
                trial = refine(grid, replace(loose, memory=memory if memory < longest else EXACT))
            if trial.squares == np.inf:
                break
            tighter = self.settle(trial)
            # Errors may grow freely until runs are as long as those that will judge the model.
            growth = _GROWTH if min(trial.memory, longest) <= grid.horizon else 2.0
            lost = np.median(tighter.fit.noise / grid.deviation) > 0.5
            if tighter.fit.level > (1.2 if lost else growth) * loose.level:
                break
            choice = tighter
        return choice

    def settle(self, fit: Fit) -> Choice:
        """Ranks subsets about the present fit and refits the best, until none beats it."""
        choice, seen = Choice(fit), set()
        for _ in range(_ROUNDS):
            seen.add(choice.fit.model.terms.tobytes())
            level = choice.fit.level
            choice = self._challenge(choice.fit)
            if choice.fit.model.terms.tobytes() in seen and choice.fit.level > 0.5 * level:
                break
        return choice

    def survey(self, fit: Fit) -> tuple[Survey, np.ndarray]:
        """The survey about a fit, and the substeps that its links need."""
        substeps = choose_substeps(self.grid, fit.model, fit.path, fit.noise)
        wide, used = widened(fit, self.degree)
        defects = shooting_defects(self.grid, wide.model, fit.path, substeps)
        if not defects.finite:
            raise np.linalg.LinAlgError("the fit overflows")
        return Survey(self.grid, wide, defects, used), substeps

    def _challenge(self, fit: Fit) -> Choice:
        self.progress(f"choosing terms ({len(fit.model.terms)} so far)")
        try:
            survey, substeps = self.survey(fit)
        except np.linalg.LinAlgError:
            return Choice(fit)
        ranking = survey.ranking(self.max_terms)
        holder = refine(self.grid, survey.start(survey.used), substeps=substeps)
        scored = [(holder.squares + survey.penalty(survey.used), holder)]
        # Far from a good fit, predictions are rough in proportion.
        excess = max(0.0, holder.squares - survey.dispersion * self.grid.freedom)
        reach = min(ranking.values()) + _REACH * survey.dispersion + 0.3 * excess
        subsets = [s for s, cost in ranking.items() if s != survey.used and cost <= reach]
        for subset in subsets[:_CHALLENGERS]:
            self.progress("fitting trajectories")
            penalty = survey.penalty(subset)
            ceiling = min(score for score, _ in scored) + _REACH * survey.dispersion - penalty
            trial = refine(self.grid, survey.start(subset), ceiling=ceiling, substeps=substeps)
            scored.append((trial.squares + penalty, trial))
        (best, winner), *others = sorted(scored, key=lambda pair: pair[0])
        if best == np.inf:
            return Choice(fit)
        close = best + _UNDECIDED * survey.dispersion
        return Choice(winner, [rival.model for score, rival in others if score < close])
