"""Builds tuckerops in place, then tests, sanitises and times it on a GPU, offline.

The most telling stages come first, and the quick form is those alone. Only a failure to build or
load stops the later ones. After each stage, the logs and results are packed into one archive.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECTIONS = ("modules", "layers", "wide", "adam", "odeint")
PEERS = ("eager", "compile", "jax", "nn.Bilinear", "torchdiffeq", "torchode", "diffrax")
SANITIZERS = ("memcheck", "racecheck", "synccheck")
# Short tests that between them run every kernel. A sanitizer is too slow for the long solves.
SANITIZED = (
    "test_models or ragged or strided or _loss or test_adam or expansion or fixed_steps "
    "or blow_up or sensitivities or jacobian or csid or kalman"
)
# These have no GPU tests, and need packages that a GPU image may lack.
HOST_ONLY = ("cli", "tables", "discovery")
LOAD = """
import benchmarks.__main__, torch, xdist, tuckerops._cuda, tuckerops.ops.cuda as cuda
"""
LOAD_GPU = """
assert torch.cuda.is_available(), "torch finds no GPU"
assert cuda.load()
print(torch.cuda.get_device_name(), "with torch", torch.__version__, cuda.facts())
"""
BUILD_MINUTES, GRACE_MINUTES = 30, 1.5
# What the stages of the whole check add up to.
MINUTES = 9.5
LOG_TAIL = 40


@dataclass(frozen=True)
class Job:
    """A command. One that is not `essential` is cut short at its deadline, which is no failure.

    The others are told their time, and have hung if they run well past it.
    """

    name: str
    command: list[str]
    essential: bool = True


def python(arguments: str, *more: str) -> list[str]:
    return [sys.executable, *arguments.split(), *more]


class Check:
    """The stages. A dry run keeps the build, lists the tests, and times tiny cases on the CPU."""

    def __init__(self, out: Path, dry_run: bool, patience: float) -> None:
        self.out, self.dry_run, self.patience = out, dry_run, patience
        self.failed: list[str] = []
        self.lines: list[str] = []

    def quick(self) -> None:
        self.stage(BUILD_MINUTES, Job("build", self.build()))
        self.stage(1, Job("load", python("-c", LOAD if self.dry_run else LOAD + LOAD_GPU)))
        if self.failed:
            return
        headline = ["--rows=2", "--peers", "eager", "torchdiffeq"]
        self.stage(
            0.8,
            Job("kernels", self.in_parallel(0.8, "tests/cuda", "tests/wide_cuda")),
            *self.warm_ups("headline", *headline),
        )
        timed = self.benchmarks("headline", *SECTIONS, *headline, "--seconds=0.05")
        self.stage(0.8, Job("headline", timed))

    def rest(self) -> None:
        ignored = [f"--ignore=tests/{name}" for name in (*HOST_ONLY, "cuda", "wide_cuda")]
        self.stage(2.5, Job("tests", self.in_parallel(2.5, "tests", *ignored)))
        self.stage(1.5, *self.sanitizers(1.5), *self.warm_ups("benchmarks"))
        # Each section has a process, because a fault on the GPU spoils all that follows it.
        for section in SECTIONS[:1] if self.dry_run else SECTIONS:
            timed = self.benchmarks("benchmarks", section, "--resume", "--seconds=0.05")
            self.stage(1 if section == "modules" else 0.5, Job(section, timed, essential=False))

    def build(self) -> list[str]:
        return python("setup.py --name" if self.dry_run else "setup.py build_ext --inplace")

    def pytest(self, minutes: float, *arguments: str) -> list[str]:
        selection = "--collect-only" if self.dry_run else "-m gpu"
        options = f"-q -p no:cacheprovider --tb=short -rfEs --minutes={minutes * self.patience}"
        return python(f"-m pytest {selection} {options}", *arguments)

    def in_parallel(self, minutes: float, *arguments: str) -> list[str]:
        workers = 0 if self.dry_run else min(12, os.cpu_count() or 1)
        command = self.pytest(minutes, *arguments, "-n", str(workers), "--dist=worksteal")
        command.append("--continue-on-collection-errors")
        return ["env", "OMP_NUM_THREADS=1", *command]

    def sanitizers(self, minutes: float) -> Iterator[Job]:
        tests = self.pytest(minutes, "tests/cuda", "-k", f"({SANITIZED}) and not hardware")
        toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
        program = shutil.which("compute-sanitizer") or shutil.which(
            "compute-sanitizer", path=toolkit
        )
        if self.dry_run:
            yield Job("sanitized", tests)
        elif program is None:
            self.say("sanitizers: not run, because compute-sanitizer is not on the PATH")
        else:
            # Without torch's cache, each tensor is an allocation whose bounds the tool knows.
            command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", program, "--error-exitcode=1"]
            command += ["--kernel-name", "kns=tuckerops"]
            for tool in SANITIZERS:
                # torch makes calls that it expects to fail.
                quiet = ["--report-api-errors", "no"] if tool == "memcheck" else []
                yield Job(tool, [*command, "--tool", tool, *quiet, *tests])

    def benchmarks(self, folder: str, *arguments: str) -> list[str]:
        where = "--quick" if self.dry_run else "--device=cuda"
        return python("-m benchmarks", *arguments, where, f"--out={self.out / folder}")

    def warm_ups(self, name: str, *arguments: str) -> Iterator[Job]:
        """The compilers fill their caches now, so that a timed run has the GPU to itself."""
        for section in () if self.dry_run else SECTIONS:
            command = self.benchmarks(f"warm-up/{section}", section, *arguments, "--seconds=0")
            yield Job(f"warm-up/{name}-{section}", command, essential=False)

    def stage(self, minutes: float, *jobs: Job) -> None:
        """Runs the jobs side by side, and reports on each."""
        start = time.monotonic()
        with contextlib.ExitStack() as stack:
            running = [stack.enter_context(started(job.command, self.log(job))) for job in jobs]
            # The last jobs are the inessential ones, which must not outlast their time.
            for job, process in reversed(list(zip(jobs, running, strict=True))):
                allowed = 60 * self.patience * (minutes + GRACE_MINUTES * job.essential)
                try:
                    verdict = "FAILED" if process.wait(start + allowed - time.monotonic()) else "ok"
                except subprocess.TimeoutExpired:
                    stop(process)
                    verdict = "HUNG" if job.essential else "cut short"
                # A warm-up shares the GPU's memory, and its timed run will show any real fault.
                if not job.name.startswith("warm-up"):
                    self.report(job, verdict, time.monotonic() - start)
        self.pack()

    def report(self, job: Job, verdict: str, seconds: float) -> None:
        failed = verdict.isupper()
        self.failed += [job.name] * failed
        lines = self.log(job).read_text(errors="replace").splitlines()
        shown = lines[-LOG_TAIL:] if failed else [*filter(is_unfinished, lines), *lines[-1:]]
        self.say("\n    ".join([f"{job.name}: {verdict} by {seconds:.0f} s", *shown]))

    def conclude(self) -> None:
        for folder in ("headline", "benchmarks"):
            if (results := self.out / folder / "speed.json").exists():
                self.say("\n".join([f"\n{folder}:", *ratios(json.loads(results.read_text()))]))
        passed = "The dry run passed." if self.dry_run else "Passed."
        self.say(f"\nFailed: {', '.join(self.failed)}." if self.failed else f"\n{passed}")
        print(f"The logs and tables are in {self.out}, and in {self.pack()}.")

    def log(self, job: Job) -> Path:
        return self.out / f"{job.name}.log"

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.lines.append(text)

    def pack(self) -> str:
        (self.out / "summary.txt").write_text("\n".join(self.lines) + "\n", encoding="utf-8")
        return shutil.make_archive(str(self.out), "gztar", self.out.parent, self.out.name)


def is_unfinished(line: str) -> bool:
    return line.startswith("SKIPPED") and line.endswith("out of time")


def ratios(results: dict) -> Iterator[str]:
    """A line for each row of a benchmark's results, and its notes."""
    for row in results["rows"]:
        ours, job = (
            row["values"]["tuckerops"],
            ", ".join((row["section"], row["case"], row["mode"])),
        )
        others = [f"{t / ours:.3g}x {name}" for name, t in row["values"].items() if name in PEERS]
        yield f"    {job}: {1e6 * ours:,.1f} µs; {', '.join(others)}"
    yield from (f"    {note}" for note in results["machine"]["notes"])


@contextlib.contextmanager
def started(command: list[str], log: Path) -> Iterator[subprocess.Popen]:
    environment = os.environ | {
        # torch looks for ninja on the PATH.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONUNBUFFERED": "1",
        "TUCKEROPS_CACHE_DIR": str(ROOT / "build" / "kernels"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=file, stderr=file, process_group=0
        )
    try:
        yield process
    finally:
        stop(process)


def stop(process: subprocess.Popen) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="only the kernels' tests and the headline ratios")
    add("--dry-run", action="store_true", help="try this script on the CPU")
    add("--minutes", type=float, default=MINUTES, help="for all the stages after the build")
    add("--out", type=Path, default=ROOT / "build", help="where the logs and their archive go")
    options = parser.parse_args()
    out = options.out.resolve() / ("gpu-check-dry" if options.dry_run else "gpu-check")
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    check = Check(out, options.dry_run, options.minutes / MINUTES * (10 if options.dry_run else 1))
    check.quick()
    if not (options.quick or {"build", "load"} & set(check.failed)):
        check.rest()
    check.conclude()
    return 1 if check.failed else 0


if __name__ == "__main__":
    sys.exit(main())
