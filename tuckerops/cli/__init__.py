"""The `tuckerops` command: arguments, files, progress and plots."""

import importlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from tuckerops.cli import console
from tuckerops.cli.arguments import build_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    options = parser.parse_args(argv)
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: console.note(str(message))
            # Imported late, so that each command loads only the libraries that it uses.
            importlib.import_module(f"tuckerops.cli.commands.{options.command}").run(options)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Keep Python's last flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Exception, KeyboardInterrupt) as error:
        if options.traceback:
            traceback.print_exc()
        console.error(_explanation(error))
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _explanation(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return str(error) or "out of memory"
    if isinstance(error, OSError | ValueError | TypeError | RuntimeError):
        return str(error)
    return f"unexpected {type(error).__name__}: {error} (--traceback shows where it arose)"
