"""tuckerops predict"""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tuckerops as tk
from tuckerops.cli.console import note, show_json
from tuckerops.cli.features import respelled, typed_columns
from tuckerops.cli.outputs import check_outputs, write_table
from tuckerops.cli.reading import read_file
from tuckerops.cli.scores import metric_name, score
from tuckerops.messages import counted, listing
from tuckerops.tables import Table

Estimator = tk.CSIDRegressor | tk.CSIDClassifier


def run(options: Namespace) -> None:
    check_outputs(options, [options.model, options.file], table=True)
    model = _load_estimator(options.model)
    table = read_file(options.file, options)
    x = _inputs(model, table)
    rows = x if hasattr(model, "feature_names_in_") else x.to_numpy(object)
    _note_doubtful_inputs(model, x, model.encode(rows))
    predicted = model.predict(rows).reshape(len(x), -1)
    predictions = dict(zip(model.target_names_, predicted.T, strict=True))
    chances = {}
    if isinstance(model, tk.CSIDClassifier):
        chances = dict(zip(map(str, model.classes_), model.predict_proba(rows).T, strict=True))
    scores = _scores(table, predictions, list(chances))

    if options.out or not options.json:
        added = {f"predicted {name}": values for name, values in predictions.items()}
        added |= {f"probability of {name}": values for name, values in chances.items()}
        _write_beside(table, added, options.out)
    metric = metric_name(classify=bool(chances))
    if options.json:
        probabilities = {"probabilities": chances} if chances else {}
        show_json({"predictions": predictions, **probabilities, metric.lower(): scores or None})
    elif scores:
        note(f"{metric} against the file: {listing(f'{n} {s:.4g}' for n, s in scores.items())}")


def _load_estimator(path: Path) -> Estimator:
    saved = tk.load(path)
    if not isinstance(saved, Estimator):
        raise ValueError(
            f"{path} holds a {type(saved).__name__}, which is for `tuckerops simulate`"
        )
    return saved


def _inputs(model: Estimator, table: Table) -> pd.DataFrame:
    """The model's columns, in its order and with its spelling of each category."""
    names = [column.name for column in model.columns_]
    pairs = zip(table.require(names, "the model"), model.columns_, strict=True)
    nominal = {found: column.categories is not None for found, column in pairs}
    targets = list(map(table.lookup, model.target_names_))
    if others := [repr(name) for name in table.columns if name not in {*nominal, *targets}]:
        note(f"the model does not use {counted(len(others), 'column')}: {', '.join(others)}")
    x = typed_columns(table, nominal, "the model takes numbers here").set_axis(
        names, axis="columns"
    )
    for column in model.columns_:
        if column.categories is not None:
            x[column.name] = respelled(x[column.name], column.categories)
    return x


def _note_doubtful_inputs(model: Estimator, x: pd.DataFrame, encoded: np.ndarray) -> None:
    averaged = "so it is averaged over the training rows"
    for column, levels, values in zip(model.columns_, model.levels_, encoded.T, strict=True):
        name, empty = column.name, x[column.name].isna().to_numpy()
        if empty.any():
            note(f"{name!r} is empty in {empty.sum()} row(s), {averaged}")
        if len(new := x[name][np.isnan(values) & ~empty]):
            examples = listing(map(repr, new.unique()), 3)
            note(f"{name!r} was not seen in training in {len(new)} row(s), {averaged}: {examples}")
        if column.categories is None:
            middle, width = (levels[0] + levels[-1]) / 2, levels[-1] - levels[0]
            if far := np.count_nonzero(np.abs(values - middle) > width):
                note(
                    f"{name!r} lies far outside its training range in {far} row(s), where "
                    "the model may be far off: is it in other units?"
                )


def _scores(table: Table, predictions: dict[str, Any], classes: list[str]) -> dict[str, float]:
    """For each target that the file holds too, over the rows that have it."""
    scores, classify = {}, bool(classes)
    for target, predicted in predictions.items():
        if (name := table.lookup(target)) is None:
            continue
        try:
            truth = typed_columns(table, {name: classify}, "no error is reported for it")[name]
        except ValueError as error:
            note(str(error))
            continue
        if classify:
            predicted = predicted.astype(str).astype(object)
            truth = respelled(truth, classes)
        if (known := truth.notna().to_numpy()).any():
            scores[target] = score(truth[known].to_numpy(), predicted[known], classify)
    return scores


def _write_beside(table: Table, added: dict[str, np.ndarray], path: Path | None) -> None:
    """The file's own columns, then the added ones, with its separator and decimal mark."""
    columns = dict(table.columns)
    for name, values in added.items():
        while name in columns:
            name += "_"
        columns[name] = values
    separator = table.separator.strip(" ") or ","
    write_table(path, columns, separator, "," if table.uses_decimal_commas() else ".")
