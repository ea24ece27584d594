"""What a fitted model says about its inputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tuckerops.csid.columns import Column
from tuckerops.csid.starts import Start, predict
from tuckerops.symbolic.notation import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROBE_ROWS = 200
_MOST_CURVES = 6
_MOST_TICKS = 12


def importances(
    starts: Sequence[Start], x: np.ndarray, scale: np.ndarray, classify: bool
) -> np.ndarray:
    """How far predictions move when one input is averaged out, as shares that sum to 1."""
    x = x[np.random.default_rng(0).permutation(len(x))[:_PROBE_ROWS]]
    changes = np.zeros((x.shape[1], len(x), len(scale)))
    for start in starts:
        position, unknown = start.grid.positions(x), np.array([start.grid.sizes], float)
        products = start.products(position)
        answer = start.answer(products, classify)
        for mode in range(x.shape[1]):
            alone = slice(mode, mode + 1)
            swapped = products / start.products(position, alone) * start.products(unknown, alone)
            changes[mode] += start.answer(swapped, classify) - answer
    sizes = np.sqrt(np.square(changes / scale).mean(axis=(1, 2)))
    return sizes / sizes.sum() if sizes.any() else sizes


def level_labels(column: Column, levels: np.ndarray) -> pd.Index:
    """The levels as the user knows them. Between ordered categories, the nearest one's name."""
    if not column.categories:
        return pd.Index(levels, name=column.name)
    return pd.Index([column.categories[round(level)] for level in levels], name=column.name)


def effect(starts: Sequence[Start], mode: int, classify: bool) -> np.ndarray:
    """[levels of the first start, outputs]: the prediction when only this input is known."""
    grid = starts[0].grid
    x = np.full((grid.sizes[mode], len(grid.sizes)), np.nan)
    x[:, mode] = grid.levels[mode]
    return predict(starts, x, classify)


def components_by_size(start: Start) -> np.ndarray:
    """The rank-one terms, from the one that varies most if the inputs are independent."""
    shares = np.split(start.shares, np.cumsum(np.add(start.grid.sizes, 1))[:-1])
    pairs = [
        (p[:-1], a.mean(axis=1, dtype=float)) for p, a in zip(shares, start.factors(), strict=True)
    ]
    variance = np.prod([p @ a**2 for p, a in pairs], 0) - np.prod([p @ a for p, a in pairs], 0) ** 2
    size = np.abs(start.output.mean(axis=0)[:, : start.rank]).max(axis=0)
    return np.argsort(-size * np.sqrt(np.abs(variance)), kind="stable")


def figure(curves: Sequence[pd.DataFrame], columns: Sequence[Column], ylabel: str) -> "Figure":
    """A panel for each table, with a line for each of its first few columns."""
    from matplotlib.figure import Figure  # fitting should not wait for matplotlib

    across = min(len(curves), 4)
    down = -(-len(curves) // across)
    result = Figure(figsize=(max(3.2 * across, 6), 0.6 + 2.4 * down), layout="constrained")
    for index, (table, column) in enumerate(zip(curves, columns, strict=True)):
        panel = result.add_subplot(down, across, index + 1)
        named = not pd.api.types.is_numeric_dtype(table.index)
        at = np.arange(len(table)) if named else table.index
        if column.kind == "dates":
            at = (np.asarray(at) * 86_400e3).astype("datetime64[ms]")
            panel.tick_params("x", labelrotation=45)
        style = "o" if column.nominal else ".-" if len(table) <= _MOST_TICKS else "-"
        lines = panel.plot(at, table.to_numpy()[:, :_MOST_CURVES], style)
        if named:
            step = -(-len(table) // _MOST_TICKS)
            ticks = [printable(label)[:16] for label in table.index[::step]]
            panel.set_xticks(at[::step], ticks, rotation=45, ha="right", parse_math=False)
        panel.set_xlabel(printable(str(table.index.name)), parse_math=False)
    labels = [printable(str(name)) for name in curves[0].columns[:_MOST_CURVES]]
    if len(labels) > 1:
        legend = result.legend(
            lines, labels, loc="outside lower center", ncols=len(labels), frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    result.supylabel(ylabel)
    return result
