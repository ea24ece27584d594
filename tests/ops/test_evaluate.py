import random

import pytest
import torch

from tests.ops.cases import (
    DTYPES,
    FUSED_PLANS,
    architectures,
    assert_close,
    assert_matches_reference,
    random_architecture,
    random_weights,
)
from tuckerops import ops
from tuckerops.ops import Architecture
from tuckerops.ops.monomials import monomial_exponents

MODELS = architectures(3, 2)
each_model = pytest.mark.parametrize("architecture", MODELS.values(), ids=MODELS)
each_plan = pytest.mark.parametrize("plan", FUSED_PLANS)


def model(architecture):
    return lambda x, *weights: ops.evaluate(architecture, weights, x)


@pytest.mark.parametrize("plan", [*FUSED_PLANS, "reference"])
def test_tucker_is_the_papers_sum(plan):
    core, factors, bias, output = random_weights(
        Architecture.tucker(4, 2, 3, [2, 3, 4], output_rank=5)
    )
    x = torch.randn(40, 4, dtype=torch.float64)
    modes = (torch.einsum("qid,bd->bqi", factors, x) + bias).split([2, 3, 4], dim=2)
    with ops.plan(plan):
        found = ops.tucker(x, core, factors, bias, output)
    assert_close(found, torch.einsum("oq,qijk,bqi,bqj,bqk->bo", output, core, *modes))


@pytest.mark.parametrize("plan", [*FUSED_PLANS, "reference"])
@pytest.mark.parametrize(
    ("variant", "expected"),
    [("v1", 2 * 256), ("ccp", 2 * 30), ("ncp", 2 * 80), ("ncp_skip", 2 * 85)],
)
def test_pinet_of_width_one_by_hand(plan, variant, expected):
    # At x = 2, U x is 5, the mixing map is 3 s + 1, and O is 2 s.
    def full(value, *shape):
        return torch.full(shape, float(value))

    mixes = {"v1": 2, "ccp": 0}.get(variant, 1)
    mix = (full(3, mixes, 1, 1), full(1, mixes, 1)) if mixes else ()
    maps = (full(2, 2, 1, 1), full(1, 2, 1), full(2, 1, 1), full(0, 1), *mix)
    with ops.plan(plan):
        assert ops.pinet(full(2, 1), *maps, variant=variant).item() == expected


@pytest.mark.parametrize("plan", ["contract", "reference"])
def test_polynomial_follows_the_listed_exponents(plan):
    x, coefficients = torch.randn(9, 3).double(), torch.randn(2, 35).double()
    monomials = (x[:, None] ** torch.tensor(monomial_exponents(3, 4))).prod(dim=2)
    with ops.plan(plan):
        assert_close(ops.polynomial(x, coefficients), monomials @ coefficients.T)


@each_model
@each_plan
@pytest.mark.parametrize("dtype", DTYPES)
def test_matches_the_reference(architecture, plan, dtype, device, instruction_set):
    x = torch.randn(1003, 3, dtype=dtype, device=device, requires_grad=True)
    weights = random_weights(architecture, dtype, device)
    assert_matches_reference(model(architecture), [x, *weights], plan)


@each_model
@each_plan
def test_first_and_second_derivatives(architecture, plan, device):
    x = torch.randn(3, 3, dtype=torch.float64, device=device, requires_grad=True)
    tensors = [x, *random_weights(architecture, device=device)]
    with ops.plan(plan):
        assert torch.autograd.gradcheck(model(architecture), tensors)
        assert torch.autograd.gradgradcheck(model(architecture), tensors, fast_mode=True)


