"""The most memory that one forward and backward pass takes from PyTorch's allocator."""

import itertools
import os
from collections.abc import Iterator

import torch

from benchmarks.speed.bench import TOLERANCES, Bench, Row
from benchmarks.speed.cases import STANDARD
from benchmarks.speed.contenders import Job
from benchmarks.speed.timing import Contender, agreeing


def run(bench: Bench) -> Iterator[Row]:
    for case in bench.cases([case.with_batch(100_000) for case in STANDARD[1:]]):
        job = Job(bench, case, backward=True)
        peers = [peer for peer in job.peers(every_form=False) if peer.name != "jax"]
        row = Row("memory", str(case), "forward + backward", {})
        for contender in agreeing([*job.ours(), *peers], TOLERANCES[case.dtype]):
            peak = peak_bytes(contender, bench.device)
            if peak < row.values.get(contender.name, peak + 1):
                row.values[contender.name], row.forms[contender.name] = peak, contender.form
        yield row


def peak_bytes(contender: Contender, device: torch.device) -> int:
    """Counts what the call allocates, not the weights and data that were there before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with contender.context():
            contender.call()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Else it logs every start and stop.
    with (
        contender.context(),
        torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile,
    ):
        contender.call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))
