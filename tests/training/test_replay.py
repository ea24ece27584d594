"""Replayed legs take the very steps of a plain run, and leave few of them outside the graph."""

import pytest
import torch

from tuckerops.ops import Architecture
from tuckerops.ops.losses import AdamState, Samples, Windows, adam_steps
from tuckerops.training import replay

MODEL = Architecture.polynomial(2, 2, 2)
BATCH, STEPS = 3, 3000


@pytest.mark.parametrize("kind", [Samples, Windows])
@pytest.mark.parametrize("size", [3, 20, 1200, 1201, 1499, 20_000])
def test_replayed_steps_are_the_plain_ones(monkeypatch, kind, size):
    y, times = torch.rand(2, size, 2), 0.1 * torch.rand(2, size, dtype=torch.float64).cumsum(0)
    data = Samples(*y, torch.ones(2)) if kind is Samples else Windows(y, times, y[:1].clone())
    rates = torch.linspace(1e-2, 1e-3, STEPS, dtype=torch.float64)
    ours, plain = (AdamState.start(torch.zeros(12), torch.ones(12)) for _ in range(2))
    graphs, replayed = [], []

    def captured(call, device):
        graphs.append(call)
        return lambda: replayed.append(call()) or replayed[-1]

    monkeypatch.setattr(replay, "captured", captured)
    burst = replay.Replay(
        lambda part, rates, first: adam_steps(MODEL, ours, part, rates, BATCH, first), data, BATCH
    )
    losses = []
    while len(losses) < STEPS:
        losses += burst(rates[len(losses) :][:450], len(losses)).tolist()
    torch.testing.assert_close(torch.tensor(losses), adam_steps(MODEL, plain, data, rates, BATCH))
    torch.testing.assert_close(ours.vectors, plain.vectors)
    assert len(graphs) == 1
    assert sum(map(len, replayed)) >= 0.98 * STEPS - 2 * burst.leg
