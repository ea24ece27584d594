import pytest

from benchmarks.paper import recovery, tables
from benchmarks.paper.__main__ import filled
from benchmarks.paper.common import Results


def test_filling_a_block_leaves_the_others_alone():
    page = "<!-- a -->\n<!-- end -->\ntext\n<!-- b -->\nold\n<!-- end -->\n"
    expected = "<!-- a -->\n1\n<!-- end -->\ntext\n<!-- b -->\n2\n<!-- end -->\n"
    assert filled(filled(page, "a", "1"), "b", "2") == expected


def test_finished_runs_are_not_repeated(tmp_path):
    calls = []

    def experiment(seed):
        calls.append(seed)
        return {"seed": seed}

    for seeds in ([0], [0, 1]):
        results = Results(tmp_path / "runs.json")
        assert [results.of(experiment, seed)["seed"] for seed in seeds] == seeds
    assert calls == [0, 1]


@pytest.mark.parametrize(
    ("name", "degree"), [("PiNet-12", 4), ("TuckerNet-3", 4), ("TuckerNet-3", 5)]
)
def test_the_default_is_ten_times_below_the_published_error(name, degree):
    published = tables.PUBLISHED[4, degree][name][0]
    assert tables.polynomial_run(name, 4, degree, "auto", 0)["train"] < float(published) / 10


@pytest.mark.parametrize("name", ["TuckerNet-2", "PiNet-2"])
def test_sympy_recovers_the_same_equations(name):
    assert {"ours", "expand", "ring"} <= recovery.timing(name, 2, 2, True).keys()
