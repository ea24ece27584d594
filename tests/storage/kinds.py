"""A small object of each kind that can be saved, and what a user can observe of it.

`python -m tests.storage.kinds` adds the files that the current format version lacks.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import tuckerops as tk
from tuckerops.storage.container import VERSION

FILES = Path(__file__).with_name("files")
POINTS = np.array([[0.5, -1.0, 0.25], [-0.75, 0.125, 1.5]])
TABLE = pd.DataFrame({"span": [0.3, -0.6, np.nan, 0.9], "wood": ["oak", "pine", "oak", "elm"]})


def discovery():
    """x'' = -x - x' + u, driven at resonance."""
    t = np.linspace(0, 12, 60)
    swing = np.exp(-t / 2) * np.cos(0.75**0.5 * t) - np.cos(t)
    return tk.discover(
        t, swing, u=np.sin(t), order=2, names=["x"], equations=["-k*x - c*x' + u"], y0=[0, -0.5]
    )


def csid(estimator, target):
    span, wood = np.linspace(-1, 1, 40), np.array(["oak", "pine"] * 20)
    sag = span * np.where(wood == "oak", 1, -1)
    model = estimator(rank=2, levels=4, n_starts=2, sweeps=4)
    return model.fit(pd.DataFrame({"span": span, "wood": wood}), pd.Series(target(sag), name="sag"))


MAKERS = {
    "TuckerNet": lambda: tk.TuckerNet(3, 2, 3, (2, 3, 2)),
    "TuckerNet-shared": lambda: tk.TuckerNet(3, 3, 2, 2, shared_factors=True, output_rank=2),
    "PiNet": lambda: tk.PiNet(3, 2, 3, 2, dtype=torch.float64),
    "PiNet-ncp": lambda: tk.PiNet(3, 2, 2, 2, variant="ncp"),
    "PolyNet": lambda: tk.PolyNet(3, 2, 2),
    "Bilinear": lambda: tk.Bilinear(3, 3, 2),
    "Multilinear": lambda: tk.Multilinear([3, 3], 2, (2, 3), bias=True),
    "Multilinear-cp": lambda: tk.Multilinear([3, 3], 2, 4, form="cp"),
    "Polynomial": lambda: tk.Polynomial([[1, 0, 2], [0, 1, 0]], [[1.5, -2]], ["α", "b", "c"]),
    "Discovery": discovery,
    "CSIDRegressor": lambda: csid(tk.CSIDRegressor, lambda sag: sag),
    "CSIDClassifier": lambda: csid(tk.CSIDClassifier, lambda sag: np.where(sag > 0, "up", "down")),
}


def observe(obj):
    """Words that must stay as they are, and numbers that may differ by rounding."""
    if isinstance(obj, torch.nn.Module):
        x = torch.tensor(POINTS).to(next(obj.parameters()))
        inputs = (x, x.flip(0)) if isinstance(obj, (tk.Bilinear, tk.Multilinear)) else (x,)
        words, numbers = [], obj(*inputs).detach()
    elif isinstance(obj, tk.Polynomial):
        words, numbers = obj.names, obj(POINTS)
    elif isinstance(obj, tk.Discovery):
        words = [obj.verdict, *obj.state_names, *obj.input_names, *obj.parameters]
        run = obj.simulate(obj.starts[0], obj.times[0][:4], obj.inputs[0][:4])
        numbers = [*obj.parameters.values(), *obj.stderr.flat, *obj.values[0][:4, 0], *run.flat]
    elif isinstance(obj, tk.CSIDClassifier):
        words, numbers = [*obj.target_names_, *obj.predict(TABLE)], obj.predict_proba(TABLE)
    else:
        words, numbers = [*obj.target_names_, *obj.feature_names_in_], obj.predict(TABLE)
    return {"words": [type(obj).__name__, *words], "numbers": np.ravel(numbers).tolist()}


if __name__ == "__main__":
    folder = FILES / f"version{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "expected.json"
    expected = json.loads(record.read_text()) if record.exists() else {}
    for name in [name for name in MAKERS if name not in expected]:
        torch.manual_seed(0)
        made = MAKERS[name]()
        tk.save(made, folder / f"{name}.tk")
        expected[name] = observe(made)
    record.write_text(json.dumps(expected, indent=1) + "\n")
