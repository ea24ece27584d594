"""tuckerops fit"""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import tuckerops as tk
from tuckerops.cli.console import note, progress, show, show_json
from tuckerops.cli.features import alike_labels, typed_columns, why_not_an_input
from tuckerops.cli.outputs import check_outputs, write_figure
from tuckerops.cli.reading import read_file
from tuckerops.cli.scores import baselines, holdout_rows, metric_name, score
from tuckerops.messages import listing
from tuckerops.tables import Table

MIN_ROWS = 10


def run(options: Namespace) -> None:
    check_outputs(options, [options.file])
    if not 0 <= options.holdout <= 0.9:
        raise ValueError(f"--holdout must be a share between 0 and 0.9, got {options.holdout}")
    x, y = read_examples(options)
    classify = _is_labels(y.iloc[:, 0])
    report: dict[str, Any] = {
        "task": "classification" if classify else "regression",
        "rows": len(x),
        "targets": list(y),
        "inputs": list(x),
        "nominal": [name for name in x if _is_labels(x[name])],
        "holdout": _holdout(x, y, classify, options) if options.holdout else None,
    }
    if options.out or options.plot or not options.holdout:
        model = _fitted(x, y, classify, options, "fitting all rows")
        report["importances"] = dict(zip(x, model.importances_, strict=True))
        if options.out:
            tk.save(model, options.out)
        if options.plot:
            write_figure(options.plot, model.plot())
    report["out"] = options.out and str(options.out)
    (show_json if options.json else _show)(report)


def _is_labels(column: pd.Series) -> bool:
    return column.dtype.kind == "O"


def read_examples(options: Namespace) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Inputs and targets, for the rows that have every target."""
    table = read_file(options.file, options)
    targets, inputs, ignored, nominal = (
        table.find_all(getattr(options, option), f"--{option}")
        for option in ("target", "inputs", "ignore", "nominal")
    )
    if both := [name for name in targets if name in inputs]:
        raise ValueError(f"column {both[0]!r} cannot be both a target and an input")

    def frame(names: list[str]) -> pd.DataFrame:
        labels = {name: name in nominal or table.kind(name) == "label" for name in names}
        return typed_columns(table, labels, "correct or empty the cell, or give --nominal")

    y = frame(targets)
    known = y.notna().all(axis=1).to_numpy()
    _check_targets(table, y[known])
    if not known.all():
        note(f"left out {(~known).sum()} row(s) with no target, from line {table.lines[~known][0]}")
    candidates = [name for name in inputs or table.columns if name not in targets + ignored]
    unused = [name for name in table.columns if name not in targets + candidates]
    table.leave_out(unused, "not among the inputs")
    x = frame(candidates if inputs else _useful(table, candidates))
    if x.columns.empty:
        raise table.error(f"no column is left to predict {listing(targets)} from")
    _note_alike_labels(x.join(y))
    return x[known], y[known]


def _note_alike_labels(frame: pd.DataFrame) -> None:
    """They are not merged, since case can matter, as between the genotypes Aa and AA."""
    for name, column in frame.items():
        groups = alike_labels(column.dropna().unique()) if _is_labels(column) else {}
        if alike := next((texts for texts in groups.values() if len(texts) > 1), None):
            note(f"in column {name!r}, {alike[0]!r} and {alike[1]!r} count as different labels")


def _useful(table: Table, candidates: list[str]) -> list[str]:
    reasons = {name: why_not_an_input(table, name, len(candidates) == 1) for name in candidates}
    for name, reason in reasons.items():
        if reason:
            note(f"left out column {name!r}: {reason}")
    return [name for name, reason in reasons.items() if not reason]


def _check_targets(table: Table, y: pd.DataFrame) -> None:
    if len(y) < MIN_ROWS:
        raise table.error(
            f"too few rows: {len(y)} of {len(table)} have a value for the target {listing(y)}, "
            f"and at least {MIN_ROWS} must"
        )
    for name, column in y.items():
        distinct = column.nunique()
        if distinct == 1:
            raise table.error(f"the target {name!r} is constant, so there is nothing to learn")
        if column.dtype.kind == "M":
            raise table.error(f"the target {name!r} holds dates: give it as numbers, such as days")
        if _is_labels(column) and len(y.columns) > 1:
            raise table.error(f"the target {name!r} holds classes, so it must be fitted alone")
        if _is_labels(column) and distinct > len(y) / 2:
            raise table.error(
                f"the target {name!r} is neither numbers nor classes: it has {distinct} different "
                f"texts in {len(y)} rows, such as {column.iloc[0]!r}"
            )


def _fitted(
    x: pd.DataFrame, y: pd.DataFrame, classify: bool, options: Namespace, stage: str
) -> Any:
    estimator = tk.CSIDClassifier if classify else tk.CSIDRegressor
    nominal = [name for name in x if _is_labels(x[name])]
    model = estimator(
        rank=options.rank or "auto", nominal=nominal or None, random_state=options.seed
    )
    with progress(stage) as report:
        return model.fit(x, y.squeeze(axis="columns"), progress=report)


def _holdout(
    x: pd.DataFrame, y: pd.DataFrame, classify: bool, options: Namespace
) -> dict[str, Any]:
    test = holdout_rows(x, y, classify, options.holdout, options.seed)
    train = x[~test], y[~test]
    models = {"CSID": _fitted(*train, classify, options, "fitting the training rows")}
    models |= baselines(*train, classify)
    scores = {}
    for label, model in models.items():
        predicted = np.reshape(model.predict(x[test]), (test.sum(), -1))
        pairs = zip(y, predicted.T, strict=True)
        scores[label] = {n: score(y[n][test].to_numpy(), p, classify) for n, p in pairs}
    return {"rows": test.sum(), "metric": metric_name(classify).lower(), "scores": scores}


def _show(report: dict[str, Any]) -> None:
    inputs = [name + " (labels)" * (name in report["nominal"]) for name in report["inputs"]]
    show(f"Rows: {report['rows']:,}", f"Inputs: {listing(inputs, 30)}")
    if holdout := report["holdout"]:
        metric = metric_name(report["task"] == "classification")
        for target in report["targets"]:
            show("", f"{metric} for {target}, on {holdout['rows']:,} held-out rows:")
            show(*(f"  {label:<22}{s[target]:.4g}" for label, s in holdout["scores"].items()))
    if report["out"]:
        show("", f"Saved a model fitted on all rows: {report['out']}")
    else:
        show("", "The model was not saved: give --out to keep it.")
