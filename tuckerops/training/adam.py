"""Adam, in bursts of native steps. Python runs once a burst, and on CUDA replays it as a graph."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.losses import AdamState, Data, Samples, adam_steps
from tuckerops.ops.plans import goes_wide
from tuckerops.training.objective import Objective, shared_loss_and_gradient
from tuckerops.training.quadratic import quadratic_form
from tuckerops.training.replay import Replay
from tuckerops.training.session import Session

Burst = Callable[[Tensor, int], Tensor]
"""Takes one step per rate [n], counting from a given step, and returns the loss before each.

It may leave the last few rates for the next burst."""

_DEFAULT_STEPS = 5000
_WARM_UP_STEPS, _WARM_UP_BATCH = 2000, 256
_LEAST_BURST = 100
_BLOWN_UP = 10.0


def adam(session: Session, objective: Objective) -> None:
    options = session.options
    steps = session.progress.allowed(_DEFAULT_STEPS)
    _run(session, objective, steps, options.lr, options.batch_size or objective.size)


def warm_up(session: Session, objective: Objective) -> None:
    """Minibatches take an untrained model most of the way, for the price of a few gradients."""
    progress = session.progress
    if objective.loss(session.architecture, progress.weights) > 0.1 * objective.baseline:
        steps = min(_WARM_UP_STEPS, progress.allowed(2 * _WARM_UP_STEPS) // 2)
        _run(session, objective, steps, None, _WARM_UP_BATCH)


def _run(session: Session, objective: Objective, steps: int, lr: float | None, batch: int) -> None:
    architecture, progress = session.architecture, session.progress
    progress.optimizers["adam"] = None
    start, batch = progress.weights, min(batch, objective.size)
    if batch < objective.size:
        order = torch.randperm(objective.size, generator=session.generator, device="cpu")
        objective = Objective(
            objective.data.taken(order.to(start.device)), objective.ranks, objective.dtype
        )
    form = quadratic_form(session, steps) if batch == objective.size else None
    dtype = torch.float64 if form else objective.dtype
    state = AdamState.start(start.to(dtype), session.step_scale.to(dtype))
    if objective.ranks.count > 1 and not form:
        burst = _shared_bursts(architecture, objective, state, batch, session.step_scale)
        length = _LEAST_BURST
    else:
        burst, length = _bursts(architecture, form or objective.data, state, batch, steps)
    peak, first = lr or _default_rate(architecture), 0
    while first < steps:
        count = torch.arange(
            first, min(first + length, steps), dtype=torch.float64, device=start.device
        )
        losses = burst(peak * _decay(count / steps), first).tolist()
        progress.weights, first = state.best_weights, first + len(losses)
        progress.record(losses)
        if not math.isfinite(losses[-1]):
            break

    # The best loss on a minibatch may be luck, so the whole data decides.
    candidates = [start, state.best_weights.double(), state.weights.double()]
    scores = torch.tensor(
        [objective.loss(architecture, flat) for flat in candidates], dtype=torch.float64
    )
    progress.weights = candidates[int(scores.nan_to_num(math.inf).argmin())]
    blown_up = not scores[-1] <= _BLOWN_UP * max(float(scores[0]), objective.baseline)
    progress.status = "diverged" if blown_up else "step limit"


def _default_rate(architecture: Architecture) -> float:
    """Weights start at about 1 / √(their layer's width), and steps should be in proportion."""
    return 0.03 / math.sqrt(max(architecture.in_features, *architecture.ranks, 1))


def _decay(fraction: Tensor) -> Tensor:
    """1 for the first half of the run, then half a cosine down to 0."""
    return (1 + torch.cos(math.pi * (2 * fraction - 1).clamp(min=0))) / 2


def _bursts(
    architecture: Architecture, data: Data, state: AdamState, batch: int, steps: int
) -> tuple[Burst, int]:
    """How to take a burst of steps, and how many to take at once."""
    length = min(10 * _LEAST_BURST, max(_LEAST_BURST, steps // 10))

    def native(data: Data, rates: Tensor, first: int) -> Tensor:
        return adam_steps(architecture, state, data, rates, batch, first)

    if state.weights.is_cuda and _can_be_captured(architecture, data):
        replay = Replay(native, data, batch)
        if replay.leg <= steps // 3:
            return replay, max(length, replay.leg)
    return partial(native, data), length


def _can_be_captured(architecture: Architecture, data: Data) -> bool:
    return data.is_fused(architecture) or (isinstance(data, Samples) and goes_wide(data.y))


def _shared_bursts(
    architecture: Architecture,
    objective: Objective,
    state: AdamState,
    batch: int,
    step_scale: Tensor,
) -> Burst:
    """Each rank takes its part of every batch, and all of them make the same update."""
    ranks, starts = objective.ranks, range(0, objective.size, batch)
    change = torch.zeros_like(state.weights)
    optimizer = torch.optim.Adam([change])

    def burst(rates: Tensor, first: int) -> Tensor:
        losses = []
        for step, rate in enumerate(rates.tolist(), first):
            start = starts[step % len(starts)]
            size = min(batch, objective.size - start)
            own = objective.data.taken(slice(start, start + size)).taken(ranks.share(size))
            loss, change.grad = shared_loss_and_gradient(
                architecture, state.weights, own, size, ranks
            )
            losses.append(loss)
            if loss < state.best_loss:
                state.best_loss.copy_(loss)
                state.best_weights.copy_(state.weights)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            state.weights.addcmul_(step_scale, change)
            change.zero_()
        return torch.stack(losses)

    return burst
