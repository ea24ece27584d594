"""Recovery of known polynomial systems under noise, beside PySINDy.

python -m benchmarks.discovery_systems DATA [--method tuckerops pysindy] [--noise 0 0.01 0.05]
"""

import argparse
import itertools
import json
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import sympy
from joblib import Memory
from scipy.integrate import solve_ivp

import tuckerops as tk

SHARES = (0.9, 0.7, 0.5, 0.3, 0.1)
RIDGES = (1e-12, 0.05)


@dataclass(frozen=True)
class System:
    name: str
    seed: int
    degree: int
    truth: np.ndarray  # [states, monomials]
    times: np.ndarray
    runs: np.ndarray  # [starts, T, states]

    def noisy(self, level: float) -> list[np.ndarray]:
        deviation = self.runs.std(axis=(0, 1))
        noise = np.random.default_rng(self.seed).standard_normal(self.runs.shape)
        return list(self.runs + level * deviation * noise)

    def recovered_by(self, coefficients: np.ndarray) -> bool:
        same_terms = np.array_equal(coefficients != 0, self.truth != 0)
        error = np.linalg.norm(coefficients - self.truth) / np.linalg.norm(self.truth)
        return bool(same_terms and error < 0.05)


def integrate(entry: dict[str, Any], index: int) -> System:
    symbols = sympy.symbols(f"x:{len(entry['rhs'])}")
    sides = [sympy.sympify(side) for side in entry["rhs"]]
    field = sympy.lambdify([sympy.Symbol("t"), symbols], sides)
    times = np.linspace(0, entry["t_end"], entry["points"])
    runs = [
        solve_ivp(field, times[[0, -1]], start, "DOP853", times, rtol=1e-11, atol=1e-12).y.T
        for start in entry["y0"]
    ]
    degree = max(3, entry["degree"])
    truth = tk.Polynomial.from_sympy(sides, symbols).dense(degree)
    return System(entry["name"], index, degree, truth, times, np.array(runs))


def run_tuckerops(systems: list[System], level: float) -> None:
    missed, seconds, covered, verdicts = [], [], [], []
    for system in systems:
        runs = system.noisy(level)
        start = time.process_time()
        result = tk.discover([system.times] * len(runs), runs, degree=system.degree)
        seconds.append(time.process_time() - start)
        found = result.polynomial.dense(system.degree)
        error = np.linalg.norm(found - system.truth) / np.linalg.norm(system.truth)
        if system.recovered_by(found):
            stderr = tk.Polynomial(result.polynomial.exponents, result.stderr).dense(system.degree)
            covered.extend((np.abs(found - system.truth) <= 1.96 * stderr)[found != 0])
            verdicts.append(result.verdict)
        else:
            missed.append(f"{system.name} ({result.verdict}, {len(result.notes)} notes)")
        if system.name == "RabinovichFabrikant" and level == 0.01:
            state = "recovered" if system.recovered_by(found) else "not recovered"
            print(f"Rabinovich-Fabrikant at 1%: {state}, error {error:.2g}\n{result.polynomial}")
    print(
        f"tuckerops, {level:.0%} noise: {len(verdicts)} of {len(systems)} recovered, "
        f"{verdicts.count('fits')} of them called 'fits'; median {np.median(seconds):.2f} CPU s, "
        f"longest {max(seconds):.1f} s; 95% intervals cover {np.mean(covered):.1%} "
        f"of {len(covered)} coefficients"
    )
    print("".join(f"  missed: {name}\n" for name in missed), end="", flush=True)


def regressions(system: System, runs: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """PySINDy's features and targets, for each way of taking derivatives."""
    import pysindy as ps

    times = system.times
    library = ps.PolynomialLibrary(system.degree)
    features = np.vstack([library.fit_transform(run) for run in runs])
    for method in (ps.FiniteDifference(order=6), ps.SmoothedFiniteDifference()):
        rates, smooth = [], []
        for run in runs:
            rates.append(method(run, times))
            smooth.append(library.transform(method.smoothed_x_))
        yield np.vstack(smooth).reshape(features.shape), np.vstack(rates)
    for share in (1 / 20, 1 / 100 if len(times) >= 1000 else 1 / 10):
        np.random.seed(0)  # PySINDy places its windows with the global generator
        weak = ps.WeakPDELibrary(
            ps.PolynomialLibrary(system.degree),
            spatiotemporal_grid=times,
            K=300,
            H_xt=share * times[-1],
        )
        shaped = [ps.AxesArray(run, {"ax_time": 0, "ax_coord": 1}) for run in runs]
        features = np.vstack(weak.fit_transform(shaped))
        yield features, np.vstack([weak.convert_u_dot_integral(run) for run in shaped])


def pysindy_recovers(system: System, level: float) -> tuple[bool, bool]:
    """With its defaults, and with any of the settings."""
    import pysindy as ps

    runs = system.noisy(level)
    model = ps.SINDy(feature_library=ps.PolynomialLibrary(system.degree))
    model.fit(runs, t=[system.times] * len(runs))
    least = np.abs(system.truth[system.truth != 0]).min()
    return system.recovered_by(model.coefficients()), any(
        system.recovered_by(
            ps.STLSQ(threshold=share * least, alpha=ridge).fit(*map(np.asarray, pair)).coef_
        )
        for pair in regressions(system, runs)
        for share, ridge in itertools.product(SHARES, RIDGES)
    )


def run_pysindy(systems: list[System], level: float, cache: Memory) -> None:
    recovers = cache.cache(pysindy_recovers)
    by_default, by_truth = np.sum([recovers(system, level) for system in systems], axis=0)
    print(
        f"PySINDy, {level:.0%} noise: {by_default} of {len(systems)} with defaults, "
        f"{by_truth} with the best of 40 settings",
        flush=True,
    )


def main() -> None:
    methods = ["tuckerops", "pysindy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds systems.json")
    parser.add_argument("--method", nargs="+", choices=methods, default=methods)
    parser.add_argument("--noise", nargs="+", type=float, default=[0.0, 0.01, 0.05])
    parser.add_argument("--seed", type=int, default=0, help="added to each system's noise seed")
    parser.add_argument("--cache", help="a folder to keep the solutions and PySINDy's results in")
    options = parser.parse_args()
    cache = Memory(options.cache, verbose=0)
    entries = json.loads((options.data / "systems.json").read_text(encoding="utf-8"))
    systems = [cache.cache(integrate)(entry, index) for index, entry in enumerate(entries)]
    systems = [replace(system, seed=system.seed + options.seed) for system in systems]
    warnings.filterwarnings("ignore", module="pysindy")
    for level in options.noise:
        if "tuckerops" in options.method:
            run_tuckerops(systems, level)
        if "pysindy" in options.method:
            run_pysindy(systems, level, cache)


if __name__ == "__main__":
    main()
