"""Which calls are fused, and which go to torchdiffeq."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

from torch import Tensor

from tuckerops.nn.base import PolynomialModule
from tuckerops.ode.fused import Options
from tuckerops.ops.methods import ADAPTIVE_METHODS, METHODS


def find_obstacle(
    model: PolynomialModule | None,
    y0: Any,
    rtol: Any,
    atol: Any,
    method: str,
    options: Options | None,
    event_fn: Any,
) -> str:
    """What keeps this solve from being fused, or "" if nothing does."""
    if model is None:
        return "func is not a TuckerNet, PiNet or PolyNet, or it has hooks or its own forward"
    if not isinstance(y0, Tensor):
        if not isinstance(y0, tuple):
            raise TypeError(f"y0 must be a torch.Tensor, got {type(y0).__name__}")
        return "y0 is a tuple"
    if event_fn is not None:
        return "there is an event_fn"
    if method in ADAPTIVE_METHODS:
        if not (_is_number(rtol) and _is_number(atol)):
            return "rtol or atol is not one number"
        known: tuple[str, ...] = ("max_num_steps",)
    elif method in METHODS:
        known = ("step_size", "substeps")
    else:
        return f"the method {method!r} is not fused"
    for name in options or ():
        if name not in known:
            return f"the option {name!r} is not fused with {method}"
    return ""


def find_adjoint_obstacle(
    model: PolynomialModule,
    method: str,
    adjoint_method: str | None,
    chosen: tuple[Tensor, ...] | None,
) -> str:
    if adjoint_method not in (None, method):
        return "adjoint_method differs from method"
    if chosen is not None and _trained(chosen) != _trained(model.parameters()):
        return "adjoint_params are not the model's parameters"
    return ""


def _trained(tensors: Iterable[Tensor]) -> set[int]:
    return {id(tensor) for tensor in tensors if tensor.requires_grad}


def _is_number(value: Any) -> bool:
    return isinstance(value, (float, int)) or getattr(value, "shape", None) == ()


def torchdiffeq_for(
    obstacle: str, t: Any, method: str, options: Options | None, u: Any, return_status: bool
) -> ModuleType:
    """torchdiffeq, unless the call asks for something that only a fused solve has."""
    # Imported late: it loads SciPy's integrators, which a fused solve never needs.
    import torchdiffeq
    from torchdiffeq._impl.odeint import SOLVERS

    fused_only = METHODS.keys() - SOLVERS.keys()
    extensions = {
        "u": u is not None,
        "return_status": return_status,
        "a time grid per trajectory": isinstance(t, Tensor) and t.dim() > 1,
        "the option 'substeps'": "substeps" in (options or ()),
        f"the method {method!r}": method in fused_only,
    }
    for name, used in extensions.items():
        if used:
            raise ValueError(f"{name} needs a fused solve, but {obstacle}")
    return torchdiffeq
