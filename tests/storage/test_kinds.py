"""Every kind comes back from a file written now, and from those of every earlier version."""

import copy
import json
import math

import pytest
import torch

import tuckerops as tk
from tests.storage.kinds import FILES, MAKERS, observe
from tuckerops.storage import container, objects


@pytest.mark.parametrize("name", MAKERS)
def test_a_round_trip_changes_nothing(name, tmp_path):
    made = MAKERS[name]()
    tk.save(made, tmp_path / "saved.tk")
    loaded = tk.load(tmp_path / "saved.tk")
    assert observe(loaded) == observe(made)
    assert str(loaded) == str(made)


def test_the_current_version_has_a_file_of_every_kind():
    files = (FILES / f"version{container.VERSION}").glob("*.tk")
    assert {container.read(path).kind for path in files} == set(objects._HOMES)


@pytest.mark.parametrize("path", sorted(FILES.glob("*/*.tk")), ids=lambda p: "-".join(p.parts[-2:]))
def test_committed_files_open_and_give_what_they_gave(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    found = observe(tk.load(path))
    assert found["words"] == expected["words"]
    assert found["numbers"] == pytest.approx(expected["numbers"], rel=1e-5, abs=1e-6)


def test_models_pickled_by_the_first_release_still_open():
    saved = torch.load(FILES / "pickled-by-0.1.0.pt", weights_only=False)
    for model, y in saved["models"]:
        rebuilt = type(model)(**model.config())
        assert rebuilt.architecture == model.architecture
        torch.testing.assert_close(model(saved["x"]), y)
        torch.testing.assert_close(copy.deepcopy(model)(saved["x"]), y)


def test_results_pickled_by_the_first_release_still_open():
    """Both were fitted to x' = -x."""
    found, report = torch.load(FILES / "results-pickled-by-0.1.0.pt", weights_only=False)
    assert found.simulate([1], [0, 1])[-1, 0] == pytest.approx(math.exp(-1))
    assert "Verdict: fits" in str(found)
    assert "converged" in repr(report)
