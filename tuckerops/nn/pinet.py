"""PiNet: a polynomial held as a recursion of elementwise products."""

import math
from typing import Any

import numpy as np
import torch
from numpy.polynomial import polynomial as series
from torch import Tensor

from tuckerops.nn.base import Device, PolynomialModule
from tuckerops.nn.initialisation import average, unit_rows
from tuckerops.ops.architecture import Architecture, EndMaps, Weights
from tuckerops.ops.reference.models import Inputs


class PiNet(PolynomialModule):
    """The Hadamard recursion of width `rank`, with `y = O s_n`. Every map has a bias.

    - `"v1"`: `s_0 = 0`, `s_j = C_j((U_j x) * (s_{j-1} + 1))`
    - `"ccp"`: `s_1 = U_1 x`, `s_j = (U_j x) * s_{j-1} + s_{j-1}`
    - `"ncp"`: `s_1 = U_1 x`, `s_j = (U_j x) * (S_j s_{j-1})`; `"ncp_skip"` adds `s_{j-1}`

    The parameters are `input_weight` [degree, rank, in_features] and `input_bias` (U),
    `mix_weight` [layers, rank, rank] and `mix_bias` (C or S), `output_weight`
    [out_features, rank] and `output_bias` (O).
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        degree: int,
        rank: int,
        *,
        variant: str = "v1",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        architecture = Architecture.pinet(in_features, out_features, degree, rank, variant=variant)
        super().__init__(architecture, device, dtype)
        self.rank, self.variant = architecture.ranks[0], variant

    def config(self) -> dict[str, Any]:
        return {**super().config(), "rank": self.rank, "variant": self.variant}


class PiNetArchitecture(Architecture, kind="pinet"):
    variants = ("v1", "ccp", "ncp", "ncp_skip")

    def reference(self, weights: Weights, x: Inputs) -> Tensor:
        def affine(name: str, value: Tensor, *layer: int) -> Tensor:
            bias = weights[f"{name}_bias"][layer]
            return x.add(weights[f"{name}_weight"][layer] @ value, bias[:, None])

        state, *later = x.forms(weights["input_weight"], weights["input_bias"]).unbind()
        if self.variant == "v1":
            state = affine("mix", state, 0)
        for layer, u in enumerate(later):
            if self.variant == "v1":
                state = affine("mix", x.add(x.multiply(u, state), u), layer + 1)
            else:
                gate = state if self.variant == "ccp" else affine("mix", state, layer)
                product = x.multiply(u, gate)
                state = product if self.variant == "ncp" else x.add(product, state)
        return affine("output", state)

    def shape_weights(self, weights: Weights) -> None:
        degree, variant = self.degree, self.variant
        unit_rows(weights["input_weight"]).div_(math.sqrt(degree))
        weights["input_bias"].sign_()
        if variant in ("ccp", "ncp_skip"):
            weights["input_bias"][1:] = 0  # The skip connection is these layers' unit bias.
        if "mix_weight" in weights:
            rotations, triangles = torch.linalg.qr(weights["mix_weight"])
            weights["mix_weight"].copy_(
                rotations * triangles.diagonal(dim1=1, dim2=2).sign()[:, None]
            )
            weights["mix_bias"].zero_()
        # The mean square of a state, layer by layer. v1 adds 1 to its state before each product.
        growth = np.array([0.0 if variant == "v1" else 1.0])
        for _ in range(degree):
            growth = series.polymul(
                series.polyadd(growth, [float(variant == "v1")]), [1, 1 / degree]
            )
        unit_rows(weights["output_weight"]).div_(math.sqrt(average(growth, self.in_features)))
        weights["output_bias"].zero_()

    def end_maps(self) -> EndMaps:
        return ("input_weight", "input_bias"), ("output_weight", "output_bias")
