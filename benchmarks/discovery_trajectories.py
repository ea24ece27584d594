"""Discovery on measured trajectories, each against the figure that a careful fit reaches.

python -m benchmarks.discovery_trajectories DATA [--case lynx_hare silverbox ...]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tuckerops as tk

Figures = dict[str, float]

_WAKE_RUN = 300


def _table(data: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(data / "trajectories" / f"{name}.csv")


def _rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def lynx_hare(data: Path) -> tuple[tk.Discovery, Figures]:
    table = _table(data, "lynx_hare_1900_1920")
    pelts = table[["hare", "lynx"]]
    result = tk.discover(table.year, pelts, degree=2, max_terms=4, weights="uniform")
    run = result.simulate(result.starts[0], table.year)
    return result, {"free-run RMSE": _rmse(run - pelts.to_numpy())}


def alpha_pinene(data: Path) -> tuple[tk.Discovery, Figures]:
    table = _table(data, "alpha_pinene_189C")
    species, start = table.drop(columns="t"), [100, 0, 0, 0, 0]
    scheme = [
        "-(k1 + k2)*alpha_pinene",
        "k1*alpha_pinene",
        "k2*alpha_pinene - (k3 + k4)*allo_ocimene + k5*dimer",
        "k3*allo_ocimene",
        "k4*allo_ocimene - k5*dimer",
    ]
    result = tk.discover(table.t, species, equations=scheme, t0=0, y0=start, weights="uniform")
    run = result.simulate(start, np.r_[0, table.t])[1:]
    return result, {"sum of squares": float(((run - species.to_numpy()) ** 2).sum())}


def silverbox(data: Path) -> tuple[tk.Discovery, Figures]:
    train, test = _table(data, "silverbox_multisine")[:86_750], _table(data, "silverbox_arrow")
    result = tk.discover(train.t, train.y, u=train.u, order=2, degree=3)
    run = result.simulate([test.y[0], 0], test.t, test.u)
    return result, {"free-run RMSE on arrow, mV": 1000 * _rmse(run[:, 0] - test.y.to_numpy())}


def oscillator(data: Path) -> tuple[tk.Discovery, Figures]:
    table, rows = _table(data, "sl_oscillator"), 435
    result = tk.discover(table.t[:rows], table.x[:rows], order=2, degree=1)
    errors = result.simulate(result.starts[0], table.t)[:, 0] - table.x.to_numpy()
    return result, {"free-run RMSE on the rest": _rmse(errors[rows:])}


def chemostat(data: Path) -> tuple[tk.Discovery, Figures]:
    table = _table(data, "chemostat_rotifer_algae").query("experiment == 1")
    return tk.discover(table.day, table[["algae", "rotifers"]], degree=2), {}


def _cylinder_wake(data: Path, degree: int) -> tuple[tk.Discovery, Figures]:
    first, second = (_table(data, f"cylinder_wake_run{run}") for run in (1, 2))
    train, modes = [first[:5000], second[:3000]], ["a1", "a2", "shift"]
    result = tk.discover([run.t for run in train], [run[modes] for run in train], degree=degree)
    times = first.t[5000:].to_numpy().reshape(-1, _WAKE_RUN)
    runs = first[modes][5000:].to_numpy().reshape(-1, _WAKE_RUN, len(modes))
    errors = [result.simulate(run[0], t) - run for t, run in zip(times, runs, strict=True)]
    return result, {f"RMSE of {_WAKE_RUN}-row free runs": _rmse(np.array(errors))}


def quadratic_wake(data: Path) -> tuple[tk.Discovery, Figures]:
    return _cylinder_wake(data, 2)


def cubic_wake(data: Path) -> tuple[tk.Discovery, Figures]:
    return _cylinder_wake(data, 3)


def main() -> None:
    every = lynx_hare, alpha_pinene, silverbox, oscillator, chemostat, quadratic_wake, cubic_wake
    cases = {case.__name__: case for case in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds trajectories/")
    parser.add_argument("--case", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    for name in options.case:
        start = time.process_time()
        result, figures = cases[name](options.data)
        figures["CPU seconds"] = time.process_time() - start
        lines = (f"{label}: {value:.5g}" for label, value in figures.items())
        print(f"== {name}", result, "", *lines, "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
