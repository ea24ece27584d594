"""Best-subset regression: minimise |matrix[:, s] c - target|² + penalty[s].sum() over subsets s."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

Subset = tuple[int, ...]
Costs = dict[Subset, float]

# Subsets that cost this many penalties more than the best are of no interest.
_MARGIN = 2.0
# The beam is as wide as this many numbers allow, within these limits.
_BEAM_VALUES, _BEAM_WIDTHS = 40_000, (2, 48)
# The most terms in a subset.
_MAX_SIZE = 60
# Backward elimination takes cubic time, so it starts from at most this many columns.
_MOST_ELIMINATED, _MOST_ELIMINATED_IN_ONE_EQUATION = 300, 500


@dataclass(frozen=True)
class SubsetRegression:
    matrix: np.ndarray  # [rows, K], of full column rank
    target: np.ndarray  # [rows]
    penalty: np.ndarray  # [K]

    def given(self, fixed: np.ndarray, free: np.ndarray) -> "SubsetRegression":
        """The regression in the columns `free`, when those in `fixed` are in every subset."""
        columns = np.column_stack([self.matrix[:, fixed], self.matrix[:, free], self.target])
        reduced = np.asarray(np.linalg.qr(columns, mode="r"))[len(fixed) :, len(fixed) :]
        return SubsetRegression(reduced[:, :-1], reduced[:, -1], self.penalty[free])

    def neighbours(self, subset: Subset) -> tuple[float, np.ndarray]:
        """The cost of `subset`, and a table [k + 1, K + 1] of the costs one move away.

        Entry [i, j] drops member i and adds column j; the last row and column stand for none.
        """
        members, count = list(subset), len(self.penalty)
        basis, triangle = np.linalg.qr(self.matrix[:, members])
        inside, explained = basis.T @ self.matrix, basis.T @ self.target
        outside, residual = self.matrix - basis @ inside, self.target - basis @ explained
        cost = residual @ residual + self.penalty[members].sum()
        lengths, overlaps = np.einsum("ij,ij->j", outside, outside) + 1e-300, residual @ outside
        lengths[members] = 1.0

        table = np.full((len(members) + 1, count + 1), cost)
        table[:, :count] += self.penalty - overlaps**2 / lengths
        if members:
            # Each row is the direction that only one member provides.
            own = lapack.dtrtri(triangle)[0]
            own /= np.sqrt(np.einsum("ij,ij->i", own, own))[:, None]
            reach, loss = own @ inside, own @ explained
            # This form of a swap's loss has no cancellation, which would swamp precise data.
            lost = (
                (loss[:, None] * lengths - reach * overlaps) ** 2 / (lengths + reach**2) / lengths
            )
            table[:-1] += np.column_stack([lost, loss**2]) - self.penalty[members, None]
        table[:, members] = table[-1, -1] = np.inf
        return float(cost), table

    def _moved(self, subset: Subset, move: int) -> Subset:
        drop, add = divmod(move, len(self.penalty) + 1)
        kept = subset[:drop] + subset[drop + 1 :]
        return tuple(sorted((*kept, add))) if add < len(self.penalty) else kept

    def descend(self, subset: Subset, costs: Costs, resize: bool = True) -> Subset:
        """Adds, drops and swaps while that helps. Notes what it meets in `costs`."""
        best, lowest = subset, np.inf
        while True:
            cost, table = self.neighbours(subset)
            costs[subset] = cost
            if not cost < lowest:
                return best
            best, lowest = subset, cost
            if not resize or len(subset) >= _MAX_SIZE:
                table[-1] = np.inf
            if not resize:
                table[:, -1] = np.inf
            move = int(table.argmin())
            if not table.flat[move] < cost - 1e-6:
                for move in np.argsort(table, axis=None)[:3].tolist():
                    if table.flat[move] < np.inf:
                        costs.setdefault(self._moved(subset, move), table.flat[move])
                return best
            subset = self._moved(subset, move)

    def eliminate(self, subset: Subset, to_empty: bool = False) -> list[Subset]:
        """The subsets met on dropping the least useful member, while that pays or to the end."""
        members = np.array(subset, dtype=int)
        reduced = self.given(members[:0], members)
        inverse = np.linalg.inv(reduced.matrix[: len(members)])
        target, path = reduced.target[: len(members)], [subset]
        while len(members):
            lengths = np.einsum("ij,ij->i", inverse, inverse) + 1e-300
            change = (inverse @ target) ** 2 / lengths - self.penalty[members]
            drop = change.argmin()
            if change[drop] > 0 and not to_empty and len(members) <= _MAX_SIZE:
                break
            direction, kept = inverse[drop] / np.sqrt(lengths[drop]), members != members[drop]
            members, inverse = members[kept], inverse[kept]
            inverse -= np.outer(inverse @ direction, direction)
            path.append(tuple(members.tolist()))
        return path

    def beam(self, costs: Costs, size: int | None = None) -> None:
        """Grows many subsets at once, to `size` or until a larger one cannot be the best."""
        count = len(self.penalty)
        width = int(np.clip(_BEAM_VALUES // (count + 1) ** 2, *_BEAM_WIDTHS))
        keys = np.random.default_rng(0).integers(1 << 56, size=count)
        # For each subset in the beam: the columns and the target, less their part inside it.
        outside = np.vstack([self.matrix.T, self.target])[None]
        chosen = np.zeros((1, count), dtype=bool)
        totals = np.array([self.target @ self.target])
        costs[()] = lowest = totals[0]
        unexplained = (self.target[count:] ** 2).sum()
        for grown in range(1, min(count, _MAX_SIZE if size is None else size) + 1):
            if size is None and unexplained + (grown - 1) * self.penalty.min() > lowest:
                break
            lengths = np.einsum("bkr,bkr->bk", outside[:, :-1], outside[:, :-1]) + 1e-300
            overlaps = (outside[:, :-1] @ outside[:, -1, :, None])[..., 0]
            trials = np.where(
                chosen, np.inf, totals[:, None] + self.penalty - overlaps**2 / lengths
            )
            ranked = np.argsort(trials, axis=None)[: min(3 * width, np.count_nonzero(~chosen))]
            parent, column = np.divmod(ranked, count)
            _, first = np.unique((chosen @ keys)[parent] + keys[column], return_index=True)
            first = np.sort(first)[:width]
            parent, column = parent[first], column[first]
            unit = outside[parent, column] / np.sqrt(lengths[parent, column])[:, None]
            outside, chosen = outside[parent], chosen[parent]
            outside -= (outside @ unit[:, :, None]) * unit[:, None, :]
            chosen[np.arange(len(first)), column] = True
            totals = (outside[:, -1] ** 2).sum(axis=1) + chosen @ self.penalty
            for index in np.argsort(totals)[:4]:
                costs[tuple(np.flatnonzero(chosen[index]).tolist())] = totals[index]
            if size is None and totals.min() > lowest + _MARGIN * self.penalty.max():
                break
            lowest = min(lowest, totals.min())


def cheapest(costs: Costs) -> Subset:
    return min(costs, key=costs.__getitem__)


def search(regression: SubsetRegression, groups: np.ndarray, start: Subset) -> Costs:
    """Good subsets and their costs. groups [K] gives each column's equation.

    Similar monomials make single moves stall, so each equation is also rebuilt from nothing and
    from everything, while the others keep their terms.
    """
    costs: Costs = {}
    regression.descend(start, costs)
    if len(groups) <= _MOST_ELIMINATED:
        regression.descend(regression.eliminate(tuple(range(len(groups))))[-1], costs)
    labels = np.unique(groups)
    settled = 0
    for label in np.tile(labels, 3):
        before = cheapest(costs)
        _rebuild(regression, np.flatnonzero(groups == label), before, costs)
        settled = settled + 1 if cheapest(costs) == before else 1
        if settled == len(labels):
            break
    regression.descend(cheapest(costs), costs)
    return costs


def _rebuild(regression: SubsetRegression, free: np.ndarray, subset: Subset, costs: Costs) -> None:
    fixed = np.setdiff1d(np.array(subset, dtype=int), free)
    part, found = regression.given(fixed, free), Costs()
    part.beam(found)
    part.descend(cheapest(found), found)
    if len(free) <= _MOST_ELIMINATED_IN_ONE_EQUATION:
        part.descend(part.eliminate(tuple(range(len(free))))[-1], found)
    offset = regression.penalty[fixed].sum()
    for members, cost in found.items():
        costs[tuple(sorted([*fixed.tolist(), *free[list(members)].tolist()]))] = cost + offset


def search_by_size(regression: SubsetRegression, best: Subset, size: int) -> Costs:
    """Good subsets of every size up to `size`, given the best of any size."""
    costs: Costs = {}
    regression.beam(costs, size)
    grown = dict(costs)
    shrunk = {len(subset): subset for subset in regression.eliminate(best, to_empty=True)}
    for count in range(1, min(size, len(regression.penalty), _MAX_SIZE) + 1):
        forward = cheapest({subset: cost for subset, cost in grown.items() if len(subset) == count})
        for start in {forward, shrunk.get(count, forward)}:
            regression.descend(start, costs, resize=False)
    return costs
