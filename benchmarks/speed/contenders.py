"""A module's forward pass, or its mean squared error and every gradient, by us and by each peer."""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

import tuckerops as tk
from benchmarks.speed import formulations as forms
from benchmarks.speed.bench import ONE_CALL, OURS, Bench, compiled, serving, with_plan
from benchmarks.speed.cases import TUCKERS, Case
from benchmarks.speed.formulations import TORCH, Array, Formulation, Library
from benchmarks.speed.timing import Contender
from tuckerops import ops

MODES = {"forward": False, "forward + backward": True}
PAPER = "Algorithm 1"
EXPANDED = " expanded"


class Job:
    """One case's model and data. Every contender takes x [B, d] and gives y [B, o] or gradients."""

    def __init__(self, bench: Bench, case: Case, backward: bool) -> None:
        self.bench, self.case, self.backward = bench, case, backward
        self.model = case.model(bench.device)
        self.x, self.y = case.data(bench.device)
        self.weights = forms.rearranged(case, self.model.weights())

    def ours(self, plans: Sequence[str] = ()) -> list[Contender]:
        """The automatic plan, then those of `plans` that can serve the shape."""
        model, x, y, weights = self.model, self.x, self.y, self.model.weights()
        t = torch.tensor([0, forms.STEP], dtype=torch.float64, device=x.device)

        def step(x: Tensor) -> Tensor:
            return ops.runge_kutta(model.architecture, weights, x, t)[1]

        call = with_autograd(step if self.case.step else model, model, [x], y, self.backward)
        contenders = [
            Contender(
                plan or OURS, call, context=with_plan(plan, self.backward), answer=self._answer
            )
            for plan in (None, *plans)
        ]
        if self.backward and not self.case.step:
            contenders.append(one_call(model, [x], y, self._answer))
        return serving(contenders)

    def peers(self, every_form: bool) -> Iterator[Contender]:
        """Compiling is slow, so without `every_form` torch.compile gets two forms at most."""
        case, peers = self.case, self.bench.peers
        if "eager" in peers:
            for form, formulation in forms.formulations(case, TORCH).items():
                yield self._eager("eager", form, formulation)
        if "compile" in peers:
            for form, formulation in forms.for_compiler(case, TORCH, every_form).items():
                yield self._compiled("compile", form, formulation)
        if "jax" in peers:
            from benchmarks.speed.jax_peers import variants

            for variant in variants(case):
                yield self._jax("jax", *variant)

    def others(self) -> Iterator[Contender]:
        """Outside the ratios: the paper's listing, and the peers with our expansion."""
        case, peers = self.case, self.bench.peers
        if "eager" in peers and case.kind in TUCKERS:
            yield self._eager(PAPER, "", functools.partial(forms.algorithm_1, case))
        if case.kind == "poly" or case.monomials > forms.MOST_MONOMIALS:
            return
        if "eager" in peers:
            yield self._eager("eager" + EXPANDED, "", forms.expansion(case, TORCH, self.x))
        if "compile" in peers:
            yield self._compiled("compile" + EXPANDED, "", forms.expansion(case, TORCH, self.x))
        if "jax" in peers:
            from benchmarks.speed.jax_peers import JAX, NO_YNNPACK

            yield self._jax("jax" + EXPANDED, "", forms.expansion(case, JAX, self.x), NO_YNNPACK)

    def _answer(self, result: Sequence[Tensor]) -> Sequence[Tensor]:
        return (
            [*forms.rearranged_result(self.case, result[:-1]), result[-1]]
            if self.backward
            else result
        )

    def _function(self, library: Library, formulation: Formulation) -> Callable:
        case, backward = self.case, self.backward

        def function(arrays: list[Array], y: Array) -> Array:
            predicted = forms.predict(case, formulation, arrays[:-1], arrays[-1].T).T
            return library.mean_squared_error(predicted, y) if backward else predicted

        return function

    def _eager(self, name: str, form: str, formulation: Formulation) -> Contender:
        function = self._function(TORCH, formulation)
        call = differentiated(function, self.backward, [*self.weights, self.x], self.y)
        return Contender(name, call, form)

    def _compiled(self, name: str, form: str, formulation: Formulation) -> Contender:
        function = self._function(TORCH, formulation)
        call = compiled_call(function, self.backward, [*self.weights, self.x], self.y)
        return Contender(name, call, form)

    def _jax(self, name: str, form: str, formulation: Formulation, options: dict) -> Contender:
        from benchmarks.speed.jax_peers import JAX, jitted

        function = self._function(JAX, formulation)
        call = jitted(function, options, self.backward, [*self.weights, self.x], self.y)
        return Contender(name, call, form)


def with_autograd(
    function: Callable, model: torch.nn.Module, inputs: Sequence[Tensor], y: Tensor, backward: bool
) -> Callable[[], list[Tensor]]:
    """`function(*inputs)`, or its loss with the gradients of the model's weights and the inputs."""
    inputs = [x.detach().requires_grad_(backward) for x in inputs]
    leaves = [*model.parameters(), *inputs]

    def call() -> list[Tensor]:
        if not backward:
            return [function(*inputs)]
        loss = torch.nn.functional.mse_loss(function(*inputs), y)
        return [loss, *torch.autograd.grad(loss, leaves)]

    return call


def one_call(
    model: torch.nn.Module, inputs: Sequence[Tensor], y: Tensor, answer: Callable
) -> Contender:
    """The same results by `tk.mse_backward`, with the time to clear the last step's gradients."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    leaves = [*model.parameters(), *inputs]

    def call() -> list[Tensor]:
        for leaf in leaves:
            leaf.grad = None
        return [tk.mse_backward(model, inputs, y), *[leaf.grad for leaf in leaves]]

    return Contender(ONE_CALL, call, answer=answer)


def differentiated(
    function: Callable, backward: bool, weights: Sequence[Tensor], *data: Tensor
) -> Callable[[], list[Tensor]]:
    """Calls `function(weights, *data)`, for its value or for its value and gradients."""
    leaves = [weight.detach().requires_grad_(backward) for weight in weights]

    def call() -> list[Tensor]:
        value = function(leaves, *data)
        return [value, *torch.autograd.grad(value, leaves)] if backward else [value]

    return call


def compiled_call(
    function: Callable, backward: bool, weights: Sequence[Tensor], *data: Tensor
) -> Callable[[], list[Tensor]]:
    """As `differentiated`. Both passes in one graph beat a compiled forward pass under autograd."""

    def results(*arguments: Tensor) -> list[Tensor]:
        if not backward:
            return [function(*arguments)]
        gradients, value = torch.func.grad_and_value(function)(*arguments)
        return [value, *gradients]

    return functools.partial(compiled(results), list(weights), *data)
