"""Checks that contenders agree, then times them in turns."""

import contextlib
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

ROUNDS = 3
HOPELESS = 2.0  # A formulation this many times slower than its peer's best gets no second round.


@dataclass(frozen=True)
class Contender:
    """One way to do a job. `call` returns a list of arrays, which `answer` makes comparable."""

    name: str
    call: Callable[[], Any]
    form: str = ""
    context: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext
    answer: Callable[[Any], Sequence[Any]] = lambda result: result

    def once(self) -> list[np.ndarray]:
        with self.context():
            parts = self.answer(self.call())
        return [
            np.array(part.detach().cpu().double().numpy() if torch.is_tensor(part) else part, float)
            for part in parts
        ]


class DisagreementError(AssertionError):
    """Two contenders gave different answers, so one of them is wrong."""


def check_equal(contender: Contender, expected: Sequence[np.ndarray], tolerance: float) -> None:
    """Raises unless each array is within `tolerance` of the expected one, relative to its norm."""
    for got, wanted in zip(contender.once(), expected, strict=True):
        error = np.linalg.norm(got - wanted) if got.shape == wanted.shape else math.inf
        if not error <= tolerance * np.linalg.norm(wanted):
            raise DisagreementError(
                f"{contender.name} ({contender.form}) disagrees with tuckerops: "
                f"relative error {error / np.linalg.norm(wanted):.1e}, over {tolerance:.0e}"
            )


def agreeing(
    contenders: Sequence[Contender],
    tolerance: float,
    attempt: Callable[[Contender], contextlib.AbstractContextManager] = contextlib.nullcontext,
) -> Iterator[Contender]:
    """Warms each contender up and checks it against the first.

    Each check runs inside `attempt(contender)`. If that swallows an error, the contender drops out.
    """
    expected, passed = contenders[0].once(), [contenders[0]]
    for contender in contenders[1:]:
        with attempt(contender):
            check_equal(contender, expected, tolerance)
            passed.append(contender)
    return iter(passed)


def race(contenders: Sequence[Contender], seconds: float) -> dict[str, tuple[float, str]]:
    """For each name, the median seconds a call of its fastest form, and that form."""
    samples: dict[Contender, list[float]] = defaultdict(list)
    best: dict[str, tuple[float, str]] = {}
    for _ in range(ROUNDS if seconds else 1):
        for contender in contenders:
            taken = samples[contender]
            if taken and (
                min(taken) > HOPELESS * best[contender.name][0] or min(taken) > 2 * seconds
            ):
                continue
            taken += _samples(contender, seconds / ROUNDS)
        ranked = sorted(samples, key=lambda each: -statistics.median(samples[each]))
        best = {each.name: (statistics.median(samples[each]), each.form) for each in ranked}
    return {contender.name: best[contender.name] for contender in contenders}


def _samples(contender: Contender, seconds: float) -> list[float]:
    if seconds:
        _wait_for_idle_threads()
    with contender.context():
        first = _timed(contender.call, 1)
        if first > seconds:
            return [first]
        # Blocks of calls hide the clock's cost, and on a GPU the wait at the end.
        calls = max(1, round(seconds / 8 / _timed(contender.call, 1)))
        end, taken = time.perf_counter() + seconds, []
        while not taken or time.perf_counter() < end:
            taken.append(_timed(contender.call, calls))
    return taken


def _timed(call: Callable[[], Any], calls: int) -> float:
    _synchronise(None)
    start = time.perf_counter()
    for _ in range(calls - 1):
        call()
    _synchronise(call())
    return (time.perf_counter() - start) / calls


def _synchronise(result: Any) -> None:
    if result and hasattr(result[0], "block_until_ready"):
        result[0].block_until_ready()
    elif torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _wait_for_idle_threads() -> None:
    """OpenMP's and XLA's workers spin for a while after a job, and would slow the next peer."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def replayed(contender: Contender) -> Contender:
    """The contender's launches captured in a CUDA graph."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with contender.context():
        with torch.cuda.stream(stream):
            contender.call()
        with torch.cuda.graph(graph, stream=stream):
            result = contender.call()

    def replay() -> Any:
        graph.replay()
        return result

    return replace(contender, call=replay)
