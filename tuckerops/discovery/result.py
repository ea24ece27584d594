"""What `discover` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tuckerops.discovery.simulation import free_run
from tuckerops.series.arrays import (
    as_columns,
    as_numbers,
    as_times,
    by_name,
    in_row_order,
    is_dated,
)
from tuckerops.series.inputs import Interpolation
from tuckerops.symbolic import Polynomial
from tuckerops.symbolic.notation import text_name

if TYPE_CHECKING:
    import sympy
    from matplotlib.figure import Figure

_PLAIN = (
    "parameters",
    "parameter_stderr",
    "verdict",
    "notes",
    "order",
    "interpolation",
    "time_unit",
)
_ARRAYS = ("stderr", "holdout_error", "noise", "starts", "start_times", "scale")
_DATA = ("times", "values", "inputs")


class Alternative(NamedTuple):
    """The best model found with `size` discovered terms.

    `error` is the root mean square error of its short free runs, over the data's deviation.
    """

    size: int
    polynomial: Polynomial
    error: float


@dataclass(eq=False, repr=False)
class Discovery:
    """Equations for C measured columns, which make S = order * C states.

    Attributes:
        polynomial: C right-hand sides, over the columns, then their rates (order 2), then the
            inputs. These very numbers are printed, exported and simulated.
        stderr: standard errors, shaped as `polynomial.coefficients`; 0 for fixed or absent terms.
        parameters, parameter_stderr: by name, where `equations=` named some.
        verdict: "fits", "approximate" or "does not fit".
        notes: what else a reader of the equations should know.
        holdout_error: [C] the error of held-out free runs, over each column's deviation.
        noise: [C] the size of a typical residual.
        starts, start_times: [trajectories, S] the fitted starts, and [trajectories] their times.
        alternatives: the best model of each size, smallest first.
        interpolation: how the inputs run between samples; a list if they differ, and None if
            that is chosen for each trajectory.
        times, values, inputs: the data, sorted: per trajectory [T], [T, C] and [T, inputs].
        scale: [S] each state's typical size, against which `simulate` controls its error.
        time_unit: what dates are counted in: "s", "min", "h", "day" or "year".
        undated: whether `discover` was given its times as plain numbers.
        tested_range: [variables, 2] the lowest and highest value of each state and input in the
            held-out runs. None in a file that does not record it.
    """

    polynomial: Polynomial
    stderr: np.ndarray
    parameters: dict[str, float]
    parameter_stderr: dict[str, float]
    verdict: str
    notes: list[str]
    holdout_error: np.ndarray
    noise: np.ndarray
    starts: np.ndarray
    start_times: np.ndarray
    alternatives: list[Alternative]
    order: int
    interpolation: Interpolation
    times: list[np.ndarray]
    values: list[np.ndarray]
    inputs: list[np.ndarray]
    scale: np.ndarray
    time_unit: str | None = None
    undated: bool = False
    tested_range: np.ndarray | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.polynomial.names[: self.polynomial.out_features]

    @property
    def state_names(self) -> tuple[str, ...]:
        return self.polynomial.names[: self.order * len(self.names)]

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.polynomial.names[len(self.state_names) :]

    @property
    def system(self) -> Polynomial:
        """The equations in first-order form: one output per state."""
        p, columns, states = self.polynomial, len(self.names), len(self.state_names)
        rates = np.eye(p.in_features, dtype=np.int64)[columns:states]
        coefficients = np.zeros((states, len(rates) + len(p.exponents)))
        coefficients[: len(rates), : len(rates)] = np.eye(len(rates))
        coefficients[len(rates) :, len(rates) :] = p.coefficients
        outputs = [name + "'" for name in self.state_names]
        return Polynomial(np.vstack([rates, p.exponents]), coefficients, p.names, outputs)

    def simulate(self, y0: Any, t: Any, u: Any = None) -> np.ndarray:
        """The states [T, S] at increasing times t [T], from y0 [S] at t[0].

        With order 2 a state is the positions, then their rates. Dates and durations are counted in
        `time_unit`. The inputs u [T, inputs] run between samples as they did in the fit. Labelled
        y0 and u are matched by name. Raises RuntimeError if the solution runs away.
        """
        start = as_numbers(by_name(y0, self.state_names, "y0"), "y0").ravel()
        if len(start) != len(self.state_names) or np.isnan(start).any():
            raise ValueError(f"y0 must hold one number for each of {list(self.state_names)}")
        times = as_times(t, self._unit() if is_dated(t) else None)
        if times.ndim != 1 or (np.diff(times) <= 0).any():
            raise ValueError("t must increase, and have shape [T]")
        inputs = np.empty((len(times), 0))
        if u is not None:
            u = by_name(in_row_order(u, t, "u"), self.input_names, "u")
            inputs = as_columns(u, len(times), "u")
        if inputs.shape[1] != len(self.input_names) or np.isnan(inputs).all(axis=0).any():
            raise ValueError(f"u must hold one column for each of {list(self.input_names)}")
        states = self._free_run(start, times, inputs)
        if np.isnan(states).any():
            reached = times[np.isfinite(states).all(axis=1)][-1]
            raise RuntimeError(f"the solution runs away, or is too stiff, after t = {reached:g}")
        return states

    def _unit(self) -> np.timedelta64:
        from tuckerops.tables.dates import SECONDS

        unit = self.time_unit or (None if self.undated else "day")
        if unit not in SECONDS:
            raise ValueError(
                "t holds dates, and the equations' unit of time is not known: pass numbers, "
                f"or set the result's time_unit to one of {list(SECONDS)}"
            )
        return np.timedelta64(round(SECONDS[unit]), "s")

    def _free_run(self, start: np.ndarray, times: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return free_run(self.system, self.scale, self.interpolation, start, times, inputs)

    def plot(self) -> Figure:
        """Each column's data and free run, beside the residuals. Save it with `savefig`."""
        from tuckerops.discovery.plot import plot_free_runs

        data = self.times, self.values, self.inputs, self.starts, self.start_times
        return plot_free_runs(self._free_run, self.names, f"Verdict: {self.verdict}", *data)

    def to_latex(self) -> str:
        return self.polynomial.to_latex()

    def to_sympy(self) -> list[sympy.Expr]:
        return self.polynomial.to_sympy()

    def to_python(self, function: str = "rhs") -> str:
        """Source of a standalone function for SciPy's `solve_ivp`."""
        return self.polynomial.to_python(function, order=self.order)

    def _terms(self) -> list[tuple[str, str, float, float]]:
        p, labels = self.polynomial, self.polynomial.monomials
        return [
            (p.output_names[q], labels[m], float(p.coefficients[q, m]), float(self.stderr[q, m]))
            for q, m in zip(*np.nonzero(p.coefficients), strict=True)
        ]

    def _ranges(self) -> dict[str, list[float]]:
        ranges = [] if self.tested_range is None else self.tested_range.tolist()
        return dict(zip(self.polynomial.names, ranges, strict=False))

    def summary(self) -> dict[str, Any]:
        """The findings as plain values, ready for strict JSON."""

        def equations(p: Polynomial) -> dict[str, str]:
            return dict(zip(p.output_names, p.expressions(), strict=True))

        def finite(value: float) -> float | None:
            return value if math.isfinite(value) else None

        return {
            "equations": equations(self.polynomial),
            "verdict": self.verdict,
            "notes": list(self.notes),
            "terms": [
                {"equation": side, "term": term, "coefficient": value, "stderr": finite(error)}
                for side, term, value, error in self._terms()
            ],
            "parameters": dict(self.parameters),
            "parameter_stderr": {name: finite(e) for name, e in self.parameter_stderr.items()},
            "holdout_error": dict(zip(self.names, self.holdout_error.tolist(), strict=True)),
            "tested_range": self._ranges(),
            "noise": dict(zip(self.names, self.noise.tolist(), strict=True)),
            "states": list(self.state_names),
            "inputs": list(self.input_names),
            "order": self.order,
            "interpolation": self.interpolation,
            "starts": self.starts.tolist(),
            "start_times": self.start_times.tolist(),
            "alternatives": [
                {"size": size, "error": error, "equations": equations(p)}
                for size, p, error in self.alternatives
            ],
        }

    def __str__(self) -> str:
        rows = [(name, v, self.parameter_stderr[name]) for name, v in self.parameters.items()]
        rows += [(f"{term} in {text_name(side)}", v, e) for side, term, v, e in self._terms() if e]
        width = max((len(label) for label, _, _ in rows), default=0)
        worst = text_name(self.names[self.holdout_error.argmax()])
        ranges = [f"{text_name(n)} from {_span(*ends)}" for n, ends in self._ranges().items()]
        lines = [
            str(self.polynomial),
            "",
            f"Verdict: {self.verdict}. Held-out free runs miss by up to "
            f"{100 * self.holdout_error.max():.3g}% of a column's standard deviation, in {worst}.",
            *([f"Tested for {', '.join(ranges)}."] if ranges else []),
            *self.notes,
            "",
            *(f"  {label:<{width}}  {value:>12.6g} +- {error:.2g}" for label, value, error in rows),
        ]
        return "\n".join(lines).rstrip()

    def __repr__(self) -> str:
        return f"<Discovery, {self.verdict}: {'; '.join(str(self.polynomial).splitlines())}>"

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain values and numeric arrays, from which `from_state` rebuilds the result."""
        meta = {name: getattr(self, name) for name in _PLAIN} | {
            "variables": list(self.polynomial.names),
            "outputs": list(self.polynomial.output_names),
            "undated": self.undated,
            "alternatives": [[size, error] for size, _, error in self.alternatives],
        }
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {name: np.concatenate(getattr(self, name)) for name in _DATA}
        if self.tested_range is not None:
            arrays["tested_range"] = self.tested_range
        arrays["lengths"] = np.array([len(times) for times in self.times])
        for index, p in enumerate([self.polynomial, *(a.polynomial for a in self.alternatives)]):
            arrays[f"exponents{index}"] = p.exponents.copy()
            arrays[f"coefficients{index}"] = p.coefficients
        return meta, arrays

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Discovery:
        def polynomial(index: int) -> Polynomial:
            terms = arrays[f"exponents{index}"], arrays[f"coefficients{index}"]
            return Polynomial(*terms, meta["variables"], meta["outputs"])

        ends = np.cumsum(arrays["lengths"])
        fields: dict[str, Any] = {name: meta[name] for name in _PLAIN}
        fields |= {name: arrays[name] for name in _ARRAYS}
        fields |= {name: np.split(arrays[name], ends[:-1]) for name in _DATA}
        fields |= {
            "undated": meta.get("undated", False),
            "tested_range": arrays.get("tested_range"),
        }
        alternatives = [
            Alternative(size, polynomial(index), error)
            for index, (size, error) in enumerate(meta["alternatives"], start=1)
        ]
        result = cls(polynomial=polynomial(0), alternatives=alternatives, **fields)
        states = len(result.state_names)
        shapes = {
            "stderr": result.polynomial.coefficients.shape,
            "starts": (len(ends), states),
            "scale": (states,),
            "values": (ends[-1], len(result.names)),
            "inputs": (ends[-1], len(result.input_names)),
            "tested_range": (result.polynomial.in_features, 2),
        }
        for name, shape in shapes.items():
            if name in arrays and arrays[name].shape != shape:
                raise ValueError(f"{name} has shape {arrays[name].shape} where {shape} is needed")
        return result


def _span(low: float, high: float) -> str:
    """Both ends, with enough digits to show the distance between them."""
    digits = 3 + (int(math.log10(1 + abs(low) / (high - low))) if high > low else 0)
    return f"{low:.{digits}g} to {high:.{digits}g}"
