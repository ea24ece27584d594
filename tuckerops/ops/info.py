"""Facts about this build and this machine."""

from typing import Any

import torch

from tuckerops import _C
from tuckerops.ops import cuda
from tuckerops.ops.architecture import LIMITS


def build_info() -> dict[str, Any]:
    """The compiler, the instruction sets, the state of CUDA and the limits, as plain JSON types."""
    return {
        "torch": str(torch.__version__),
        "compiler": _C.compiler(),
        "instruction_set": _C.instruction_set(),
        "instruction_sets": _C.instruction_sets(),
        "threads": torch.get_num_threads(),
        "cuda": cuda.facts(),
        "limits": dict(LIMITS),
    }
