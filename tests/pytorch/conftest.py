import pytest
import torch

from tests.pytorch import cases


@pytest.fixture(params=cases.CASES)
def module(request, device):
    return cases.build(request.param, device)


@pytest.fixture
def x(device):
    return cases.points(5, device=device)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
