"""Tries the candidates on validation rows, and fits those that it chooses on all the rows."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed

from tuckerops.csid.data import Rows
from tuckerops.csid.settings import Recipe, Setting
from tuckerops.csid.starts import Outcome, run_start
from tuckerops.ops.plans import PLANS, forced, plan

_SEARCH_ROWS = 12_000  # enough to tell the candidates apart
_SEARCH_SHARE = 0.3  # of the progress
_RESAMPLES = 30
_WORST = 1e100  # the error of a candidate that overflowed


@dataclass(frozen=True)
class Fit:
    outcomes: list[Outcome]  # the best candidate's first
    settings: list[Setting]  # of each outcome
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


def _cost(setting: Setting) -> float:
    return setting.rank + max(setting.levels) / 100


def fit(
    rows: Rows,
    settings: Sequence[Setting],
    recipe: Recipe,
    seed: int,
    n_jobs: int | None,
    progress: Callable[[float], None],
) -> Fit:
    seeds = np.random.SeedSequence(seed).generate_state(len(settings) + recipe.n_starts).tolist()
    chosen, search, done = [0] * recipe.n_starts, [], 0.0
    learnt: list[np.ndarray | None] = [None] * len(settings)
    if len(settings) > 1 and len(rows) > 1:
        training, validation = rows.split(recipe.validation_fraction, _SEARCH_ROWS, seed)
        brief = (
            replace(recipe, sweeps=-(-recipe.sweeps // 2)) if recipe.method == "sample" else recipe
        )
        weight = np.sqrt(validation.weight)[:, None] / rows.error_scale()

        def trial(index: int, stop: threading.Event) -> tuple[np.ndarray, np.ndarray | None]:
            outcome = run_start(training, settings[index], brief, seeds[index], None, stop)
            error = outcome.start.predict(validation.x, rows.classify) - validation.y
            return (weight * error).ravel(), outcome.stiffness

        done = _SEARCH_SHARE
        trials = _in_parallel(
            trial, list(map(_cost, settings)), n_jobs, lambda part: progress(done * part)
        )
        errors, learnt = np.stack([error for error, _ in trials]), [s for _, s in trials]
        chosen = choose(errors, recipe.n_starts, seed)
        search = [
            setting.summary()
            | {"error": float(np.sqrt(np.mean(error**2))), "starts": chosen.count(i)}
            for i, (setting, error) in enumerate(zip(settings, errors, strict=True))
        ]

    def final(index: int, stop: threading.Event) -> Outcome:
        which = chosen[index]
        return run_start(rows, settings[which], recipe, seeds[-1 - index], learnt[which], stop)

    picked = [settings[which] for which in chosen]
    outcomes = _in_parallel(
        final, list(map(_cost, picked)), n_jobs, lambda part: progress(done + (1 - done) * part)
    )
    if not all(np.isfinite(outcome.start.table).all() for outcome in outcomes):
        raise ValueError("the factors overflowed: raise rho, or scale the target nearer to 1")
    return Fit(outcomes, picked, search)
