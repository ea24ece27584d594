"""Sparse polynomial differential equations from noisy measurements."""

from tuckerops.discovery.api import discover
from tuckerops.discovery.result import Alternative, Discovery

__all__ = ["Alternative", "Discovery", "discover"]
