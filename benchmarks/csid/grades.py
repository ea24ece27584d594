"""Predicts a student's mean grade in one department from their grades in the others."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

import tuckerops as tk
from benchmarks.csid.tables import SEEDS
from benchmarks.paper.common import Results, table

_DEPARTMENTS = 10  # those with the most students are the targets
_SWEEPS = 20


def read(data: Path) -> pd.DataFrame:
    """[students, departments], with NaN where a student took no course."""
    grades = pd.read_csv(data / "grades_college_long.csv")
    return grades.pivot_table("gradepoint", "sid", "dept")


def factorise(grades: np.ndarray, rank: int, on_biases: float, on_factors: float) -> np.ndarray:
    """Completes the matrix as mean + student's bias + department's bias + a product of factors."""
    known, mean = ~np.isnan(grades), np.nanmean(grades)
    residual = np.where(known, grades - mean, 0)
    ridge = np.diag([on_biases] + [on_factors] * rank)

    def solve(mask: np.ndarray, values: np.ndarray, other: np.ndarray) -> np.ndarray:
        features = np.column_stack([np.ones(len(other)), other[:, 1:]])
        grams = np.tensordot(mask, features[:, :, None] * features[:, None], 1) + ridge
        return np.linalg.solve(grams, ((mask * (values - other[:, 0])) @ features)[..., None])[
            ..., 0
        ]

    departments = np.random.default_rng(0).normal(0, 0.1, (grades.shape[1], 1 + rank))
    for _ in range(_SWEEPS):
        students = solve(known, residual, departments)
        departments = solve(known.T, residual.T, students)
    return mean + students[:, :1] + departments[:, 0] + students[:, 1:] @ departments[:, 1:].T


def _factorisation(grades: np.ndarray, target: int, train: Any, test: Any) -> np.ndarray:
    """It sees every grade but the held-out ones, also of students who never took the target."""

    def predict(hidden: np.ndarray, setting: tuple[int, float, float]) -> np.ndarray:
        seen = grades.copy()
        seen[hidden, target] = np.nan
        return factorise(seen, *setting)[:, target]

    _, check = train_test_split(train, test_size=0.2, random_state=0)
    best = min(
        itertools.product((1, 4), (0.5, 2.0, 6.0), (1.0, 3.0, 10.0)),
        key=lambda setting: root_mean_squared_error(
            grades[check, target], predict(np.append(test, check), setting)[check]
        ),
    )
    return predict(test, best)[test]


def run(data: Path, folder: Path) -> str:
    grades = read(data)

    def split(department: str, seed: int) -> dict[str, Any]:
        x, y = grades.drop(columns=department), grades[department].to_numpy()
        students = np.flatnonzero(~np.isnan(y) & x.notna().any(axis=1))
        train, test = train_test_split(students, test_size=0.2, random_state=seed)
        target = list(grades).index(department)
        predictions = {
            "Mean": np.full(len(test), y[train].mean()),
            "GPA": x.iloc[test].mean(axis=1),
            "BMF": _factorisation(grades.to_numpy(), target, train, test),
            "CSID": tk.CSIDRegressor().fit(x.iloc[train], y[train]).predict(x.iloc[test]),
        }
        return {name: root_mean_squared_error(y[test], p) for name, p in predictions.items()}

    results, sizes = Results(folder / "grades.json"), grades.count().nlargest(_DEPARTMENTS)
    errors = pd.DataFrame(
        [pd.DataFrame([results.of(split, name, s) for s in SEEDS]).mean() for name in sizes.index]
    )
    labels = [*(f"{name} ({size})" for name, size in sizes.items()), "Mean"]
    rows = zip(labels, [*errors.to_numpy(), errors.mean()], strict=True)
    return table(
        ["Department (students)", *errors],
        ([label, *(f"{value:.3f}" for value in values)] for label, values in rows),
    )
