"""Pieces of the messages that users read."""

from collections.abc import Iterable
from typing import Any


def listing(names: Iterable[Any], limit: int = 12) -> str:
    items = list(map(str, names))
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
