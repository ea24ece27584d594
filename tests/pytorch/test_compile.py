"""torch.compile, torch.export and opcheck."""

import contextlib
import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.testing import assert_close

import tuckerops as tk
from tests.pytorch.cases import CLOSE, OurOps, Solve, build, points, reference, value_and_gradients
from tuckerops.ops.torch_private import constant_when_compiled

pytestmark = pytest.mark.usefixtures("fresh_compiler")
ONE_OF_EACH_OP = ["tucker", "driven", "dopri5", "multilinear"]


def test_one_full_graph_serves_every_batch(module, device):
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)
    for batch, stance in [(7, "default"), (2, "fail_on_recompile"), (600, "fail_on_recompile")]:
        x = points(batch, device=device)
        expected = reference(value_and_gradients, module, x)
        with torch.compiler.set_stance(stance):
            assert_close(value_and_gradients(module, x, compiled), expected, **CLOSE)


def test_inductor(x, device):
    layers = torch.nn.Sequential(build("dopri5"), build("pinet")).to(device)
    compiled = value_and_gradients(layers, x, torch.compile(layers, fullgraph=True))
    assert_close(compiled, reference(value_and_gradients, layers, x), **CLOSE)


def test_an_exported_program_keeps_its_kernel_and_its_gradients(module, x, device):
    program = torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert "tuckerops" in str(program.graph)
    exported, x = program.module(), points(33, device=device)
    assert_close(value_and_gradients(exported, x), value_and_gradients(module, x), **CLOSE)
    assert_close(torch.vmap(exported)(x.view(3, 11, 3)).flatten(0, 1), module(x))
    assert_close(torch.func.jacfwd(exported)(x[:2]), torch.func.jacrev(module)(x[:2]), **CLOSE)


@pytest.mark.parametrize("name", ONE_OF_EACH_OP)
def test_a_strict_export_survives_saving(name):
    module, x, file = build(name), points(4), io.BytesIO()
    torch.export.save(torch.export.export(module, (x,), strict=True), file)
    assert_close(torch.export.load(file).module()(x), module(x))


@pytest.mark.parametrize(
    "make", [lambda: tk.TuckerNet(3, 2, 2, 2), lambda: Solve(tk.PolyNet(3, 3, 1), method="euler")]
)
def test_transforms_inside_compiled_code(make):
    module, x = make().double(), points(2)
    jacobians = torch.func.vmap(torch.func.jacrev(module))
    assert_close(torch.compile(jacobians, backend="aot_eager", fullgraph=True)(x), jacobians(x))


def test_an_adaptive_solve_under_compiled_transforms():
    module, x = Solve(tk.PolyNet(3, 3, 1)).double(), points(2)
    mapped = torch.compile(torch.vmap(module), backend="aot_eager", fullgraph=True)
    assert_close(mapped(x), module(x))
    slope = torch.func.grad(lambda x: module(x).square().sum())
    assert_close(torch.compile(slope, backend="aot_eager")(x), slope(x))


def test_a_derivative_through_compiled_code_is_right_or_raises():
    module, x = build("tucker"), points(4).requires_grad_()
    compiled = torch.compile(module, backend="aot_eager")
    with pytest.raises(RuntimeError, match=r"double backward|donated"):
        torch.autograd.grad(compiled(x).square().sum(), x, create_graph=True)[0].sum().backward()
    # torch 2.13 refuses dual tensors here, and 2.14 gives their tangent.
    with forward_ad.dual_level(), contextlib.suppress(NotImplementedError):
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        assert_close(*[forward_ad.unpack_dual(each(dual)).tangent for each in (compiled, module)])


def test_compiled_code_follows_the_forced_plan():
    backend = CompileCounterWithBackend("eager")
    compiled, x = torch.compile(build("tucker"), backend=backend, fullgraph=True), points(4)
    assert_close(compiled(x), reference(compiled, x))
    assert ["tuckerops" in str(each.graph) for each in backend.graphs] == [True, False]


def test_a_constant_is_worked_out_once_and_not_traced():
    @constant_when_compiled
    def untraceable():
        return len(tk._C.instruction_set())

    compiled = torch.compile(lambda x: x * untraceable(), backend="eager", fullgraph=True)
    assert compiled(torch.ones(())) == untraceable()


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_compiled_solves_report_failures(method):
    model, t = tk.PolyNet(1, 1, 2), torch.linspace(0, 2, 21)
    model.coefficients.data = torch.tensor([[0.0, 0.0, 1.0]])
    solve = torch.compile(tk.odeint, backend="aot_eager", fullgraph=True)
    y0 = torch.tensor([[0.1], [1.0]])
    with pytest.raises(tk.SolverError, match="trajectory 1 blew up"):
        solve(model, y0, t, method=method)
    with pytest.raises(ValueError, match="t must be increasing or decreasing"):
        solve(model, y0, t.roll(1), method=method)
    _, status = solve(tk.VectorField(model), y0, t, method=method, return_status=True)
    assert status.solved.tolist() == [True, False]


@pytest.mark.parametrize("name", ONE_OF_EACH_OP)
def test_opcheck_on_the_calls_that_a_module_makes(name, x, device):
    module = build(name, device)
    with OurOps() as forward:
        y = module(x)
    with OurOps() as backward:
        y.sum().backward()
    assert forward.calls
    assert backward.calls
    for op, arguments in forward.calls.items():
        torch.library.opcheck(op, arguments)
    for op, arguments in backward.calls.items():
        detached = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, arguments)
        torch.library.opcheck(op, detached)


def test_compiled_code_keeps_tangents_or_raises():
    def made_inside(x, tangent):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(module(forward_ad.make_dual(x, tangent))).tangent

    def drops_tangents(graph, _):  # as Inductor does, without its seconds of compiling
        return lambda *tensors: graph(*[each.detach() for each in tensors])

    module, x, tangent = build("polynet"), points(4), points(4)
    with torch.no_grad():
        for backend in ("eager", "aot_eager"):
            found = torch.compile(made_inside, backend=backend)(x, tangent)
            assert_close(found, made_inside(x, tangent))
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="dual tensors"):
            torch.compile(module, backend=drops_tangents)(forward_ad.make_dual(x, tangent))


def test_the_ops_on_own_tensors_compile_for_any_shape():
    models, x = (
        [tk.TuckerNet(3, 2, 3, 2), tk.PiNet(3, 2, 3, 2), tk.PolyNet(3, 2, 2)],
        torch.randn(5, 3),
    )

    def total(x, tucker, pinet, dense):
        return tk.ops.tucker(x, *tucker) + tk.ops.pinet(x, *pinet) + tk.ops.polynomial(x, *dense)

    compiled = torch.compile(total, backend="eager", fullgraph=True, dynamic=True)
    assert_close(compiled(x, *[each.weights() for each in models]), sum(each(x) for each in models))
