import math
import time
from pathlib import Path

import pytest
import torch

from tests.cuda.devices import REAL_GPU
from tuckerops import _C

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
DEADLINE = pytest.StashKey[float]()


def pytest_addoption(parser):
    parser.addoption("--minutes", type=float, default=math.inf, help="then skip the other tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU, where there is one")
    config.stash[DEADLINE] = time.monotonic() + 60 * config.getoption("minutes", math.inf)


def pytest_collection_modifyitems(items):
    """A case on a GPU is the same under every instruction set of the CPU, so it runs once."""

    def repeats(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        first = _C.instruction_sets()[0]
        return item.get_closest_marker("gpu") and chosen.get("instruction_set", first) != first

    items[:] = [item for item in items if not repeats(item)]


def pytest_runtest_setup(item):
    if time.monotonic() > item.config.stash[DEADLINE]:
        pytest.skip("out of time")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *REAL_GPU])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return SHARED_DATA
