"""A model's weights as one flat vector, which is what optimisers work on."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture


def flatten(weights: Sequence[Tensor]) -> Tensor:
    return torch.cat([weight.reshape(-1) for weight in weights])


def is_one_core(architecture: Architecture) -> bool:
    """Whether this is one output of a default TuckerNet: a core, its factors and their biases."""
    a = architecture
    return a.kind == "tucker" and a.out_features == 1 and a.bias and not a.output_rank


def independent_part(architecture: Architecture) -> Architecture:
    """One output of a TuckerNet whose outputs share no weight. Any other model is a single part."""
    if architecture.kind != "tucker" or architecture.shared_factors or architecture.output_rank:
        return architecture
    return replace(architecture, out_features=1)


def part_positions(architecture: Architecture, device: torch.device) -> Tensor:
    """Where each part's weights lie in the flat vector, [parts, weights of a part]."""
    positions = torch.arange(architecture.weight_count, device=device)
    if independent_part(architecture) == architecture:
        return positions[None]
    return torch.cat([weight.flatten(1) for weight in architecture.unflatten(positions)], dim=1)
