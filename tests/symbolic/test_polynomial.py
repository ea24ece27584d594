import ast

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from scipy.integrate import solve_ivp
from sklearn.preprocessing import PolynomialFeatures

from tuckerops import Polynomial

HOSTILE = [
    "__import__('os').getcwd()",
    'a\nraise SystemExit #"""',
    r"\input{notes}^^5c%$",
    "lambda",
    "état (µg/l)",
    "t",
    "\x1b[2J",
]


def random_polynomial(seed):
    rng = np.random.default_rng(seed)
    d, o, m = rng.integers(1, 5), rng.integers(1, 4), rng.integers(0, 9)
    coefficients = rng.normal(size=(o, m)) * (rng.random((o, m)) < 0.7)
    return Polynomial(rng.integers(0, 3, (m, d)), coefficients), rng


def by_definition(p, x):
    return (x[..., None, :] ** p.exponents).prod(-1) @ p.coefficients.T


def compiled(source):
    namespace = {}
    exec(source, namespace)
    return namespace["rhs"]


@pytest.mark.parametrize("seed", range(20))
def test_every_form_has_the_same_values(seed):
    p, rng = random_polynomial(seed)
    x = rng.normal(size=(6, p.in_features))
    expected = pytest.approx(by_definition(p, x), rel=1e-11, abs=1e-11)
    assert p(x) == expected
    assert p(torch.tensor(x)).numpy() == expected
    features = PolynomialFeatures(p.degree + 1).fit_transform(x)
    assert features @ p.dense(p.degree + 1).T == expected
    assert Polynomial.from_sympy(p.to_sympy(), p.names)(x) == expected
    texts = [side.replace("^", "**") for side in p.expressions(17)]
    values = [[eval(s, dict(zip(p.names, row, strict=True))) for s in texts] for row in x]
    assert np.array(values) == expected


@pytest.mark.parametrize("seed", range(20))
def test_affine_change_of_variables(seed):
    p, rng = random_polynomial(seed)
    d, o = p.in_features, p.out_features
    a, b, c, e = (rng.normal(size=shape) for shape in [(d, 2), d, (3, o), 3])
    z = rng.normal(size=(5, 2))
    assert p.transformed(a, b, c, e)(z) == pytest.approx(p(z @ a.T + b) @ c.T + e, rel=1e-8)
    scale, x = rng.normal(size=d), rng.normal(size=(5, d))
    assert p.transformed(scale, b, 2.0)(x) == pytest.approx(2 * p(x * scale + b), rel=1e-8)


def test_scaling_keeps_a_polynomial_sparse_and_shifting_is_exact():
    p = Polynomial([[3, 0], [1, 1]], [1, 2], ["a", "b"])
    assert str(p.transformed([2, 3])) == "y0 = 12*a*b + 8*a^3"
    assert str(p.transformed(shift=[-1000, 0])) == (
        "y0 = -1000000000 + 3000000*a - 2000*b - 3000*a^2 + 2*a*b + a^3"
    )


def test_shapes_and_many_rows():
    p = Polynomial([[0, 0], [2, 1]], [[1, 2], [0, 3], [4, 0]])
    assert p([2, 3]).tolist() == [25, 36, 4]
    assert p(np.zeros((0, 2))).shape == (0, 3)
    assert p(torch.zeros(4, 5, 2)).shape == (4, 5, 3)
    x = np.random.default_rng(0).normal(size=(600_000, 2))
    np.testing.assert_allclose(p(x)[:, 1], 3 * x[:, 0] ** 2 * x[:, 1])


def test_tensors_keep_dtype_device_gradients_and_accuracy(device):
    cube = Polynomial([[3]], [1]).transformed(shift=-1000)
    x = torch.tensor([[1000.5], [1000.0]], device=device, requires_grad=True)
    y = cube(x)
    y.sum().backward()
    assert (y.dtype, y.device) == (x.dtype, x.device)
    assert y.flatten().tolist() == [0.125, 0]
    assert x.grad.flatten().tolist() == [0.75, 0]


def test_coefficients_are_copied():
    weights = torch.ones(1, 1, dtype=torch.float64, requires_grad=True)
    p = Polynomial([[1]], weights)
    weights.data.zero_()
    assert p.coefficients.tolist() == [[1]]


def test_text_and_latex():
    p = Polynomial(
        [[2, 1], [0, 0], [1, 0], [0, 1]],
        [[1, -2.5, 1e-30, 0], [0, 0, -1, 1 / 3], [0, 0, 0, 0]],
        ["x1", "θ"],
        ["x1'", "θ''", "net flow"],
    )
    assert str(p).splitlines() == [
        "x1' = -2.5 + 1e-30*x1 + x1^2*θ",
        "θ'' = -x1 + 0.333333*θ",
        "`net flow` = 0",
    ]
    assert p.to_latex(3).splitlines()[1:-1] == [
        r"\dot{x}_{1} &= -2.5 + 1 \times 10^{-30}\,x_{1} + x_{1}^{2}\,\theta \\",
        r"\ddot{\theta} &= -x_{1} + 0.333\,\theta \\",
        r"\text{net flow} &= 0",
    ]
    assert p.monomials == ["x1^2*θ", "1", "x1", "θ"]


