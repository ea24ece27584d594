"""Each kind of object, to and from a file's contents."""

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.parametrize import type_before_parametrizations

from tuckerops.nn import Bilinear, Multilinear, PolynomialModule
from tuckerops.nn.base import Device
from tuckerops.nn.hooks import refresh_weights
from tuckerops.storage import container
from tuckerops.storage.container import Contents
from tuckerops.storage.dynamics import PREFIX, Dynamics

# A file can name only these classes, so opening one never imports or runs anything else.
_HOMES = {
    "TuckerNet": "tuckerops.nn",
    "PiNet": "tuckerops.nn",
    "PolyNet": "tuckerops.nn",
    "Bilinear": "tuckerops.nn",
    "Multilinear": "tuckerops.nn",
    "Polynomial": "tuckerops.symbolic",
    "Discovery": "tuckerops.discovery",
    "CSIDRegressor": "tuckerops.csid",
    "CSIDClassifier": "tuckerops.csid",
}
_Layer = PolynomialModule | Bilinear | Multilinear


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Writes a model, a Polynomial, a discovery result or a fitted CSID estimator to `path`.

    The write is atomic: if it fails, an earlier file of that name is left as it was.
    """
    cls = type_before_parametrizations(obj) if isinstance(obj, _Layer) else type(obj)
    kind = cls.__name__
    if kind not in _HOMES or cls is not _class(kind):
        raise TypeError(
            f"obj must be one of tuckerops's {', '.join(_HOMES)}; got {cls.__module__}.{kind}"
        )
    if isinstance(obj, _Layer):
        meta, tensors = _model_state(obj)
    else:
        meta, arrays = obj.to_state()
        tensors = {name: torch.from_numpy(np.array(a, order="C")) for name, a in arrays.items()}
    container.write(Path(path), Contents(kind, meta, tensors))


def load(path: str | os.PathLike[str], *, device: Device = None) -> Any:
    """Opens what `save` wrote. A model comes back on the CPU, or on `device`.

    Raises ValueError for a file that is foreign, truncated, inconsistent or from a later format.
    """
    kind, meta, tensors = container.read(Path(path))
    if kind not in _HOMES:
        raise ValueError(f"{path} holds a {kind!r}, which this version lacks: upgrade tuckerops")
    cls = _class(kind)
    try:
        if not issubclass(cls, _Layer):
            return cls.from_state(meta, {name: tensor.numpy() for name, tensor in tensors.items()})
        model = _model(cls, meta, tensors)
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{path} is not a consistent {kind}: {' '.join(cause.split())}") from error
    return model.to(device)


def _class(kind: str) -> Any:
    return getattr(importlib.import_module(_HOMES[kind]), kind)


def _model_state(model: _Layer) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    # A weight that is derived from others shows only through autograd whether it is frozen.
    with torch.inference_mode(False), torch.enable_grad():
        refresh_weights(model)
        weights = {name: getattr(model, name) for name in model.weight_names()}
    if any(weight.is_meta for weight in weights.values()):
        raise ValueError("obj is on the meta device, so it has no weights to save")
    frozen = [name for name, weight in weights.items() if not weight.requires_grad]
    meta = {"config": model.config(), "frozen": frozen}
    if isinstance(record := getattr(model, "dynamics", None), Dynamics):
        meta["dynamics"], tensors = record.to_state()
        weights |= tensors
    return meta, weights


def _model(cls: Any, meta: dict[str, Any], weights: dict[str, torch.Tensor]) -> _Layer:
    # On the meta device nothing is allocated for a false size, and no random number is drawn.
    model = cls(**meta["config"], device="meta")
    if "dynamics" in meta:
        model.dynamics = Dynamics.from_state(meta["dynamics"], weights, model)
        weights = {name: weight for name, weight in weights.items() if not name.startswith(PREFIX)}
    model.load_state_dict(weights, assign=True)
    for name in meta["frozen"]:
        model.get_parameter(name).requires_grad_(False)
    return model
