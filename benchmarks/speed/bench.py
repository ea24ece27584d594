"""What every section shares: the settings of a run, and the row that a measurement gives."""

import contextlib
import functools
import importlib.util
import platform
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import tuckerops as tk
from benchmarks.speed import cases, layer_cases
from benchmarks.speed.cases import Case
from benchmarks.speed.layer_cases import LayerCase
from benchmarks.speed.timing import (
    Contender,
    DisagreementError,
    agreeing,
    check_equal,
    race,
    replayed,
)
from tuckerops import _C, ops

OURS, ONE_CALL = "tuckerops", "mse_backward"
PLANS = ("contract", "expand", "reference")
PACKAGES = {
    "eager": ("torch",),
    "compile": ("torch",),
    "jax": ("jax", "optax"),
    "torchdiffeq": ("torchdiffeq",),
    "torchode": ("torchode",),
    "diffrax": ("jax", "diffrax"),
    "sympy": ("sympy",),
}
TOLERANCES = {torch.bfloat16: 5e-2, torch.float32: 2e-3, torch.float64: 1e-9}
AnyCase = Case | LayerCase


@dataclass
class Row:
    """One job. `values` holds each contender's seconds, or bytes in the memory section."""

    section: str
    case: str
    mode: str
    values: dict[str, float]
    forms: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.section, self.case, self.mode

    @property
    def best_peer(self) -> str | None:
        return min(PACKAGES.keys() & self.values.keys(), key=self.values.get, default=None)

    @property
    def ratio(self) -> float | None:
        return self.values[self.best_peer] / self.values[OURS] if self.best_peer else None


@dataclass
class Failures:
    """What went wrong in a run, which goes on regardless."""

    notes: list[str] = field(default_factory=list)
    ours: bool = False  # whether tuckerops may be at fault

    @contextlib.contextmanager
    def survived(self, *what: Any, peer: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.ours |= not peer or isinstance(error, DisagreementError)
            reason = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            self.notes.append(f"Failed: {', '.join(map(str, filter(None, what)))}. {reason}")


@dataclass(frozen=True)
class Bench:
    device: torch.device
    peers: Sequence[str]
    seconds: float
    quick: bool
    chosen: Sequence[AnyCase]
    seed: int
    shapes: int
    finished: Mapping[tuple[str, str, str], Row] = field(default_factory=dict)
    failures: Failures = field(default_factory=Failures)

    def cases(self, usual: Sequence[AnyCase]) -> Sequence[Any]:
        """A section's usual cases, or those of the same kinds that the command line asks for."""
        asked = self.chosen or ([*cases.QUICK, *layer_cases.QUICK] if self.quick else usual)
        return [case for case in asked if type(case) in set(map(type, usual))]

    def earlier(self, key: tuple[str, Any, str]) -> Row | None:
        """The job's row, if the run that is being resumed has it."""
        return self.finished.get((key[0], str(key[1]), key[2]))

    def row(
        self, key: tuple[str, Any, str], contenders: Sequence[Contender], tolerance: float
    ) -> Row:
        return self.earlier(key) or self.timed_row(key, self.agreeing(key, contenders, tolerance))

    def agreeing(
        self, key: tuple[str, Any, str], contenders: Sequence[Contender], tolerance: float
    ) -> list[Contender]:
        """The first contender, and those that run and give its answer."""
        return list(agreeing(contenders, tolerance, functools.partial(self._attempt, key)))

    def timed_row(self, key: tuple[str, Any, str], contenders: Sequence[Contender]) -> Row:
        return self.earlier(key) or _row(key, race(contenders, self.seconds))

    def replayed_row(
        self, key: tuple[str, Any, str], contenders: Sequence[Contender], tolerance: float
    ) -> Row:
        """Times each contender as a CUDA graph. A graph holds its memory, so they take turns."""
        expected, best = contenders[0].once(), {}

        def enter(contender: Contender) -> None:
            # XLA records its own command buffers, so JAX's plain call is its graph replay.
            graph = contender if "jax" in contender.name else replayed(contender)
            check_equal(graph, expected, tolerance)
            result = race([graph], self.seconds)[graph.name]
            best[graph.name] = min(result, best.get(graph.name, result))

        enter(contenders[0])
        for contender in contenders[1:]:
            with self._attempt(key, contender):
                enter(contender)
        return _row(key, best)

    def _attempt(
        self, key: tuple[str, Any, str], contender: Contender
    ) -> contextlib.AbstractContextManager:
        peer = contender.name not in (OURS, ONE_CALL, *PLANS)
        return self.failures.survived(*key, contender.name, contender.form, peer=peer)


def _row(key: tuple[str, Any, str], results: Mapping[str, tuple[float, str]]) -> Row:
    values = {name: seconds for name, (seconds, _) in results.items()}
    forms = {name: form for name, (_, form) in results.items() if form}
    return Row(key[0], str(key[1]), key[2], values, forms)


def parse_case(text: str) -> AnyCase:
    return (LayerCase if text.lstrip().startswith(layer_cases.KINDS) else Case).parse(text)


def is_installed(peer: str) -> bool:
    return all(importlib.util.find_spec(package) for package in PACKAGES[peer])


def compiled(function: Any) -> Any:
    """`torch.compile` for one shape. A code object of its own keeps other shapes' guards out."""

    def fresh(*arguments: Any) -> Any:
        return function(*arguments)

    fresh.__code__ = fresh.__code__.replace()
    return torch.compile(fresh, fullgraph=True, dynamic=False)


@contextlib.contextmanager
def planned(plan: str | None, gradients: bool) -> Iterator[None]:
    with torch.set_grad_enabled(gradients), tk.plan(plan) if plan else contextlib.nullcontext():
        yield


def with_plan(plan: str | None, gradients: bool) -> Any:
    return functools.partial(planned, plan, gradients)


def serving(contenders: Sequence[Contender]) -> list[Contender]:
    """Leaves out forced plans that refuse the shape, which is how `tk.plan` says so."""
    kept = []
    for contender in contenders:
        try:
            contender.once()
        except (ValueError, RuntimeError) as error:
            if contender.name not in PLANS or "cannot serve" not in str(error):
                raise
        else:
            kept.append(contender)
    return kept


def machine(device: torch.device) -> dict[str, Any]:
    """The hardware, and its limits: flop/s of fused multiply-adds, and bytes/s of a copy."""
    facts: dict[str, Any] = {"torch": torch.__version__, "device": device.type}
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        lanes = {(7, 0): (64, 32), (7, 5): (64, 2), (8, 0): (64, 32), (9, 0): (128, 64)}
        lanes[10, 0] = (128, 64)
        single, double = lanes.get((card.major, card.minor), (128, 2))
        flops = 2e3 * card.multi_processor_count * card.clock_rate
        facts |= {"name": card.name, "float32": single * flops, "float64": double * flops}
    else:
        threads = torch.get_num_threads()
        facts["name"] = (
            f"{threads} threads of {_processor()} with {ops.build_info()['instruction_set']}"
        )
        for name in ("float32", "float64"):
            facts[name] = _C.fma_peak(name == "float64", threads)
    return facts | {"bandwidth": _bandwidth(device)}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _bandwidth(device: torch.device) -> float:
    source = torch.ones(2**28 if device.type == "cuda" else 2**24, device=device)
    target = torch.ones_like(source)
    copy = Contender("copy", lambda: [target.copy_(source)])
    return 2 * source.nbytes / race([copy], 0.1)["copy"][0]
