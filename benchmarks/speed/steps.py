"""The fixed cost of a training step: our modules beside nn.Linear, and beside their own kernels."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from benchmarks.speed import cases, layer_cases
from benchmarks.speed.bench import OURS, Bench, Row
from benchmarks.speed.contenders import with_autograd
from benchmarks.speed.timing import Contender
from tuckerops.ops.torch_private import below_autograd

LINEAR, KERNELS = "nn.Linear", "kernels"
MODULES = [
    *cases.parsed("tucker d4 n3 r3 b1", "pinet d4 n4 r12 b1", "poly d4 n3 b1"),
    *layer_cases.parsed("bilinear d16x16 o16 b1", "full d8x8x8 o8 b1"),
]


def run(bench: Bench) -> Iterator[Row]:
    for case in bench.cases([case.with_batch(b) for case in MODULES for b in (1, 32, 1000)]):
        model, (*inputs, y) = case.model(bench.device), case.data(bench.device)
        ours = with_autograd(model, model, inputs, y, backward=True)
        joined = torch.cat(inputs, 1)
        linear = torch.nn.Linear(joined.shape[1], y.shape[1], device=y.device, dtype=y.dtype)
        calls = {
            OURS: ours,
            LINEAR: with_autograd(linear, linear, [joined], y, backward=True),
            KERNELS: _kernels_of(ours),
        }
        contenders = [Contender(name, call) for name, call in calls.items()]
        yield bench.timed_row(("steps", case, "forward + backward"), contenders)


def _kernels_of(step: Callable) -> Callable[[], list[Tensor]]:
    """Repeats the step's calls of our native ops, with nothing around them."""
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Callable, types: tuple, arguments: tuple = (), keywords: dict | None = None
        ) -> object:
            if op.namespace == "tuckerops":
                calls.append(
                    functools.partial(op._op, *tree_map_only(Tensor, Tensor.detach, arguments))
                )
            return op(*arguments, **keywords or {})

    with Recorder():
        step()

    def repeat() -> list[Tensor]:
        with below_autograd():
            return [call() for call in calls]

    return repeat
