"""The trainers: `fit` for samples of a function, `fit_ode` for trajectories."""

from tuckerops.training.dynamics import fit_ode
from tuckerops.training.report import FitReport
from tuckerops.training.supervised import fit

__all__ = ["FitReport", "fit", "fit_ode"]
