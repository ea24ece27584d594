"""Equations as formulas: `Polynomial`, parsing, algebra, and export as text, LaTeX and code."""

from tuckerops.symbolic.polynomial import Polynomial

__all__ = ["Polynomial"]
