"""From a table to the data frames that the CSID estimators take."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tuckerops.cli.reader import Table
from tuckerops.cli.series import is_row_counter, is_time_name

_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|index|idx|key|no|nr|row|uuid)\.?|.*#|column1|unnamed.*)|.*[a-z]I[Dd]"
)
_TRUTHS = {"true": 1.0, "false": 0.0, None: np.nan}


def read_frame(table: Table, nominal: Mapping[str, bool], advice: str) -> pd.DataFrame:
    """The named columns: labels where nominal, else dates or numbers."""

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


def why_not_an_input(table: Table, name: str, alone: bool) -> str | None:
    """Why a column can say nothing about a new row. `alone` if it is the only candidate."""
    texts, kind = set(table.labels(name)), table.kind(name)
    if kind == "empty" or len(texts) == 1:
        return "it is empty" if kind == "empty" else "it is constant"
    if len(texts) < 0.95 * len(table):
        return None
    counts_rows = not alone and not is_time_name(name) and is_row_counter(table, name)
    named_id = _ID_NAME.fullmatch(name) is not None and all(map(str.isdecimal, texts - {None}))
    if kind == "label" or counts_rows or named_id:
        return "it only identifies rows; list it in --inputs to use it anyway"
    return None
