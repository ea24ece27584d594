"""A row's accuracy does not depend on the rows that share its batch."""

import copy

import pytest
import torch

import tuckerops as tk
from tests.ops import hard_rows
from tests.ops.cases import DTYPES, assert_close
from tests.ops.hard_rows import assert_rows_are_accurate, batch_around, values_and_slopes
from tuckerops.ops import losses

each_model = pytest.mark.parametrize("make", hard_rows.MODELS)


def prepared(make, device, rows=20_000, near=300):
    model, root, mean = make()
    x, chosen = batch_around(root, mean, rows, near)
    return model.to(device), copy.deepcopy(model).double(), x.to(device), chosen


@each_model
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_row_has_accurate_values_and_slopes(make, dtype, device, instruction_set):
    model, precise, x, _ = prepared(make, device)
    model, x = model.to(dtype), x.to(dtype)
    cotangent = torch.randn(len(x), model.out_features, device=device)
    found = values_and_slopes(model, x, cotangent, "expand")
    contracted = values_and_slopes(model, x, cotangent, "contract")
    exact = values_and_slopes(precise.to(device), x.double(), cotangent, "reference")
    for results in zip(found, contracted, exact, strict=True):
        assert_rows_are_accurate(*results)
        # Most rows do go through the expansion, and so differ from the factors' in the last bits.
        assert (results[0] != results[1]).any(dim=1).float().mean() > 0.5


@pytest.mark.parametrize("left", [1, 2, 17, 64, 65, 700])
def test_any_number_of_rows_may_be_set_aside_from_strided_inputs(left, device):
    model, root, _ = hard_rows.squared_distance_squared()
    x = torch.randn(3, 60_001).T
    x[-left:] = root + 0.01 * torch.randn(left, 3)
    with tk.plan("expand"):
        found = model.to(device)(x.to(device))
    with tk.plan("reference"):
        exact = model.double()(x.to(device).double())
    torch.testing.assert_close(found.double(), exact, rtol=1e-3, atol=0)


def test_a_small_output_keeps_its_sign_beside_a_large_one(device):
    power, root, _ = hard_rows.squared_distance_squared()
    model = tk.TuckerNet(3, 2, 4, rank=3)
    for both, first in zip(model.parameters(), power.parameters(), strict=True):
        both.data[:1] = first
    with tk.plan("expand"):
        y = model.to(device)(batch_around(root, 0, 20_000, 300)[0].to(device))
    assert (y[:, 0] > 0).all()


@pytest.mark.parametrize("bad", [1e30, torch.inf, torch.nan])
def test_a_row_that_overflows_leaves_the_others_alone(bad, device):
    model, x = tk.TuckerNet(3, 2, 3, 3, device=device), torch.randn(5000, 3, device=device)
    cotangent = torch.randn(5000, 2, device=device)
    expected = values_and_slopes(model, x, cotangent, "contract")
    x[1] = bad
    for found, clean in zip(
        values_and_slopes(model, x, cotangent, "expand"), expected, strict=True
    ):
        assert not found[1].isfinite().any()
        assert_close(found[2:], clean[2:])


@each_model
@pytest.mark.parametrize("with_input", [False, True])
def test_weight_gradients_of_a_loss_that_the_small_rows_lead(make, with_input, device):
    model, precise, x, _ = prepared(make, device)

    def gradients(model, x, plan):
        with tk.plan(plan):
            y = model(x.requires_grad_(with_input))
        return torch.autograd.grad(y.norm(dim=1).log().sum(), list(model.parameters()))

    found, contracted = (gradients(model, x, plan) for plan in ("expand", "contract"))
    exact = gradients(precise.to(device), x.detach().double(), "reference")
    for results in zip(found, contracted, exact, strict=True):
        assert_rows_are_accurate(*[each.reshape(1, -1) for each in results])


@each_model
def test_a_loss_on_relative_errors(make, device):
    model, precise, x, _ = prepared(make, device)
    with tk.plan("reference"), torch.no_grad():
        y = 2 * precise.to(device)(x.double())
    flat = torch.cat([weight.detach().flatten() for weight in model.weights()])

    def loss(plan, dtype):
        data = losses.Samples(*[each.to(dtype) for each in (x, y, 1 / y.norm(dim=1, keepdim=True))])
        with tk.plan(plan):
            return losses.loss_and_gradient(model.architecture, flat.to(dtype), data)

    plans = [("expand", x.dtype), ("contract", x.dtype), ("reference", y.dtype)]
    for results in zip(*[loss(*each) for each in plans], strict=True):
        assert_rows_are_accurate(*[each.reshape(1, -1) for each in results])


@each_model
def test_the_fused_loss_gives_each_row_an_accurate_slope(make, device):
    model, precise, x, _ = prepared(make, device)

    def loss_and_slopes(model, x, plan):
        x = x.detach().requires_grad_()
        with tk.plan(plan):
            loss = tk.mse_backward(model, x, x.new_zeros(len(x), model.out_features))
        return loss.reshape(1, 1), x.grad * 1e20

    found, contracted = (loss_and_slopes(model, x, plan) for plan in ("expand", "contract"))
    exact = loss_and_slopes(precise.to(device), x.double(), "reference")
    for results in zip(found, contracted, exact, strict=True):
        assert_rows_are_accurate(*results)


def test_one_long_solve_at_a_multiple_root_among_many_short_ones(device):
    model = tk.TuckerNet(1, 1, 3, rank=1, device=device)  # y' = -(y - 0.7)³
    model.core.data.fill_(-1), model.factors.data.fill_(1), model.factor_bias.data.fill_(-0.7)
    y0 = torch.randn(2000, 1, device=device)
    t = torch.tensor([0, 0.01], device=device)[:, None].repeat(1, 2000)
    y0[0], t[1, 0] = 0.701, 1e6
    with tk.plan("expand"):
        y = tk.ops.runge_kutta(model.architecture, model.weights(), y0, t, substeps=50)
    assert y[-1, 0].item() - 0.7 == pytest.approx(1e-3 / 3**0.5, rel=2e-3)


def test_folding_a_pinet_costs_small_rows_no_digits(device):
    model = tk.PiNet(8, 2, 3, 32, device=device)
    model.input_bias.data.zero_()
    x = torch.randn(4000, 8, device=device) * torch.logspace(-6, 0, 4000, device=device)[:, None]
    cotangent = torch.randn(4000, 2, device=device)
    folded = values_and_slopes(model, x, cotangent, "contract")
    unfolded = values_and_slopes(model, x, cotangent, "reference")
    exact = values_and_slopes(model.double(), x.double(), cotangent, "reference")
    for results in zip(folded, unfolded, exact, strict=True):
        assert_rows_are_accurate(*results)
