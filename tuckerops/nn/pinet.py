"""PiNet: a polynomial held as a recursion of elementwise products."""

from typing import Any

import torch

from tuckerops.nn.base import Device, PolynomialModule
from tuckerops.ops.architecture import Architecture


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
