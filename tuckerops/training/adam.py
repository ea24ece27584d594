"""Adam, in bursts of native steps. Python runs once a burst, and on CUDA replays it as a graph."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.losses import AdamState, Data, Samples, adam_steps
from tuckerops.ops.plans import goes_wide
from tuckerops.training.objective import Objective, shared_loss_and_gradient
from tuckerops.training.quadratic import quadratic_form
from tuckerops.training.session import Session

Burst = Callable[[Tensor, int], Tensor]
"""Takes one step per rate [n], counting from a given step, and returns the loss before each."""

_DEFAULT_STEPS = 5000
_WARM_UP_STEPS, _WARM_UP_BATCH = 2000, 256
_LEAST_BURST, _LONGEST_GRAPH = 100, 400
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
        batches = math.ceil(objective.size / batch)
        burst, length = _bursts(architecture, form or objective.data, state, batch, batches, steps)
    peak, losses = lr or _default_rate(architecture), [math.nan]
    for first in range(0, steps, length):
        count = torch.arange(
            first, min(first + length, steps), dtype=torch.float64, device=start.device
        )
        losses = burst(peak * _decay(count / steps), first).tolist()
        progress.weights = state.best_weights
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
    architecture: Architecture, data: Data, state: AdamState, batch: int, batches: int, steps: int
) -> tuple[Burst, int]:
    """How to take a burst of steps, and how many to take at once."""

    def native(rates: Tensor, first: int) -> Tensor:
        return adam_steps(architecture, state, data, rates, batch, first)

    # A graph always starts from the same batch, so it must hold whole passes over the data.
    length = batches * math.ceil(_LEAST_BURST / batches)
    worth_a_graph = state.weights.is_cuda and length <= min(_LONGEST_GRAPH, steps // 3)
    if worth_a_graph and _can_be_captured(architecture, data):
        return Replay(native), length
    return native, min(10 * _LEAST_BURST, max(_LEAST_BURST, steps // 10))


def _can_be_captured(architecture: Architecture, data: Data) -> bool:
    return data.is_fused(architecture) or (isinstance(data, Samples) and goes_wide(data.y))


class Replay:
    """Runs the first burst plainly, which compiles its kernels, and later ones as a CUDA graph."""

    def __init__(self, burst: Burst) -> None:
        self.burst = burst
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, rates: Tensor, first: int) -> Tensor:
        if first == 0:
            self.rates = rates.clone()
        if first == 0 or len(rates) != len(self.rates):
            return self.burst(rates, first)
        with torch.cuda.device(rates.device):
            if self.graph is None:
                self.graph = torch.cuda.CUDAGraph()
                # The default capture stream belongs to whichever device first captured a graph.
                stream = torch.cuda.Stream()
                with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                    self.losses = self.burst(self.rates, 0)
            self.rates.copy_(rates)
            self.graph.replay()
        return self.losses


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
