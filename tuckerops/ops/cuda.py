"""Loads the CUDA extension when the first CUDA tensor arrives."""

import functools
import importlib
import importlib.util
import warnings
from typing import Any

from tuckerops import _C

_EXTENSION = "tuckerops._cuda"


@functools.cache
def load() -> bool:
    """Installs the CUDA back end. Without one it warns, once, and returns False."""
    if importlib.util.find_spec(_EXTENSION) is None:
        warnings.warn(
            "tuckerops was built without its CUDA extension, so CUDA tensors run in plain PyTorch. "
            "To build it, install a CUDA build of torch, then reinstall tuckerops with "
            "`pip install --no-build-isolation --force-reinstall --no-deps .`",
            stacklevel=2,
        )
        return False
    _C.install_backend(True, importlib.import_module(_EXTENSION).backend())
    return True


def facts() -> dict[str, Any]:
    return {"extension_built": importlib.util.find_spec(_EXTENSION) is not None}
