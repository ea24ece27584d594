"""Where pickles made by version 0.1.0 look for `Polynomial`."""

from tuckerops.symbolic import Polynomial

__all__ = ["Polynomial"]
