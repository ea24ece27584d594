"""Fused Tucker and CPD polynomial networks for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

# The extension links against torch's libraries, so they must be loaded first.
import torch  # noqa: F401

from tuckerops import ops
from tuckerops.nn import Bilinear, Multilinear, PiNet, PolyNet, TuckerNet, accelerate, mse_backward
from tuckerops.ode import SolverError, SolveStatus, VectorField, odeint, odeint_adjoint
from tuckerops.ops import plan
from tuckerops.symbolic import Polynomial

if TYPE_CHECKING:
    from tuckerops.csid import CSIDClassifier, CSIDRegressor
    from tuckerops.discovery import Discovery, discover
    from tuckerops.storage import load, save
    from tuckerops.training import FitReport, fit, fit_ode

__all__ = [
    "Bilinear",
    "CSIDClassifier",
    "CSIDRegressor",
    "Discovery",
    "FitReport",
    "Multilinear",
    "PiNet",
    "PolyNet",
    "Polynomial",
    "SolveStatus",
    "SolverError",
    "TuckerNet",
    "VectorField",
    "accelerate",
    "discover",
    "fit",
    "fit_ode",
    "load",
    "mse_backward",
    "odeint",
    "odeint_adjoint",
    "ops",
    "plan",
    "save",
]

# These import SciPy, pandas or scikit-learn, which users of the kernels should not wait for.
_LOADED_ON_USE = {
    "csid": ("CSIDClassifier", "CSIDRegressor"),
    "discovery": ("Discovery", "discover"),
    "storage": ("load", "save"),
    "training": ("FitReport", "fit", "fit_ode"),
}


def __getattr__(name: str) -> Any:
    for package, names in _LOADED_ON_USE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{package}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
