"""Models with a root, and batches that hide a few rows beside it among ordinary ones."""

import torch

import tuckerops as tk

ERRORS = {torch.float32: 1e-3, torch.float64: 1e-9}


def squared_distance_squared(d=3):
    model, root, matrix = tk.TuckerNet(d, 1, 4, rank=d), torch.rand(d) - 0.5, torch.randn(d, d)
    identity = torch.eye(d)
    model.core.data = torch.einsum("ij,kl->ijkl", identity, identity)[None]
    model.factors.data = matrix.repeat(1, 4, 1)
    model.factor_bias.data = (-matrix @ root).repeat(1, 4)
    return model, root, 0.0


def power_of_a_sum(d=6):
    """Its terms of one degree all have one sign, which is the worst case for their sum."""
    model = tk.TuckerNet(d, 1, 4, rank=1)
    model.core.data.fill_(1), model.factors.data.fill_(0.3), model.factor_bias.data.fill_(-0.2 * d)
    return model, torch.full((d,), 2 / 3), -1.0


def homogeneous(d=3):
    """The batch lies far from the origin, so the expansion is not made about it."""
    return tk.TuckerNet(d, 2, 3, rank=3, bias=False), torch.zeros(d), 5.0


def pinet_with_a_triple_root(d=3):
    model, root = tk.PiNet(d, 2, 3, 4, variant="ncp"), torch.rand(d) - 0.5
    model.input_bias.data = -model.input_weight.data @ root
    return model, root, 0.0


MODELS = [squared_distance_squared, power_of_a_sum, homogeneous, pinet_with_a_triple_root]


def batch_around(root, mean, rows, near):
    """A batch, and which of its rows are from 1e-4 to 1 away from the root."""
    x = mean + torch.randn(rows, len(root))
    chosen = torch.randperm(rows)[:near]
    x[chosen] = root + torch.logspace(-4, 0, near)[:, None] * torch.randn(near, len(root))
    return x, chosen


def assert_rows_are_accurate(found, contracted, exact):
    """Each row is close to exact beside its own size, or about as close as the factors come."""
    error, usual = ((each - exact).abs().amax(dim=1) for each in (found, contracted))
    allowed = torch.maximum(ERRORS[found.dtype] * exact.abs().amax(dim=1), 2 * usual)
    assert (error <= allowed).all(), f"{(error > allowed).sum()} rows, by {(error / allowed).max()}"


def values_and_slopes(model, x, cotangent, plan):
    x = x.detach().requires_grad_()
    with tk.plan(plan):
        y = model(x)
    return y.detach(), torch.autograd.grad(y, x, cotangent.to(y))[0]
