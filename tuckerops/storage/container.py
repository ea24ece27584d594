"""The file format: tensors, a JSON description, a version and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch

from tuckerops.storage.atomic import write_atomically

FORMAT = "tuckerops"
VERSION = 1


class Contents(NamedTuple):
    kind: str
    meta: dict[str, Any]
    tensors: dict[str, torch.Tensor]


def write(path: Path, contents: Contents) -> None:
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in contents.tensors.items()
    }
    meta = json.dumps(contents.meta, default=_plain)
    header = {"format": FORMAT, "version": str(VERSION), "kind": contents.kind, "meta": meta}
    header["sha256"] = _checksum(contents.kind, meta, tensors)
    write_atomically(path, safetensors.torch.save(tensors, header))


def read(path: Path) -> Contents:
    with path.open("rb") as raw:
        opening = raw.read(9)
    if opening[8:] != b"{":
        raise ValueError(f"{path} is {'not a' if opening else 'empty, not a'} saved tuckerops file")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            _check_version(path, header)
            # The library maps the file into memory, and the result must outlive the file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged ({error})") from error
    kind, meta = header.get("kind", ""), header.get("meta", "")
    if header.get("sha256") != _checksum(kind, meta, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    return Contents(kind, json.loads(meta), tensors)


def _check_version(path: Path, header: dict[str, str]) -> None:
    version = header.get("version", "")
    if header.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but tuckerops did not save it")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this tuckerops reads up to {VERSION}: "
            "upgrade tuckerops"
        )


def _checksum(kind: str, meta: str, tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(f"{kind}\n{meta}\n".encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"cannot save {value!r}: a {type(value).__name__} is not text or a number")
