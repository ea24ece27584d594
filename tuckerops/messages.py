"""Pieces of the messages that users read."""

from collections.abc import Callable, Iterable
from typing import Any

# Receives a remark for the user, such as what was left out or assumed.
Note = Callable[[str], None]


def listing(names: Iterable[Any], limit: int = 12) -> str:
    items = list(map(str, names))
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (int(number) != 1)
