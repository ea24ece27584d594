"""The poster's twelve regression tasks."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

import tuckerops as tk
from benchmarks.csid import peers
from benchmarks.paper.common import Results, table

SEEDS = range(5)


@dataclass(frozen=True)
class Task:
    file: str
    target: str
    published: float  # the poster's RMSE for CSID
    width: int  # of the poster's best MLP
    left_out: tuple[str, ...] = ()

    def read(self, data: Path) -> tuple[pd.DataFrame, pd.Series]:
        frame = pd.read_csv(data / f"{self.file}.csv", na_values="?").dropna()
        return frame.drop(columns=[self.target, *self.left_out]), frame[self.target]


_BIKE = ("instant", "dteday", "cnt")
TASKS = {
    "Energy, heating": Task("energy_efficiency", "heating_load", 0.39, 50, ("cooling_load",)),
    "Energy, cooling": Task("energy_efficiency", "cooling_load", 0.57, 50, ("heating_load",)),
    "Concrete": Task("concrete", "strength", 4.67, 50),
    "SkillCraft": Task("skillcraft", "LeagueIndex", 0.91, 10, ("GameID",)),
    "Abalone": Task("abalone", "rings", 2.23, 10),
    "Wine quality": Task("wine_quality_white", "quality", 0.70, 10),
    "Parkinsons, motor": Task(
        "parkinsons_telemonitoring", "motor_UPDRS", 1.33, 100, ("subject#", "total_UPDRS")
    ),
    "Parkinsons, total": Task(
        "parkinsons_telemonitoring", "total_UPDRS", 1.79, 100, ("subject#", "motor_UPDRS")
    ),
    "Power plant": Task("power_plant", "PE", 3.76, 50),
    "Bikes, casual": Task("bike_sharing_hourly", "casual", 15.17, 100, (*_BIKE, "registered")),
    "Bikes, registered": Task("bike_sharing_hourly", "registered", 36.93, 100, (*_BIKE, "casual")),
    "Protein": Task("protein_casp", "RMSD", 4.21, 100),
}
METHODS = {
    "Ridge": lambda x, y, task: peers.ridge(x, y),
    "SVR": lambda x, y, task: peers.support_vectors(x, y),
    "Tree": lambda x, y, task: peers.tree(x, y),
    "MLP": lambda x, y, task: peers.perceptron(x, y, task.width),
    "LightGBM": lambda x, y, task: peers.lightgbm(x, y),
    "CSID": lambda x, y, task: tk.CSIDRegressor().fit(x, y),
}


def errors(data: Path, folder: Path, method: str) -> np.ndarray:
    """[tasks, seeds]: the RMSE on the fifth of the rows that was held out."""

    def split(name: str, seed: int) -> dict[str, Any]:
        x, x_test, y, y_test = train_test_split(
            *TASKS[name].read(data), test_size=0.2, random_state=seed
        )
        began = time.process_time()
        model = METHODS[method](x, y, TASKS[name])
        seconds = time.process_time() - began
        return {"rmse": root_mean_squared_error(y_test, model.predict(x_test)), "seconds": seconds}

    results = Results(folder / f"{method}.json")
    return np.array([[results.of(split, name, seed)["rmse"] for name in TASKS] for seed in SEEDS]).T


def run(data: Path, folder: Path) -> str:
    found = {method: errors(data, folder, method) for method in METHODS}
    means = {"Published CSID": np.array([task.published for task in TASKS.values()])}
    means |= {method: values.mean(axis=1) for method, values in found.items()}
    rows = [
        [name, *(f"{mean[i]:.{3 if mean[i] < 10 else 2}f}" for mean in means.values()), f"{s:.3f}"]
        for i, (name, s) in enumerate(zip(TASKS, found["CSID"].std(axis=1, ddof=1), strict=True))
    ]
    ratios = [f"{gmean(mean / means['LightGBM']):.3f}" for mean in means.values()]
    rows.append(["Geometric mean, over LightGBM's", *ratios, ""])
    wins = (means["CSID"] <= means["Published CSID"]).sum()
    summary = f"At or under the published figure on {wins} of {len(TASKS)}."
    return table(["Task", *means, "±"], rows) + "\n\n" + summary
