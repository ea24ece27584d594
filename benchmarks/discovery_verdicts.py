"""How often a verdict is wrong: on random walks, and on records of known equations.

python -m benchmarks.discovery_verdicts [--cases 500] [--seed 0]
"""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

import tuckerops as tk
from benchmarks.discovery_forms import FORMS

VERDICTS = ("fits", "approximate", "does not fit")
Case = tuple[str, tk.Discovery]


def _times(rng: np.random.Generator, rows: int) -> np.ndarray:
    """From 0 to 1. One record in four has uneven steps."""
    steps = rng.uniform(0.4, 1.6, rows - 1) if rng.random() < 0.25 else np.ones(rows - 1)
    return np.r_[0, steps.cumsum()] / steps.sum()


def random_walk(seed: int) -> Case:
    """One to three independent walks, some read with noise, and some with equations given."""
    rng = np.random.default_rng([0, seed])
    rows, columns = int(rng.choice([8, 12, 20, 30, 40, 60, 150])), int(rng.integers(1, 4))
    t = _times(rng, rows)
    steps = rng.normal(size=(rows, columns)) * np.sqrt(np.diff(t, prepend=-t[1]) * rows)[:, None]
    y = steps.cumsum(axis=0) + rng.choice([0, 0, 0.5]) * rng.normal(size=steps.shape)
    y += rng.choice([0, 20])
    options: dict[str, Any] = {}
    if (draw := rng.random()) < 0.25:
        forms = [form for form in FORMS.values() if len(form.start) == columns]
        form = forms[rng.integers(len(forms))]
        options, t = {"equations": form.equations}, t * form.end
    elif draw < 0.4:
        options = {"order": 2}
    return "up to 20 rows" if rows <= 20 else "30 to 150 rows", tk.discover(t, y, **options)


def disguised_walk(seed: int) -> Case:
    """A walk with a steady drift, or one beside a column that does follow an equation."""
    rng = np.random.default_rng([2, seed])
    t = _times(rng, rows := int(rng.choice([12, 20, 30, 60])))
    walk = (rng.normal(size=rows) * np.sqrt(np.diff(t, prepend=-t[1]) * rows)).cumsum()
    if seed % 2:
        return "with a drift", tk.discover(t, walk + rng.choice([0.5, 1, 2]) * rows * t)
    decay = np.exp(-4 * t) + rng.normal(0, 0.01, rows)
    return "beside a decay", tk.discover(t, np.column_stack([decay, walk]))


def true_form(seed: int) -> Case:
    """From barely enough samples to ten times as many, with up to 10% noise."""
    rng = np.random.default_rng([1, seed])
    form = list(FORMS.values())[seed % len(FORMS)]
    t = form.end * _times(rng, form.fewest * int(rng.choice([1, 1, 2, 4, 10])))
    y = form.solved(t)
    y += rng.choice([0.001, 0.01, 0.03, 0.1]) * y.std(axis=0) * rng.normal(size=y.shape)
    if form.equations[0] == "y" and rng.random() < 0.3:
        acceleration = form.equations[1].replace("y", "x'")
        return "given", tk.discover(t, y[:, 0], equations=[acceleration], order=2)
    if rng.random() < 0.5:
        return "given", tk.discover(t, y, equations=form.equations, names=form.names)
    result = tk.discover(t, y)
    return "found" if form.has_the_terms_of(result) else "other terms found", result


def tally(case: Callable[[int], Case], seeds: range) -> tuple[Counter[tuple[str, str]], float]:
    """The verdicts by kind of record, and the worst held-out error that stood beside "fits"."""
    counts, worst = Counter[tuple[str, str]](), 0.0
    for seed in seeds:
        try:
            kind, result = case(seed)
        except ValueError as error:
            if "too stiff" not in str(error):
                raise
            counts["refused as too stiff", "does not fit"] += 1
            continue
        counts[kind, result.verdict] += 1
        if result.verdict == "fits":
            worst = max(worst, result.holdout_error.max())
    return counts, worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=500, help="records of each sort")
    parser.add_argument("--seed", type=int, default=0, help="the first record's seed")
    options = parser.parse_args()
    sorts = {
        "Random walks": random_walk,
        "Disguised walks": disguised_walk,
        "Known equations": true_form,
    }
    for title, case in sorts.items():
        counts, worst = tally(case, range(options.seed, options.seed + options.cases))
        print(f"{title:<24}", *(f"{verdict:>13}" for verdict in VERDICTS))
        for kind in sorted({kind for kind, _ in counts}):
            print(f"  {kind:<22}", *(f"{counts[kind, verdict]:>13}" for verdict in VERDICTS))
        print(f"  The worst held-out error beside 'fits' is {worst:.0%}.", flush=True)


if __name__ == "__main__":
    main()
