"""From an estimator's parameters to the candidate settings that validation chooses among."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tuckerops.csid.columns import find_columns
from tuckerops.csid.levels import QUANTIZERS
from tuckerops.ops.csid import MAX_RANK

METHODS = ("sample", "als", "paper")
MAX_LEVELS = 1024
SEARCHED = ("rank", "levels", "difference", "rho", "mu")

# Each row follows SEARCHED. They run from rough curves to straight lines, because averaging
# helps most when the starts differ.
_SAMPLE_CANDIDATES = (
    (32, 48, 1, 3.0, 1.0),
    (32, 24, 2, 10.0, 0.01),
    (32, 12, 1, 1.0, 1.0),
    (16, 64, 1, 1.0, 1.0),
    (16, 32, 1, 0.3, 0.1),
    (16, 12, 2, 10.0, 0.03),
    (16, 12, 1, 4.0, 4.0),
    (8, 6, 2, 4.0, 0.3),
    (8, 2, 1, 1.0, 0.1),
)
# For a table of entries of a tensor: a free row for every value, and little pull towards 1.
_TENSOR_CANDIDATES = (
    (16, MAX_LEVELS, 0, 0.1, 0.0),
    (8, MAX_LEVELS, 0, 0.3, 0.0),
    (8, MAX_LEVELS, 0, 0.1, 0.0),
)
_TENSOR_MODES = 8  # at most
_ROWS_A_VALUE = 4  # at least, in each input
_ALS_CANDIDATES = tuple(
    (rank, 24, 1, size, size) for rank in (16, 8) for size in (1e-3, 0.03, 0.3, 3.0)
)
_PAPER_CANDIDATES = tuple(
    itertools.product((15, 10, 5), (25,), (1,), (1e-6, 1e-5), (0.01, 0.1, 1.0, 10.0))
)
_CANDIDATES: dict[str, tuple[Any, ...]] = {
    "sample": _SAMPLE_CANDIDATES,
    "als": _ALS_CANDIDATES,
    "paper": _PAPER_CANDIDATES,
}
# The least, the most, and whether it is a whole number.
_RANGES = {
    "rank": (1, MAX_RANK, True),
    "levels": (2, MAX_LEVELS, True),
    "difference": (0, 2, True),
    "rho": (0, 1e12, False),
    "mu": (0, 1e12, False),
    "n_starts": (1, 1000, True),
    "sweeps": (1, 10**6, True),
    "validation_fraction": (0.01, 0.9, False),
}


@dataclass(frozen=True)
class Setting:
    """One candidate. All but the rank have a value for each input."""

    rank: int
    levels: tuple[int, ...]
    difference: tuple[int, ...]
    rho: tuple[float, ...]
    mu: tuple[float, ...]

    def summary(self) -> dict[str, Any]:
        """With one number where all the inputs agree."""
        values = {name: np.ravel(getattr(self, name)).tolist() for name in SEARCHED}
        return {name: v[0] if len(set(v)) == 1 else v for name, v in values.items()}


@dataclass(frozen=True)
class Recipe:
    """What all the starts of one fit share."""

    method: str
    nominal: tuple[bool, ...]
    quantizer: str
    interpolate: bool
    sweeps: int
    n_starts: int
    validation_fraction: float
    device: torch.device
    try_linear: bool  # whether a ridge regression competes for the starts


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _number(name: str, value: Any) -> Any:
    least, most, whole = _RANGES[name]
    kinds = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    if isinstance(value, bool) or not isinstance(value, kinds) or not least <= value <= most:
        kind = "a whole number" if whole else "a number"
        raise ValueError(f"{name} must be {kind} from {least:g} to {most:g}, got {value!r}")
    return int(value) if whole else float(value)


def _choice(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def _resolved(name: str, given: Any, default: Any, names: Sequence[str]) -> Any:
    if name == "rank":
        return default if _is_auto(given) else _number(name, given)
    if not isinstance(given, Mapping):
        return (default if _is_auto(given) else _number(name, given),) * len(names)
    own = dict(zip(find_columns(given, names, name), given.values(), strict=True))
    return tuple(_number(name, own.get(mode, default)) for mode in range(len(names)))


def _options(name: str, given: Any) -> list[Any]:
    options = list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]
    if not options:
        raise ValueError(f"{name} must not be an empty list")
    return options


def _is_tensor(x: np.ndarray) -> bool:
    most = min(len(x) / _ROWS_A_VALUE, MAX_LEVELS)
    return 1 < x.shape[1] <= _TENSOR_MODES and all(len(np.unique(each)) <= most for each in x.T)


def candidates(params: Mapping[str, Any], names: Sequence[str], x: np.ndarray) -> list[Setting]:
    """The method's own candidates, with each parameter that was given in place of theirs."""
    found: dict[Setting, None] = {}
    rows, tensor = len(x), params["method"] == "sample" and _is_tensor(x)
    for rank, levels, *rest in _CANDIDATES[params["method"]] + _TENSOR_CANDIDATES * tensor:
        if params["method"] != "paper":  # a small table gains nothing from a larger model
            rank = min(rank, 8 * 2 ** int(math.log2(max(rows / len(names) / 5, 1)) / 1.5))
            levels = min(levels, max(rows // 4, 4))
        for given in itertools.product(*(_options(name, params[name]) for name in SEARCHED)):
            triples = zip(SEARCHED, given, (rank, levels, *rest), strict=True)
            found[Setting(*(_resolved(*triple, names) for triple in triples))] = None
    return list(found)


def recipe(params: Mapping[str, Any], nominal: Sequence[bool], rows: int) -> Recipe:
    method = _choice("method", params["method"], METHODS)
    paper = method == "paper"
    # A small table can afford longer chains, and a tiny one does not need them.
    sweeps = int(np.clip(200 * (2e4 / (rows * len(nominal))) ** (1 / 3), 80, 200))
    defaults = {
        "quantizer": "lloyd-max" if paper else "blend",
        "interpolate": not paper,
        "sweeps": {"sample": min(sweeps, 40 + rows), "als": 50, "paper": 35}[method],
        "n_starts": 1 if paper else 6,
    }
    given = {name: defaults[name] if _is_auto(params[name]) else params[name] for name in defaults}
    return Recipe(
        method,
        tuple(nominal),
        _choice("quantizer", given["quantizer"], QUANTIZERS),
        bool(_choice("interpolate", given["interpolate"], (True, False))),
        _number("sweeps", given["sweeps"]),
        _number("n_starts", given["n_starts"]),
        _number("validation_fraction", params["validation_fraction"]),
        _device(params["device"]),
        method == "sample" and all(_is_auto(params[name]) for name in (*SEARCHED, "interpolate")),
    )


def _device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, TypeError, AssertionError) as error:
        raise ValueError(f"device {device!r} cannot be used: {error}") from error
