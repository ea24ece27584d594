"""Models and comparisons on the default device, which the `gpu` fixture sets."""

import torch

from tests.ops import cases
from tuckerops import ops
from tuckerops.ops import Architecture

SINGLE, DOUBLE = torch.float32, torch.float64
SMALL = Architecture.tucker(3, 3, 3, 2)
PAPER = Architecture.tucker(4, 4, 4, 3)
SHARED = Architecture.tucker(6, 2, 3, [2, 5, 3], shared_factors=True, output_rank=4, bias=False)
WIDE = Architecture.pinet(5, 3, 3, 21)


def random_weights(architecture, dtype=DOUBLE):
    return cases.random_weights(architecture, dtype, torch.empty(0).device)


def check_model(architecture, x, plan="contract", frozen=()):
    tensors = [x.requires_grad_(), *random_weights(architecture, x.dtype)]
    for index in frozen:
        tensors[index].requires_grad_(False)
    cases.assert_matches_reference(
        lambda x, *w: ops.evaluate(architecture, w, x), tensors, plan, slack=2
    )


def rotate(until, **options):
    """A rotation by the angle `rate * t`. Returns the rate, the last sine and the status."""
    rate = torch.tensor(1.0, dtype=DOUBLE, requires_grad=True)
    weights = [rate * rate.new_tensor([[0, 0, -1], [0, 1, 0]])]
    problem = (Architecture.polynomial(2, 2, 1), weights, rate.new_tensor([[1, 0]]))
    y, status, _ = ops.adaptive_solve(*problem, rate.new_tensor([0, until]), **options)
    return rate, y[1, 0, 1], status.item()
