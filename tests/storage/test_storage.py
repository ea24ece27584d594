import json
import os
import pickle
import stat

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import tuckerops as tk
from tuckerops.storage import container

MODELS = {
    "tucker": lambda **k: tk.TuckerNet(3, 2, 3, 2, **k),
    "tucker with options": lambda **k: tk.TuckerNet(
        3, 4, 2, [2, 3], shared_factors=True, output_rank=2, bias=False, **k
    ),
    "pinet": lambda **k: tk.PiNet(3, 2, 3, 4, variant="ncp_skip", **k),
    "polynet": lambda **k: tk.PolyNet(3, 2, 2, **k),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.tk"


@pytest.fixture
def saved(path):
    tk.save(tk.TuckerNet(3, 2, 3, 2), path)
    return path


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("kind", MODELS)
def test_models_come_back_bit_for_bit_on_the_cpu(kind, dtype, device, path):
    model = MODELS[kind](device=device).to(dtype)
    next(model.parameters()).requires_grad_(False)
    tk.save(model, str(path))
    random_state = torch.get_rng_state()
    loaded = tk.load(str(path))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (type(loaded), loaded.architecture) == (type(model), model.architecture)
    for new, old in zip(loaded.parameters(), model.parameters(), strict=True):
        assert (new.dtype, new.device.type, new.requires_grad) == (dtype, "cpu", old.requires_grad)
        assert torch.equal(new, old.cpu())
    assert next(tk.load(path, device=device).parameters()).device.type == device.type


def test_a_loaded_model_is_independent_of_its_file(saved):
    model, x = tk.load(saved), torch.randn(5, 3)
    before = model(x)
    saved.write_bytes(b"")
    assert torch.equal(model(x), before)


@pytest.mark.parametrize("terms", [0, 2])
def test_polynomial(terms, path):
    p = tk.Polynomial(np.eye(2, dtype=int)[:terms], [np.pi, -1e-300][:terms], ["é\n", "b"], ["y'"])
    tk.save(p, path)
    assert tk.load(path).to_text(17) == p.to_text(17)


def test_any_safetensors_reader_opens_the_file(saved):
    with safetensors.safe_open(saved, framework="np") as file:
        assert file.get_tensor("core").shape == (2, 2, 2, 2)
        assert json.loads(file.metadata()["meta"])["config"]["rank"] == 2


def test_every_truncation_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 7):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated" if length > 8 else "not a saved"):
            tk.load(saved)


def test_no_changed_byte_goes_unnoticed(saved):
    whole = saved.read_bytes()
    for position in range(0, len(whole), 3):
        damaged = bytearray(whole)
        damaged[position] ^= 0x10
        saved.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"saved\.tk"):
            tk.load(saved)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"t,x\n0,1\n1,2\n", "not a saved tuckerops file"),
        (pickle.dumps({"weights": [1, 2, 3]}), "not a saved tuckerops file"),
        (safetensors.torch.save({"w": torch.ones(2)}), "tuckerops did not save it"),
        (safetensors.torch.save({}, {"format": "tuckerops", "version": "2"}), "upgrade tuckerops"),
    ],
    ids=["csv", "pickle", "other safetensors", "newer"],
)
def test_foreign_and_newer_files(content, message, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        tk.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.tensors.pop("core"), "Missing key.*core"),
        (lambda c: c.tensors.update(core=torch.ones(3)), "size mismatch for core"),
        (lambda c: c.tensors.update(core=c.tensors["core"].long()), "not a consistent TuckerNet"),
        (lambda c: c.meta["config"].update(rank=10**6), "rank"),
        (lambda c: c.meta.pop("config"), "'config' is missing"),
    ],
)
def test_inconsistent_files(change, message, saved):
    contents = container.read(saved)
    change(contents)
    container.write(saved, contents)
    with pytest.raises(ValueError, match=message):
        tk.load(saved)


def test_a_file_cannot_name_other_classes(path):
    container.write(path, container.Contents("collections.Counter", {}, {}))
    with pytest.raises(ValueError, match="which this version lacks"):
        tk.load(path)


def test_what_cannot_be_saved_whole_is_refused(saved):
    class TuckerNet(tk.TuckerNet):
        pass

    before = saved.read_bytes()
    for obj in [torch.nn.Bilinear(2, 2, 2), TuckerNet(2, 2, 2, 2)]:
        with pytest.raises(TypeError, match=f"obj must be one of .* got {type(obj).__module__}"):
            tk.save(obj, saved)
    with pytest.raises(ValueError, match="meta device"):
        tk.save(tk.PolyNet(2, 2, 2, device="meta"), saved)
    assert saved.read_bytes() == before


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_no_litter(failure, saved, monkeypatch):
    def fail(_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        tk.save(tk.PolyNet(2, 2, 2), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_links_and_permissions_survive(saved):
    link = saved.with_name("link.tk")
    link.symlink_to(saved)
    saved.chmod(0o600)
    tk.save(tk.PolyNet(2, 2, 2), link)
    assert link.is_symlink()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert isinstance(tk.load(saved), tk.PolyNet)


def test_missing_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.tk"):
        tk.save(tk.PolyNet(2, 2, 2), tmp_path / "absent" / "model.tk")
    with pytest.raises(FileNotFoundError, match=r"model\.tk"):
        tk.load(tmp_path / "model.tk")
