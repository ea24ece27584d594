"""The models: thin modules that hold weights for the fused ops. Each has one file."""

from tuckerops.nn.base import PolynomialModule
from tuckerops.nn.pinet import PiNet
from tuckerops.nn.polynet import PolyNet
from tuckerops.nn.tuckernet import TuckerNet

__all__ = ["PiNet", "PolyNet", "PolynomialModule", "TuckerNet"]
