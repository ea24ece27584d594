"""Nonlinear system identification by smooth tensor completion."""

from tuckerops.csid.estimators import CSIDClassifier, CSIDRegressor
from tuckerops.csid.module import CSID

__all__ = ["CSID", "CSIDClassifier", "CSIDRegressor"]
