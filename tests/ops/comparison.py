"""A fused function's values and gradients against an exact one's in float64."""

import contextlib

import torch

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 2e-3}


def results(function, tensors, cotangent):
    y = function(*tensors)
    return [y, *torch.autograd.grad(y, [each for each in tensors if each.requires_grad], cotangent)]


def check(function, exact, tensors):
    doubles = [each.detach().double().requires_grad_(each.requires_grad) for each in tensors]
    dtype = tensors[0].dtype
    with torch.no_grad():
        cotangent = torch.randn_like(exact(*doubles)).to(dtype)
    expected = results(exact, doubles, cotangent.double())
    for found, wanted in zip(results(function, tensors, cotangent), expected, strict=True):
        assert found.dtype == dtype
        scale = wanted.abs().max().item() if wanted.numel() else 0
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=TOLERANCES[dtype] * scale)


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
