"""The Kalman filter as blocks of threads, against the Cholesky factor of a dense covariance."""

import pytest
import torch

from tests.cuda.cases import DOUBLE
from tuckerops.ops.kalman import KalmanFilter

pytestmark = pytest.mark.usefixtures("gpu")


def test_innovations_whiten_and_multipliers_transpose():
    links, states, columns = 4, 3, 300
    transitions = 0.5 * torch.randn(links, states, states, dtype=DOUBLE)
    start, process, reading = (0.5 + torch.rand(n, states, dtype=DOUBLE) for n in (1, links, links))
    reading[1, 2] = reading[2, 0] = -1
    read = reading.flatten() >= 0
    # The states are `carry` times the misses, with the start's error counted in the first miss.
    recursion = torch.eye(links * states, dtype=DOUBLE)
    recursion[states:, :-states] -= torch.block_diag(*transitions[1:])
    carry, noise = recursion.inverse()[read], process.flatten().square().diag()
    noise[:states, :states] += transitions[0] * start.square() @ transitions[0].T
    covariance = carry @ noise @ carry.T + reading.flatten()[read].square().diag()
    whitening = torch.zeros_like(recursion)
    whitening[read] = torch.linalg.cholesky(covariance).inverse() @ carry

    kalman, _ = KalmanFilter.of(transitions, torch.tensor([0, links]), start, process, reading)
    b = torch.randn(links, states, columns, dtype=DOUBLE)
    torch.testing.assert_close(kalman.innovations(b)[0].flatten(0, 1), whitening @ b.flatten(0, 1))
    torch.testing.assert_close(kalman.multipliers(b).flatten(0, 1), whitening.T @ b.flatten(0, 1))
