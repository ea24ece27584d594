"""Sample models, and the comparison of a fused plan with the reference."""

import math
import random

import torch

from tuckerops import ops
from tuckerops.ops import Architecture

DTYPES = [torch.float32, torch.float64]
FUSED_PLANS = ["contract", "expand"]


def architectures(inputs, outputs):
    sizes = (inputs, outputs)
    return {
        "tucker": Architecture.tucker(*sizes, 3, 2),
        "tucker-linear": Architecture.tucker(*sizes, 1, 2, bias=False),
        "tucker-ranks": Architecture.tucker(*sizes, 4, [3, 1, 2, 2], output_rank=2),
        "tucker-shared": Architecture.tucker(
            *sizes, 3, [2, 3, 2], shared_factors=True, output_rank=4
        ),
        **{
            f"pinet-{variant}": Architecture.pinet(*sizes, 3, 3, variant=variant)
            for variant in ("v1", "ccp", "ncp", "ncp_skip")
        },
        "polynomial": Architecture.polynomial(*sizes, 3),
    }


def random_architecture(draw: random.Random, inputs=None, outputs=None):
    inputs = inputs or draw.choice([1, 2, 3, 4, 5, 7, 9])
    sizes = (inputs, outputs or draw.choice([1, 2, 3, 4, 6, 11]))
    degree, kind = draw.randint(1, 5), draw.choice(["tucker", "tucker", "pinet", "polynomial"])
    if kind == "polynomial":
        return Architecture.polynomial(*sizes, degree - 1)
    if kind == "pinet":
        variant = draw.choice(["v1", "ccp", "ncp", "ncp_skip"])
        return Architecture.pinet(
            *sizes, degree, draw.choice([1, 2, 5, 8, 13, 37]), variant=variant
        )
    return Architecture.tucker(
        *sizes,
        degree,
        [draw.randint(1, 5) for _ in range(degree)],
        shared_factors=draw.random() < 0.5,
        output_rank=draw.choice([None, None, 1, 3]),
        bias=draw.random() < 0.8,
    )


def random_weights(architecture, dtype=torch.float64, device="cpu", size=0.7):
    def draw(name, shape):
        fan_in = math.prod(shape[1:]) if name == "core" else shape[-1]
        return torch.randn(shape, dtype=dtype, device=device) * size / math.sqrt(fan_in)

    return [draw(*item).requires_grad_() for item in architecture.weight_shapes.items()]


def assert_close(found, expected, slack=1):
    """Within rounding, as a share of the largest expected value."""
    assert found.shape == expected.shape
    relative = slack * (2e-5 if found.dtype == torch.float32 else 1e-12)
    largest = float(expected.detach().abs().max()) if expected.numel() else 0
    torch.testing.assert_close(found.double(), expected.double(), rtol=0, atol=relative * largest)


def assert_matches_reference(function, tensors, plan, slack=1):
    """Compares values and gradients with the reference's, which is taken in float64."""
    with ops.plan(plan):
        found = function(*tensors)
    doubles = [each.detach().double().requires_grad_(each.requires_grad) for each in tensors]
    with ops.plan("reference"):
        expected = function(*doubles)
    assert found.dtype == tensors[0].dtype
    assert_close(found, expected, slack)
    cotangent = torch.randn_like(found)

    def gradients(result, inputs):
        varied = [each for each in inputs if each.requires_grad]
        if not result.requires_grad:
            return [torch.zeros_like(each) for each in varied]
        return torch.autograd.grad(result, varied, cotangent.to(result), materialize_grads=True)

    for ours, theirs in zip(gradients(found, tensors), gradients(expected, doubles), strict=True):
        assert_close(ours, theirs, 4 * slack)
