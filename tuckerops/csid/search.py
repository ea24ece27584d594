"""Tries the candidates on validation rows, and fits those that it chooses on all the rows."""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed

from tuckerops.csid import linear
from tuckerops.csid.data import Rows
from tuckerops.csid.settings import Recipe, Setting
from tuckerops.csid.starts import Outcome, run_start
from tuckerops.ops.plans import PLANS, forced, plan

_SEARCH_ROWS = 12_000  # enough to tell the candidates apart
_SEARCH_SHARE, _FOLDS_SHARE = 0.3, 0.35  # the progress after the trials, and after any more folds
_RESAMPLES = 30
_FOLDS = 5
_CLEAR = 2.0  # standard errors
_STUCK = 2.0  # a start is stuck if its training error is this many times the best trial's error
_WORST = 1e100  # the error of a candidate that overflowed


@dataclass(frozen=True)
class Ensemble:
    outcomes: list[Outcome]  # the best candidate's first
    best: dict[str, Any]  # the settings of the first
    search: list[dict[str, Any]]  # a record of each candidate


def _in_parallel(
    task: Callable[[int, threading.Event], Any],
    costs: Sequence[float],
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> list[Any]:
    """Runs task(index, stop) on threads, the costliest first. The kernels release the GIL."""
    threads, callers_plan, stop = torch.get_num_threads(), PLANS[forced.plan], threading.Event()

    def run(index: int) -> tuple[int, Any]:
        # One thread a task also makes the result independent of the number of cores.
        torch.set_num_threads(1 if len(costs) > 1 else threads)
        with plan(callers_plan):
            return index, task(index, stop)

    workers = 1 if len(costs) == 1 else threads if n_jobs is None else n_jobs
    parallel = Parallel(workers, require="sharedmem", return_as="generator", batch_size=1)
    results = {}
    try:
        for index, result in parallel(map(delayed(run), np.argsort(costs)[::-1].tolist())):
            results[index] = result
            progress(len(results) / len(costs))
    finally:
        stop.set()
        torch.set_num_threads(threads)
    return [results[index] for index in range(len(costs))]


def _greedy_counts(gram: np.ndarray, count: int) -> np.ndarray:
    """Adds, `count` times, the candidate that most improves the mean of those chosen so far."""
    counts = np.zeros(len(gram))
    for _ in range(count):
        counts[np.argmin(2 * gram @ counts + gram.diagonal())] += 1
    return counts


def choose(errors: np.ndarray, count: int, seed: int) -> list[int]:
    """The candidate for each of `count` starts, from errors [candidates, validation entries].

    The best comes first. The rest follow greedy choices on resampled entries, so that a lead which
    rests on a few rows wins only some of the starts (Caruana et al., Ensemble selection from
    libraries of models).
    """
    errors = np.nan_to_num(errors, nan=_WORST).clip(-_WORST, _WORST)
    rng, entries = np.random.default_rng(seed), errors.shape[1]
    owed = np.zeros(len(errors))
    for _ in range(_RESAMPLES):
        part = errors[:, rng.integers(entries, size=-(-entries // 2))]
        owed += _greedy_counts(part @ part.T, count) / _RESAMPLES
    chosen = [int(np.square(errors).sum(axis=1).argmin())]
    while len(chosen) < count:
        owed[chosen[-1]] -= 1
        chosen.append(int(owed.argmax()))
    return chosen


def _significance(terms: np.ndarray) -> float:
    """Their sum in standard errors. No single term can make it more than 1."""
    return float(terms.sum() / (np.linalg.norm(terms) + np.finfo(float).tiny))


def _clearly_better(errors: np.ndarray, others: np.ndarray) -> bool:
    """Absolute errors give the evidence, because a few rows can decide the squared ones."""
    lower = np.linalg.norm(errors) < np.linalg.norm(others)
    return bool(lower and _significance(np.abs(others) - np.abs(errors)) > _CLEAR)


def sampled_share(sampled: np.ndarray, baseline: np.ndarray) -> float:
    """The weight of the sampled model in a mean with the linear one, from errors on unseen rows.

    It is the least-squares weight, or 0 where there is no clear evidence that curves help.
    """
    change = baseline - sampled
    if _significance(baseline * change) < _CLEAR and not _clearly_better(sampled, baseline):
        return 0.0
    return float(np.clip(baseline @ change / (change @ change), 0, 1))


@dataclass(frozen=True)
class _Trial:
    """One short chain, tested on rows that it has not seen."""

    outcome: Outcome
    errors: np.ndarray  # [held-out entries], weighted and relative to the target's deviation

    @property
    def error(self) -> float:
        return float(np.sqrt(np.mean(self.errors**2)))


@dataclass(frozen=True)
class Search:
    rows: Rows
    settings: Sequence[Setting]
    recipe: Recipe
    seed: int
    n_jobs: int | None
    progress: Callable[[float], None]

    def fit(self) -> Ensemble:
        rows, settings, count = self.rows, self.settings, self.recipe.n_starts
        if len(settings) == 1 or len(rows) == 1:
            return Ensemble(self._run_starts([0] * count, []), settings[0].summary(), [])
        split = rows.split(self.recipe.validation_fraction, _SEARCH_ROWS, self.seed)
        trials = self._run_trials([(setting, *split) for setting in settings], 0, _SEARCH_SHARE)
        chosen = choose(np.stack([trial.errors for trial in trials]), count, self.seed)
        baseline = None
        if self.recipe.try_linear and linear.applies(rows, self.recipe.nominal):
            baseline = linear.fit(rows, self.recipe.nominal)
            share = self._share_against(baseline, trials, chosen, split[1])
            chosen = chosen[: round(share * count)]
        records = [
            setting.summary() | {"error": trial.error, "starts": chosen.count(index)}
            for index, (setting, trial) in enumerate(zip(settings, trials, strict=True))
        ]
        if baseline and not chosen:
            self.progress(1.0)
            sizes = {"rank": baseline.start.rank, "levels": max(baseline.start.grid.sizes)}
            best = sizes | {"difference": 2, "rho": 0.0, "mu": 0.0}
            return Ensemble([Outcome(baseline.alone, [])], best, records)
        outcomes = _without_stuck(self._run_starts(chosen, trials), trials[chosen[0]])
        if baseline:
            outcomes += [Outcome(baseline.start, [])] * (count - len(chosen))
        return Ensemble(outcomes, settings[chosen[0]].summary(), records)

    def _seeds(self, stage: int, count: int) -> list[int]:
        return np.random.SeedSequence([self.seed, stage]).generate_state(count).tolist()

    def _relative(self, errors: np.ndarray, index: np.ndarray) -> np.ndarray:
        weight = np.sqrt(self.rows.weight[index])[:, None] / self.rows.error_scale()
        return (weight * errors).ravel()

    def _run_trials(
        self, tasks: Sequence[tuple[Setting, np.ndarray, np.ndarray]], begin: float, end: float
    ) -> list[_Trial]:
        """Each task is a setting, its training rows and its validation rows."""
        rows, recipe, seeds = self.rows, self.recipe, self._seeds(1 + (begin > 0), len(tasks))
        if recipe.method == "sample":
            recipe = replace(recipe, sweeps=-(-recipe.sweeps // 2))

        def run(index: int, stop: threading.Event) -> _Trial:
            setting, training, held = tasks[index]
            outcome = run_start(rows.take(training), setting, recipe, seeds[index], stop)
            errors = outcome.start.predict(rows.x[held], rows.classify) - rows.y[held]
            return _Trial(outcome, self._relative(errors, held))

        return self._run(run, [task[0] for task in tasks], begin, end)

    def _share_against(
        self,
        baseline: linear.Baseline,
        trials: Sequence[_Trial],
        chosen: Sequence[int],
        held: np.ndarray,
    ) -> float:
        """The sampled models' share of the starts. A close contest is cross-validated."""
        sampled = np.mean([trials[index].errors for index in chosen], axis=0)
        simple = self._relative(baseline.errors[held], held)
        if _clearly_better(sampled, simple):
            return 1.0
        if len(self.rows) <= _SEARCH_ROWS and not _clearly_better(simple, sampled):
            every = np.arange(len(self.rows))
            rest = np.random.default_rng(self.seed).permutation(np.setdiff1d(every, held))
            folds = np.array_split(rest, min(_FOLDS - 1, len(rest)))
            tasks = [
                (self.settings[which], np.setdiff1d(every, fold), fold)
                for fold, which in zip(folds, itertools.cycle(chosen))
            ]
            more = self._run_trials(tasks, _SEARCH_SHARE, _FOLDS_SHARE)
            sampled = np.concatenate([sampled, *(trial.errors for trial in more)])
            simple = np.append(simple, self._relative(baseline.errors[rest], rest))
        return sampled_share(sampled, simple)

    def _run_starts(self, chosen: Sequence[int], trials: Sequence[_Trial]) -> list[Outcome]:
        seeds, settings = self._seeds(0, len(chosen)), [self.settings[which] for which in chosen]

        def run(index: int, stop: threading.Event) -> Outcome:
            task = self.rows, settings[index], self.recipe, seeds[index], stop
            if not trials:
                return run_start(*task)
            trial = trials[chosen[index]]
            return run_start(*task, trial.outcome.mean_strength, trial.error)

        outcomes = self._run(run, settings, _FOLDS_SHARE if trials else 0, 1)
        if not all(np.isfinite(outcome.start.table).all() for outcome in outcomes):
            raise ValueError("the factors overflowed: raise rho, or scale the target nearer to 1")
        return outcomes

    def _run(
        self,
        task: Callable[[int, threading.Event], Any],
        settings: Sequence[Setting],
        begin: float,
        end: float,
    ) -> list[Any]:
        """Runs a task for each setting, while the progress goes from `begin` to `end`."""
        costs = [setting.rank + max(setting.levels) / 1000 for setting in settings]
        return _in_parallel(
            task, costs, self.n_jobs, lambda part: self.progress(end - (end - begin) * (1 - part))
        )


def _without_stuck(outcomes: list[Outcome], best: _Trial) -> list[Outcome]:
    """Replaces the chains that stayed in a poor local optimum by the others, or by the trial's."""
    limit = _STUCK * max(best.error, best.outcome.noise)
    sound = [outcome for outcome in outcomes if not outcome.noise > limit] or [best.outcome]
    return list(itertools.islice(itertools.cycle(sound), len(outcomes)))
