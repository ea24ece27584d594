"""Every command's options and help."""

import argparse
import math
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from tuckerops.cli import console


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        # Before Python 3.14, a value such as -1,2 or -1e3 is taken for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        console.error(f"{message} (see {self.prog} --help)")
        raise SystemExit(2)


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"expected a whole number from {least} up, got {text!r}")
        return int(text)

    return parse


def _row_range(text: str) -> slice:
    match = re.fullmatch(r"(-?\d+)?:(-?\d+)?", text)
    if match is None:
        raise ArgumentTypeError(f"expected START:STOP, such as 0:500 or 500:, got {text!r}")
    return slice(*(end and int(end) for end in match.groups()))


def _step(text: str) -> float:
    try:
        step = math.prod(float(x) ** n for x, n in zip(text.split("/", 1), (1, -1), strict=False))
    except (ValueError, ArithmeticError):
        step = math.nan
    if not 0 < step < math.inf:
        raise ArgumentTypeError(f"expected a number above 0, such as 0.5 or 1/30, got {text!r}")
    return step


def _columns(group: Any, option: str, text: str) -> None:
    group.add_argument(option, action="append", metavar="A,B", help=text)


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading files (needed only where a message asks)").add_argument
    add("--names", metavar="A,B", help="a name for every column, in place of the header")
    add("--header", type=_whole(0), metavar="LINE", help="the line of column names; 0 for none")
    add("--separator", choices=[",", ";", "|", "tab", "space"], metavar="S", help=", ; | tab space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-format", metavar="FORMAT", help="as for strptime, such as %%d/%%m/%%Y")
    add("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of an .xlsx workbook")
    add = parser.add_argument_group("choosing rows").add_argument
    add("--where", action="append", metavar="COLUMN=VALUE", help="only rows with this value")
    add("--rows", type=_row_range, metavar="START:STOP", help="a Python slice, after --where")


def _add_timeline(group: Any) -> None:
    add = group.add_argument
    add("--time", metavar="A,B", help="default: t, time, date and time, ..., or the first column")
    add("--step", type=_step, metavar="DT", help="the time between rows, if no column gives it")
    add("--experiment", metavar="COLUMN", help="tells trajectories in one file apart")
    add("--long", metavar="COLUMN", help="says which variable each row measures, such as species")
    add("--values", metavar="COLUMN", help="holds the readings of those variables")
    add(
        "--time-unit",
        choices=["s", "min", "h", "day", "year"],
        help="what dates are counted in (default: days, or seconds for clock times)",
    )


def _add_outputs(parser: ArgumentParser, out: str, plot: str | None) -> Any:
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument("--out", type=Path, metavar="FILE", help=out)
    if plot:
        group.add_argument("--plot", type=Path, metavar="FILE", help=f"{plot} (.png, .pdf, .svg)")
    return group


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=_whole(0), default=0, help="for the random start")
    _add_outputs(parser, "save the trained TuckerNet", "default: rabinovich_fabrikant.png")
    parser.set_defaults(plot=Path("rabinovich_fabrikant.png"))


def add_trajectories(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="CSV, text or .xlsx")
    group = parser.add_argument_group("columns (by name, or by position from 1)")
    _add_timeline(group)
    _columns(group, "--states", "the measured variables (default: every other column of numbers)")
    _columns(group, "--inputs", "measured inputs that drive the system")
    _columns(group, "--ignore", "columns to leave out")
    add = parser.add_argument_group("the measurements").add_argument
    add(
        "--weights",
        choices=["uniform", "relative"],
        help="errors are equal in all columns, or relative (default: each column's is estimated)",
    )
    add(
        "--interpolation",
        choices=["cubic", "linear", "hold"],
        help="how inputs vary between samples (default: cubic, or hold for one that steps)",
    )


def _discover(parser: ArgumentParser) -> None:
    add_trajectories(parser)
    add = parser.add_argument_group("what you know (all optional)").add_argument
    add("--degree", type=_whole(1), help="the highest degree of a term (default: chosen)")
    add("--max-terms", type=_whole(1), metavar="N", help="at most this many terms in all")
    add("--order", type=int, choices=[1, 2], default=1, help="2 if only positions are measured")
    add(
        "--equation",
        action="append",
        metavar="TEXT",
        help='a known form, such as "x\' = a*x - b*x*y"; repeat it for each state that has one',
    )
    add("--start", metavar="VALUES", help="a known start, as 100,0, or part of one, as x=100")
    add("--start-time", type=float, metavar="T", help="its time (default: the first row's)")
    add = _add_outputs(parser, "save the result", "plot data, free run and residuals").add_argument
    add("--python", type=Path, metavar="FILE", help="write a function for SciPy's solve_ivp")
    add("--latex", type=Path, metavar="FILE", help="write the equations as LaTeX")
    add_reading(parser)


