"""A fitted estimator's parts, to and from plain JSON and arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from tuckerops.csid.levels import Grid
from tuckerops.csid.starts import Start
from tuckerops.ops.csid import first_rows, padded_rank

Arrays = dict[str, np.ndarray]
_ARRAYS = ("table", "output", "bias", "bounds", "shares")


def to_json(value: Any) -> Any:
    """Keeps a dict's integer keys, which JSON would turn into text."""
    if isinstance(value, Mapping):
        return {"items": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, np.random.RandomState):
        return None
    if isinstance(value, str | int | float | None):
        return value
    if not isinstance(value, Iterable):
        raise TypeError(f"cannot save {value!r}: only text and numbers can be saved")
    return [to_json(item) for item in value]


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: from_json(item) for key, item in value["items"]}
    return list(map(from_json, value)) if isinstance(value, list) else value


def start_state(start: Start, prefix: str) -> tuple[dict[str, Any], Arrays]:
    meta = {"sizes": start.grid.sizes, "interpolate": start.grid.interpolate, "rank": start.rank}
    arrays = {name: getattr(start, name) for name in _ARRAYS}
    arrays["levels"] = np.concatenate(start.grid.levels)
    return meta, {prefix + name: values for name, values in arrays.items()}


def restored_start(
    meta: dict[str, Any], arrays: Arrays, prefix: str, nominal: list[bool], outputs: int
) -> Start:
    """Checks every size, since the kernels trust them."""
    sizes, rank = meta["sizes"], meta["rank"]
    if len(sizes) != len(nominal) or not all(type(n) is int and n > 0 for n in (*sizes, rank)):
        raise ValueError("its levels do not match its inputs")
    rows, draws = first_rows(sizes)[-1], max(len(arrays[prefix + "bias"]), 1)
    width = padded_rank(rank)
    shapes = {
        "table": (rows, draws, width),
        "output": (draws, outputs, width),
        "bias": (draws, outputs),
        "bounds": (2, outputs),
        "shares": (rows,),
        "levels": (sum(sizes),),
    }
    for name, shape in shapes.items():
        found = arrays[prefix + name]
        if found.shape != shape or found.dtype not in (np.float32, np.float64):
            raise ValueError(f"{prefix}{name} must be floats of shape {tuple(map(int, shape))}")
    levels = np.split(arrays[prefix + "levels"], np.cumsum(sizes)[:-1])
    if not all((np.diff(each) > 0).all() and np.isfinite(each).all() for each in levels):
        raise ValueError(f"{prefix}levels must increase")
    grid = Grid(levels, nominal, bool(meta["interpolate"]))
    return Start(grid, **{name: arrays[prefix + name] for name in _ARRAYS}, rank=rank)
