"""Weights that a hook derives from others, as pruning and the older weight norms do."""

from typing import Any

import numpy as np
import torch


def refresh_weights(layer: Any) -> None:
    """Brings a layer's weights up to date, for code that reads them without calling the layer.

    Such a weight is a plain attribute, which keeps the value that it had at the last call. So the
    hooks that come before a call are run, on a batch of no samples.
    """
    if not layer._forward_pre_hooks or vars(layer).keys().isdisjoint(layer.weight_names()):
        return
    bilinear = isinstance(layer, torch.nn.Bilinear)
    sizes = [layer.in1_features, layer.in2_features] if bilinear else np.ravel(layer.in_features)
    like = next(layer.parameters(), torch.empty(0))
    inputs = tuple(like.new_empty(0, size) for size in sizes)
    training, layer.training = layer.training, False  # or spectral norm would take a step
    try:
        for key, hook in list(layer._forward_pre_hooks.items()):
            keywords: list[Any] = [{}] if key in layer._forward_pre_hooks_with_kwargs else []
            hook(layer, inputs, *keywords)
    finally:
        layer.training = training
