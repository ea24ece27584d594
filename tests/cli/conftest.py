import json
from typing import NamedTuple

import pytest

from tuckerops.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    """Runs `tuckerops ARGUMENTS` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, *arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self.capsys.readouterr())

    def ok(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def refuses(self, *arguments):
        """The one line of the error."""
        outcome = self.run(*arguments)
        *notes, error = outcome.err.splitlines()
        assert outcome.status != 0
        assert error.startswith("tuckerops: error: ")
        assert all(line.startswith("note: ") for line in notes)
        return error


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
