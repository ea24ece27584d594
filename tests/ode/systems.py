"""Polynomial systems whose solutions are known in closed form, and tame random models."""

import sympy
import torch

import tuckerops as tk

X, Y, U = sympy.symbols("x y u")
FIXED_ORDERS = {"euler": 1, "midpoint": 2, "heun2": 2, "rk4": 4, "classical_rk4": 4}
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def field(rates, symbols, **placement):
    return tk.PolyNet.from_polynomial(tk.Polynomial.from_sympy(rates, symbols), **placement)


def limit_cycle(**placement):
    """r' = r (1 - r²) and θ' = 1."""
    shrink = 1 - X**2 - Y**2
    return field([X * shrink - Y, Y * shrink + X], [X, Y], **placement)


def limit_cycle_solution(y0, t):
    """[T, B, 2] from y0 [B, 2] and t [T] or [T, B]."""
    elapsed = (t - t[0]).reshape(len(t), -1)
    radius = (1 + (1 / y0.square().sum(-1) - 1) * torch.exp(-2 * elapsed)).rsqrt()
    angle = torch.atan2(y0[:, 1], y0[:, 0]) + elapsed
    return radius[..., None] * torch.stack([angle.cos(), angle.sin()], dim=-1)


def inside_the_cycle(count, device=None):
    return (0.15 + 0.5 * torch.rand(count, 2, dtype=torch.float64)).to(device)


def grid(start, stop, count, device=None):
    return torch.linspace(start, stop, count, dtype=torch.float64, device=device)


MODELS = {
    "tucker": lambda d, o, **more: tk.TuckerNet(d, o, 3, (2, 3, 2), **more),
    "shared": lambda d, o, **more: tk.TuckerNet(d, o, 2, 3, shared_factors=True, **more),
    "pinet": lambda d, o, **more: tk.PiNet(d, o, 3, 5, **more),
    "polynet": lambda d, o, **more: tk.PolyNet(d, o, 3, **more),
}


def random_field(kind, states=3, inputs=0, dtype=torch.float64, device=None):
    return MODELS[kind](states + inputs, states, dtype=dtype, device=device)


def gradients(y, model, *others):
    """Of one fixed, uneven loss."""
    weight = torch.arange(y.numel(), device=y.device).view_as(y).cos()
    return torch.autograd.grad((y * weight).sum(), [*model.parameters(), *others])