@pytest.mark.parametrize("digits", [1, 4, 9, 12])
def test_a_rounded_polynomial_prints_exactly(digits):
    p = Polynomial([[0]], [np.pi * 1e5]).rounded(digits)
    assert float(p.expressions()[0]) == p.coefficients[0, 0] == round(np.pi * 1e5, digits - 6)


def test_pruning_on_data_keeps_a_small_coefficient_that_matters():
    p = Polynomial([[0], [1], [3]], [1e-5, 1, 1e-9])
    assert p.pruned(1e-6, np.array([[1e4], [2e4]])).monomials == ["x0", "x0^3"]
    assert p.pruned(1e-6).monomials == ["1", "x0"]


def test_exported_function_solves_a_driven_second_order_system():
    p = Polynomial([[1, 0, 0], [0, 0, 1]], [-4, 3], ["x", "x'", "u"], ["x''"])
    rhs = compiled(p.to_python(order=2))
    solution = solve_ivp(rhs, (0, 2), [0, 1], args=(np.sin,), rtol=1e-10, atol=1e-12)
    assert solution.y[:, -1] == pytest.approx([np.sin(2), np.cos(2)], abs=1e-8)
    assert rhs(0, [1, 5], 2.0) == [5, 2]


def test_exported_function_of_thousands_of_terms_compiles():
    exponents = PolynomialFeatures(30).fit(np.zeros((1, 3))).powers_
    p = Polynomial(exponents, np.random.default_rng(0).normal(size=len(exponents)))
    assert compiled(p.to_python())(0, [0.5], [0.2, -0.3]) == pytest.approx(p([0.5, 0.2, -0.3]))


def test_names_stay_text():
    count = len(HOSTILE)
    p = Polynomial(np.eye(count, dtype=int), np.diag(np.arange(count) + 2), HOSTILE, HOSTILE)
    assert [e.free_symbols.pop().name for e in p.to_sympy()] == HOSTILE
    source = p.to_python()
    assert not any(isinstance(n, ast.Call | ast.Raise) for n in ast.walk(ast.parse(source)))
    assert compiled(source)(0, np.ones(count)) == list(range(2, count + 2))
    assert len(str(p).splitlines()) == count
    assert "\x1b" not in str(p) + p.to_latex() + source
    assert r"\input" not in p.to_latex()
    assert "^^" not in p.to_latex()


def test_from_sympy_expands_products():
    x, y = sympy.symbols("x y", real=True)
    p = Polynomial.from_sympy(sympy.Matrix([y * (x - sympy.Rational(1, 2)), 0]), [x, y])
    assert str(p) == "y0 = -0.5*y + x*y\ny1 = 0"
    assert p.to_sympy([x, y])[0].subs({x: 1, y: 4}) == 2.0


X = sympy.Symbol("x")
LINE = Polynomial([[1]], [2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Polynomial([1, 2], [1, 2]), "exponents must have shape"),
        (lambda: Polynomial([[-1]], [1]), "non-negative"),
        (lambda: Polynomial([[0.5]], [1]), "integers"),
        (lambda: Polynomial([[1]], [1, 2]), "coefficients must have shape"),
        (lambda: Polynomial([[1]], [1j]), "real numbers"),
        (lambda: Polynomial([[1, 0]], [1], ["a", "a"]), "distinct"),
        (lambda: Polynomial([[1, 0]], [1], "ab"), "not one string"),
        (lambda: LINE([1, 2]), r"x must have shape \[..., 1\]"),
        (lambda: LINE.dense(0), "degree must be at least"),
        (lambda: LINE.transformed(shift=[1, 2]), "shift"),
        (lambda: LINE.pruned(0.1, [[np.nan]]), "finite"),
        (lambda: LINE.to_python(order=2), "order=2"),
        (lambda: LINE.to_python("f(): pass"), "identifier"),
        (lambda: Polynomial.from_sympy(["x + 1"], [X]), "SymPy expressions"),
        (lambda: Polynomial.from_sympy([sympy.sin(X)], [X]), "real polynomials"),
        (lambda: Polynomial.from_sympy([sympy.I * X], [X]), "real polynomials"),
        (lambda: Polynomial.from_sympy([X], ["y"]), "uses x"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_tables_are_read_by_name_and_masks_are_kept():
    p = Polynomial([[1, 0], [0, 2]], [1, 10], ["a", "b"])
    table = pd.DataFrame({"b": [1, 2], "note": ["x", "y"], "a": [3, 4]})
    assert p(table).tolist() == [[13], [44]]
    with pytest.raises(ValueError, match=r"lacks \['a'\]"):
        p(table[["b", "note"]])
    np.testing.assert_array_equal(p(np.ma.masked_equal([[3, 1], [-9, 2]], -9)), [[13], [np.nan]])
