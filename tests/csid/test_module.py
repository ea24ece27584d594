import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator
from torch.testing import assert_close

from tuckerops.csid import CSID

LEVELS = [[-1.0, 0.0, 3.0], 4, [0.5, 2.0]]


@pytest.fixture
def module(device):
    return CSID(LEVELS, 3, 2, dtype=torch.float64, device=device)


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_it_interpolates_the_full_tensor(method, module, device):
    module.interpolate = method == "linear"
    full = torch.einsum("if,jf,kf,of->ijko", *module.curves(), module.output) + module.bias
    grid = [LEVELS[0], range(4), LEVELS[2]]
    x = np.random.default_rng(0).uniform(-2, 4, (5, 10, 3))
    exact = RegularGridInterpolator(grid, full.numpy(force=True), method)
    expected = exact(x.clip([-1, 0, 0.5], [3, 3, 2]))
    assert_close(module(torch.tensor(x, device=device)).cpu(), torch.tensor(expected))


def test_a_missing_input_is_averaged_over_its_levels(module, device):
    x = torch.tensor([[0.3, level, 1.0] for level in (0, 1, 2, 3, np.nan)], device=device)
    assert_close(module(x[4]), module(x[:4]).mean(dim=0))


def test_gradients(module, device):
    x = 0.6 + 0.3 * torch.rand(4, 3, dtype=torch.float64, device=device)

    def function(x, factors):
        return torch.func.functional_call(module, {"factors": factors}, x)

    assert torch.autograd.gradcheck(function, (x.requires_grad_(), module.factors))


def test_it_compiles_whole(module, device):
    x = torch.randn(6, 3, dtype=torch.float64, device=device)
    assert_close(torch.compile(module, backend="aot_eager", fullgraph=True)(x), module(x))


@pytest.mark.parametrize("difference", [1, 2])
def test_roughness(difference, module):
    expected = [curve.diff(difference, 0).square().sum() for curve in module.curves()]
    assert_close(module.roughness(difference), torch.stack(expected))


def test_it_trains_with_hundreds_of_inputs():
    module, x = CSID([2] * 300, 4), torch.rand(200, 300)
    y, optimiser = x[:, :1] * x[:, 1:2], torch.optim.Adam(module.parameters(), 1e-3)
    for _ in range(400):
        optimiser.zero_grad()
        loss = (module(x) - y).square().mean()
        loss.backward()
        optimiser.step()
    assert loss < 0.1 * y.var()


@pytest.mark.parametrize("levels", [[], [0], [[1.0, 1.0]], [[0.0, np.nan]], 3])
def test_bad_levels_are_refused(levels):
    with pytest.raises(ValueError, match="levels"):
        CSID(levels, 2)
