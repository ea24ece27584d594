"""Each native op alone: no module, autograd or loss around it, and forward and backward apart."""

import functools
from collections.abc import Callable, Iterator

import torch

from benchmarks.speed.bench import OURS, PLANS, TOLERANCES, Bench, Row, serving
from benchmarks.speed.cases import STANDARD, Case
from benchmarks.speed.formulations import STEP
from benchmarks.speed.timing import Contender, replayed
from tuckerops import _C

NATIVE = torch.ops.tuckerops


def run(bench: Bench) -> Iterator[Row]:
    for case in bench.cases(STANDARD):
        for name, call in _calls(case, bench.device).items():
            # The ops number their plans: automatic, contract, expand.
            names = enumerate((OURS, *PLANS[:2]))
            plans = serving([Contender(plan, functools.partial(call, i)) for i, plan in names])
            if bench.device.type == "cuda":
                plans = [replayed(plan) for plan in plans]
            yield bench.row(("ops", case, name), plans, TOLERANCES[case.dtype])


def _calls(case: Case, device: torch.device) -> dict[str, Callable[[int], list[torch.Tensor]]]:
    """By the op's name, a function of the plan's number."""
    model, (x, y) = case.model(device), case.data(device)
    code, weights = model.architecture.code, [weight.detach() for weight in model.weights()]
    if case.step:
        t = torch.tensor([0, STEP], dtype=torch.float64, device=device)
        name, leading, cotangent = "runge_kutta", [x, t], torch.stack([y, y])
        solver = (_C.tableaus()["classical_rk4"]["index"], 1)
    else:
        name, leading, cotangent, solver = "evaluate", [x], y, ()
    tensors, wanted = leading + weights, (2 ** len(weights) - 1) << len(leading) | 1
    forward, backward = getattr(NATIVE, name).default, getattr(NATIVE, f"{name}_backward").default
    calls = {
        name: lambda plan: [forward(tensors, code, plan, *solver)],
        f"{name}_backward": lambda plan: backward(tensors, cotangent, wanted, code, plan, *solver),
    }
    if not case.step:
        calls["evaluate_mse"] = lambda plan: NATIVE.evaluate_mse(tensors, y, wanted, code, plan)
    return calls
