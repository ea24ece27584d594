"""The models run on polynomials, whose coefficients are the last axis."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import monomial_count, raised_monomials
from tuckerops.ops.reference.models import Weights


def coefficients(architecture: Architecture, weights: Sequence[Tensor]) -> Tensor:
    model = _tucker if architecture.kind == "tucker" else _pinet
    return model(architecture, architecture.named(weights))


def _tucker(architecture: Architecture, weights: Weights) -> Tensor:
    slopes = weights["factors"]
    forms = _forms(slopes, weights.get("factor_bias", torch.zeros_like(slopes[..., 0])))
    partial = weights["core"].reshape(forms.shape[0], -1, 1)
    for degree, mode in enumerate(reversed(forms.split(list(architecture.ranks), dim=1))):
        fibres = partial.unflatten(1, (-1, mode.shape[1]))
        partial = _collect(torch.einsum("gri,gprm->gpim", mode, fibres), degree)
    y = partial.flatten(0, 1)
    return weights["output"] @ y if architecture.output_rank else y


def _pinet(architecture: Architecture, weights: Weights) -> Tensor:
    def affine(name: str, value: Tensor, *layer: int) -> Tensor:
        bias = weights[f"{name}_bias"][layer]
        return _add(weights[f"{name}_weight"][layer] @ value, bias[:, None])

    variant = architecture.variant
    forms = _forms(weights["input_weight"], weights["input_bias"])
    state = affine("mix", forms[0], 0) if variant == "v1" else forms[0]
    for layer in range(1, architecture.degree):
        gate = state if variant in ("v1", "ccp") else affine("mix", state, layer - 1)
        product = _collect(forms[layer][:, :, None] * gate[:, None], layer)
        if variant == "v1":
            state = affine("mix", _add(product, forms[layer]), layer)
        else:
            state = product if variant == "ncp" else _add(product, state)
    return affine("output", state)


def _forms(slopes: Tensor, constants: Tensor) -> Tensor:
    return torch.cat([constants[..., None], slopes], dim=-1)


def _add(higher: Tensor, lower: Tensor) -> Tensor:
    return higher + pad(lower, (0, higher.shape[-1] - lower.shape[-1]))


def _collect(products: Tensor, degree: int) -> Tensor:
    """Sums [..., 1 + d, M], the products of (1, x) with monomials of this degree, by monomial."""
    variables = products.shape[-2] - 1
    raised = torch.tensor(raised_monomials(variables, degree), device=products.device)
    missing = monomial_count(variables, degree + 1) - products.shape[-1]
    by_one, by_x = pad(products[..., 0, :], (0, missing)), products[..., 1:, :]
    return by_one.index_add(-1, raised.flatten(), by_x.flatten(-2))
