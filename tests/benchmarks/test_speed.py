"""The benchmarks run, and what they report is right. Nothing here depends on a timing."""

import itertools
import json
import platform

import numpy as np
import pytest
import torch

from benchmarks.__main__ import SECTIONS, main
from benchmarks.speed import bench, layer_cases, report
from benchmarks.speed.bench import OURS, Bench, Row, parse_case
from benchmarks.speed.cases import KINDS, STANDARD, Case, random_cases
from benchmarks.speed.memory import peak_bytes, resident_growth
from benchmarks.speed.modules import job_for
from benchmarks.speed.timing import Contender, agreeing

MACHINE = {"name": "a machine", "torch": "2", "device": "cpu", "notes": []}
MACHINE |= {"float32": 1e11, "float64": 5e10, "bandwidth": 1e10}


def test_every_section_runs(tmp_path, device, capsys):
    assert main(["--quick", "--device", device.type, "--out", str(tmp_path)]) == 0
    rows = json.loads((tmp_path / "speed.json").read_text())["rows"]
    assert "Failed" not in (tmp_path / "speed.md").read_text(encoding="utf-8")
    assert {row["section"] for row in rows} == set(SECTIONS)
    assert all(row["values"][OURS] > 0 for row in rows)
    assert (tmp_path / "speed.md").read_text(encoding="utf-8") in capsys.readouterr().out
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_peer_is_skipped_and_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(bench.PACKAGES, "jax", ("a_package_that_is_absent",))
    main(["ops", "--quick", "--peers", "jax", "--out", str(tmp_path)])
    assert "Skipped jax" in capsys.readouterr().out


def test_a_resumed_run_keeps_its_rows_and_adds_the_rest(tmp_path):
    def rows(*options):
        main(["layers", "--quick", "--out", str(tmp_path), *options])
        return json.loads((tmp_path / "speed.json").read_text())["rows"]

    (first,) = rows("--minutes=0")
    assert rows("--resume")[:-1] == [first]


RANKS = {"tucker": " r2x4x3", "shared": " r2x4x3", "poly": ""}
SHAPES = [f"{kind} d2 o3 n3{RANKS.get(kind, ' r4')}" for kind in KINDS]
SHAPES += ["bilinear d4x2 o3", "full d4x2x3 o3", "factored d4x2x5 o4 r3", "cp d4x2 o3 r5"]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_peers_formulations_equal_our_models(shape):
    settings = Bench(torch.device("cpu"), ["eager"], 0, True, [], 0, 0)
    job = job_for(settings, parse_case(f"{shape} b9 f64"), backward=True)
    ours, *peers = (each.once() for each in [*job.ours(), *job.peers(True), *job.others()])
    assert peers
    assert len(ours[-1]) == 9  # an input's gradient
    for peer in peers:
        for got, expected in zip(peer, ours, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("wrong", [[1.0, 2.1], [1.0, np.nan], [[1.0, 2.0]]])
def test_another_answer_is_noticed(wrong):
    pair = [Contender(OURS, lambda: [[1.0, 2.0]]), Contender("eager", lambda: [wrong])]
    with pytest.raises(AssertionError, match=r"eager.*disagrees"):
        list(agreeing(pair, 1e-3))


def _out_of_memory():
    raise torch.OutOfMemoryError("no room")


@pytest.mark.parametrize(
    ("name", "call", "status", "timed"),
    [
        ("jax", _out_of_memory, 0, [{OURS, "eager"}] * 2),
        ("jax", lambda: [2.0], 1, [{OURS, "eager"}] * 2),
        ("expand", _out_of_memory, 1, [{OURS, "eager"}] * 2),
        (OURS, _out_of_memory, 1, []),
    ],
)
def test_a_run_survives_a_failure_and_names_it(tmp_path, monkeypatch, name, call, status, timed):
    calls = {OURS: lambda: [1.0], "eager": lambda: [1.0]} | {name: call}
    for section in ("adam", "odeint"):

        def run(settings, section=section):
            yield settings.row(
                (section, "a case", ""), list(map(Contender, calls, calls.values())), 0
            )

        monkeypatch.setitem(SECTIONS, section, run)
    assert main(["adam", "odeint", "--quick", "--out", str(tmp_path)]) == status
    rows = json.loads((tmp_path / "speed.json").read_text())["rows"]
    assert [set(row["values"]) for row in rows] == timed
    assert (tmp_path / "speed.md").read_text(encoding="utf-8").count("Failed: ") == 2


def test_cases_read_back_from_their_names():
    drawn = [itertools.islice(each(3), 50) for each in (random_cases, layer_cases.random_cases)]
    for case in itertools.chain(STANDARD, layer_cases.FACTORISED, layer_cases.HALF, *drawn):
        assert parse_case(str(case)) == case


def test_arithmetic_is_counted_as_by_hand():
    # Four outputs, each with 4 maps of 3 x 4, then 81 + 27 + 9 + 3 products down the core.
    assert Case.parse("tucker d4 n4 r3 b1").flops("contract", False) == 2 * 4 * (48 + 120)
    assert Case.parse("tucker d4 n4 r3 b10").flops("expand", True) == 2 * 10 * 3 * 4 * 70
    assert parse_case("factored d9x2 o5 r3 b1").flops("", False) == 2 * (15 + 27 + 4 + 18)


def test_peak_memory_counts_what_is_alive_at_once(device):
    def call():
        torch.empty(2**18, device=device)
        return [torch.empty(2**17, device=device) for _ in range(3)]

    assert peak_bytes(Contender(OURS, call), device) == 3 * 4 * 2**17


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it takes glibc and /proc")
def test_resident_growth_sees_memory_that_is_not_torchs():
    growth = resident_growth(Contender(OURS, lambda: [np.ones(2**22).sum()]))
    assert growth == pytest.approx(2**25, rel=0.2)


def test_ratios_are_against_the_best_peer_alone():
    times = [{"eager": 90, "jax": 81, "jax expanded": 2}, {"eager": 1.44, "Algorithm 1": 1}]
    rows = [
        Row("modules", str(case), "forward", {OURS: 1} | peers)
        for case, peers in zip(STANDARD, times, strict=False)
    ]
    text = report.markdown(MACHINE, rows)
    assert f"geometric mean 10.8x; least 1.44x, on {STANDARD[1]}" in text
