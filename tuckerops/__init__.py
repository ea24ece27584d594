"""Fused Tucker and CPD polynomial networks for PyTorch."""

from tuckerops.polynomial import Polynomial

__all__ = ["Polynomial"]
