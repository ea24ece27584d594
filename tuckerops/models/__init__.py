"""The models: thin modules that hold weights for the fused ops."""

from tuckerops.models.base import PolynomialModule
from tuckerops.models.networks import PiNet, PolyNet, TuckerNet

__all__ = ["PiNet", "PolyNet", "PolynomialModule", "TuckerNet"]
