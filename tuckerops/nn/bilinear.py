"""nn.Bilinear on the fused contraction."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from tuckerops.ops.multilinear import composed_layer
from tuckerops.ops.multilinear_layer import fused_layer
from tuckerops.ops.precision import linear_dtype

Module = TypeVar("Module", bound=nn.Module)


class Bilinear(nn.Bilinear):
    """`y[q] = Σ weight[q, i, j] input1[i] input2[j] + bias[q]`: a faster `nn.Bilinear`.

    The arguments, initial weights, `state_dict` and errors are those of `nn.Bilinear`. Unlike it,
    this layer follows autocast, as `nn.Linear` does.
    """

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            y = self._fused(input1, input2)
            if y is not None:
                return y
        # PyTorch raises its own error, or serves the call in a way that the kernels cannot.
        return nn.functional.bilinear(input1, input2, self.weight, self.bias)

    def slots(self) -> list[Any]:
        """The weights as `Multilinear.slots` has them."""
        # getattr costs a microsecond a weight; only parametrized or pruned weights need it.
        own = self._parameters
        if "weight" in own and "bias" in own:
            return [own["weight"], None, None, None, own["bias"]]
        return [self.weight, None, None, None, self.bias]

    def _fused(self, input1: Tensor, input2: Tensor) -> Tensor | None:
        if torch.jit.is_tracing() or not (
            isinstance(input1, Tensor) and isinstance(input2, Tensor)
        ):
            return None
        inputs, weights = (input1, input2), self.slots()
        y = fused_layer(inputs, weights[0].shape[1:], weights)
        if y is None and _is_valid(input1, input2, weights[0], weights[-1]):
            return composed_layer(inputs, weights)
        return y

    def config(self) -> dict[str, Any]:
        """Constructor arguments, in plain JSON types, for a layer of the same shape."""
        sizes = {name: int(getattr(self, name)) for name in self.__constants__}
        return sizes | {"bias": self.bias is not None}

    def weight_names(self) -> list[str]:
        return ["weight"] if self.bias is None else ["weight", "bias"]


def accelerate(module: Module) -> Module:
    """Turns each `nn.Bilinear` in `module`, or `module` itself, into a `Bilinear`, and returns it.

    A layer stays the same object, so optimisers, hooks, parametrisations and tied weights carry on
    working. Subclasses of `nn.Bilinear` are left alone.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    for layer in module.modules():
        kind = type(layer)
        if kind is nn.Bilinear:
            layer.__class__ = Bilinear
        elif parametrize.type_before_parametrizations(layer) is nn.Bilinear:
            layer.__class__ = type(kind.__name__, (Bilinear,), dict(vars(kind)))
    return module


def _is_valid(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    device, dtype = weight.device, linear_dtype(weight)
    for name, tensor in (("input1", input1), ("input2", input2), ("bias", bias)):
        if tensor is None:
            continue
        if tensor.device != device:
            raise RuntimeError(f"{name} is on {tensor.device} but the weight is on {device}")
        if tensor.dtype != weight.dtype and linear_dtype(tensor) != dtype:
            return False
    first, second, sizes = input1.shape, input2.shape, weight.shape
    return (
        dtype.is_floating_point
        and first[:-1] == second[:-1]
        and first[-1:] + second[-1:] == sizes[1:]
        and (bias is None or bias.shape == sizes[:1])
    )
