"""The wide plan on CUDA: matrix products, for what does not fit a thread's registers.

`evaluate` runs any polynomial model this way. Importing the package also gives
`tuckerops::multilinear` its CUDA implementation. Nothing here waits for the device, so after one
warm-up call all of it can be captured in a CUDA graph.
"""

from tuckerops.ops.wide_cuda.contraction import multilinear, multilinear_backward
from tuckerops.ops.wide_cuda.library import LIBRARY
from tuckerops.ops.wide_cuda.models import evaluate

__all__ = ["evaluate"]

LIBRARY.impl("multilinear", multilinear, "CUDA")
LIBRARY.impl("multilinear_backward", multilinear_backward, "CUDA")
