"""Fused Tucker and CPD polynomial networks for PyTorch."""
