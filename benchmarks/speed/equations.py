"""`model.polynomial()` beside SymPy's expansion of the same model."""

from collections.abc import Iterator

import numpy as np
import sympy

from benchmarks.speed import formulations as forms
from benchmarks.speed.bench import OURS, Bench, Row
from benchmarks.speed.cases import STANDARD, Case, parsed
from benchmarks.speed.timing import Contender
from tuckerops.ops.monomials import monomial_exponents

CASES = [*parsed("tucker d3 n3 r2 b1", "tucker d8 n3 r4 b1"), *STANDARD[1:4], *STANDARD[5:7]]


def run(bench: Bench) -> Iterator[Row]:
    for case in bench.cases(CASES):
        model = case.model(bench.device).double()
        contenders = [Contender(OURS, lambda model=model: [model.polynomial().coefficients])]
        if "sympy" in bench.peers:
            weights = [each.cpu().numpy() for each in forms.rearranged(case, model.weights())]
            contenders += _sympy(case, weights)
        yield bench.row(("polynomial", case.shape, ""), contenders, 1e-10)


def _sympy(case: Case, weights: list[np.ndarray]) -> Iterator[Contender]:
    """Sparse polynomial rings are SymPy's fast way; `expand` on expressions is far slower."""
    ring, *variables = sympy.ring(sympy.symbols(f"x:{case.inputs}"), sympy.RR)
    x = np.empty((case.inputs, 1), dtype=object)
    for i, variable in enumerate(variables):
        x[i, 0] = variable
    numbers = [np.frompyfunc(ring.domain.convert, 1, 1)(weight) for weight in weights]
    monomials = list(map(tuple, monomial_exponents(case.inputs, case.degree).tolist()))

    def answer(outputs: list) -> list[np.ndarray]:
        return [np.array([[float(y.get(powers, 0)) for powers in monomials] for y in outputs])]

    for form, formulation in forms.formulations(case, forms.NUMPY).items():
        field = formulation(numbers)
        yield Contender("sympy", lambda field=field: list(field(x)[:, 0]), form, answer=answer)
