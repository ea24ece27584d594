"""Public measurements, against the figures of careful trajectory fits."""

import numpy as np
import pandas as pd
import pytest

import tuckerops as tk
from benchmarks import discovery_trajectories as cases
from tests.discovery.cases import assert_finds


def lotka_volterra(hare, lynx):
    return [(0.481 - 0.0248 * lynx) * hare, (0.0275 * hare - 0.926) * lynx]


def test_lynx_and_hare(shared_data):
    result, figures = cases.lynx_hare(shared_data)
    assert_finds(result, lotka_volterra, 0.01)
    assert figures["free-run RMSE"] <= 3.8


def test_lynx_and_hare_with_no_settings(shared_data):
    table = pd.read_csv(shared_data / "trajectories" / "lynx_hare_1900_1920.csv")
    result = tk.discover(table.year, table[["hare", "lynx"]])
    assert_finds(result, lotka_volterra, 0.02)
    assert any("cannot tell" in note for note in result.notes)


def test_alpha_pinene(shared_data):
    result, figures = cases.alpha_pinene(shared_data)
    rates = 1e5 * np.array(list(result.parameters.values()))
    np.testing.assert_allclose(rates, [5.926, 2.963, 2.047, 27.45, 3.998], rtol=0.005)
    assert figures["sum of squares"] <= 19.88


def test_silverbox(shared_data):
    result, figures = cases.silverbox(shared_data)
    assert figures["free-run RMSE on arrow, mV"] <= 0.55
    assert "y^3" in result.polynomial.expressions()[0]


def test_oscillator(shared_data):
    result, figures = cases.oscillator(shared_data)
    expected = [0, pytest.approx(-6.219, rel=0.002), pytest.approx(-0.0138, rel=0.1)]
    assert result.polynomial.dense(1)[0].tolist() == expected
    assert figures["free-run RMSE on the rest"] <= 0.55


def test_chemostat(shared_data):
    assert cases.chemostat(shared_data)[0].verdict == "does not fit"
