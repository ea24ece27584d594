"""The Runge-Kutta methods and the solvers' outcomes, as the kernels define them."""

from dataclasses import dataclass

from tuckerops import _C

SOLVED, BLEW_UP, STIFF, TOO_MANY_STEPS, RUNNING = range(5)


@dataclass(frozen=True)
class Tableau:
    """Slope i is taken at `y + h Σ a[i][j] k[j]`, and the last row of `a` gives the step's end.

    An adaptive method takes one more slope there. It has `error` weights, and at a fraction θ of
    the step slope i weighs `Σ dense[i][p] θ^(p+1)`.
    """

    index: int
    order: int
    embedded_order: int
    a: list[list[float]]
    c: list[float]
    error: list[float]
    dense: list[list[float]]


METHODS = {name: Tableau(**entries) for name, entries in _C.tableaus().items()}
TABLEAUS = list(METHODS.values())
METHODS |= {"heun": METHODS["heun2"], "rk38": METHODS["rk4"]}  # other spellings
ADAPTIVE_METHODS = frozenset(name for name, tableau in METHODS.items() if tableau.error)


def method_index(method: str) -> int:
    if method not in METHODS:
        raise ValueError(f"method must be one of {tuple(METHODS)}, got {method!r}")
    return METHODS[method].index
