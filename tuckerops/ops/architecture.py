"""What a model is, apart from the values of its weights."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from tuckerops import _C
from tuckerops.ops.monomials import monomial_count
from tuckerops.ops.torch_private import constant_when_compiled

if TYPE_CHECKING:
    from tuckerops.ops.reference.models import Inputs

KINDS = tuple(_C.kinds())
LIMITS: dict[str, int] = _C.limits()

Weights = dict[str, Tensor]
EndMaps = tuple[tuple[str, str | None], tuple[str, str | None]]

_SUBCLASSES: dict[str, type["Architecture"]] = {}


def checked_size(name: str, value: int, limit: int, *, least: int = 1) -> int:
    """Returns `value` as an int, or raises an error that names it."""
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not least <= value <= limit:
        raise ValueError(f"{name} must be between {least} and {limit:,}, got {value:,}")
    return operator.index(value)


@dataclass(frozen=True)
class Architecture:
    """A model's sizes and options. Each kind of model has a subclass, beside its module in nn/.

    `weight_shapes` names the weights, in the order in which every op takes them. It comes from the
    model's header. `code` is the form in which the native ops take an architecture.
    """

    kind: ClassVar[str]
    variants: ClassVar[tuple[str, ...]] = ("v1",)
    least_degree: ClassVar[int] = 1

    in_features: int
    out_features: int
    degree: int
    ranks: tuple[int, ...] = ()
    variant: str = "v1"
    shared_factors: bool = False
    output_rank: int | None = None
    bias: bool = True
    weight_shapes: dict[str, tuple[int, ...]] = field(init=False, repr=False, compare=False)
    code: tuple[int, ...] = field(init=False, repr=False, compare=False)

    def reference(self, weights: Weights, x: "Inputs") -> Tensor:
        """The model in plain PyTorch: its outputs [o, samples] or coefficients [o, monomials]."""
        raise NotImplementedError

    def shape_weights(self, weights: Weights) -> None:
        """Turns standard normal draws into starting weights, in place: see nn/initialisation.py."""
        raise NotImplementedError

    def end_maps(self) -> EndMaps:
        """The weights that take up a change of units: a matrix and a bias, if any, at each end.

        The first matrix's last axis is the input, and the second's first axis is the output.
        """
        raise NotImplementedError

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, _SUBCLASSES[kind] = kind, cls

    @staticmethod
    def tucker(
        in_features: int, out_features: int, degree: int, rank: int | Sequence[int], **options: Any
    ) -> "Architecture":
        degree = checked_size("degree", degree, LIMITS["degree"])
        ranks = tuple(rank) if isinstance(rank, Sequence) else (rank,) * degree
        if len(ranks) != degree:
            raise ValueError(f"rank must be one number or {degree} (one per mode), got {rank}")
        return _SUBCLASSES["tucker"](in_features, out_features, degree, ranks, **options)

    @staticmethod
    def pinet(
        in_features: int, out_features: int, degree: int, rank: int, *, variant: str = "v1"
    ) -> "Architecture":
        return _SUBCLASSES["pinet"](in_features, out_features, degree, (rank,), variant)

    @staticmethod
    def polynomial(in_features: int, out_features: int, degree: int) -> "Architecture":
        return _SUBCLASSES["polynomial"](in_features, out_features, degree)

    @staticmethod
    def from_code(code: Sequence[int]) -> "Architecture":
        kind, inputs, outputs, degree, variant, shared, output_rank, bias, *ranks = code
        cls = _SUBCLASSES[KINDS[kind]]
        options = (cls.variants[variant], bool(shared), output_rank or None, bool(bias))
        return cls(inputs, outputs, degree, tuple(ranks), *options)

    def __post_init__(self) -> None:
        def settle(name: str, value: Any) -> Any:
            object.__setattr__(self, name, value)
            return value

        def size(name: str, limit: str = "features", least: int = 1) -> int:
            return settle(name, checked_size(name, getattr(self, name), LIMITS[limit], least=least))

        if self.variant not in self.variants:
            raise ValueError(f"variant must be one of {self.variants}, got {self.variant!r}")
        code = (
            KINDS.index(self.kind),
            size("in_features"),
            size("out_features"),
            size("degree", "degree", self.least_degree),
            self.variants.index(self.variant),
            int(settle("shared_factors", bool(self.shared_factors))),
            0 if self.output_rank is None else size("output_rank"),
            int(settle("bias", bool(self.bias))),
            *settle(
                "ranks", tuple([checked_size("rank", r, LIMITS["features"]) for r in self.ranks])
            ),
        )
        if self.kind == "polynomial":
            self.check_expandable()
        settle("weight_shapes", dict(_weight_shapes(settle("code", code))))
        if self.weight_count > LIMITS["weights"]:
            raise ValueError(
                f"this model would have {self.weight_count:,} weights and the limit is "
                f"{LIMITS['weights']:,}; lower the rank or the degree"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Pickles from version 0.1.0 name this class, whatever their kind.
        object.__setattr__(self, "__class__", _SUBCLASSES[self.kind])

    @property
    def weight_count(self) -> int:
        return sum([math.prod(shape) for shape in self.weight_shapes.values()])

    @property
    def monomials(self) -> int:
        return monomial_count(self.in_features, self.degree)

    def named(self, weights: Sequence[Tensor]) -> Weights:
        return dict(zip(self.weight_shapes, weights, strict=True))

    def unflatten(self, flat: Tensor) -> list[Tensor]:
        """The weights, as views of one vector that holds them end to end."""
        shapes = self.weight_shapes.values()
        parts = flat.split_with_sizes([math.prod(shape) for shape in shapes])
        return [part.view(*shape) for part, shape in zip(parts, shapes, strict=True)]

    def check_expandable(self) -> None:
        """Raises if the model has too many monomials to list them."""
        if self.monomials > LIMITS["monomials"]:
            raise ValueError(
                f"degree {self.degree} in {self.in_features} variables has {self.monomials:,} "
                f"monomials and the limit is {LIMITS['monomials']:,}; "
                "a TuckerNet or PiNet holds such a polynomial without listing them"
            )

    def initial_weights(self, generator: torch.Generator | None = None) -> list[Tensor]:
        """In float64 on the CPU, so that a seed gives one model on every device and dtype."""
        drawn = {
            name: torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
            for name, shape in self.weight_shapes.items()
        }
        self.shape_weights(drawn)
        return list(drawn.values())


@constant_when_compiled
def _weight_shapes(code: tuple[int, ...]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return _C.weight_shapes(code)
