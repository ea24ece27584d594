"""Optimisers over one flat tensor. They know nothing of models.

Each is a generator of `Iterate`s whose losses fall. It ends when no step helps; the caller
decides whether to stop sooner, and always holds the best point so far.
"""

from tuckerops.optim.iterates import Iterate, final, in_lockstep, restarted, until_stalled
from tuckerops.optim.lbfgs import lbfgs
from tuckerops.optim.levenberg_marquardt import Linearisation, levenberg_marquardt
from tuckerops.optim.linearisations import MatrixFree, Residuals, damped_solver

__all__ = [
    "Iterate",
    "Linearisation",
    "MatrixFree",
    "Residuals",
    "damped_solver",
    "final",
    "in_lockstep",
    "lbfgs",
    "levenberg_marquardt",
    "restarted",
    "until_stalled",
]
