"""The most memory that one forward and backward pass takes, beyond its weights and data."""

import ctypes
import itertools
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.speed.bench import TOLERANCES, Bench, Row
from benchmarks.speed.cases import STANDARD
from benchmarks.speed.layer_cases import MEMORY
from benchmarks.speed.modules import job_for
from benchmarks.speed.timing import Contender, agreeing


def run(bench: Bench) -> Iterator[Row]:
    resident = bench.device.type == "cpu" and platform.libc_ver()[0] == "glibc"
    for case in bench.cases([*MEMORY, *[case.with_batch(100_000) for case in STANDARD[1:]]]):
        row = Row("memory", str(case), "forward + backward", {})
        if bench.earlier(row.key):
            continue
        job = job_for(bench, case, backward=True)
        peers = [peer for peer in job.peers(every_form=False) if resident or peer.name != "jax"]
        for contender in agreeing([job.ours()[0], *peers], TOLERANCES[case.dtype]):
            peak = resident_growth(contender) if resident else 0
            if contender.name != "jax":
                peak = max(peak, peak_bytes(contender, bench.device))
            if 0 < peak < row.values.get(contender.name, peak + 1):
                row.values[contender.name], row.forms[contender.name] = peak, contender.form
        yield row


def resident_growth(contender: Contender) -> int:
    """How far the call raises the process's resident memory, whoever allocates it."""

    def high_water_mark() -> int:
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the mark
    before = high_water_mark()
    with contender.context():
        contender.call()
    return high_water_mark() - before


def peak_bytes(contender: Contender, device: torch.device) -> int:
    """The most that the call holds from PyTorch's allocator."""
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
