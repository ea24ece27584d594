"""Help, errors, `info` and `demo`."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tuckerops as tk
from tuckerops.cli import console
from tuckerops.cli.arguments import build_parser

COMMANDS = ["demo", "discover", "train", "simulate", "fit", "predict", "info"]
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_its_examples(cli, command):
    assert command in cli.ok("--help").out
    text = cli.ok(command, "--help").out
    assert text.startswith(f"usage: tuckerops {command}")
    for example in re.findall(r"^  tuckerops (.*)", text, re.MULTILINE):
        assert build_parser().parse_args(shlex.split(example)).command == command


def test_the_manual_s_commands_parse():
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    examples = re.findall(r"^tuckerops (.*)", page, re.MULTILINE)
    parsed = [build_parser().parse_args(shlex.split(line, comments=True)) for line in examples]
    assert {options.command for options in parsed} == set(COMMANDS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("solve", "invalid choice"),
        ("discover", "FILE"),
        ("discover a.csv --degree two", "--degree"),
        ("discover a.csv --rows 5", "START:STOP"),
        ("discover a.csv --step 0", "above 0"),
        ("discover absent.csv", "absent.csv: No such file"),
        ("discover .", "Is a directory"),
        ("demo --plot nowhere/rf.png", "no folder nowhere"),
        ("demo --plot rf.doc", "must end in"),
        ("demo --out rf.png --plot rf.png", "would overwrite"),
    ],
)
def test_errors_are_one_line(cli, arguments, cause):
    assert cause in cli.refuses(*arguments.split())


def test_no_command_shows_the_help(cli):
    outcome = cli.run()
    assert (outcome.status, "tuckerops demo" in outcome.err) == (2, True)


def test_ctrl_c(cli, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(tk.ops, "build_info", interrupt)
    assert cli.run("info") == (130, "", "tuckerops: error: interrupted\n")


def test_a_traceback_on_request(cli, monkeypatch):
    monkeypatch.setattr(tk.ops, "build_info", lambda: {}["cuda"])
    assert "unexpected KeyError: 'cuda' (--traceback" in cli.refuses("info")
    for arguments in (["info", "--traceback"], ["--traceback", "info"]):
        outcome = cli.run(*arguments)
        assert (outcome.status, "in <lambda>" in outcome.err) == (1, True)


def test_long_work_reports_to_a_log(capsys, monkeypatch):
    monkeypatch.setattr(console, "_LOG_INTERVAL", -1)
    with console.progress("fit") as report:
        report("starting")
        report(0.25)
    assert re.fullmatch(r"fit: starting \[\d+ s]\nfit: 25% \[\d+ s]\n", capsys.readouterr().err)


def test_info(cli):
    facts = cli.ok("info", "--json").json
    assert facts["instruction_set"] == tk._C.instruction_set()
    command = [sys.executable, "-X", "importtime", "-m", "tuckerops", "info"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert re.search(rf"instruction set +{facts['instruction_set']}", run.stdout)
    assert "cuda" in run.stdout.lower()
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"torch._dynamo", "sympy", "scipy", "pandas", "sklearn", "matplotlib"}


def test_demo(cli):
    state = torch.get_rng_state()
    result = cli.ok("demo", "--json", "--out", "rf.tk").json
    assert torch.equal(torch.get_rng_state(), state)
    assert result["coefficient_error"] < 1e-6
    assert Path("rabinovich_fabrikant.png").read_bytes().startswith(b"\x89PNG")
    x, y, z = 0.3, -1.2, 0.7
    rates = tk.load("rf.tk")(torch.tensor([x, y, z], dtype=torch.float64))
    expected = [y * (z - 1 + x * x) + 0.87 * x, x * (3 * z + 1 - x * x) + 0.87 * y]
    assert rates.tolist() == pytest.approx([*expected, -2 * z * (1.1 + x * y)], abs=1e-5)
