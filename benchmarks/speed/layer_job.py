"""A layer of several inputs, by us and by each peer. The peers' forms serve PyTorch and JAX."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from benchmarks.speed.bench import OURS, Bench, with_plan
from benchmarks.speed.contenders import compiled_call, differentiated, one_call, with_autograd
from benchmarks.speed.formulations import TORCH, Array, Library
from benchmarks.speed.layer_cases import LayerCase
from benchmarks.speed.timing import Contender

STOCK = "nn.Bilinear"
Contraction = Callable[[Array, list[Array]], Array]


def batch_first(folded: int, by_matmul: bool, core: Array, vectors: list[Array]) -> Array:
    """One matrix product takes the Kronecker product of `folded` modes; the rest go one by one."""
    batch, right = len(vectors[0]), vectors[-1]
    for vector in vectors[-folded:-1][::-1]:
        right = (vector[:, :, None] * right[:, None]).reshape(batch, -1)
    y = right @ core.reshape(-1, right.shape[1]).T
    for vector in vectors[:-folded][::-1]:
        y = y.reshape(batch, -1, vector.shape[1])
        y = (y @ vector[:, :, None])[:, :, 0] if by_matmul else (y * vector[:, None]).sum(2)
    return y


def batch_last(folded: int, core: Array, vectors: list[Array]) -> Array:
    batch = len(vectors[0])
    # Flattening makes PyTorch copy each transpose into the new order.
    columns = [vector.T.reshape(-1).reshape(-1, batch) for vector in vectors]
    right = columns[-1]
    for column in columns[-folded:-1][::-1]:
        right = (column[:, None] * right).reshape(-1, batch)
    y = core.reshape(-1, len(right)) @ right
    for column in columns[:-folded][::-1]:
        y = (y.reshape(-1, len(column), batch) * column).sum(1)
    return y.T


class LayerJob:
    """Every contender gives y, or the loss and its gradients for the weights and the inputs."""

    def __init__(self, bench: Bench, case: LayerCase, backward: bool) -> None:
        self.bench, self.case, self.backward = bench, case, backward
        self.model = case.model(bench.device)
        *self.inputs, self.y = case.data(bench.device)
        # The peers hold the core with its largest mode last, where it shrinks their work most.
        self.order = sorted(range(len(case.inputs)), key=lambda k: case.core[k + 1])

    def ours(self, plans: Sequence[str] = ()) -> list[Contender]:
        context = with_plan(None, self.backward)
        call = with_autograd(self.model, self.model, self.inputs, self.y, self.backward)
        found = [Contender(OURS, call, context=context, answer=self._answer)]
        if self.backward and self.case.kind != "bilinear":
            found.append(one_call(self.model, self.inputs, self.y, self._answer))
        return found

    def peers(self, every_form: bool) -> Iterator[Contender]:
        weights = self._reordered(list(self.model.parameters()))
        arguments = (self.backward, [*weights, *self.inputs], self.y)
        forms, peers = self._forms(), self.bench.peers
        if "eager" in peers:
            for form, contraction in forms.items():
                call = differentiated(self._function(TORCH, contraction), *arguments)
                yield Contender("eager", call, form)
        if "compile" in peers:
            for form in list(forms)[: 4 if every_form else 2]:
                call = compiled_call(self._function(TORCH, forms[form]), *arguments)
                yield Contender("compile", call, form)
        if "jax" in peers:
            from benchmarks.speed.jax_peers import JAX, OPTIONS, jitted

            for form, contraction in forms.items():
                for name, options in OPTIONS.items():
                    call = jitted(self._function(JAX, contraction), options, *arguments)
                    yield Contender("jax", call, form + name)

    def others(self) -> Iterator[Contender]:
        if self.case.kind == "bilinear" and "eager" in self.bench.peers:
            stock = functools.partial(torch.nn.Bilinear.forward, self.model)
            call = with_autograd(stock, self.model, self.inputs, self.y, self.backward)
            yield Contender(
                STOCK, call, context=with_plan(None, self.backward), answer=self._answer
            )

    def _forms(self) -> dict[str, Contraction]:
        """The ways to contract the core whose intermediates are near the smallest, best first."""
        if self.case.kind == "cp":
            return {"Hadamard": lambda _, vectors: math.prod(vectors[1:], start=vectors[0])}
        sizes = [self.case.core[0], *sorted(self.case.core[1:])]
        widths = {n: math.prod(sizes[-n:]) + math.prod(sizes[:-n]) for n in range(1, len(sizes))}
        folds = [n for n in sorted(widths, key=widths.get) if widths[n] <= 4 * min(widths.values())]
        forms = {}
        for n in folds:
            forms[f"{n}-mode product"] = functools.partial(batch_first, n, False)
            forms[f"{n}-mode product, batch last"] = functools.partial(batch_last, n)
        for n in folds:
            if n < len(self.order):
                forms[f"{n}-mode product, then bmm"] = functools.partial(batch_first, n, True)
        return forms

    def _function(self, library: Library, contraction: Contraction) -> Callable:
        kind, order, backward = self.case.kind, self.order, self.backward

        def function(arrays: list[Array], targets: Array) -> Array:
            weights, vectors = arrays[: -len(order)], arrays[-len(order) :]
            if kind in ("factored", "cp"):
                output, *factors = weights[-len(order) - 1 :]
                vectors = [x @ factor for x, factor in zip(vectors, factors, strict=True)]
            y = contraction(weights[0], [vectors[k] for k in order])
            if kind != "full":
                y = y + weights[1] if kind == "bilinear" else y @ output.T
            return library.mean_squared_error(y, targets) if backward else y

        return function

    def _reordered(self, weights: Sequence[Tensor]) -> list[Tensor]:
        first, *rest = [weight.detach() for weight in weights]
        if self.case.kind != "cp":
            first = first.permute(0, *[k + 1 for k in self.order]).contiguous()
        return [first, *rest]

    def _answer(self, result: Sequence[Tensor]) -> list[Tensor]:
        return [result[0], *(self._reordered(result[1:]) if self.backward else ())]
