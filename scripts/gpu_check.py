"""Builds tuckerops in place, then tests, sanitises and times it on a GPU, offline.

Each job leaves a log in the output folder. A job that fails or runs out of time is reported, and
only a failure to build or load stops the later ones.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SANITIZERS = ("memcheck", "racecheck", "synccheck")
LOG_TAIL = 40

Jobs = dict[str, list[str]]


def python(arguments: str, *more: str) -> list[str]:
    return [sys.executable, *arguments.split(), *more]


def stages(dry_run: bool, out: Path) -> list[tuple[float, Jobs]]:
    """Each stage's share of the time, and the jobs that it runs side by side.

    A dry run keeps the extensions that are built, takes one emulated test for the GPU's, with no
    sanitizer, and times tiny cases on the CPU.
    """
    selection = ["-k", "test_strided_inputs and emulated"] if dry_run else ["-m", "gpu"]
    workers = str(1 if dry_run else min(12, os.cpu_count() or 1))
    pytest = python("-m pytest -q -p no:cacheprovider --tb=short", *selection)
    # The command line has no GPU tests, and its others need packages that a GPU image may lack.
    suite = ["env", "OMP_NUM_THREADS=1", *pytest, "tests", "--ignore=tests/cli"]
    suite += ["-n", workers, "--dist=worksteal"]
    kernels = [*pytest, "tests/cuda/test_kernels.py", "tests/cuda/test_csid.py"]
    benchmark = python("-m benchmarks modules layers wide", "--quick" if dry_run else "--device=cuda")

    def sanitized(tool: str) -> list[str]:
        options = "--kernel-name kns=tuckerops --error-exitcode 1"
        if tool == "memcheck":
            options += " --report-api-errors no"  # torch makes calls that it expects to fail
        # Without torch's cache, each tensor is an allocation whose bounds the tool knows.
        command = f"env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool {tool} {options}"
        return [*command.split(), *kernels]

    checks = {"kernels": kernels} if dry_run else {tool: sanitized(tool) for tool in SANITIZERS}
    # The peers' compilers fill their caches now, so that the timed run has the GPU to itself.
    checks["warm-up"] = [*benchmark, "--seconds=0", "--minutes=1.5", f"--out={out / 'warm-up'}"]
    build = python("setup.py build_ext --inplace")
    require_cuda = "import tuckerops.ops.cuda as cuda; assert cuda.load(); print(cuda.facts())"
    return [
        (0.20, {"build": python("setup.py", "--name") if dry_run else build}),
        (0.03, {"load": python("-c", "import tuckerops._cuda" if dry_run else require_cuda)}),
        (0.30, {"tests": suite}),
        (0.22, checks),
        (0.25, {"benchmarks": [*benchmark, "--minutes=2", f"--out={out}"]}),
    ]


@contextlib.contextmanager
def started(command: list[str], log: Path) -> Iterator[subprocess.Popen]:
    environment = os.environ | {
        # torch looks for ninja on the PATH.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONUNBUFFERED": "1",
        "TUCKEROPS_CACHE_DIR": str(ROOT / "build" / "kernels"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    with log.open("w") as file:
        job = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=file, stderr=file, process_group=0
        )
    try:
        yield job
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()


def run_stage(jobs: Jobs, deadline: float, out: Path) -> list[str]:
    """Returns the names of the jobs that did not pass."""
    start, failed = time.monotonic(), []
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(started(jobs[name], out / f"{name}.log")) for name in jobs]
        for name, job in zip(jobs, running, strict=True):
            try:
                verdict = "FAILED" if job.wait(deadline - time.monotonic()) else "ok"
            except subprocess.TimeoutExpired:
                verdict = "OUT OF TIME"
            failed += [name] * (verdict != "ok")
            lines = (out / f"{name}.log").read_text(errors="replace").splitlines()
            shown = lines[-1:] if verdict == "ok" else lines[-LOG_TAIL:]
            heading = f"{name}: {verdict} by {time.monotonic() - start:.0f} s"
            print(heading, *shown, sep="\n    ", flush=True)
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="a small sample, on the CPU")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all the stages together")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check", help="for logs")
    options = parser.parse_args()
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    (out / "speed.md").unlink(missing_ok=True)
    deadline, failed = time.monotonic(), []
    for share, jobs in stages(options.dry_run, out):
        deadline += 60 * options.minutes * share  # so a stage inherits what earlier ones left
        failed += run_stage(jobs, deadline, out)
        if {"build", "load"} & set(failed):
            break
    if (out / "speed.md").exists() and not options.dry_run:
        print((out / "speed.md").read_text(encoding="utf-8"))
    print(f"Failed: {', '.join(failed)}." if failed else "All passed.", f"The logs are in {out}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
