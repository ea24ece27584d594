import pytest

from tuckerops.cli.arguments import build_parser
from tuckerops.cli.reading import read_file, read_files


@pytest.fixture
def options(tmp_path):
    """Writes a file, and parses the options of a command that reads it."""

    def options(content, *flags, name="data.csv"):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return build_parser().parse_args(["discover", str(path), *flags])

    return options


@pytest.fixture
def read(options):
    def read(*arguments, **name):
        given = options(*arguments, **name)
        return read_file(given.files[0], given)

    return read


@pytest.fixture
def runs(options):
    return lambda *arguments, **name: read_files(options(*arguments, **name))


@pytest.fixture
def notes(capsys):
    """The notes since it was last called."""
    return lambda: capsys.readouterr().err
