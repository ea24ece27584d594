"""How the readings depend on the states."""

import numpy as np

from tuckerops.series.nodes import Series

# A start that was not read may be this many of its column's deviations from the path.
_UNREAD_START = 10.0


class Observation:
    """Each reading is one state plus noise. A cell with no reading takes no part in the fit."""

    def __init__(self, series: Series, noise: np.ndarray) -> None:
        """noise [S] is each state's, in a cell of typical weight."""
        self._series = series
        self.read = series.observed | series.exact
        self.cell_noise = noise * np.sqrt(series.spread)
        self.reading_noise = np.where(self.read, self.cell_noise * ~series.exact, -1.0)
        first = series.left[series.bounds[:-1]]
        unread = _UNREAD_START * np.maximum(series.deviation, noise)
        self.start_noise = np.where(self.read[first], self.reading_noise[first], unread)
        # So wide a prior adds this to the likelihood's log determinant, whatever the equations.
        self.start_volume = 2 * np.log(unread / self.cell_noise[first])[~self.read[first]].sum()

    def offsets(self, path: np.ndarray) -> np.ndarray:
        """[N, S]: the move that would put the path on every reading."""
        return np.where(self.read, self._series.values - path, 0.0)