def _train(parser: ArgumentParser) -> None:
    add_trajectories(parser)
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        choices=["tucker", "pinet", "poly"],
        default="tucker",
        type=lambda text: {"tuckernet": "tucker", "polynet": "poly"}.get(
            text.lower(), text.lower()
        ),
        help="a TuckerNet (the default), a PiNet or a PolyNet",
    )
    add("--degree", type=_whole(1), help="of the polynomial (default: 1, 2 or 3, chosen)")
    add("--rank", type=_whole(1), help="default: from the number of states and inputs")
    add("--steps", type=_whole(1), metavar="N", help="at most this many optimiser steps")
    add("--seed", type=_whole(0), default=0, help="for the random start")
    _add_outputs(parser, "save the model, for simulate", "plot data, free run and residuals")
    add_reading(parser)


def _simulate(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="saved equations or a model")
    add = parser.add_argument_group("the run (default: the first fitted trajectory)").add_argument
    add("--start", metavar="VALUES", help="the starting state, as 30,4 or hare=30,lynx=4")
    add("--start-time", type=float, metavar="T", help="the time of the start")
    add("--until", type=float, metavar="T", help="the time of the end")
    add("--points", type=_whole(2), metavar="N", help="evenly spaced times (default: 1001)")
    add("--inputs", metavar="VALUES", help="constant inputs, as 0.5 or u=0.5")
    group = parser.add_argument_group("or follow a file")
    group.add_argument(
        "--data", type=Path, metavar="FILE", help="gives times, inputs and start; reports the error"
    )
    _add_timeline(group)
    _add_outputs(parser, "write the CSV here, not to standard output", "plot the run")
    add_reading(parser)


def _fit(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, text or .xlsx")
    group = parser.add_argument_group("columns (by name, or by position from 1)")
    group.add_argument(
        "--target", action="append", required=True, metavar="A,B", help="what to predict"
    )
    _columns(group, "--inputs", "what to predict it from (default: all others but row ids)")
    _columns(group, "--ignore", "columns to leave out")
    _columns(group, "--nominal", "columns whose numbers are only labels; a target is classified")
    add = parser.add_argument_group("fitting").add_argument
    add("--rank", type=_whole(1), help="of the tensor (default: chosen)")
    add(
        "--holdout", type=float, default=0.2, metavar="SHARE", help="default: 0.2; 0 skips the test"
    )
    add("--seed", type=_whole(0), default=0, help="for the split and the random starts")
    _add_outputs(parser, "save the model, for predict", "plot what was learned of each input")
    add_reading(parser)


def _predict(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="saved by fit --out")
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, text or .xlsx")
    _add_outputs(parser, "write the CSV here, not to standard output", None)
    add_reading(parser)


def _info(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


_COMMANDS = {
    "demo": (_demo, "learn the Rabinovich-Fabrikant equations with a TuckerNet", [""]),
    "discover": (
        _discover,
        "find the differential equations behind measurements",
        [
            "data.csv",
            "pelts.csv --degree 2 --max-terms 4 --plot fit.png --out pelts.tk",
            "circuit.csv --states y --inputs u --order 2",
            'decay.csv --equation "a\' = -k*a" --equation "b\' = k*a"',
        ],
    ),
    "train": (
        _train,
        "train a TuckerNet, PiNet or PolyNet as the ODE behind measurements",
        [
            "data.csv --plot fit.png --out model.tk",
            "run1.csv run2.csv --inputs u --model pinet --degree 3 --rank 8",
        ],
    ),
    "simulate": (
        _simulate,
        "integrate saved equations or a trained model",
        [
            "pelts.tk --start hare=30,lynx=4 --until 1950",
            "circuit.tk --data test.csv --plot run.png",
        ],
    ),
    "fit": (
        _fit,
        "learn to predict a column of a table, by tensor completion (CSID)",
        ["concrete.csv --target strength --out concrete.tk"],
    ),
    "predict": (
        _predict,
        "apply a fitted model to a table, matching columns by name",
        ["concrete.tk new.csv --out predictions.csv"],
    ),
    "info": (_info, "show the build, instruction set, CUDA support and limits", []),
}


def version() -> str:
    try:
        return metadata.version("tuckerops")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="tuckerops",
        description="Differential equations and predictors from data, by low-rank polynomials.",
        epilog="Start with `tuckerops demo` or `tuckerops discover data.csv`.\n"
        "`tuckerops COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"tuckerops {version()}")
    parser.add_argument("--traceback", action="store_true", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, (add_options, summary, examples) in _COMMANDS.items():
        lines = "".join(f"\n  tuckerops {name} {example}".rstrip() for example in examples)
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"examples:{lines}" if lines else None,
        )
        add_options(command)
        command.add_argument(
            "--traceback",
            action="store_true",
            default=argparse.SUPPRESS,
            help="show where in the code an error arose",
        )
        operands = {"discover": " FILE...", "simulate": " MODEL", "predict": " MODEL FILE"}
        operands |= {"train": " FILE...", "fit": " FILE --target COLUMN"}
        command.usage = f"%(prog)s{operands.get(name, '')} [options]"
    return parser
