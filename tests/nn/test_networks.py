import copy
import math
import pickle

import numpy as np
import pytest
import sympy
import torch

import tuckerops as tk
from tuckerops.factorise.features import sample_jacobian
from tuckerops.factorise.quadratics import quadratic_starts
from tuckerops.ops.monomials import monomial_exponents

F64 = {"dtype": torch.float64}
BUILDERS = {
    "tucker": lambda d, n, **kw: tk.TuckerNet(d, 2, n, 2, **kw),
    "shared": lambda d, n, **kw: tk.TuckerNet(d, 2, n, 3, shared_factors=True, output_rank=3, **kw),
    "unequal": lambda d, n, **kw: tk.TuckerNet(d, 2, n, [1 + k % 3 for k in range(n)], **kw),
    "unbiased": lambda d, n, **kw: tk.TuckerNet(d, 2, n, 2, bias=False, **kw),
    "dense": lambda d, n, **kw: tk.PolyNet(d, 2, n, **kw),
} | {
    variant: lambda d, n, variant=variant, **kw: tk.PiNet(d, 2, n, 5, variant=variant, **kw)
    for variant in ("v1", "ccp", "ncp", "ncp_skip")
}


def count(model):
    return sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize(
    ("d", "n", "rank", "published"),
    [
        (4, 4, 2, 224),
        (4, 5, 2, 328),
        (4, 4, 3, 564),
        (4, 5, 3, 1272),
        (5, 4, 3, 765),
        (5, 4, 4, 1760),
    ],
)
def test_tuckernet_has_the_published_parameter_count(d, n, rank, published):
    assert count(tk.TuckerNet(d, d, n, rank)) == published


@pytest.mark.parametrize(
    ("d", "n", "rank", "published"),
    [
        *[(4, 4, 8, 484), (4, 5, 8, 596), (4, 4, 12, 916), (4, 5, 12, 1132)],
        *[(5, 4, 10, 735), (5, 4, 15, 1400), (5, 4, 20, 2265)],
        (5, 4, 25, 3330),  # The paper prints 3300.
    ],
)
def test_pinet_has_the_published_parameter_count(d, n, rank, published):
    assert count(tk.PiNet(d, d, n, rank)) == published


def test_polynet_has_one_parameter_per_output_and_monomial():
    assert count(tk.PolyNet(3, 3, 3)) == 60


@pytest.mark.parametrize(
    ("build", "rank", "directions"),
    [(tk.TuckerNet, 2, 160), (tk.TuckerNet, 3, 280), (tk.PiNet, 8, 276)],
)
def test_the_papers_models_move_so_many_of_280_coefficients(build, rank, directions):
    model = build(4, 4, 4, rank, **F64)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.6)
    jacobian = tk.ops.coefficient_jacobian(model.architecture, model.weights())
    assert torch.linalg.matrix_rank(jacobian, rtol=1e-12) == directions


def test_tuckernet_is_the_papers_formula(device):
    model = tk.TuckerNet(3, 2, 3, [2, 3, 4], device=device, **F64)
    x = torch.randn(4, 5, 3, device=device, **F64)
    forms = torch.einsum("qrd,...d->...qr", model.factors, x) + model.factor_bias
    expected = torch.einsum("qijk,...qi,...qj,...qk->...q", model.core, *forms.split([2, 3, 4], -1))
    torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.parametrize("degree", [1, 2, 4])
def test_the_polynomial_is_the_model(kind, degree, device):
    model = BUILDERS[kind](3, degree, device=device, **F64)
    for weight in model.parameters():
        torch.nn.init.normal_(weight)
    polynomial, x = model.polynomial(), torch.randn(50, 3, device=device, **F64)
    assert polynomial.coefficients.shape == (2, math.comb(3 + degree, 3))
    with tk.plan("reference"):
        torch.testing.assert_close(polynomial(x), model(x))


def test_the_polynomial_equals_sympys_expansion():
    model, symbols = tk.TuckerNet(2, 1, 3, 2, **F64), sympy.symbols("a b")
    core, factors, biases = (weight.detach().numpy()[0] for weight in model.weights())
    forms = (factors @ np.array(symbols) + biases).reshape(3, 2)
    expected = tk.Polynomial.from_sympy(
        sympy.expand(core @ forms[2] @ forms[1] @ forms[0]), symbols
    )
    np.testing.assert_allclose(model.polynomial().coefficients, expected.dense(3), atol=1e-14)


@pytest.mark.parametrize("kind", [kind for kind in BUILDERS if kind not in ("unbiased", "dense")])
@pytest.mark.parametrize("degree", [1, 3, 8])
def test_a_new_models_output_has_unit_scale(kind, degree):
    x = torch.randn(500, 6)
    sizes = [BUILDERS[kind](6, degree)(x).square().mean().sqrt().item() for _ in range(12)]
    assert 0.4 < np.median(sizes) < 1.5
    assert max(sizes) < 4


