"""The layers of several inputs that are timed, and how they are written on the command line."""

import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

import tuckerops as tk

KINDS = ("bilinear", "full", "factored", "cp")
DTYPES = {"": torch.float32, "f64": torch.float64, "bf16": torch.bfloat16}
SYNTAX = re.compile(
    rf"(?P<kind>{'|'.join(KINDS)}) d(?P<d>\d+(x\d+)+) o(?P<o>\d+)( r(?P<rank>\d+))? b(?P<batch>\d+)"
    r"( (?P<dtype>f64|bf16))?"
)
EXAMPLE = "bilinear d128x128 o40 b2000"


@dataclass(frozen=True)
class LayerCase:
    """A `Bilinear`, or a `Multilinear` with a full, Tucker (`factored`) or CP core, and a batch."""

    kind: str
    inputs: tuple[int, ...]
    outputs: int
    rank: int | None
    batch: int
    dtype: torch.dtype = torch.float32

    @classmethod
    def parse(cls, text: str) -> "LayerCase":
        found = SYNTAX.fullmatch(" ".join(text.replace(",", " ").split()))
        if (
            not found
            or (found["kind"] in KINDS[:2]) != (found["rank"] is None)
            or (found["kind"] == "bilinear" and found["d"].count("x") > 1)
        ):
            raise ValueError(f"{text!r} is not a case such as {EXAMPLE!r}")
        inputs, rank = tuple(map(int, found["d"].split("x"))), found["rank"] and int(found["rank"])
        sizes = (inputs, int(found["o"]), rank, int(found["batch"]))
        return cls(found["kind"], *sizes, DTYPES[found["dtype"] or ""])

    def __str__(self) -> str:
        words = [self.kind, f"d{'x'.join(map(str, self.inputs))}", f"o{self.outputs}"]
        words += [f"r{self.rank}" * bool(self.rank), f"b{self.batch}"]
        words += [word for word, dtype in DTYPES.items() if dtype == self.dtype]
        return " ".join(filter(None, words))

    def with_batch(self, batch: int) -> "LayerCase":
        return replace(self, batch=batch)

    def model(self, device: torch.device) -> torch.nn.Module:
        torch.manual_seed(0)
        where = {"device": device, "dtype": self.dtype}
        if self.kind == "bilinear":
            return tk.Bilinear(*self.inputs, self.outputs, **where)
        form = "cp" if self.kind == "cp" else "tucker"
        return tk.Multilinear(self.inputs, self.outputs, self.rank, form=form, **where)

    def data(self, device: torch.device) -> list[torch.Tensor]:
        """Standard normal inputs, then the targets."""
        torch.manual_seed(1)
        sizes = (*self.inputs, self.outputs)
        return [torch.randn(self.batch, size, device=device, dtype=self.dtype) for size in sizes]

    @property
    def core(self) -> tuple[int, ...]:
        """The core's shape, or the number of columns in CP's factors."""
        sizes = (self.outputs, *self.inputs)
        if self.kind == "cp":
            return (self.rank,) * len(sizes)
        return tuple(min(size, self.rank or size) for size in sizes)

    def flops(self, plan: str, backward: bool) -> float:
        """One multiply-add for each weight forward, and two more backward."""
        sizes = (self.outputs, *self.inputs)
        factors = sum(map(math.prod, zip(sizes, self.core, strict=True))) if self.rank else 0
        core = 0 if self.kind == "cp" else math.prod(self.core)
        return 2.0 * self.batch * (factors + core) * (3 if backward else 1)

    def traffic(self, backward: bool) -> int:
        """Bytes of inputs and outputs that must cross the memory bus."""
        return self.batch * (sum(self.inputs) + self.outputs) * self.dtype.itemsize * (1 + backward)


def parsed(*texts: str) -> list[LayerCase]:
    return [LayerCase.parse(text) for text in texts]


DENSE = parsed(
    "bilinear d16x16 o16 b8192",
    "bilinear d64x64 o64 b4096",
    "bilinear d80x80 o80 b200",  # a chunk of BLOCK
    "bilinear d128x128 o40 b2000",  # biaffine labels
    "bilinear d200x30 o200 b128",  # TuckER on WN18RR
    "bilinear d200x200 o200 b128",  # TuckER on FB15k-237
    "full d16x16x16 o16 b4096",
    "full d32x16x64 o8 b1024",
)
FACTORISED = parsed(
    "factored d620x310 o510 r64 b512",
    "cp d32x16x64 o8 r8 b256",  # low-rank multimodal fusion
    "cp d768x128 o768 r512 b1024",  # a multilinear mixture of experts
)
HALF = [replace(DENSE[k], dtype=torch.bfloat16) for k in (1, 4)]
MEMORY = [DENSE[k].with_batch(8192) for k in (0, 1, 3, 6)]
QUICK = parsed("bilinear d3x2 o4 b70", "factored d4x2x3 o3 r2 b70 f64")
GPU = [
    replace(case, batch=batch, dtype=dtype)
    for dtype in (torch.float32, torch.bfloat16)
    for case, batch in [(DENSE[1], 50_000), (DENSE[3], 8192), (DENSE[5], 128), (DENSE[6], 50_000)]
]

MOST_FLOPS = 8e9  # keeps nn.Bilinear to a few seconds a call


def random_cases(seed: int) -> Iterator[LayerCase]:
    """Two inputs and three in turn, of 8 to 256 features, with batches of 64 to 50,000."""
    generator = random.Random(seed)

    def size(least: int, most: int) -> int:
        return round(least * (most / least) ** generator.random())

    while True:
        for kind, modes in (("bilinear", 2), ("full", 3)):
            case = None
            while case is None or case.flops("", backward=True) > MOST_FLOPS:
                inputs = tuple(size(8, 256) for _ in range(modes))
                case = LayerCase(kind, inputs, size(8, 256), None, size(64, 50_000))
            yield case
