"""What the experiments share: kept results, the MLP's training, and tables."""

import json
import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import tuckerops as tk


class Results:
    """Finished runs, kept in a file so that an interrupted command goes on where it stopped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.known: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}

    def of(self, experiment: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        key = f"{experiment.__name__}{arguments}"
        if key not in self.known:
            self.known[key] = experiment(*arguments)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_suffix(".part")
            draft.write_text(json.dumps(self.known))
            draft.replace(self.path)
            print(key, flush=True)
        return self.known[key]


def processor_seconds(work: Callable[[], Any]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def polynomial_model(name: str, d: int, degree: int, dtype: torch.dtype) -> nn.Module:
    """From a name such as "TuckerNet-3", whose number is the rank."""
    kind, *rank = name.split("-")
    return getattr(tk, kind)(d, d, degree, *map(int, rank), dtype=dtype)


def parameter_count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def perceptron(widths: Sequence[int], activation: type[nn.Module]) -> nn.Module:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def train_perceptron(model: nn.Module, loss: Callable[[], Tensor], steps: int, lr: float) -> None:
    """Adam, on the schedule that `tk.fit` uses."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * math.sin(math.pi * max(0.5, step / steps)) ** 2
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def number(value: float) -> str:
    """Two or three significant digits."""
    if 100 <= value < 1e6:
        return f"{float(f'{value:.3g}'):,.0f}"
    return (
        f"{value:.3g}"
        if 0.01 <= value < 100
        else f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e")
    )


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
