import random

import pytest

from tests.cuda.devices import A100, H100, RTX_4090, T4
from tests.ops.cases import random_architecture
from tuckerops.ops import Architecture

KERNELS = ["Evaluate", "EvaluateBackward", "SampleLoss"]
SOLVERS = ["FixedSolve", "FixedBackward", "WindowLoss", "AdaptiveSolve", "AdaptiveBackward"]


@pytest.mark.parametrize("limits", [H100, A100, T4])
def test_plans_fit_the_device_and_serve_every_batch_or_none(extension, limits):
    draw, served = random.Random(0), 0
    for _ in range(500):
        architecture = random_architecture(draw)
        solves = architecture.in_features >= architecture.out_features
        kernel = draw.choice(KERNELS + SOLVERS * solves)
        launch = (kernel, draw.random() < 0.5, architecture.code)
        plans = [
            extension.describe(*launch, samples, limits, method=5, wants_input=wants_input)
            for wants_input in (True, False)
            for samples in (1, 10**4, 10**10)
        ]
        # Python asks about the first of these, and may then launch any.
        if plans[0] is None:
            continue
        served += 1
        for plan in plans:
            assert 0 < plan["shared_bytes"] <= limits[2]
            assert plan["threads"] in (32, 64, 128, 256)
    assert served > 400


@pytest.mark.parametrize(
    ("architecture", "served"),
    [
        (Architecture.tucker(16, 16, 3, 8), True),
        (Architecture.tucker(5, 5, 5, 5), True),
        (Architecture.pinet(5, 5, 4, 25), True),
        (Architecture.pinet(64, 64, 4, 128), False),
        (Architecture.polynomial(32, 32, 3), False),
        (Architecture.tucker(60_000, 1, 1, 1), False),
        (Architecture.tucker(2, 1, 13, 4), False),
    ],
)
def test_what_is_too_large_is_not_served(extension, architecture, served):
    for kernel in KERNELS:
        plan = extension.describe(kernel, False, architecture.code, 1, H100, wants_input=True)
        assert (plan is not None) == served


@pytest.mark.parametrize("samples", [10**6, 10**8, 10**9])
def test_no_thread_sums_gradients_for_long(extension, samples):
    plan = extension.describe(
        "SampleLoss", False, Architecture.tucker(4, 4, 4, 3).code, samples, H100
    )
    assert samples / (plan["blocks"] * plan["threads"] * plan["slots"]) < 1100


def test_the_input_gradient_leaves_the_grid_as_large(extension):
    draw, split = random.Random(1), 0
    for _ in range(300):
        launch = ("EvaluateBackward", False, random_architecture(draw).code)
        samples = draw.randint(256, 16_384)
        plain, wanted = (
            extension.describe(*launch, samples, H100, wants_input=each) for each in (False, True)
        )
        if plain:
            assert (wanted["parts"], wanted["blocks"]) == (plain["parts"], plain["blocks"])
            split += wanted["parts"] > 1
    assert split > 20


@pytest.mark.parametrize(
    ("limits", "float64", "flops"),
    [(H100, False, 67e12), (H100, True, 34e12), (RTX_4090, False, 83e12), (RTX_4090, True, 1.3e12)],
)
def test_a_launch_is_short_at_a_tenth_of_the_cards_peak(extension, limits, float64, flops):
    launch = ("EvaluateBackward", float64, Architecture.pinet(5, 5, 4, 20).code, 10**10, limits)
    samples = extension.describe(*launch, sample_cost=7000)["launch_samples"]
    assert 0.1 < 2 * 7000 * samples / (flops / 10) < 1
