"""Solving ordinary differential equations."""

from tuckerops.ode.field import VectorField
from tuckerops.ode.solve import odeint, odeint_adjoint

__all__ = ["VectorField", "odeint", "odeint_adjoint"]
