"""Results go to standard output. Notes, progress and errors go to standard error."""

import json
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from tuckerops.symbolic.notation import printable

_LOG_INTERVAL = 5.0
_TICK = 1.0


def note(message: str) -> None:
    tqdm.write(f"note: {_one_line(message)}", file=sys.stderr)


def error(message: str) -> None:
    print(f"tuckerops: error: {_one_line(message)}", file=sys.stderr)


def _one_line(message: str) -> str:
    return printable(" ".join(message.split()))


def show(*blocks: str) -> None:
    print("\n".join(printable(line) for block in blocks for line in block.split("\n")))


def show_json(report: dict[str, Any]) -> None:
    """Strict JSON, in which a number that is not finite is null."""
    print(json.dumps(_finite(report), indent=2, allow_nan=False))


def _finite(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress(title: str) -> Iterator[Callable[[str | float], None]]:
    """Gives a callback for a phrase or a fraction done. Quick work shows nothing.

    A terminal gets one line that is redrawn, and a log gets a new line every few seconds. The
    clock keeps running through a stage that reports nothing.
    """
    start = logged = time.monotonic()
    layout, text = f"{title}: {{desc}} [{{elapsed}}]", "starting"
    done, writing = threading.Event(), threading.Lock()
    with tqdm(bar_format=layout, delay=1, leave=False, disable=None, miniters=0) as line:

        def report(state: str | float | None) -> None:
            nonlocal logged, text
            with writing:
                if state is not None:
                    text = _one_line(state) if isinstance(state, str) else f"{state:.0%}"
                if not line.disable:
                    line.set_description_str(text, refresh=False)
                    line.update()
                elif time.monotonic() - logged > _LOG_INTERVAL:
                    logged = time.monotonic()
                    print(f"{title}: {text} [{logged - start:.0f} s]", file=sys.stderr, flush=True)

        def tick() -> None:
            while not done.wait(_TICK):
                report(None)

        (clock := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield report
        finally:
            done.set()
            clock.join()
