"""Every way of taking a derivative gives what plain autograd gives on the reference."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close

import tuckerops as tk
from tests.pytorch.cases import CLOSE, OurOps, build, points, reference, value_and_gradients


def energy(module):
    return lambda x: module(x).sin().sum()


def test_backward(module, x):
    assert_close(value_and_gradients(module, x), reference(value_and_gradients, module, x), **CLOSE)


@pytest.mark.parametrize("axis", [0, 1])
def test_vmap_and_backward_through_it(module, axis, device):
    x = points(2, 2, device=device)
    mapped = value_and_gradients(module, x, func.vmap(module, in_dims=axis, out_dims=axis))
    assert_close(mapped, value_and_gradients(module, x), **CLOSE)


@pytest.mark.parametrize("name", ["tucker", "rk4", "dopri5"])
def test_vmap_over_samples_stays_fused(name):
    module, x = build(name), points(2, 3, 4)
    with OurOps() as recorded:
        y = func.vmap(func.vmap(module))(x)
    assert {"evaluate", "runge_kutta", "adaptive_solve"} & {
        op.__name__[:-8] for op in recorded.calls
    }
    assert_close(y, module(x))


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, None), (None, None, 0), (0, None, None)])
@pytest.mark.parametrize("own", [(), (2,)])
def test_vmap_over_starts_times_and_inputs(method, axes, own):
    def solve(y0, t, u):
        return tk.odeint(model, y0, t, u=u, method=method)

    model = build("driven").model
    stacks = [points(3, 2), 0.03 * torch.rand(3, 4, *own).cumsum(1), torch.randn(3, 4, *own, 1)]
    pairs = list(zip(stacks, axes, strict=True))
    expected = [solve(*[each[i * (axis == 0)] for each, axis in pairs]) for i in range(3)]
    mapped = func.vmap(solve, axes)(*[each if axis == 0 else each[0] for each, axis in pairs])
    assert_close(mapped, torch.stack(expected))


def test_gradient_of_vmap(module, x):
    expected = value_and_gradients(module, x)[1][0]
    assert_close(func.grad(energy(func.vmap(module)))(x), expected, **CLOSE)


def test_gradients_per_sample(module, x):
    def loss(weights, row):
        return func.functional_call(module, weights, row).sin().sum()

    ours = func.vmap(func.grad(loss), in_dims=(None, 0))(dict(module.named_parameters()), x)
    for index, row in enumerate(x):
        _, (_, *expected) = value_and_gradients(module, row)
        assert_close([each[index] for each in ours.values()], expected, **CLOSE)


def test_vmap_over_an_ensemble(module, x):
    def run(weights):
        return func.functional_call(module, weights, x)

    weights = {name: torch.stack([w, 0.5 * w]) for name, w in module.named_parameters()}
    members = torch.stack([run({name: w[i] for name, w in weights.items()}) for i in range(2)])
    expected = torch.autograd.grad(members.sin().sum(), list(weights.values()))
    y = func.vmap(run)(weights)
    assert_close(y, members, **CLOSE)
    assert_close(torch.autograd.grad(y.sin().sum(), list(weights.values())), expected, **CLOSE)
    assert_close(list(func.grad(energy(func.vmap(run)))(weights).values()), expected, **CLOSE)


def test_jacobians(module, x):
    expected = jacobian(module, x[0])
    assert expected.abs().max() > 0
    assert_close(func.jacrev(module)(x[0]), expected, **CLOSE)
    assert_close(func.jacfwd(module)(x[0]), expected, **CLOSE)
    assert_close(jacobian(module, x[0], vectorize=True), expected, **CLOSE)


def test_hessians(module, x):
    slope = func.grad(energy(module))
    shifts = 1e-5 * torch.eye(3, dtype=x.dtype, device=x.device)
    expected = (slope(x[0] + shifts) - slope(x[0] - shifts)) / 2e-5
    assert_close(func.hessian(energy(module))(x[0]), expected, **CLOSE)
    assert_close(hessian(energy(module), x[0]), expected, **CLOSE)


def test_dual_tensors(module, x):
    primals = {"x": x, **dict(module.named_parameters())}
    gradients = dict(zip(primals, value_and_gradients(module, x)[1], strict=True))
    for name in ("x", list(primals)[-1]):
        tangent = torch.randn_like(primals[name])
        with torch.no_grad(), forward_ad.dual_level():
            given = {**primals, name: forward_ad.make_dual(primals[name], tangent)}
            start = given.pop("x")
            dual = func.functional_call(module, given, start).sin().sum()
            slope = forward_ad.unpack_dual(dual).tangent
        assert_close(slope, (gradients[name] * tangent).sum(), **CLOSE)


def test_a_loss_that_contains_the_slope(module, x):
    def penalised(x):
        y = module(x)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y.sum() + slope.square().mean()

    ours = value_and_gradients(module, x, penalised)
    assert_close(ours, reference(value_and_gradients, module, x, penalised), **CLOSE)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(module, x, reentrant):
    _, (_, *expected) = value_and_gradients(module, x)
    y = torch.utils.checkpoint.checkpoint(module, x.requires_grad_(), use_reentrant=reentrant)
    y.sin().sum().backward()
    assert_close([weight.grad for weight in module.parameters()], expected)


def test_a_weight_changed_before_backward_is_an_error(module, x):
    y = module(x)
    with torch.no_grad():
        next(module.parameters()).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_output_may_be_changed_in_place(module, x):
    in_place = value_and_gradients(module, x, lambda x: module(x).mul_(2))
    assert_close(in_place, value_and_gradients(module, x, lambda x: 2 * module(x)))


@pytest.mark.parametrize("name", ["dopri5", "rk4"])
def test_forward_derivatives_for_the_times(name):
    solve, y0 = build(name), points(2)

    def run(t):
        return func.functional_call(solve, {"t": t}, y0)

    expected = jacobian(run, solve.t)
    assert_close(func.jacfwd(run)(solve.t), expected, **CLOSE)
    assert_close(expected[:, -1, :, -1], solve.model(solve(y0)[:, -1]), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_a_blow_up_is_reported_under_vmap(method):
    model = tk.PolyNet(1, 1, 2, dtype=torch.float64)
    model.coefficients.data = torch.tensor([[0.0, 0.0, 1.0]]).double()
    t, y0 = torch.linspace(0, 2, 21), torch.tensor([[0.1], [1.0]]).double()
    with pytest.raises(tk.SolverError, match="trajectory 1 blew up"):
        func.vmap(lambda y0: tk.odeint(model, y0, t, method=method, rtol=1e-2))(y0)
