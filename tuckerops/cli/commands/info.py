"""tuckerops info"""

import platform
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from tuckerops import ops
from tuckerops.cli.arguments import version
from tuckerops.cli.console import show, show_json


def run(options: Namespace) -> None:
    facts = {"version": version(), "python": platform.python_version(), **ops.build_info()}
    if options.json:
        show_json(facts)
    else:
        show(*_lines(facts, ""))


def _lines(facts: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in facts.items():
        label = indent + key.replace("_", " ")
        if isinstance(value, dict):
            yield label
            yield from _lines(value, indent + "  ")
        else:
            yield f"{label:<27} {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return "none"
    return f"{value:,}" if isinstance(value, int) and value > 99_999 else str(value)
