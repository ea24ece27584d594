"""Saved work: one versioned safetensors format, with no pickle. See docs/saving.md."""

from tuckerops.storage.objects import load, save

__all__ = ["load", "save"]
