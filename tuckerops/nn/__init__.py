"""The models: thin modules that hold weights for the fused ops. Each has one file."""

from tuckerops.nn.base import PolynomialModule
from tuckerops.nn.bilinear import Bilinear, accelerate
from tuckerops.nn.loss import mse_backward
from tuckerops.nn.multilinear import Multilinear
from tuckerops.nn.pinet import PiNet
from tuckerops.nn.polynet import PolyNet
from tuckerops.nn.tuckernet import TuckerNet

__all__ = [
    "Bilinear",
    "Multilinear",
    "PiNet",
    "PolyNet",
    "PolynomialModule",
    "TuckerNet",
    "accelerate",
    "mse_backward",
]
