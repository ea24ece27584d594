"""One Adam step inside `fit` and `fit_ode`, beside a compiled step and an optax scan."""

import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

import tuckerops as tk
from benchmarks.speed import formulations as forms
from benchmarks.speed.bench import OURS, Bench, Row, compiled
from benchmarks.speed.cases import STANDARD, Case, parsed
from benchmarks.speed.formulations import TORCH, Array, Formulation, Library
from benchmarks.speed.timing import Contender
from tuckerops.ops import losses

CASES = [
    *parsed("tucker d4 n4 r2 b1000"),
    STANDARD[1],
    STANDARD[5],
    STANDARD[0],
    *parsed("pinet d3 n3 r8 b599 rk4"),
]
RATE, BETAS, EPSILON = 1e-3, (0.9, 0.999), 1e-8
PEER_STEPS, OUR_STEPS = 20, 1000
AGREEMENT = 2e-3


def run(bench: Bench) -> Iterator[Row]:
    for case in bench.cases(CASES):
        key = ("adam", case, "fit_ode" if case.step else "fit")
        if bench.earlier(key):
            continue
        model = case.model(bench.device)
        x, y = case.data(bench.device)
        if case.step:
            series = _series(case).to(x)
            x, y = series[:-1], series[1:]
        # The trainers rescale their data, so the peers are checked against the loop inside them.
        entered = [_inner_loop(case, model, x, y), *_peers(bench, case, model, x, y)]
        _, *peers = bench.agreeing(key, entered, AGREEMENT)
        steps = PEER_STEPS if bench.quick else OUR_STEPS
        row = bench.timed_row(key, [_trainer(case, model, x, y, steps), *peers])
        times = {
            name: t / (steps if name == OURS else PEER_STEPS) for name, t in row.values.items()
        }
        yield replace(row, values=times)


def _series(case: Case) -> Tensor:
    """A smooth trajectory: a sine wave of its own frequency in each state."""
    t = forms.STEP * torch.arange(case.batch + 1)
    return torch.sin(t[:, None] * (1 + torch.arange(case.inputs)) ** 1.5)


def _trainer(case: Case, model: torch.nn.Module, x: Tensor, y: Tensor, steps: int) -> Contender:
    """The whole public call, with its checks, scaling and report."""
    options = {"optimizer": "adam", "steps": steps, "lr": RATE, "batch_size": case.batch}
    trained = copy.deepcopy(model)
    if case.step:
        t = forms.STEP * torch.arange(case.batch + 1, dtype=torch.float64, device=x.device)
        series = torch.cat([x, y[-1:]])
        train = functools.partial(tk.fit_ode, trained, t, series, substeps=1, horizon=1)
    else:
        train = functools.partial(tk.fit, trained, x, y)

    def call() -> list[float]:
        trained.load_state_dict(model.state_dict())
        report = train(**options)
        if report.steps != steps:
            raise AssertionError(f"{case}: training stopped early: {report}")
        return [report.loss]

    call()
    return Contender(OURS, call)


def _inner_loop(case: Case, model: torch.nn.Module, x: Tensor, y: Tensor) -> Contender:
    flat = torch.cat([weight.detach().flatten() for weight in model.weights()])
    rates = torch.full((PEER_STEPS,), RATE, dtype=torch.float64, device=x.device)
    if case.step:
        t = rates.new_tensor([[0], [forms.STEP]]).expand(2, case.batch)
        data = losses.Windows(torch.stack([x, y]), t, x.new_ones(()), None, "classical_rk4", 1)
    else:
        data = losses.Samples(x, y, x.new_ones(()))

    def call() -> list[Tensor]:
        state = losses.AdamState.start(flat, torch.ones_like(flat))
        return _progress(losses.adam_steps(model.architecture, state, data, rates, case.batch, 0))

    return Contender(OURS, call)


def _progress(history: Array) -> list[Array]:
    """The first loss, and how far each step had lowered it."""
    return [history[0], history[0] - history]


def _peers(
    bench: Bench, case: Case, model: torch.nn.Module, x: Tensor, y: Tensor
) -> Iterator[Contender]:
    weights, data = forms.rearranged(case, model.weights()), (x.T.contiguous(), y.T.contiguous())

    def loss(library: Library, formulation: Formulation) -> Callable:
        return lambda weights, x, y: library.mean_squared_error(
            forms.predict(case, formulation, weights, x), y
        )

    def answer(history: list[Tensor]) -> list[Tensor]:
        return _progress(torch.stack(history))

    if "eager" in bench.peers:
        step = _step(loss(TORCH, forms.usual(case, TORCH)))
        yield Contender("eager", functools.partial(_loop, step, weights, *data), answer=answer)
    if "compile" in bench.peers:
        for form, formulation in forms.for_compiler(case, TORCH, every_form=False).items():
            call = functools.partial(
                _loop, compiled(_step(loss(TORCH, formulation))), weights, *data
            )
            yield Contender("compile", call, form, answer=answer)
    if "jax" in bench.peers:
        from benchmarks.speed.jax_peers import JAX, adam_scan, jitted, variants

        for form, formulation, options in variants(case):
            train = adam_scan(loss(JAX, formulation), RATE, PEER_STEPS)
            call = jitted(train, options, False, weights, *data)
            yield Contender("jax", call, form, answer=lambda result: _progress(result[0]))


def _step(loss: Callable) -> Callable:
    """The loss, its gradients and Adam's update of one flat vector, as a single function."""

    def step(state: tuple, count: Tensor, shapes: list[torch.Size], *data: Tensor) -> tuple:
        flat, mean, square = state
        parts = flat.split([shape.numel() for shape in shapes])
        weights = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
        gradients, value = torch.func.grad_and_value(loss)(weights, *data)
        gradient, count = torch.cat([each.flatten() for each in gradients]), count + 1
        mean, square = mean.lerp(gradient, 1 - BETAS[0]), square.lerp(gradient**2, 1 - BETAS[1])
        size = (square / (1 - BETAS[1] ** count)).sqrt() + EPSILON
        flat = flat - RATE / (1 - BETAS[0] ** count) * mean / size
        return (flat, mean, square), count, value

    return step


def _loop(step: Callable, weights: list[Tensor], *data: Tensor) -> list[Tensor]:
    flat, shapes = torch.cat([each.flatten() for each in weights]), [each.shape for each in weights]
    state, count = (flat, torch.zeros_like(flat), torch.zeros_like(flat)), flat.new_zeros(())
    history = []
    for _ in range(PEER_STEPS):
        state, count, value = step(state, count, shapes, *data)
        history.append(value)
    return history
