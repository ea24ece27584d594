"""From a table to the data frames that the CSID estimators take."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from tuckerops.tables import Table
from tuckerops.tables.cells import MISSING_LABELS, caseless, label
from tuckerops.tables.names import TIME, is_named
from tuckerops.tables.time_column import is_row_counter

_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|index|idx|key|no|nr|row|uuid)\.?|.*#|column1|unnamed.*)|.*[a-z]I[Dd]"
)
_TRUTHS = {"true": 1.0, "false": 0.0, None: np.nan}


def typed_columns(table: Table, nominal: Mapping[str, bool], advice: str) -> pd.DataFrame:
    """Reads each column that `nominal` names: as labels if it says so, else as dates or numbers."""

    def values(name: str) -> np.ndarray:
        if nominal[name]:
            return table.labels(name)
        kind = table.kind(name)
        if kind == "date":
            return (table.seconds(name) * 1e6).round().astype("datetime64[us]")
        if kind == "label" and set(labels := table.labels(name)) <= _TRUTHS.keys():
            return np.array([_TRUTHS[text] for text in labels])
        return table.numbers(name, advice)

    return pd.DataFrame({name: values(name) for name in nominal})


def alike_labels(labels: Iterable[str]) -> dict[str, list[str]]:
    """Groups the labels that differ only in case, letter width or a final full stop."""
    groups: dict[str, list[str]] = {}
    for text in labels:
        groups.setdefault(caseless(label(text)), []).append(text)
    return groups


def respelled(column: pd.Series, known: Sequence[str]) -> pd.Series:
    """Spells each label as `known` does. Case may differ, if only one known label then matches."""
    exact = {label(text): text for text in known}
    close = {key: texts[0] for key, texts in alike_labels(known).items() if len(texts) == 1}
    found = column.dropna().unique()
    return column.map({t: exact.get(t) or close.get(caseless(t), t) for t in found}).astype(object)


def why_not_an_input(table: Table, name: str, alone: bool) -> str | None:
    """The reason to leave a column out, if any. `alone` says that it is the only candidate."""
    texts, kind = set(table.columns[name]), table.kind(name)
    first = label(table.columns[name][0])
    if kind == "empty" or all(label(text) == first for text in texts):
        return "it is empty" if kind == "empty" else "it is constant"
    if len(texts) < 0.95 * len(table):
        return None
    counts_rows = not alone and not is_named(name, TIME) and is_row_counter(table, name)
    named_id = _ID_NAME.fullmatch(name) and all(
        label(t).isdecimal() for t in texts - MISSING_LABELS
    )
    if kind == "label" or counts_rows or named_id:
        return "it only identifies rows; list it in --inputs to use it anyway"
    return None
