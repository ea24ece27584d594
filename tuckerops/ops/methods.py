"""The Runge-Kutta methods and the solvers' outcomes, as the kernels define them."""

from dataclasses import dataclass

from tuckerops import _C

SOLVED, BLEW_UP, STIFF, TOO_MANY_STEPS, BAD_TIMES, RUNNING = range(6)


@dataclass(frozen=True)
class Tableau:
    """A Runge-Kutta method, with the fields that csrc/kernels/ode/tableau.h describes."""

    index: int
    stages: int
    estimate_order: int
    a: list[list[float]]
    c: list[float]
    errors: list[list[float]]
    dense: list[list[float]]


METHODS = {name: Tableau(**entries) for name, entries in _C.tableaus().items()}
TABLEAUS = list(METHODS.values())
METHODS |= {"heun": METHODS["heun2"], "rk38": METHODS["rk4"]}  # other spellings
ADAPTIVE_METHODS = frozenset(name for name, tableau in METHODS.items() if tableau.errors)


def method_index(method: str) -> int:
    if method not in METHODS:
        raise ValueError(f"method must be one of {tuple(METHODS)}, got {method!r}")
    return METHODS[method].index
