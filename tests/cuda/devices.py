"""The limits of some GPUs: architecture, processors, and shared bytes per block and processor."""

import pytest
import torch

H100 = (90, 132, 227 << 10, 228 << 10)
A100 = (80, 108, 163 << 10, 164 << 10)
RTX_4090 = (89, 128, 99 << 10, 100 << 10)
T4 = (75, 40, 64 << 10, 64 << 10)
EMULATED = (90, 2, 227 << 10, 228 << 10)

# A fixture's parameter, if this machine has one.
REAL_GPU = [pytest.param("cuda", marks=pytest.mark.gpu)] if torch.cuda.is_available() else []
