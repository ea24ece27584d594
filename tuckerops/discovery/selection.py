"""Chooses the terms at one level of process noise, by fitting each promising set of them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tuckerops.discovery.library import Library, widened
from tuckerops.discovery.model import Model
from tuckerops.estimation.defects import choose_substeps, shooting_defects
from tuckerops.estimation.fitting import Estimate, refine
from tuckerops.series.nodes import Series

# The most times that the library is linearised anew, and the most other subsets refitted each time.
_ROUNDS, _REFITS = 6, 4
# A subset is refitted if its predicted cost is within this of the best.
_REACH = 8.0
# A cost this close is odds of under 20 to 1.
_UNDECIDED = 6.0
# The log determinants of good fits differ by about this much through assumed process noise alone.
_FREE_VOLUME = 10.0


@dataclass(frozen=True)
class Choice:
    fit: Estimate
    rivals: list[Model] = field(default_factory=list)  # models that the data cannot rule out


@dataclass(frozen=True)
class Selector:
    """What a choice of terms needs: the data, the highest degree and the most terms."""

    series: Series
    degree: int
    max_terms: int | None
    progress: Callable[[str], None]

    def select(self, fit: Estimate) -> Choice:
        """Ranks subsets about the present fit and refits the best, until none beats it."""
        choice, seen = Choice(fit), set()
        for _ in range(_ROUNDS):
            seen.add(choice.fit.model.terms.tobytes())
            choice = self._round(choice.fit)
            if choice.fit.model.terms.tobytes() in seen:
                break
        return choice

    def library(self, fit: Estimate) -> Library:
        """All candidate terms, linearised about `fit`."""
        substeps = choose_substeps(self.series, fit.model, fit.path, fit.noise)
        wide, used = widened(fit, self.degree)
        defects = shooting_defects(self.series, wide.model, fit.path, substeps, whole=True)
        if not defects.finite:
            raise np.linalg.LinAlgError("the fit overflows")
        return Library(self.series, wide, defects, used)

    def _round(self, fit: Estimate) -> Choice:
        self.progress(f"choosing terms ({len(fit.model.terms)} so far)")
        try:
            library = self.library(fit)
        except np.linalg.LinAlgError:
            return Choice(fit)
        fits = self._refitted(library)
        # The likelihood's log determinant counts against equations that magnify errors, since
        # those can follow any data.
        least = min(trial.volume for trial, _ in fits)
        if least == np.inf:
            return Choice(fit)
        free = least + (abs(least) + _FREE_VOLUME) / library.correlation_time
        scored = [
            (cost + library.dispersion * max(trial.volume - free, 0), trial) for trial, cost in fits
        ]
        (best, winner), *others = sorted(scored, key=lambda pair: pair[0])
        close = best + _UNDECIDED * library.dispersion
        return Choice(winner, [rival.model for score, rival in others if score < close])

    def _refitted(self, library: Library) -> list[tuple[Estimate, float]]:
        """The present terms and the most promising others, refitted, each with its cost."""
        ranking = library.ranking(self.max_terms)
        present = refine(self.series, library.start(library.used))
        fits = [(present, present.squares + library.penalty(library.used))]
        reach = min(ranking.values()) + _REACH * library.dispersion
        subsets = [s for s, cost in ranking.items() if s != library.used and cost <= reach]
        for subset in subsets[:_REFITS]:
            self.progress("fitting trajectories")
            penalty = library.penalty(subset)
            ceiling = min(cost for _, cost in fits) + _REACH * library.dispersion - penalty
            trial = refine(self.series, library.start(subset), ceiling=ceiling)
            fits.append((trial, trial.squares + penalty))
        return fits
