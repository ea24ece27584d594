"""Every model, layer and kind of solve, as a module from x [..., 3] to one tensor."""

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import tuckerops as tk


class Solve(nn.Module):
    def __init__(self, model, **settings):
        super().__init__()
        self.model, self.settings = model, settings
        self.register_buffer("t", torch.tensor([0, 0.04, 0.1]))
        self.register_buffer("u", torch.randn(3, 1) if model.in_features > 3 else None)

    def forward(self, x):
        return tk.odeint(self.model, x, self.t, u=self.u, **self.settings).movedim(0, -2)


class Fed(nn.Module):
    """A layer of several inputs, each made from x."""

    def __init__(self, layer, *sizes):
        super().__init__()
        self.layer, self.sizes = layer, sizes

    def forward(self, x):
        return self.layer(*[x.roll(k, -1)[..., :size] + k for k, size in enumerate(self.sizes)])


MODELS = {
    "tucker": lambda: tk.TuckerNet(3, 2, 3, (2, 3, 2)),
    "shared": lambda: tk.TuckerNet(3, 4, 2, 2, shared_factors=True, output_rank=2, bias=False),
    "pinet": lambda: tk.PiNet(3, 2, 3, 4),
    "ncp": lambda: tk.PiNet(3, 2, 2, 3, variant="ncp_skip"),
    "polynet": lambda: tk.PolyNet(3, 2, 3),
}
SOLVES = {
    "rk4": lambda: Solve(tk.TuckerNet(3, 3, 2, 2), method="rk4"),
    "dopri5": lambda: Solve(tk.PolyNet(3, 3, 2), rtol=1e-9, atol=1e-9),
    "driven": lambda: Solve(tk.PiNet(4, 3, 2, 2), method="midpoint"),
    "step_size": lambda: Solve(tk.PolyNet(3, 3, 2), method="euler", options={"step_size": 0.03}),
}
LAYERS = {
    "bilinear": lambda: Fed(tk.Bilinear(3, 2, 2), 3, 2),
    "multilinear": lambda: Fed(tk.Multilinear([2, 3, 3], 3, 2, bias=True), 2, 3, 3),
}
CASES = MODELS | SOLVES | LAYERS
CLOSE = {"rtol": 1e-6, "atol": 1e-7}


def build(name, device="cpu", dtype=torch.float64):
    return CASES[name]().to(device, dtype)


def points(*batch, device="cpu", dtype=torch.float64):
    return (0.3 * torch.randn(*batch, 3)).to(device, dtype)


def value_and_gradients(module, x, function=None):
    x = x.detach().requires_grad_()
    y = (module if function is None else function)(x)
    trained = [weight for weight in module.parameters() if weight.requires_grad]
    return y, torch.autograd.grad(y.sin().sum(), [x, *trained])


def reference(function, *arguments):
    with tk.plan("reference"):
        return function(*arguments)


class OurOps(TorchDispatchMode):
    """Records the last call of each of our ops."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "tuckerops":
            self.calls[op] = arguments
        return op(*arguments, **keywords or {})
