import math
from itertools import islice, pairwise

import pytest
import torch

from tuckerops.optim import (
    Iterate,
    MatrixFree,
    Residuals,
    final,
    lbfgs,
    levenberg_marquardt,
    until_stalled,
)
from tuckerops.optim.lbfgs import _InverseHessian

METHODS = ["residuals", "matrix free", "lbfgs"]


def minimise(method, residuals, start):
    def loss_at(point):
        return float(residuals(point).square().sum())

    def jacobian_at(point):
        return torch.autograd.functional.jacobian(residuals, point)

    def linearise(point):
        jacobian = jacobian_at(point)
        at, slope = Iterate(point, loss_at(point)), residuals(point) @ jacobian
        if method == "residuals":
            return Residuals(residuals, point, jacobian)
        return MatrixFree(loss_at, at, lambda v: (jacobian @ v) @ jacobian, slope)

    if method == "lbfgs":
        iterates = lbfgs(lambda p: (loss_at(p), 2 * residuals(p) @ jacobian_at(p)), start)
    else:
        iterates = levenberg_marquardt(linearise, start)
    return list(islice(iterates, 300))


@pytest.mark.parametrize("method", METHODS)
def test_rosenbrock_reaches_its_minimum_with_falling_losses(method, device):
    start = torch.tensor([-1.2, 1.0], dtype=torch.float64, device=device)
    path = minimise(method, lambda p: torch.stack([10 * (p[1] - p[0] ** 2), 1 - p[0]]), start)
    assert len(path) < 100
    assert all(later.loss < earlier.loss for earlier, later in pairwise(path))
    torch.testing.assert_close(path[-1].point, torch.ones_like(start), rtol=0, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(12, 5), (5, 12)])
def test_linear_problems_reach_the_pseudoinverse_solution(method, shape):
    matrix, target = torch.randn(shape).double(), torch.randn(shape[0]).double()
    path = minimise(method, lambda p: matrix @ p - target, torch.zeros(shape[1]).double())
    torch.testing.assert_close(path[-1].point, matrix.pinverse() @ target, rtol=0, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_step_into_nan_is_shortened(method):
    path = minimise(method, lambda p: p.log() + 5, torch.tensor([3.0], dtype=torch.float64))
    assert float(path[-1].point) == pytest.approx(math.exp(-5), rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [1.0, -1.0])
def test_no_step_is_taken_from_a_minimum_or_from_nan(method, start):
    assert minimise(method, torch.log, torch.tensor([start], dtype=torch.float64)) == []


@pytest.mark.parametrize("updates", [1, 3, 4, 9])
def test_the_compact_form_equals_the_textbook_bfgs_update(updates):
    size, memory = 7, 4
    root = torch.randn(size, size).double()
    steps = torch.randn(updates, size).double()
    changes = steps @ (root @ root.T) + 0.1 * torch.randn(updates, size)
    inverse = _InverseHessian(steps[0], memory, torch.clone)
    for step, change in zip(steps, changes, strict=True):
        inverse.remember(step, change)
    identity = torch.eye(size).double()
    expected = identity * (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for step, change in zip(steps[-memory:], changes[-memory:], strict=True):
        left = identity - torch.outer(step, change) / (step @ change)
        expected = left @ expected @ left.T + torch.outer(step, step) / (step @ change)
    vector = torch.randn(size).double()
    torch.testing.assert_close(inverse.times(vector), expected @ vector)


def test_stopping_rules():
    path = [Iterate(torch.zeros(1), loss) for loss in [8, 4, 2, 1.99, 1.98, 1.97, 0.1]]
    assert final(path[0], until_stalled(path, tolerance=0.1, patience=2)).loss == 1.98
    assert final(path[0], until_stalled(path, tolerance=0.1, patience=2, goal=4)).loss == 4
    assert final(path[0], []) is path[0]
