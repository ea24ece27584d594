"""The exact change of variables between the user's units and standard ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tuckerops.ops.architecture import Architecture
from tuckerops.ops.monomials import monomial_exponents
from tuckerops.symbolic import Polynomial


@dataclass(frozen=True)
class Scale:
    """`value = centre + spread * standard value`, for each column. Both are float64."""

    centre: Tensor
    spread: Tensor

    @classmethod
    def of(cls, values: Tensor, *, centred: bool) -> "Scale":
        """The scale that gives the columns of `values` [N, d] a mean square of 1."""
        columns = values.T.to(torch.float64, memory_format=torch.contiguous_format)
        # Dividing by a power of two is exact, and keeps the squares within float64's range.
        peak = columns.abs().amax(dim=1)
        unit = peak.log2().floor().exp2().where(peak > 0, 1.0)
        columns = columns / unit[:, None]
        mean = columns.mean(dim=1)
        centre = mean if centred else torch.zeros_like(mean)
        spread = columns.sub_(centre[:, None]).square_().mean(dim=1).sqrt_()
        # A constant column varies only by the rounding of its mean, which must not be magnified.
        spread = spread.where(spread > 1e-14 * mean.abs(), mean.abs())
        return cls(centre * unit, spread.where(spread > 0, 1.0) * unit)

    def standardised(self, values: Tensor) -> Tensor:
        return (values - self.centre).div_(self.spread)

    def inverse(self) -> "Scale":
        return Scale(-self.centre / self.spread, 1 / self.spread)


def output_weights(architecture: Architecture) -> set[str]:
    """The weights in which the outputs are linear. Their first axis is the output."""
    return set(filter(None, architecture.end_maps()[1]))


def rescaled(architecture: Architecture, flat: Tensor, factors: Tensor) -> Tensor:
    """Flat weights whose outputs are `factors` [o] times as large."""
    flat = flat.clone()
    named = _named(architecture, flat)
    for name in output_weights(architecture):
        named[name].view(len(factors), -1).mul_(factors[:, None])
    return flat


def converted(architecture: Architecture, flat: Tensor, inputs: Scale, outputs: Scale) -> Tensor:
    """Flat float64 weights of the same function, from standard inputs to standard outputs.

    The inverse scales convert back. A centre must be zero where no bias can take it up.
    """
    outputs = outputs.inverse()
    flat = rescaled(architecture, flat.double(), outputs.spread)
    named = _named(architecture, flat)
    if architecture.kind == "polynomial":
        coefficients = substituted(named["coefficients"], architecture.degree, inputs)
        coefficients[:, 0] += outputs.centre
        return coefficients.view(-1)
    (first, input_shift), (_, output_shift) = architecture.end_maps()
    matrix = named[first]
    if input_shift:
        named[input_shift] += matrix @ inputs.centre
    if output_shift:
        named[output_shift] += outputs.centre
    matrix *= inputs.spread
    return flat


def _named(architecture: Architecture, flat: Tensor) -> dict[str, Tensor]:
    return architecture.named(architecture.unflatten(flat))


def substituted(coefficients: Tensor, degree: int, inputs: Scale) -> Tensor:
    """Coefficients [rows, M] of the same polynomials in the standard inputs."""
    polynomial = Polynomial(monomial_exponents(len(inputs.centre), degree), coefficients)
    dense = polynomial.transformed(inputs.spread, inputs.centre).dense(degree)
    return torch.from_numpy(dense).to(coefficients.device)
