"""Systems of polynomial equations: evaluation, algebra, and export as text, LaTeX and code."""

from tuckerops.polynomial.equations import Polynomial

__all__ = ["Polynomial"]
