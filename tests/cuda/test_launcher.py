"""What the launcher asks of the driver, as the emulator sees it."""

import math

import pytest
import torch

from tests.cuda.cases import (
    DOUBLE,
    SHARED,
    SINGLE,
    SMALL,
    WIDE,
    check_model,
    random_weights,
    rotate,
)
from tuckerops import ops
from tuckerops.ops import Architecture
from tuckerops.ops.methods import SOLVED


def test_only_an_adaptive_solve_waits_for_the_device(emulate):
    controls = emulate()
    check_model(SMALL, torch.randn(700, 3))
    y0, t = torch.randn(5, 3), torch.tensor([0, 0.1])
    ops.runge_kutta(SMALL, random_weights(SMALL, SINGLE), y0.requires_grad_(), t).sum().backward()
    assert controls.launches > 4
    assert controls.waits == 0


@pytest.mark.parametrize(("capturing", "waits"), [(0, True), (1, False)])
def test_a_long_pass_is_cut_so_that_ctrl_c_is_heard(emulate, capturing, waits):
    # With two processors that are slow in float64, this would take over a tenth of a second.
    controls = emulate(architecture=86, capturing=capturing)
    growth, y0 = torch.tensor([[0, 0.5]], dtype=DOUBLE), torch.rand(1100, 1, dtype=DOUBLE)
    problem = (Architecture.polynomial(1, 1, 1), [growth], y0, torch.tensor([0, 2.0]))
    y = ops.runge_kutta(*problem, method="euler", substeps=20_000)
    torch.testing.assert_close(y[1], y0 * (1 + 1 / 20_000) ** 20_000)
    assert controls.launches > 1
    assert (controls.waits > 0) == waits


def test_a_large_batch_folds_a_pinet(emulate):
    controls = emulate()
    check_model(Architecture.pinet(3, 2, 3, 33), torch.randn(5000, 3))
    assert controls.launches > 10, "the two passes took no launches to fold the weights"


def test_a_long_solve_resumes_over_several_launches(emulate):
    controls = emulate()
    _, sine, status = rotate(2000, rtol=1e-13, atol=1e-13)
    assert controls.launches == controls.waits > 1
    assert status == SOLVED
    assert sine.item() == pytest.approx(math.sin(2000), abs=1e-7)


def test_sensitivities_take_one_kernel_for_any_terms(emulate, tmp_path):
    controls = emulate(tmp_path)
    (coefficients,) = random_weights(Architecture.polynomial(1, 1, 2), SINGLE)
    for terms in (None, [], [2, 0]):
        ops.sensitivities(coefficients, 2, torch.randn(3, 1), torch.tensor([0, 0.1]), terms=terms)
    assert (controls.launches, controls.compilations) == (3, 1)


def test_sums_that_do_not_fit_shared_memory(emulate, extension):
    limits = (90, 2, 40 << 10, 41 << 10)
    plan = extension.describe("EvaluateBackward", False, WIDE.code, 300, limits, wants_input=True)
    assert plan["global_sums"]
    emulate(shared_bytes=limits[2])
    check_model(WIDE, torch.randn(300, 5))


def test_a_capture_compiles_and_solves_without_waiting(emulate):
    controls = emulate(capturing=1)
    assert rotate(1)[2] == SOLVED
    assert (controls.launches, controls.waits) == (1, 0)


def test_a_gpu_newer_than_nvrtc_gets_ptx(emulate):
    emulate(architecture=120)
    check_model(SMALL, torch.randn(5, 3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"fails_launches": 1}, "launching a kernel"), ({"architecture": 70}, "sm_70")],
)
def test_errors_are_raised(emulate, settings, message):
    emulate(**settings)
    with pytest.raises(RuntimeError, match=message):
        check_model(SMALL, torch.randn(5, 3))


def test_an_expansion_that_shared_memory_cannot_hold_is_made_in_global_memory(emulate):
    emulate(shared_bytes=16 << 10)
    architecture, x = Architecture.tucker(3, 3, 4, 3), torch.randn(70, 3, dtype=DOUBLE)
    weights = [each.detach() for each in random_weights(architecture)]
    with ops.plan("expand"):
        found = ops.evaluate(architecture, weights, x)
    with ops.plan("reference"):
        torch.testing.assert_close(found, ops.evaluate(architecture, weights, x))


def test_the_comparison_fails_without_barriers(emulate):
    emulate(skips_warp_barriers=1)
    with pytest.raises(AssertionError, match="not close"):
        check_model(SHARED, torch.randn(130, 6, dtype=DOUBLE))
