"""`odeint` on a TuckerNet that holds the Rabinovich-Fabrikant system, by dopri5."""

import functools
import itertools
from collections.abc import Callable, Iterator

import sympy
import torch
import torchdiffeq
from torch import Tensor

import tuckerops as tk
from benchmarks.speed import formulations as forms
from benchmarks.speed.bench import OURS, Bench, Row, compiled, with_plan
from benchmarks.speed.cases import Case
from benchmarks.speed.contenders import MODES, differentiated
from benchmarks.speed.formulations import TORCH, Array, Field
from benchmarks.speed.timing import Contender
from tuckerops.cli.commands import demo

CASE = Case.parse("tucker d3 n3 r3 b1 f64")
RTOL, ATOL, END, OUTPUTS = 1e-7, 1e-9, 3.0, 20
MAX_STEPS = 128  # diffrax allocates its checkpoints by this, so it is little more than is needed.
AGREEMENT = 1e-3  # Solvers choose different steps, and the system is chaotic.
Solve = Callable[[list[Array], Array, Array], Array]


def run(bench: Bench) -> Iterator[Row]:
    symbols = sympy.symbols(demo.NAMES)
    truth = tk.Polynomial.from_sympy(demo.rates(*symbols), symbols)
    model = tk.TuckerNet.from_polynomial(truth, rank=3, device=bench.device)
    times = functools.partial(torch.linspace, dtype=torch.float64, device=bench.device)
    batches = (16_384, 1) if bench.device.type == "cuda" else (1, 4096)
    with torch.no_grad():
        starts = tk.odeint(model, times(0, 0, 1).new_tensor(demo.START), times(0, 30, max(batches)))
    t = times(0, 0.1 if bench.quick else END, OUTPUTS)
    for batch, mode in itertools.product((3,) if bench.quick else batches, MODES):
        y0, backward = starts[:batch].clone(), MODES[mode]
        contenders = [_ours(model, y0, t, backward)]
        contenders += _peers(bench, forms.rearranged(CASE, model.weights()), y0, t, backward)
        yield bench.row(("odeint", CASE.with_batch(batch), mode), contenders, AGREEMENT)


def _ours(model: torch.nn.Module, y0: Tensor, t: Tensor, backward: bool) -> Contender:
    def call() -> list[Tensor]:
        value = _objective(tk.odeint(model, y0, t, rtol=RTOL, atol=ATOL), backward)
        return [value, *torch.autograd.grad(value, model.weights())] if backward else [value]

    answer = functools.partial(forms.rearranged_result, CASE)
    return Contender(OURS, call, context=with_plan(None, backward), answer=answer)


def _objective(y: Array, backward: bool) -> Array:
    return (y * y).mean() if backward else y


def _peers(
    bench: Bench, weights: list[Tensor], y0: Tensor, t: Tensor, backward: bool
) -> Iterator[Contender]:
    def objective(solve: Solve) -> Solve:
        return lambda *arguments: _objective(solve(*arguments), backward)

    def field(weights: list[Tensor], x: Tensor) -> Tensor:
        return forms.tucker(CASE, TORCH, 1, weights)(x)

    for name, solver in (("torchdiffeq", _torchdiffeq), ("torchode", _torchode)):
        if name not in bench.peers:
            continue
        fields = {"eager model": field}
        if "compile" in bench.peers:
            fields["compiled model"] = compiled(field)
        for form, function in fields.items():
            solve = objective(functools.partial(solver, function))
            yield Contender(name, differentiated(solve, backward, weights, y0, t), form)
    if "diffrax" in bench.peers:
        from benchmarks.speed.jax_peers import JAX, NO_YNNPACK, diffrax_solver, jitted

        fused = forms.for_compiler(CASE, JAX, every_form=False)["broadcast"]
        ways = {"vmap": (fused, True), "one system": (forms.usual(CASE, JAX), False)}
        for form, way in ways.items():
            solve = objective(diffrax_solver(*way, RTOL, ATOL, MAX_STEPS))
            yield Contender("diffrax", jitted(solve, NO_YNNPACK, backward, weights, y0, t), form)


def _torchdiffeq(field: Field, weights: list[Tensor], y0: Tensor, t: Tensor) -> Tensor:
    start = y0.T.contiguous()
    return torchdiffeq.odeint(lambda _, y: field(weights, y), start, t, rtol=RTOL, atol=ATOL).mT


def _torchode(field: Field, weights: list[Tensor], y0: Tensor, t: Tensor) -> Tensor:
    import torchode

    term = torchode.ODETerm(lambda _, y: field(weights, y.T).T, with_stats=False)
    controller = torchode.IntegralController(atol=ATOL, rtol=RTOL, term=term)
    solver = torchode.AutoDiffAdjoint(
        torchode.Dopri5(term=term), controller, backprop_through_step_size_control=False
    )
    problem = torchode.InitialValueProblem(y0=y0, t_eval=t.expand(len(y0), -1))
    return solver.solve(problem).ys.transpose(0, 1)
