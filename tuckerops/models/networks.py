"""Where pickles made by version 0.1.0 look for the models."""

from tuckerops.nn import PiNet, PolyNet, TuckerNet

__all__ = ["PiNet", "PolyNet", "TuckerNet"]
