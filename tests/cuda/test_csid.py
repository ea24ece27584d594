"""CSID's kernels as blocks of threads, against the reference."""

import numpy as np
import pytest
import torch

from tests.cuda.cases import DOUBLE, SINGLE
from tests.ops.cases import assert_close, assert_matches_reference
from tuckerops import ops
from tuckerops.ops import csid

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize(("dtype", "samples", "rank"), [(SINGLE, 140, 3), (DOUBLE, 5, 300)])
def test_products(dtype, samples, rank):
    index = torch.randint(-1, 8, (samples, 4))
    tensors = [torch.randn(6, rank, dtype=dtype), torch.rand(samples, 4, dtype=dtype)]
    assert_matches_reference(
        lambda table, fraction: csid.products(table, index, fraction),
        [each.requires_grad_() for each in tensors],
        "contract",
    )


@pytest.mark.parametrize(
    ("dtype", "rank", "by_row", "noisy"), [(SINGLE, 8, True, False), (DOUBLE, 24, False, True)]
)
def test_sweep(dtype, rank, by_row, noisy):
    samples, levels, draw = 600, [4, 2], np.random.default_rng(0)
    # The first input lies between levels, and the second is nominal. Either may be missing.
    position = np.stack([draw.uniform(0, 3, samples), draw.integers(0, 3, samples)], axis=1)
    position[::7, 0] = levels[0]
    start = 1 + 0.2 * torch.randn(sum(levels) + 2, rank)
    given = [torch.randn(samples, 2), torch.randn(2, rank) / rank, *(0.1 + torch.rand(2, 2, rank))]
    noise, weight = 0.1 * torch.randn_like(start), draw.random(samples) / samples

    def swept(dtype):
        design = csid.Design.arrange(position, weight, levels, [2, 0], dtype, start.device)
        problem = csid.LeastSquares(*[each.to(dtype) for each in given], 1.0, by_row)
        table = start.to(dtype, copy=True)
        product = csid.refresh(table, design.offsets, design.position)
        energy = csid.sweep(design, table, product, problem, noise.to(dtype) if noisy else None)
        return table, product, energy

    found = swept(dtype)
    with ops.plan("reference"):
        expected = swept(DOUBLE)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, slack=10)
