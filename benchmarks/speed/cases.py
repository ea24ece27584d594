"""The shapes that are timed, how they are written on the command line, and their arithmetic."""

import itertools
import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

import tuckerops as tk
from tuckerops.ops.monomials import monomial_count

TUCKERS = ("tucker", "shared")
PINETS = {"pinet": "v1", "ccp": "ccp", "ncp": "ncp", "ncp_skip": "ncp_skip"}
KINDS = (*TUCKERS, *PINETS, "poly")
SYNTAX = re.compile(
    rf"(?P<kind>{'|'.join(KINDS)}) d(?P<d>\d+)( o(?P<o>\d+))? n(?P<n>\d+)"
    r"( r(?P<ranks>\d+(x\d+)*))? b(?P<batch>\d+)(?P<double> f64)?(?P<step> rk4)?"
)
EXAMPLE = "tucker d4 n3 r3x2x5 b10000"


@dataclass(frozen=True)
class Case:
    """A model and a batch. With `step`, the function timed is one RK4 step of y' = model(y)."""

    kind: str
    inputs: int
    outputs: int
    degree: int
    ranks: tuple[int, ...]
    batch: int
    dtype: torch.dtype = torch.float32
    step: bool = False

    @classmethod
    def parse(cls, text: str) -> "Case":
        found = SYNTAX.fullmatch(" ".join(text.replace(",", " ").split()))
        if not found or (found["kind"] == "poly") != (found["ranks"] is None):
            raise ValueError(f"{text!r} is not a case such as {EXAMPLE!r}")
        kind, inputs, degree = found["kind"], int(found["d"]), int(found["n"])
        ranks = tuple(map(int, re.findall(r"\d+", found["ranks"] or "")))
        if kind in TUCKERS and len(ranks) == 1:
            ranks *= degree
        sizes = (inputs, int(found["o"] or inputs), degree, ranks, int(found["batch"]))
        dtype = torch.float64 if found["double"] else torch.float32
        return cls(kind, *sizes, dtype, bool(found["step"]))

    def __str__(self) -> str:
        ranks = self.ranks[:1] if len(set(self.ranks)) == 1 else self.ranks
        words = [
            f"{self.kind} d{self.inputs}",
            f"o{self.outputs}" * (self.outputs != self.inputs),
            f"n{self.degree}",
            f"r{'x'.join(map(str, ranks))}" * bool(ranks),
            f"b{self.batch}",
            "f64" * (self.dtype == torch.float64),
            "rk4" * self.step,
        ]
        return " ".join(filter(None, words))

    @property
    def shape(self) -> str:
        """The name without the batch."""
        return str(self).replace(f" b{self.batch}", "")

    def with_batch(self, batch: int) -> "Case":
        return replace(self, batch=batch)

    def model(self, device: torch.device) -> torch.nn.Module:
        torch.manual_seed(0)
        sizes = (self.inputs, self.outputs, self.degree)
        where = {"device": device, "dtype": self.dtype}
        if self.kind in TUCKERS:
            return tk.TuckerNet(*sizes, self.ranks, shared_factors=self.kind == "shared", **where)
        if self.kind in PINETS:
            return tk.PiNet(*sizes, self.ranks[0], variant=PINETS[self.kind], **where)
        return tk.PolyNet(*sizes, **where)

    def data(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """Standard normal inputs and targets."""
        torch.manual_seed(1)
        x = torch.randn(self.batch, self.inputs, device=device, dtype=self.dtype)
        return x, torch.randn(self.batch, self.outputs, device=device, dtype=self.dtype)

    @property
    def monomials(self) -> int:
        return monomial_count(self.inputs, self.degree)

    def flops(self, plan: str, backward: bool) -> float:
        """The arithmetic that the plan's algorithm needs, for one pass or for both."""
        forward = self._multiply_adds("poly" if plan == "expand" else self.kind)
        # A backward pass costs two products for each one forward.
        return 2.0 * self.batch * (4 if self.step else 1) * forward * (3 if backward else 1)

    def traffic(self, backward: bool) -> int:
        """Bytes of inputs and outputs that must cross the memory bus."""
        return self.batch * (self.inputs + self.outputs) * self.dtype.itemsize * (1 + backward)

    def _multiply_adds(self, kind: str) -> int:
        if kind == "poly":
            return self.outputs * self.monomials
        if kind in TUCKERS:
            groups = 1 if kind == "shared" else self.outputs
            partial_cores = itertools.accumulate(sorted(self.ranks), lambda a, b: a * b)
            return groups * sum(self.ranks) * self.inputs + self.outputs * sum(partial_cores)
        width = self.ranks[0]
        # The kernels fold v1's first and last mixing matrices into their neighbours.
        mixes = {"pinet": max(self.degree - 2, 0), "ccp": 0}.get(kind, self.degree - 1)
        later = width * (mixes * width + self.degree - 1 + self.outputs)
        return self.degree * width * self.inputs + later


def parsed(*texts: str) -> list[Case]:
    return [Case.parse(text) for text in texts]


STANDARD = parsed(
    "tucker d3 n3 r2 b599 rk4",
    "tucker d4 n4 r3 b10000",
    "tucker d4 n5 r3 b10000",
    "tucker d5 n4 r4 b100000",
    "tucker d16 n3 r8 b8192",
    "pinet d4 n4 r12 b10000",
    "pinet d5 n4 r20 b100000",
    "pinet d64 n4 r128 b8192",
)
WIDE = parsed(
    "tucker d24 n3 r12 b4096",
    "tucker d64 n2 r32 b1024",
    "shared d128 o64 n3 r24 b2048",
    "shared d768 o128 n2 r96 b256",
    "pinet d64 n4 r128 b8192",
    "ccp d192 n2 r576 b4096",  # the widths of MONet
    "ncp d256 n3 r512 b1024",
    "ccp d768 n2 r3072 b256",
)
QUICK = parsed("tucker d3 n3 r2 b70 rk4", "pinet d2 o3 n2 r3 b70 f64")
# Batches that people train with come first. The largest keep an eager peer to a few gigabytes.
GPU = [
    *[STANDARD[k].with_batch(batch) for batch in (8192, 600) for k in (4, 1, 3, 5)],
    *[STANDARD[k].with_batch(b) for k, b in [(4, 10**5), (1, 10**6), (3, 300_000), (5, 10**6)]],
]

# Keeps a random case's slowest peer to about a second, and its memory to a few gigabytes.
MOST_FLOPS, MOST_ACTIVATIONS = 2.5e9, 6e7


def random_cases(seed: int) -> Iterator[Case]:
    """Sizes drawn evenly in their logarithm: d 2 to 64, degree 2 to 6, batch 1 to a million."""
    generator = random.Random(seed)

    def size(least: int, most: int) -> int:
        return round(least * (most / least) ** generator.random())

    for kind in itertools.cycle(("tucker", "pinet", "shared", "ccp", "tucker", "ncp_skip", "poly")):
        batch, dtype = size(1, 1_000_000), generator.choice((torch.float32, torch.float64))
        while True:
            inputs, degree = size(2, 64), generator.randint(2, 6)
            ranks = tuple(size(2, 9) for _ in range(degree)) if kind in TUCKERS else (size(2, 96),)
            outputs = generator.choice((inputs, size(1, 64)))
            case = Case(kind, inputs, outputs, degree, ranks * (kind != "poly"), batch, dtype)
            if _affordable(case):
                yield case
                break


def _affordable(case: Case) -> bool:
    if case.kind in TUCKERS:
        activations = case.outputs * math.prod(case.ranks) // min(case.ranks)
    else:
        activations = case.degree * 3 * case.ranks[0] if case.ranks else case.monomials
    samples = max(case.batch, 1000)
    return (
        case.with_batch(samples).flops("contract", backward=True) <= MOST_FLOPS
        and activations * samples <= MOST_ACTIVATIONS
    )
