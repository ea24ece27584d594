"""The fused kernels on your own tensors: checks, the choice of plan, and autograd."""

from tuckerops.ops import flops  # noqa: F401
from tuckerops.ops.architecture import Architecture
from tuckerops.ops.expansion import coefficient_jacobian, coefficients
from tuckerops.ops.info import build_info
from tuckerops.ops.models import evaluate, pinet, polynomial, tucker
from tuckerops.ops.multilinear import multilinear
from tuckerops.ops.plans import plan, serves
from tuckerops.ops.sensitivity import sensitivities
from tuckerops.ops.solvers import adaptive_solve, runge_kutta

__all__ = [
    "Architecture",
    "adaptive_solve",
    "build_info",
    "coefficient_jacobian",
    "coefficients",
    "evaluate",
    "multilinear",
    "pinet",
    "plan",
    "polynomial",
    "runge_kutta",
    "sensitivities",
    "serves",
    "tucker",
]
