"""Threads, DataLoader workers, DistributedDataParallel and Ctrl-C."""

import copy
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

import tuckerops as tk
from tests.pytorch import cases
from tests.pytorch.cases import build, points, value_and_gradients


class Everything(nn.ModuleList):
    def __init__(self):
        super().__init__([build(name) for name in cases.CASES])

    def forward(self, x):
        return torch.cat([module(x).flatten(1) for module in self], dim=1)

    def targets(self, rows):
        with torch.no_grad():
            return self(torch.stack(rows))


def test_threads_share_a_model_and_keep_their_own_plans():
    module = nn.Sequential(build("dopri5"), build("rk4"), build("pinet"))

    def run(plan, x):
        with tk.plan(plan):
            return value_and_gradients(module, x)

    jobs = (["contract", "expand"] * 12, [points(10 + 30 * index) for index in range(24)])
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(run, *jobs)), list(map(run, *jobs)), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork()")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    module, x = Everything(), points(4000)
    expected = module(x)  # Starts this process's threads, which a forked worker will not have.
    workers = {"num_workers": 1, "multiprocessing_context": start, "timeout": 300}
    loader = DataLoader(x, 2000, collate_fn=module.targets, **workers)
    assert_close(torch.cat(list(loader)), expected)


def train(module, x):
    optimiser = torch.optim.SGD(module.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        module(x).square().mean().backward()
        optimiser.step()
    return [weight.detach() for weight in module.parameters()]


def train_one_rank(rank, module, x, folder):
    torch.set_num_threads(1)
    meeting = {"init_method": (folder / "store").as_uri(), "timeout": timedelta(minutes=5)}
    distributed.init_process_group("gloo", rank=rank, world_size=2, **meeting)
    own = nn.parallel.DistributedDataParallel(copy.deepcopy(module))
    torch.save(train(own, x[rank::2]), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_train_as_one(tmp_path):
    module, x = Everything(), points(16)
    torch.multiprocessing.spawn(train_one_rank, (module, x, tmp_path), nprocs=2)
    expected = train(module, x)
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


def endless_solve(**settings):
    rotation = tk.PolyNet(2, 2, 1)
    rotation.coefficients.data = torch.tensor([[0.0, 0, 1], [0, -1, 0]])
    return lambda: tk.odeint(rotation, torch.ones(256, 2), [0, 1e8], **settings)


def endless_contraction():
    layer, x = tk.Bilinear(2000, 2000, 1), torch.ones(2000).expand(5_000_000, 2000)
    return torch.no_grad()(lambda: layer(x, x))


def endless_forward():
    model, x = tk.TuckerNet(64, 1, 6, 12), torch.ones(64).expand(5_000_000, 64)
    return lambda: model(x)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda: endless_solve(options={"max_num_steps": 2**31 - 1}),
        lambda: endless_solve(method="rk4", options={"step_size": 0.1}),
        endless_forward,
        endless_contraction,
        lambda: tk.PiNet(16, 1, 4, 1500).polynomial,
        lambda: partial(tk.TuckerNet(64, 4, 4, 30), torch.randn(100_000, 64)),
    ],
    ids=["adaptive", "fixed", "forward", "multilinear", "expansion", "expand plan"],
)
def test_ctrl_c_stops_a_long_call(prepare):
    call = prepare()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    press = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    began = time.thread_time()
    press.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        press.cancel()
        signal.signal(signal.SIGINT, previous)
    # Left alone, each call takes far longer. CPU time does not depend on the machine's load.
    assert time.thread_time() - began < 2
    module, x = build("dopri5"), points(2)
    assert_close(module(x), cases.reference(module, x))
