"""What a model is, apart from its weights: sizes, weight shapes and limits."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from tuckerops import _C
from tuckerops.ops.monomials import monomial_count

KINDS = ("tucker", "pinet", "polynomial")
VARIANTS = ("v1", "ccp", "ncp", "ncp_skip")
LIMITS: dict[str, int] = _C.limits()

Shapes = dict[str, tuple[int, ...]]


def checked_size(name: str, value: int, limit: int, *, least: int = 1) -> int:
    """Returns `value` as an int, or raises an error that names it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not least <= value <= limit:
        raise ValueError(f"{name} must be between {least} and {limit:,}, got {value:,}")
    return operator.index(value)


@dataclass(frozen=True)
class Architecture:
    """Make one with `tucker`, `pinet` or `polynomial`.

    `weight_shapes` names the weights, in the order in which every op takes them:

    - tucker: core [R, *ranks], factors [G, Σranks, d], factor_bias [G, Σranks], output [o, R].
      R is `output_rank` or o; G is 1 with shared factors, else R. The modes' rows are stacked.
    - pinet: input_weight [n, k, d], input_bias [n, k], output_weight [o, k], output_bias [o],
      mix_weight [m, k, k], mix_bias [m, k]; m is n for v1, n - 1 for ncp and none for ccp.
    - polynomial: coefficients [o, M].
    """

    kind: str
    in_features: int
    out_features: int
    degree: int
    ranks: tuple[int, ...] = ()
    variant: str = "v1"
    shared_factors: bool = False
    output_rank: int | None = None
    bias: bool = True
    weight_shapes: Shapes = field(init=False, repr=False, compare=False)
    code: tuple[int, ...] = field(init=False, repr=False, compare=False)

    @classmethod
    def tucker(
        cls,
        in_features: int,
        out_features: int,
        degree: int,
        rank: int | Sequence[int],
        *,
        shared_factors: bool = False,
        output_rank: int | None = None,
        bias: bool = True,
    ) -> "Architecture":
        sizes = _checked_sizes(in_features, out_features, degree)
        ranks = list(rank) if isinstance(rank, Sequence) else [rank] * degree
        if len(ranks) != degree:
            raise ValueError(f"rank must be one number or {degree} (one per mode), got {rank}")
        if output_rank is not None:
            output_rank = checked_size("output_rank", output_rank, LIMITS["features"])
        return cls(
            "tucker",
            *sizes,
            tuple([checked_size("rank", each, LIMITS["features"]) for each in ranks]),
            shared_factors=bool(shared_factors),
            output_rank=output_rank,
            bias=bool(bias),
        )

    @classmethod
    def pinet(
        cls, in_features: int, out_features: int, degree: int, rank: int, *, variant: str = "v1"
    ) -> "Architecture":
        if variant not in VARIANTS:
            raise ValueError(f"variant must be one of {VARIANTS}, got {variant!r}")
        sizes = _checked_sizes(in_features, out_features, degree)
        return cls("pinet", *sizes, (checked_size("rank", rank, LIMITS["features"]),), variant)

    @classmethod
    def polynomial(cls, in_features: int, out_features: int, degree: int) -> "Architecture":
        sizes = _checked_sizes(in_features, out_features, degree, least_degree=0)
        return cls("polynomial", *sizes)

    @classmethod
    def from_code(cls, code: Sequence[int]) -> "Architecture":
        """The inverse of `code`, the form in which the native ops take an architecture."""
        kind, inputs, outputs, degree, variant, shared, output_rank, bias, *ranks = code
        options = (VARIANTS[variant], bool(shared), output_rank or None, bool(bias))
        return cls(KINDS[kind], inputs, outputs, degree, tuple(ranks), *options)

    def __post_init__(self) -> None:
        code = (KINDS.index(self.kind), self.in_features, self.out_features, self.degree)
        options = (VARIANTS.index(self.variant), int(self.shared_factors), self.output_rank or 0)
        object.__setattr__(self, "code", (*code, *options, int(self.bias), *self.ranks))
        object.__setattr__(self, "weight_shapes", self._shapes())
        if self.kind == "polynomial":
            self.check_expandable()
        if self.weight_count > LIMITS["weights"]:
            raise ValueError(
                f"this model would have {self.weight_count:,} weights and the limit is "
                f"{LIMITS['weights']:,}; lower the rank or the degree"
            )

    @property
    def weight_count(self) -> int:
        return sum([math.prod(shape) for shape in self.weight_shapes.values()])

    @property
    def monomials(self) -> int:
        return monomial_count(self.in_features, self.degree)

    def named(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.weight_shapes, weights, strict=True))

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """The weights, as views of one vector that holds them end to end."""
        shapes = list(self.weight_shapes.values())
        parts = flat.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def check_expandable(self) -> None:
        """Raises if the model has too many monomials to list them."""
        if self.monomials > LIMITS["monomials"]:
            raise ValueError(
                f"degree {self.degree} in {self.in_features} variables has {self.monomials:,} "
                f"monomials and the limit is {LIMITS['monomials']:,}; "
                "a TuckerNet or PiNet holds such a polynomial without listing them"
            )

    def _shapes(self) -> Shapes:
        if self.kind == "tucker":
            return self._tucker_shapes()
        if self.kind == "pinet":
            return self._pinet_shapes()
        return {"coefficients": (self.out_features, self.monomials)}

    def _tucker_shapes(self) -> Shapes:
        cores = self.output_rank or self.out_features
        rows = (1 if self.shared_factors else cores, sum(self.ranks))
        shapes: Shapes = {"core": (cores, *self.ranks), "factors": (*rows, self.in_features)}
        if self.bias:
            shapes["factor_bias"] = rows
        if self.output_rank:
            shapes["output"] = (self.out_features, cores)
        return shapes

    def _pinet_shapes(self) -> Shapes:
        width = self.ranks[0]
        shapes: Shapes = {
            "input_weight": (self.degree, width, self.in_features),
            "input_bias": (self.degree, width),
            "output_weight": (self.out_features, width),
            "output_bias": (self.out_features,),
        }
        mixes = {"v1": self.degree, "ccp": 0}.get(self.variant, self.degree - 1)
        if mixes:
            shapes["mix_weight"] = (mixes, width, width)
            shapes["mix_bias"] = (mixes, width)
        return shapes


def _checked_sizes(
    in_features: int, out_features: int, degree: int, least_degree: int = 1
) -> tuple[int, int, int]:
    return (
        checked_size("in_features", in_features, LIMITS["features"]),
        checked_size("out_features", out_features, LIMITS["features"]),
        checked_size("degree", degree, LIMITS["degree"], least=least_degree),
    )