@pytest.mark.parametrize("kind", BUILDERS)
def test_models_can_be_copied_pickled_and_rebuilt(kind):
    model, x = BUILDERS[kind](3, 3), torch.randn(7, 3)
    rebuilt = type(model)(**model.config(), device="meta").to_empty(device="cpu")
    rebuilt.load_state_dict(model.state_dict())
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), rebuilt):
        assert torch.equal(twin(x), model(x))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: tk.TuckerNet(50, 50, 12, 20), ValueError, "weights and the limit"),
        (lambda: tk.PolyNet(100, 1, 8), ValueError, "monomials and the limit"),
        (lambda: tk.TuckerNet(100, 1, 8, 1).polynomial(), ValueError, "monomials and the limit"),
        (lambda: tk.TuckerNet(0, 1, 2, 2), ValueError, "in_features"),
        (lambda: tk.TuckerNet(2, 1, 3, [2, 2]), ValueError, "rank"),
        (lambda: tk.PiNet(2, 1, 2.5, 2), TypeError, "degree"),
        (lambda: tk.PiNet(2, 1, 2, 2, variant="v2"), ValueError, "variant"),
        (lambda: tk.PolyNet(2, 1, 2, dtype=torch.int64), TypeError, "dtype"),
        (lambda: tk.TuckerNet.from_polynomial("x + y"), TypeError, "polynomial"),
        (lambda: tk.PolyNet.from_polynomial(tk.Polynomial([[1]], [math.nan])), ValueError, "NaN"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def random_polynomial(d, outputs, degree, seed):
    """Sparse, with coefficients over twelve orders of magnitude."""
    rng, exponents = np.random.default_rng(seed), monomial_exponents(d, degree)
    shape = (outputs, len(exponents))
    sizes = 10.0 ** rng.uniform(-6, 6, shape) * (rng.random(shape) < 0.5)
    return tk.Polynomial(exponents, rng.normal(size=shape) * sizes)


@pytest.mark.parametrize("seed", range(12))
def test_from_polynomial_is_exact_without_a_rank(seed):
    d, outputs, degree = 1 + seed % 4, 1 + seed % 3, seed % 5
    polynomial = random_polynomial(d, outputs, degree, seed)
    expected = polynomial.dense(max(degree, 1))
    state = torch.get_rng_state()
    for model in (
        tk.PolyNet.from_polynomial(polynomial),
        tk.TuckerNet.from_polynomial(polynomial),
        tk.TuckerNet.from_polynomial(polynomial, shared_factors=True),
    ):
        found = model.polynomial().dense(max(degree, 1))
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-18)
    assert torch.equal(state, torch.get_rng_state())


def test_from_polynomial_finds_the_multilinear_rank():
    x = sympy.symbols("x:5")
    first, second = x[0] + 2 * x[1] - x[4], x[2] - x[3] + 1
    polynomial = tk.Polynomial.from_sympy(sympy.expand(first**2 * second + second**3), x)
    assert tk.TuckerNet.from_polynomial(polynomial).rank == 2


@pytest.mark.parametrize("seed", range(3))
def test_refinement_recovers_a_planted_low_rank_model(seed):
    torch.manual_seed(seed)
    polynomial = tk.TuckerNet(4, 2, 3, 2, **F64).polynomial()
    found = tk.TuckerNet.from_polynomial(polynomial, rank=2).polynomial()
    np.testing.assert_allclose(found.coefficients, polynomial.coefficients, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_mixed_up_modes_are_regrouped(seed):
    torch.manual_seed(seed)
    polynomial = tk.TuckerNet(8, 1, 3, 3, **F64).polynomial()
    found = tk.TuckerNet.from_polynomial(polynomial, rank=3).polynomial()
    np.testing.assert_allclose(found.coefficients, polynomial.coefficients, atol=1e-9)


@pytest.mark.parametrize("terms", ["a*b + c*d", "(a - b)*c - d + 8", "a**2 + b**2 - 1", "3*e"])
def test_a_quadratic_is_factorised_in_closed_form(terms):
    polynomial = tk.Polynomial.from_sympy(sympy.sympify(terms), sympy.symbols("a:e"))
    architecture, expected = tk.ops.Architecture.tucker(5, 1, 2, 2), polynomial.dense(2)
    (flat,) = quadratic_starts(architecture, torch.from_numpy(expected))
    found = tk.ops.coefficients(architecture, architecture.unflatten(flat))
    np.testing.assert_allclose(found, expected, atol=1e-13)


@pytest.mark.parametrize("ranks", [[3], [2, 1, 3], [2, 3, 2, 2]])
def test_the_sample_jacobian_is_autograds(ranks):
    model, x = tk.TuckerNet(4, 1, len(ranks), ranks, **F64), torch.randn(5, 4, **F64)
    rows = [torch.autograd.grad(model(point), model.weights()) for point in x]
    expected = torch.stack([torch.nn.utils.parameters_to_vector(row) for row in rows])
    torch.testing.assert_close(sample_jacobian(model.architecture, model.weights(), x)[0], expected)


def test_a_wide_model_is_refined_without_a_jacobian():
    polynomial = tk.TuckerNet(24, 1, 3, 1, **F64).polynomial()
    found = tk.TuckerNet.from_polynomial(polynomial, rank=1).polynomial()
    np.testing.assert_allclose(found.coefficients, polynomial.coefficients, atol=1e-8)
