"""JAX, optax and diffrax. Import this only if JAX is installed."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

# Else JAX takes most of a GPU's memory at its first call.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import optax
import torch

from benchmarks.speed.cases import Case
from benchmarks.speed.formulations import Array, Formulation, Library, for_compiler

CACHE = os.environ.get("JAX_COMPILATION_CACHE_DIR", Path.home() / ".cache" / "tuckerops-jax")
jax.config.update("jax_compilation_cache_dir", str(CACHE))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")  # On a GPU the default is TF32.
jax.config.update("jax_cpu_enable_async_dispatch", False)  # Faster for small calls.

# XLA hands sums to YNNPACK by default, which can take several times as long as its own loops.
NO_YNNPACK = {"xla_cpu_experimental_ynn_fusion_type": ""}
OPTIONS = {"": NO_YNNPACK, ", default options": {}}


def array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:  # which NumPy lacks
        return array(tensor.float()).astype(jnp.bfloat16)
    return jax.device_put(tensor.detach().cpu().numpy(), jax.devices(tensor.device.type)[0])


JAX = Library(jnp.concatenate, jnp.ones_like, array)


def runs_on(device: torch.device) -> bool:
    return device.type == "cpu" or jax.default_backend() == "gpu"


def variants(case: Case) -> Iterator[tuple[str, Formulation, dict[str, str]]]:
    """Each formulation under each set of compiler options."""
    for form, formulation in for_compiler(case, JAX, every_form=True).items():
        for name, options in OPTIONS.items():
            yield form + name, formulation, options


def jitted(
    function: Callable,
    options: dict[str, str],
    backward: bool,
    weights: Sequence[torch.Tensor],
    *data: torch.Tensor,
) -> Callable[[], list[Array]]:
    """Calls `function(weights, *data)`, for its value or for its value and gradients."""

    def results(*arguments: Array) -> list[Array]:
        if not backward:
            return [function(*arguments)]
        value, gradients = jax.value_and_grad(function)(*arguments)
        return [value, *gradients]

    arguments, fast = (
        jax.tree.map(array, (list(weights), *data)),
        jax.jit(results, compiler_options=options),
    )
    return lambda: fast(*arguments)


def adam_scan(loss: Callable, rate: float, steps: int) -> Callable:
    """Takes all the steps in one call, and returns the loss before each."""
    optimiser = optax.adam(rate)

    def train(start: list[Array], *data: Array) -> Array:
        def step(carry: tuple, _: None) -> tuple[tuple, Array]:
            value, gradients = jax.value_and_grad(loss)(carry[0], *data)
            updates, state = optimiser.update(gradients, carry[1])
            return (optax.apply_updates(carry[0], updates), state), value

        return jax.lax.scan(step, (start, optimiser.init(start)), length=steps)[1]

    return train


def diffrax_solver(
    formulation: Formulation, separately: bool, rtol: float, atol: float, max_steps: int
) -> Callable[[list[Array], Array, Array], Array]:
    """From y0 [B, d] to [T, B, d], with a step size for each trajectory or one for them all."""
    import diffrax

    def solve(weights: list[Array], y0: Array, t: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, y, weights: formulation(weights)(y)),
            diffrax.Dopri5(),
            t[0],
            t[-1],
            None,
            y0,
            weights,
            saveat=diffrax.SaveAt(ts=t),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=atol),
            # A checkpoint at every step, so that nothing is recomputed.
            adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=max_steps),
            max_steps=max_steps,
            throw=False,
        ).ys

    if separately:
        each = jax.vmap(solve, in_axes=(None, 0, None), out_axes=1)
        return lambda weights, y0, t: each(weights, y0[:, :, None], t)[..., 0]
    return lambda weights, y0, t: solve(weights, y0.T, t).transpose(0, 2, 1)
