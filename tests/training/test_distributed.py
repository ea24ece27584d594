"""Run as a script, this file is one rank of the test."""

import os
import subprocess
import sys

import numpy as np
import torch
import torch.distributed as dist

import tuckerops as tk

F64 = {"dtype": torch.float64}


def fitted_functions(rank, ranks):
    """Each case's coefficients. The ranks start from different models, and split some data."""
    torch.manual_seed(0)
    x = torch.randn(101, 2, **F64)
    y = torch.stack([x[:, 0] * x[:, 1], x[:, 0].sin()], dim=1)
    t = torch.linspace(0, 12, 120, **F64)
    path = torch.stack([t.cos(), t.sin()], dim=1) * (-0.1 * t).exp()[:, None]
    noisy = path + 0.01 * torch.randn_like(path)
    own_x, own_y = x.tensor_split(ranks)[rank], y.tensor_split(ranks)[rank]
    own_paths = [path, -0.5 * path][rank * 2 // ranks : (rank + 1) * 2 // ranks]
    cases = {
        "default": lambda m: tk.fit(m, x, y),
        "split data": lambda m: tk.fit(m, own_x, own_y),
        "minibatches": lambda m: tk.fit(m, x, y, batch_size=20, steps=30),
        "lbfgs": lambda m: tk.fit(m, x, y, optimizer="lbfgs", steps=8),
        "split paths": lambda m: tk.fit_ode(m, t, own_paths),
        "noisy path": lambda m: tk.fit_ode(m, t, noisy),
        "adam on a path": lambda m: tk.fit_ode(m, t, path, optimizer="adam", horizon=3, steps=30),
    }
    results = {}
    for name, train in cases.items():
        torch.manual_seed(rank)
        model = tk.TuckerNet(2, 2, 2, 3, **F64)
        train(model)
        results[name] = model.polynomial().coefficients
    return results


def test_two_gloo_processes_give_one_processs_result(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen([sys.executable, __file__, str(rank), str(tmp_path)], env=environment)
        for rank in range(2)
    ]
    try:
        expected = fitted_functions(0, 1)
        assert [worker.wait(timeout=600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    for name, coefficients in expected.items():
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
        np.testing.assert_allclose(first[name], coefficients, rtol=0, atol=1e-8, err_msg=name)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    np.savez(f"{folder}/{rank}.npz", **fitted_functions(rank, 2))
    dist.destroy_process_group()
