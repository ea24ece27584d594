"""NVRTC compiles what the launcher generates, and the paper's kernels stay in registers.

A run takes a share of each model's kernels, spread over both GPUs. TUCKEROPS_ALL_KERNELS=1 takes
every one on both.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cuda.devices import A100, H100
from tuckerops.ops import Architecture, cuda
from tuckerops.ops.methods import method_index

EVERY_KERNEL = os.environ.get("TUCKEROPS_ALL_KERNELS") == "1"
SMALL, LARGE = 10_000, 4_000_000

TUCKER = [(4, 4, 2), (4, 5, 2), (4, 4, 3), (4, 5, 3), (5, 4, 3), (5, 4, 4)]
PINET = [(4, 4, 8), (4, 5, 8), (4, 4, 12), (4, 5, 12), *[(5, 4, k) for k in (10, 15, 20, 25)]]
TABLES = [
    *[Architecture.tucker(d, d, n, h) for d, n, h in TUCKER],
    *[Architecture.pinet(d, d, n, k) for d, n, k in PINET],
    *[Architecture.polynomial(d, d, n) for d, n in [(4, 4), (4, 5), (5, 4)]],
]
RABINOVICH_FABRIKANT = [
    Architecture.tucker(3, 3, 3, 2),
    Architecture.tucker(3, 3, 3, 3),
    Architecture.pinet(3, 3, 3, 6),
    Architecture.polynomial(3, 3, 3),
]
OTHERS = [
    Architecture.tucker(16, 16, 3, 8),
    Architecture.tucker(1, 1, 1, 1, bias=False),
    Architecture.tucker(7, 2, 4, [3, 1, 2, 5], shared_factors=True, output_rank=3),
    Architecture.tucker(2, 2, 8, 2, output_rank=3),
    Architecture.pinet(9, 6, 3, 5, variant="ccp"),
    Architecture.pinet(3, 2, 5, 13, variant="ncp_skip"),
    Architecture.pinet(2, 1, 1, 2, variant="ncp"),
    Architecture.polynomial(2, 1, 0),
    Architecture.polynomial(9, 2, 2),
]


def name(architecture):
    sizes = (architecture.in_features, architecture.degree, *architecture.ranks[:1])
    return "-".join(map(str, (architecture.kind, *sizes)))


def model_launches(architecture):
    kernels = [("Evaluate", False), ("SampleLoss", False)]
    kernels += [("EvaluateBackward", False), ("EvaluateBackward", True)]
    plans = [{"samples": SMALL}, {"samples": LARGE}]
    if architecture.kind != "polynomial":
        plans.append({"samples": LARGE, "expanded": True})
    if architecture.kind == "pinet" and architecture.variant == "v1":
        plans.append({"samples": LARGE, "folded": True})
    return [
        plan | {"kernel": kernel, "wants_input": wants_input}
        for plan in plans
        for kernel, wants_input in kernels
    ]


def solver_launches(architecture):
    fixed = {"samples": SMALL, "method": method_index("rk4")}
    adaptive = {"samples": SMALL, "method": method_index("dopri5")}
    launches = [fixed | {"kernel": kernel} for kernel in ("FixedSolve", "WindowLoss")]
    launches += [fixed | {"kernel": "FixedBackward", "wants_input": True}]
    launches += [adaptive | {"kernel": kernel} for kernel in ("AdaptiveSolve", "AdaptiveBackward")]
    if architecture.kind == "polynomial":
        return [*launches, fixed | {"kernel": "FixedSolve", "terms": 5}]
    return [*launches, fixed | {"kernel": "WindowLoss", "samples": LARGE, "expanded": True}]


def reports(extension, jobs):
    """The compiler's report for each (source, architecture), by the source's text."""

    def report(job):
        image, log = extension.compile(cuda.nvrtc_library(), *job)
        assert image.startswith(b"\x7fELF")
        assert "warning" not in log, log
        return f"sm_{job[1]}\n{job[0].text}{log}"

    with ThreadPoolExecutor(min(4, os.cpu_count())) as pool:
        return list(pool.map(report, jobs))


def compiled(extension, architecture, launches, turn, every, float64=False):
    """Compiles each `every`th pair of a launch and a GPU. `turn` moves the choice along."""
    pairs = [(launch, limits) for launch in launches for limits in (H100, A100)]
    jobs = {}
    for launch, limits in pairs if EVERY_KERNEL else pairs[turn % every :: every]:
        shape = {"float64": float64, "architecture": architecture.code, "limits": limits}
        source = extension.describe(**launch, **shape)["source"]
        jobs[source.text, limits[0]] = (source, limits[0])
    return reports(extension, jobs.values())


def assert_in_registers(report):
    found = re.search(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert found.groups() == ("0", "0"), report


@pytest.mark.parametrize("architecture", TABLES, ids=name)
def test_the_tables_models_stay_in_registers(extension, architecture):
    turn = TABLES.index(architecture)
    for report in compiled(extension, architecture, model_launches(architecture), turn, 11):
        assert_in_registers(report)


@pytest.mark.parametrize("architecture", RABINOVICH_FABRIKANT, ids=name)
def test_the_papers_solves_stay_in_registers(extension, architecture):
    turn = RABINOVICH_FABRIKANT.index(architecture)
    for report in compiled(extension, architecture, solver_launches(architecture), turn + 1, 3):
        assert_in_registers(report)


@pytest.mark.parametrize("architecture", OTHERS, ids=name)
def test_other_shapes_compile(extension, architecture):
    turn = OTHERS.index(architecture)
    launches = [each for each in model_launches(architecture) if "expanded" not in each]
    launches += solver_launches(architecture)[:5]
    assert compiled(extension, architecture, launches, 3 * turn, 13, float64=turn % 2 == 1)


@pytest.mark.parametrize(("float64", "architecture"), [(False, 90), (True, 80)])
def test_the_kernels_without_a_shape_compile(extension, float64, architecture):
    sources = extension.plain_sources(float64)
    assert {"ColumnSums", "Expand", "AdamUpdate"} <= set(sources)
    reports(extension, [(source, architecture) for source in sources.values()])


def test_a_models_own_expansion_compiles(extension):
    sources = extension.expansion_sources(False, Architecture.pinet(3, 2, 2, 4).code)
    assert len(reports(extension, [(source, 80) for source in sources])) == 2


def test_the_register_check_can_fail(extension):
    launch = {"kernel": "Evaluate", "samples": 1}
    (report, *_) = compiled(extension, Architecture.tucker(300, 2, 1, 1), [launch], 0, 2)
    with pytest.raises(AssertionError, match="spill"):
        assert_in_registers(report)
