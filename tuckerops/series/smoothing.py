"""A first, model-free estimate of each column's signal and noise."""

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

_WIDTH = 4  # samples in a third difference
_STIFFNESSES = 10.0 ** np.arange(-3, 10)
# The weight of a missing cell's stand-in, which keeps long gaps and loose ends tame.
_STAND_IN = 1e-5
# The noise's variance may be this many times that of the differences, which short records blur.
_MARGIN = 4.0
# No stiffer smoother is tried once the deviance is this far above its least.
_HOPELESS = 50.0


def differences(times: np.ndarray, piece: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Every run of `width` nodes in one piece, and its divided difference as a unit vector."""
    first = np.flatnonzero(piece[: 1 - width] == piece[width - 1 :])
    nodes = first[:, None] + np.arange(width)
    window = times[nodes]
    divided = 1 / (window[:, :, None] - window[:, None, :] + np.eye(width)).prod(axis=2)
    return nodes, divided / np.linalg.norm(divided, axis=1, keepdims=True)


class Smoother:
    """Whittaker's smoother on uneven times, as stiff as the marginal likelihood prefers.

    times [N] holds several pieces end to end; piece [N] says which, and none affects another.
    """

    def __init__(self, times: np.ndarray, piece: np.ndarray) -> None:
        self._nodes, self._differences = differences(times, piece, _WIDTH)
        first = self._nodes[:, 0]
        self._band = np.zeros((_WIDTH, len(times)))
        for j, i in zip(*np.triu_indices(_WIDTH), strict=True):
            self._band[i - j, first + j] += self._differences[:, i] * self._differences[:, j]

    def __call__(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The smooth values [N] and the noise at weight 1. Weight 0 marks a stand-in value."""
        freedom = len(self._nodes) - int((weights == 0).sum())
        if freedom < 2:
            return values, 0.1 * float(values.std())
        weights = np.where(weights > 0, weights, _STAND_IN * weights[weights > 0].min())
        mean = values.mean()
        score, smooth, variance = self._trial(values - mean, weights, _STIFFNESSES[0], freedom)
        # The loosest trial measures the scatter of the differences, which noise cannot much exceed.
        # Without this bound, a quick oscillation passes for noise about a flat line.
        most = _MARGIN * variance / _STIFFNESSES[0]
        for stiffness in _STIFFNESSES[1:]:
            trial = self._trial(values - mean, weights, stiffness, freedom)
            if trial[2] > most or trial[0] > score + _HOPELESS:
                break
            if trial[0] < score:
                score, smooth, variance = trial
        return smooth + mean, float(np.sqrt(variance))

    def _trial(
        self, values: np.ndarray, weights: np.ndarray, stiffness: float, freedom: int
    ) -> tuple[float, np.ndarray, float]:
        band = stiffness * self._band
        band[0] = band[0] * (1 + 1e-14) + weights
        factor = cholesky_banded(band, lower=True, check_finite=False)
        smooth = cho_solve_banded((factor, True), weights * values, check_finite=False)
        roughness = ((smooth[self._nodes] * self._differences).sum(axis=1) ** 2).sum()
        variance = (weights @ (values - smooth) ** 2 + stiffness * roughness) / freedom + 1e-300
        volume = 2 * np.log(factor[0]).sum() - len(self._nodes) * np.log(stiffness)
        return freedom * np.log(variance) + volume, smooth, variance
