"""Solving ordinary differential equations, with torchdiffeq's interface."""

from tuckerops.ode.field import VectorField
from tuckerops.ode.solve import odeint, odeint_adjoint
from tuckerops.ode.status import SolverError, SolveStatus

__all__ = ["SolveStatus", "SolverError", "VectorField", "odeint", "odeint_adjoint"]
