"""The sections that time a module: against the peers, against batch size, and plan against plan."""

import itertools
from collections.abc import Iterator, Sequence

from benchmarks.speed.bench import PLANS, TOLERANCES, Bench, Row
from benchmarks.speed.cases import GPU, STANDARD, Case, parsed, random_cases
from benchmarks.speed.contenders import MODES, Job
from benchmarks.speed.timing import agreeing, replayed

REPLAY = ", graph replay"
BATCHES = [10**power for power in range(7)]
SWEEP = parsed(
    "tucker d2 n6 r2 b1",
    "tucker d4 n4 r3 b1",
    "tucker d8 n3 r4 b1",
    "tucker d16 n3 r8 b1",
    "shared d6 n4 r5x3x4x2 b1 f64",
    "pinet d3 n5 r6 b1 f64",
    "pinet d8 n3 r24 b1",
    "ccp d12 n2 r10 b1",
    "pinet d20 n3 r128 b1",
)


def standard(bench: Bench) -> Iterator[Row]:
    on_cpu = bench.device.type == "cpu"
    return _against_peers(bench, "modules", bench.cases(STANDARD if on_cpu else GPU), on_cpu)


def random(bench: Bench) -> Iterator[Row]:
    cases = list(itertools.islice(random_cases(bench.seed), bench.shapes))
    return _against_peers(bench, "random", bench.cases(cases), thorough=False)


def scaling(bench: Bench) -> Iterator[Row]:
    cases = bench.cases([STANDARD[1], STANDARD[4], STANDARD[5]])
    for case, batch in itertools.product(cases, BATCHES[:2] if bench.quick else BATCHES):
        sized = case.with_batch(batch)
        ours = Job(bench, sized, backward=True).ours()
        yield bench.row(("scaling", sized, "forward + backward"), ours, TOLERANCES[case.dtype])


def planner(bench: Bench) -> Iterator[Row]:
    sweep = [case.with_batch(batch) for case in SWEEP for batch in (16, 300, 2000, 20_000)]
    for case, (mode, backward) in itertools.product(bench.cases(sweep), MODES.items()):
        plans = Job(bench, case, backward).ours(PLANS)
        yield bench.row(("planner", case, mode), plans, TOLERANCES[case.dtype])


def _against_peers(
    bench: Bench, section: str, cases: Sequence[Case], thorough: bool
) -> Iterator[Row]:
    for case, (mode, backward) in itertools.product(cases, MODES.items()):
        job = Job(bench, case, backward)
        ours = job.ours(PLANS[:2] if section == "modules" else ())
        entered = [*ours, *job.peers(thorough), *(job.others() if thorough else ())]
        contenders = list(agreeing(entered, TOLERANCES[case.dtype]))
        yield bench.timed_row((section, case, mode), contenders)
        if bench.device.type == "cuda":
            # XLA records its own command buffers, so JAX's plain call is its graph replay.
            graphs = [each if "jax" in each.name else replayed(each) for each in contenders]
            yield bench.row((section, case, mode + REPLAY), graphs, TOLERANCES[case.dtype])
