"""A layer that is linear in each of several inputs, with a full, Tucker or CP core."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tuckerops.nn.base import Device
from tuckerops.ops.architecture import LIMITS, checked_size
from tuckerops.ops.multilinear import broadcast_shape, composed_layer
from tuckerops.ops.multilinear_layer import fused_layer
from tuckerops.ops.precision import linear_dtype

FORMS = ("tucker", "cp")


class Multilinear(nn.Module):
    """`y[q] = Σ W[q, i1, ..., in] x1[i1] ··· xn[in]`, where W is held whole or as factors.

    Call it with one tensor [..., in_features[k]] for each input. Their leading axes broadcast.

    Args:
        in_features: the size of each input.
        rank: None holds W whole. In Tucker form it is one rank for every mode (cut to a smaller
            mode's size), one for each input, or one for the output and then each input. In CP form
            it is the number of rank-one terms.
        form: `"tucker"` or `"cp"`.
        bias: add a learned vector to y.

    The parameters have TensorLy's layout: `core`, which CP lacks, and matrices [size, rank] called
    `factor_0` for the output and `factor_1`, `factor_2`, ... for the inputs. With ranks for the
    inputs alone there is no `factor_0`.
    """

    core: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        in_features: Sequence[int],
        out_features: int,
        rank: int | Sequence[int] | None = None,
        *,
        form: str = "tucker",
        bias: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise TypeError(f"dtype must be a real floating-point torch.dtype, got {dtype!r}")
        if form not in FORMS:
            raise ValueError(f"form must be one of {FORMS}, got {form!r}")
        self.in_features = _sizes("in_features", in_features)
        self.out_features = checked_size("out_features", out_features, LIMITS["weights"])
        self.form = form
        sizes = (self.out_features, *self.in_features)
        self.rank = _checked_rank(rank, form, sizes)
        shapes = _weight_shapes(sizes, self.rank) | ({"bias": sizes[:1]} if bias else {})
        if (count := sum(map(math.prod, shapes.values()))) > LIMITS["weights"]:
            raise ValueError(
                f"this layer would have {count:,} weights and the limit is "
                f"{LIMITS['weights']:,}; give it a lower rank"
            )
        self._slots = ("core", *[f"factor_{mode}" for mode in range(len(sizes))], "bias")
        for name in self._slots:
            weight = None
            if name in shapes:
                weight = nn.Parameter(torch.empty(shapes[name], device=device, dtype=dtype))
            self.register_parameter(name, weight)
        self.reset_parameters()

    def forward(self, *inputs: Tensor) -> Tensor:
        weights = self.slots()
        if (y := fused_layer(inputs, self.in_features, weights)) is not None:
            return y
        self._check_inputs(inputs, weights[1] if weights[0] is None else weights[0])
        return composed_layer(inputs, weights)

    @property
    def factors(self) -> list[Tensor | None]:
        """The output's factor and then each input's, with None for a mode that has none."""
        return self.slots()[1:-1]

    def slots(self) -> list[Any]:
        """The core, each mode's factor and the bias, with None for those that this layer lacks."""
        # getattr costs a microsecond a weight; only parametrized or pruned weights need it.
        own = self._parameters
        return [own[name] if name in own else getattr(self, name) for name in self._slots]

    def weight_names(self) -> list[str]:
        return [name for name in self._slots if getattr(self, name) is not None]

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws weights that give outputs of mean square 1 on standard normal inputs."""
        core, output, *factors, bias = self.slots()
        for weight in (core, output):
            if weight is not None:
                weight.normal_(std=weight.shape[1:].numel() ** -0.5)
        for factor in factors:
            if factor is not None:
                factor.normal_(std=len(factor) ** -0.5)
        if bias is not None:
            bias.zero_()

    @classmethod
    def from_factors(
        cls,
        core: Any,
        factors: Sequence[Any] | None = None,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """The layer whose W is this tensor of TensorLy's: `from_factors(*tucker(W, rank))`.

        Args:
            core: Tucker's core [r0, ..., rn], or CP's weights [r] or None. Without `factors` it is
                W itself.
            factors: a matrix [size, rank] for each mode, the output's first. With a Tucker core
                the output's may be None, and the core's first axis is then the output.

        Arrays and tensors are copied, and keep their dtype and device unless others are given.
        CP's weights are multiplied into the output's factor.
        """
        if factors is None:
            weights = {"core": _real("core", core)}
            sizes, rank, form = list(weights["core"].shape), None, "tucker"
            if len(sizes) < 2:
                raise ValueError(f"core needs factors, or two modes or more; its shape is {sizes}")
        else:
            weights, rank = _factorised(core, factors)
            sizes = [len(core if each is None else each) for each in factors]
            form = "tucker" if "core" in weights else "cp"
        first = next(iter(weights.values()))
        if dtype is None:
            dtype = first.dtype if first.is_floating_point() else torch.get_default_dtype()
            for weight in weights.values():
                dtype = torch.promote_types(dtype, weight.dtype)
        # On the meta device, no number is drawn from the global generator.
        layer = cls(sizes[1:], sizes[0], rank, form=form, device="meta", dtype=dtype)
        layer.to_empty(device=first.device if device is None else device).load_state_dict(weights)
        return layer

    def config(self) -> dict[str, Any]:
        """Constructor arguments, in plain JSON types, for a layer of the same shape."""
        return {
            "in_features": list(self.in_features),
            "out_features": self.out_features,
            "rank": list(self.rank) if isinstance(self.rank, tuple) else self.rank,
            "form": self.form,
            "bias": self.bias is not None,
        }

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.config().items())

    def _check_inputs(self, inputs: Sequence[Any], weight: Tensor) -> None:
        if len(inputs) != len(self.in_features):
            raise TypeError(f"this layer takes {len(self.in_features)} inputs, got {len(inputs)}")
        for k, (x, size) in enumerate(zip(inputs, self.in_features, strict=True)):
            if not isinstance(x, Tensor):
                raise TypeError(f"inputs[{k}] must be a torch.Tensor, got {type(x).__name__}")
            shape = x.shape
            if not shape or shape[-1] != size:
                raise ValueError(
                    f"inputs[{k}] must have {size} features in its last dimension, "
                    f"got shape {tuple(shape)}"
                )
            if x.device != weight.device:
                raise ValueError(
                    f"inputs[{k}] is on {x.device} but the weights are on {weight.device}"
                )
            if x.dtype != weight.dtype and linear_dtype(x) != linear_dtype(weight):
                raise TypeError(
                    f"inputs[{k}] is {x.dtype} but the weights are {weight.dtype}; "
                    "convert one with .to()"
                )
        broadcast_shape("inputs", inputs)


def _sizes(name: str, sizes: Any) -> tuple[int, ...]:
    if np.ndim(sizes) == 0:
        raise TypeError(f"{name} must be a sequence with a size for each input, got {sizes!r}")
    if len(sizes) == 0:
        raise ValueError(f"{name} must have at least one size")
    return tuple(checked_size(name, size, LIMITS["weights"]) for size in sizes)


def _checked_rank(rank: Any, form: str, sizes: Sequence[int]) -> int | tuple[int, ...] | None:
    """CP's one rank, Tucker's ranks, or None for a full core."""
    if form == "cp":
        return checked_size("rank", rank, LIMITS["weights"])
    if rank is None:
        return None
    if np.ndim(rank) == 0:
        return tuple(min(checked_size("rank", rank, LIMITS["weights"]), size) for size in sizes)
    if len(rank) not in (len(sizes) - 1, len(sizes)):
        raise ValueError(
            f"rank must be one number, {len(sizes) - 1} (one for each input) or {len(sizes)} "
            f"(the output's first), got {rank}"
        )
    return _sizes("rank", rank)


def _weight_shapes(
    sizes: tuple[int, ...], rank: int | tuple[int, ...] | None
) -> dict[str, tuple[int, ...]]:
    if isinstance(rank, int):
        return {f"factor_{mode}": (size, rank) for mode, size in enumerate(sizes)}
    ranks = rank or ()
    whole = len(sizes) - len(ranks)
    factors = {f"factor_{mode}": (sizes[mode], each) for mode, each in enumerate(ranks, whole)}
    return {"core": (*sizes[:whole], *ranks), **factors}


def _factorised(core: Any, factors: Sequence[Any]) -> tuple[dict[str, Tensor], Any]:
    """The weights by name and the rank, of a Tucker or a CP tensor."""
    if len(factors) < 2:
        raise ValueError("factors must hold the output's matrix, then one for each input")
    modes = range(factors[0] is None, len(factors))
    matrices = {mode: _real(f"factors[{mode}]", factors[mode]) for mode in modes}
    for mode, matrix in matrices.items():
        if matrix.dim() != 2:
            raise ValueError(f"factors[{mode}] must be a matrix, got shape {tuple(matrix.shape)}")
    ranks = tuple(matrix.shape[1] for matrix in matrices.values())
    weights = {f"factor_{mode}": matrix for mode, matrix in matrices.items()}
    core = matrices[0].new_ones(ranks[0]) if core is None and 0 in modes else _real("core", core)
    if core.shape[modes.start :] == ranks:
        return {"core": core, **weights}, ranks
    if 0 not in modes or core.shape * len(ranks) != ranks:
        raise ValueError(
            f"factors have {ranks} columns, so core must have that shape (after the output's axis, "
            "if factors[0] is None) or, if they are all equal, hold CP's weights; "
            f"got shape {tuple(core.shape)}"
        )
    return weights | {"factor_0": matrices[0] * core.to(matrices[0].device)}, ranks[0]


def _real(name: str, value: Any) -> Tensor:
    # A copy, since torch takes no array with negative strides, which an SVD's factors may have.
    try:
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an array of numbers, got {type(value).__name__}") from None
    if tensor.is_complex():
        raise TypeError(f"{name} must be real, got {tensor.dtype}")
    return tensor
