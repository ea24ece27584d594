"""The disk cache, through a back end on the emulator. Each `emulate` is like a new process."""

import threading

import pytest
import torch

from tuckerops import ops


def line():
    return ops.polynomial(torch.tensor([[3.0]]), torch.tensor([[1.0, 2.0]])).item()


def compilations(emulate, folder, **settings):
    controls = emulate(folder, **settings)
    assert [line(), line()] == [7, 7]
    return controls.compilations


def test_a_kernel_is_compiled_once_for_each_architecture(emulate, tmp_path):
    folder = tmp_path / "not yet" / "made"
    assert [compilations(emulate, folder, architecture=sm) for sm in (90, 80, 90)] == [1, 1, 0]
    assert [path.suffix for path in folder.iterdir()] == [".kernel"] * 2


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:900] + b"\xa5" * 8 + data[908:]],
    ids=["empty", "truncated", "altered"],
)
def test_a_damaged_file_is_replaced(emulate, tmp_path, damage):
    compilations(emulate, tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    path.with_name(f"{path.name}.1.part").write_bytes(b"what a killed process left")
    assert [compilations(emulate, tmp_path) for _ in range(2)] == [1, 0]


def test_a_folder_that_cannot_be_written_only_costs_time(emulate, tmp_path):
    # Permissions would not stop root, but nobody can write beneath a file.
    (tmp_path / "file").touch()
    assert [compilations(emulate, tmp_path / "file" / "cache") for _ in range(2)] == [1, 1]


def test_two_back_ends_fill_one_cache_at_once(emulate, tmp_path):
    controls, found = emulate(tmp_path), []
    first = threading.Thread(target=lambda: found.append(line()))
    first.start()
    while first.is_alive() and not controls.compilations:
        first.join(0.005)
    assert compilations(emulate, tmp_path) <= 1
    first.join()
    assert found == [7]
    assert len(list(tmp_path.iterdir())) == 1
    assert compilations(emulate, tmp_path) == 0
