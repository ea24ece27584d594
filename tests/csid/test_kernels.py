"""The native kernels against their references, and against mathematics that uses neither."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tuckerops as tk
from tuckerops.ops.csid import Design, LeastSquares, products, refresh, sweep

LEVELS = [5, 1, 7, 2, 4]
DIFFERENCES = [2, 0, 1, 1, 0]


def gathered(samples, modes, rank, device, dtype=torch.float64):
    table = 1 + 0.3 * torch.randn(11, rank, dtype=dtype)
    index, fraction = torch.randint(11, (samples, modes)), torch.rand(samples, modes, dtype=dtype)
    return table.to(device).requires_grad_(), index.to(device), fraction.to(device).requires_grad_()


def with_gradients(table, index, fraction):
    result = products(table, index, fraction)
    return result, torch.autograd.grad(result.sin().sum(), [table, fraction])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(0, 2, 3), (1, 1, 1), (33, 4, 5), (300, 3, 70)])
def test_products_match_the_reference(shape, dtype, device, instruction_set):
    arguments = gathered(*shape, device, dtype)
    with tk.plan("reference"):
        expected = with_gradients(*arguments)
    close = 1e-4 if dtype == torch.float32 else 1e-11
    assert_close(with_gradients(*arguments), expected, rtol=close, atol=close)


def test_products_are_the_entries_of_the_full_tensor(device):
    a, b, c = (torch.randn(levels, 4, dtype=torch.float64, device=device) for levels in (2, 3, 4))
    index = torch.cartesian_prod(torch.arange(2), 2 + torch.arange(3), 5 + torch.arange(4))
    found = products(torch.cat([a, b, c]), index.to(device), a.new_zeros(index.shape))
    assert_close(found.sum(dim=1), torch.einsum("if,jf,kf->ijk", a, b, c).flatten())


def test_derivatives_of_products_with_a_zero_entry(device):
    table, index, fraction = gathered(5, 3, 2, device)
    table.data[index[0, 0]], fraction.data[0, 0] = 0, 0
    arguments = table, index, fraction
    assert torch.autograd.gradcheck(products, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(products, arguments)


def test_opcheck(device):
    table, index, fraction = gathered(5, 3, 2, device)
    torch.library.opcheck(torch.ops.tuckerops.csid_products.default, ([table, fraction, index],))
    detached = [table.detach(), fraction.detach(), index], table.new_ones(5, 2), 3
    torch.library.opcheck(torch.ops.tuckerops.csid_products_backward.default, detached)


def test_a_running_product_may_leave_the_range_of_float32(device):
    table = torch.tensor([[2.0], [0.5]], device=device)
    index = torch.tensor([[0] * 300 + [1] * 300, [1] * 300 + [0] * 300], device=device)
    assert products(table, index, table.new_zeros(index.shape)).tolist() == [[1], [1]]


def test_products_refuse_bad_arguments():
    table, index, fraction = gathered(5, 3, 2, "cpu")
    with pytest.raises(ValueError, match="table must be"):
        products(table[0], index, fraction)
    with pytest.raises(ValueError, match="index and fraction"):
        products(table, index, fraction[:, :2])
    with pytest.raises(TypeError, match="int64"):
        products(table, index.int(), fraction)


def posed(device, *, samples=300, rank=8, outputs=1, missing=0.1, dtype=torch.float64, **options):
    """A design, a table and a problem. Modes 0 and 2 interpolate."""
    rng = np.random.default_rng(0)
    position = rng.uniform(0, np.subtract(LEVELS, 1), (samples, len(LEVELS)))
    position[:, 3:] = position[:, 3:].round()
    position = np.where(rng.random(position.shape) < missing, LEVELS, position)
    weight = rng.uniform(0.5, 2, samples)
    design = Design.arrange(position, weight, LEVELS, DIFFERENCES, dtype, device)

    def drawn(low, high, *shape):
        return torch.tensor(rng.uniform(low, high, shape), dtype=dtype, device=device)

    table = drawn(0.5, 1.5, len(design.shares), rank)
    for first, levels in zip(design.offsets.tolist(), LEVELS, strict=True):
        table[first + levels] = design.shares[first : first + levels] @ table[first:][:levels]
    parts = drawn(-1, 1, samples, outputs), drawn(-1, 1, outputs, rank), *drawn(1, 3, 2, 5, rank)
    return design, table, LeastSquares(*parts, **{"centre": 1.0, "by_row": False} | options)


def swept(design, table, problem, noise=None):
    table = table.clone()
    product = refresh(table, design.offsets, design.position)
    return table, product, sweep(design, table, product, problem, noise)


def objective(design, table, problem):
    """Written from the definition, with a dense matrix that picks each sample's row."""
    product, penalty = 1, 0
    for mode, (first, levels) in enumerate(zip(design.offsets.tolist(), LEVELS, strict=True)):
        factor, at = table[first : first + levels], design.position[:, mode, None]
        hats = (1 - (at - torch.arange(levels).to(at)).abs()).clamp_min(0)
        picks = torch.where(at == levels, design.shares[first : first + levels], hats)
        product = product * (picks @ factor)
        penalty += (problem.ridge[mode] * (factor - problem.centre) ** 2).sum()
        if DIFFERENCES[mode]:
            penalty += (problem.smooth[mode] * factor.diff(DIFFERENCES[mode], 0) ** 2).sum()
    errors = problem.target - product @ problem.output.T
    return (design.weight[:, None] * errors**2).sum() + penalty


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"rank": 24, "outputs": 3},
        {"by_row": True, "centre": 0.0},
        {"samples": 1, "missing": 0},
        {"samples": 2500, "missing": 0},  # a level with several runs
        {"rank": 16, "dtype": torch.float32},
        {"rank": 32, "dtype": torch.float32, "outputs": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("sampling", [False, True])
def test_a_sweep_matches_the_reference(case, sampling, device, instruction_set):
    design, table, problem = posed(device, **case)
    noise = 0.3 * torch.randn_like(table) if sampling else None
    with tk.plan("reference"):
        expected = swept(design, table, problem, noise)
    close = 5e-3 if table.dtype == torch.float32 else 1e-8
    assert_close(swept(design, table, problem, noise), expected, rtol=close, atol=close)


@pytest.mark.parametrize("by_row", [False, True])
def test_sweeps_descend_to_a_stationary_point(by_row, device):
    design, table, problem = posed(device, samples=40, outputs=2, by_row=by_row)
    problem.ridge.mul_(10)  # so that it converges soon
    values = []
    for _ in range(150):
        values.append(float(objective(design, table, problem)))
        table = swept(design, table, problem)[0]
    assert np.diff(values).max() < 1e-10
    (gradient,) = torch.autograd.grad(objective(design, table.requires_grad_(), problem), table)
    assert gradient.abs().max() < 1e-6


def test_noise_draws_a_factor_from_its_gaussian(device):
    """A step is linear in the noise, and its covariance is the inverse of half the Hessian."""
    design, table, problem = posed(device, missing=0)
    rows = LEVELS[0]
    units = torch.eye(table.numel()).to(table)[: table[:rows].numel()].view(-1, *table.shape)
    mean = swept(design, table, problem)[0][:rows]
    root = torch.stack([swept(design, table, problem, unit)[0][:rows] - mean for unit in units])
    hessian = torch.func.hessian(
        lambda factor: objective(design, torch.cat([factor, table[rows:]]), problem) / 2
    )(mean).reshape(len(units), -1)
    assert_close(root.flatten(1).T @ root.flatten(1), hessian.inverse())


def test_a_design_refuses_a_position_outside_its_levels():
    with pytest.raises(ValueError, match="position must lie"):
        Design.arrange(np.array([[2.5]]), np.ones(1), [3], [1], torch.float64, torch.device("cpu"))
