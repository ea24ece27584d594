"""The sections that time a module: against the peers, against batch size, and plan against plan."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.speed import layer_cases
from benchmarks.speed.bench import ONE_CALL, PLANS, TOLERANCES, AnyCase, Bench, Row
from benchmarks.speed.cases import GPU, STANDARD, WIDE, Case, parsed, random_cases
from benchmarks.speed.contenders import MODES, Job
from benchmarks.speed.layer_job import LayerJob

REPLAY = ", graph replay"
TRAINING = ("forward + backward",)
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
    if bench.device.type == "cpu":
        return _against_peers(bench, "modules", bench.cases(STANDARD), thorough=True)
    return _against_peers(bench, "modules", bench.cases(GPU), modes=reversed(MODES))


def random(bench: Bench) -> Iterator[Row]:
    cases = list(itertools.islice(random_cases(bench.seed), bench.shapes))
    return _against_peers(bench, "random", bench.cases(cases))


def layers(bench: Bench) -> Iterator[Row]:
    drawn = itertools.islice(layer_cases.random_cases(bench.seed), bench.shapes // 2 + 1)
    usual = [*layer_cases.DENSE, *drawn] if bench.device.type == "cpu" else layer_cases.GPU
    return _against_peers(bench, "layers", bench.cases(usual), modes=TRAINING)


def factorised(bench: Bench) -> Iterator[Row]:
    return _against_peers(bench, "factorised", bench.cases(layer_cases.FACTORISED), modes=TRAINING)


def half(bench: Bench) -> Iterator[Row]:
    return _against_peers(bench, "half", bench.cases(layer_cases.HALF), modes=TRAINING)


def wide(bench: Bench) -> Iterator[Row]:
    return _against_peers(bench, "wide", bench.cases(WIDE), modes=TRAINING)


def job_for(bench: Bench, case: AnyCase, backward: bool) -> Job | LayerJob:
    return (Job if isinstance(case, Case) else LayerJob)(bench, case, backward)


def scaling(bench: Bench) -> Iterator[Row]:
    cases = bench.cases([STANDARD[1], STANDARD[4], STANDARD[5]])
    for case, batch in itertools.product(cases, BATCHES[:2] if bench.quick else BATCHES):
        sized = case.with_batch(batch)
        ours = Job(bench, sized, backward=True).ours()[:1]
        yield bench.row(("scaling", sized, "forward + backward"), ours, TOLERANCES[case.dtype])


def planner(bench: Bench) -> Iterator[Row]:
    sweep = [case.with_batch(batch) for case in SWEEP for batch in (16, 300, 2000, 20_000)]
    for case, (mode, backward) in itertools.product(bench.cases(sweep), MODES.items()):
        plans = [each for each in Job(bench, case, backward).ours(PLANS) if each.name != ONE_CALL]
        yield bench.row(("planner", case, mode), plans, TOLERANCES[case.dtype])


def _against_peers(
    bench: Bench,
    section: str,
    cases: Sequence[AnyCase],
    modes: Iterable[str] = MODES,
    thorough: bool = False,
) -> Iterator[Row]:
    for case, mode in itertools.product(cases, modes):
        with bench.failures.survived(section, case, mode):
            yield from _job_rows(bench, section, case, mode, thorough)


def _job_rows(
    bench: Bench, section: str, case: AnyCase, mode: str, thorough: bool
) -> Iterator[Row]:
    on_gpu, tolerance = bench.device.type == "cuda", TOLERANCES[case.dtype]
    if bench.earlier((section, case, mode + REPLAY * on_gpu)):
        return
    job = job_for(bench, case, MODES[mode])
    ours = job.ours(PLANS[:2] if section == "modules" else ())
    others = job.others() if thorough or section == "layers" else ()
    entered = [*ours, *job.peers(thorough or section == "wide"), *others]
    contenders = bench.agreeing((section, case, mode), entered, tolerance)
    yield bench.timed_row((section, case, mode), contenders)
    if on_gpu:
        yield bench.replayed_row((section, case, mode + REPLAY), contenders, tolerance)