@pytest.mark.parametrize("seed", range(60))
def test_random_shapes_strides_and_frozen_tensors(seed, device, instruction_set):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    architecture, dtype = random_architecture(draw), draw.choice(DTYPES)
    batch = draw.choice(
        [(), (0,), (1,), (2,), (7,), (33,), (65,), (3, 0), (5, 13), (2, 3, 4), (700,)]
    )
    shape = (*batch, architecture.in_features)
    like = {"dtype": dtype, "device": device}
    x = draw.choice(
        [
            torch.randn(shape, **like),
            torch.randn(shape[::-1], **like).permute(*reversed(range(len(shape)))),
            torch.randn(*shape, 2, **like)[..., 1],
            torch.randn(shape[-1], **like).expand(shape),
        ]
    )
    weights = [
        each.detach().repeat_interleave(2, -1)[..., ::2] if draw.random() < 0.3 else each.detach()
        for each in random_weights(architecture, dtype, device)
    ]
    tensors = [x, *weights]
    for tensor in draw.sample(tensors, draw.randint(1, len(tensors))):
        tensor.requires_grad_()
    assert_matches_reference(model(architecture), tensors, draw.choice(FUSED_PLANS), slack=4)


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture.tucker(16, 16, 3, 11),
        Architecture.tucker(2, 2, 9, 2),
        Architecture.pinet(70, 33, 3, 131),
        Architecture.polynomial(21, 9, 3),
    ],
    ids=["wide-tucker", "deep-tucker", "pinet", "polynomial"],
)
@pytest.mark.parametrize("batch", [1, 3, 301])
@pytest.mark.parametrize("dtype", DTYPES)
def test_large_models(architecture, batch, dtype, instruction_set):
    x = torch.randn(batch, architecture.in_features, dtype=dtype, requires_grad=True)
    tensors = [x, *random_weights(architecture, dtype)]
    assert_matches_reference(model(architecture), tensors, "contract")


@pytest.mark.parametrize("degree", [2, 3, 4])
@pytest.mark.parametrize("frozen", [(), (0, 1, 4), (2, 3, 5), (6,), (1, 2, 3, 4, 5, 6)])
def test_pinet_on_a_batch_that_pays_for_folding_its_ends(degree, frozen, instruction_set):
    architecture = Architecture.pinet(5, 3, degree, 19)
    x = torch.randn(30_000, 5, dtype=torch.float64, requires_grad=True)
    tensors = [x, *random_weights(architecture)]
    for position in frozen:
        tensors[position].requires_grad_(False)
    assert_matches_reference(model(architecture), tensors, "contract")


@each_plan
def test_one_bad_sample_harms_no_other(plan, device):
    architecture = MODELS["tucker"]
    weights = random_weights(architecture, device=device)
    x = torch.randn(100, 3, dtype=torch.float64, device=device)
    good = torch.arange(100, device=device) % 7 != 1
    with ops.plan(plan):
        expected = ops.evaluate(architecture, weights, x)
        found = ops.evaluate(architecture, weights, x.where(good[:, None], torch.nan))
    assert found[~good].isnan().all()
    assert_close(found[good], expected[good])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype, device):
    architecture = MODELS["pinet-v1"]
    weights = random_weights(architecture, dtype, device)
    x = torch.randn(50, 3, device=device).to(dtype)
    wide = ops.evaluate(architecture, [each.float() for each in weights], x.float())
    assert torch.equal(ops.evaluate(architecture, weights, x), wide.to(dtype))


@each_model
def test_coefficients_and_their_jacobian(architecture, device):
    weights = random_weights(architecture, device=device)
    x = torch.randn(80, 3, dtype=torch.float64, device=device)
    with ops.plan("contract"):
        y = ops.evaluate(architecture, weights, x)
        assert_close(ops.polynomial(x, ops.coefficients(architecture, weights)), y)
        found = ops.coefficient_jacobian(architecture, weights)
    assert_matches_reference(lambda *w: ops.coefficients(architecture, w), weights, "contract")
    flat = torch.cat([each.detach().flatten() for each in weights])
    with ops.plan("reference"):
        expected = torch.autograd.functional.jacobian(
            lambda w: ops.coefficients(architecture, architecture.unflatten(w)).flatten(), flat
        )
        assert_close(ops.coefficient_jacobian(architecture, weights), expected)
    assert_close(found, expected)
