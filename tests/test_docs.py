"""Runs the Python examples of the README and the manual, each page in one namespace.

A page shows what an example prints in a `text` block right after it, or in comments on and right
below a `print`. What it shows must be what is printed.
"""

import ast
import re
from decimal import Decimal
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\s*(?:^```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(\d+\.?\d*(?:e[-+]?\d+)?)")


def examples(page):
    return EXAMPLE.findall(page.read_text("utf-8"))


def agrees(shown, printed):
    """The same words, and numbers that differ no more than between two processors."""
    ours, theirs = (NUMBER.split(" ".join(text.split())) for text in (shown, printed))
    if ours[::2] != theirs[::2]:
        return False
    for a, b in zip(ours[1::2], theirs[1::2], strict=True):
        last_place = 10.0 ** Decimal(a).as_tuple().exponent if re.search(r"\.\d", a) else 0.0
        if float(b) != pytest.approx(float(a), rel=1e-4, abs=1.5 * last_place):
            return False
    return True


def comments_of(statement, lines):
    """The comments that end a statement, and those on the lines right below it."""
    last = lines[statement.end_lineno - 1].encode()[statement.end_col_offset :].decode()
    below = takewhile(lambda line: line.startswith("#"), lines[statement.end_lineno :])
    return "\n".join(line.strip().removeprefix("#") for line in [last, *below]).strip()


def check_example(source, block, label, namespace, capsys):
    output = ""
    for statement in ast.parse(source).body:
        exec(compile(ast.Module([statement], []), label, "exec"), namespace)
        printed, shown = capsys.readouterr().out, comments_of(statement, source.splitlines())
        if shown and (printed or ast.unparse(statement).startswith("print(")):
            assert agrees(shown, printed), f"{label} shows\n{shown}\nbut prints\n{printed}"
        output += printed
    if block:
        assert agrees(block, output), f"{label} shows\n{block}\nbut prints\n{output}"


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__example__"}
    for number, (source, block) in enumerate(examples(page), start=1):
        check_example(source, block, f"{page.name}, example {number}", namespace, capsys)


@pytest.mark.parametrize(
    ("source", "block"),
    [
        ("print(1.53)  # 1.51", ""),
        ("print(3)  # 2", ""),
        ("print('a')\n# a\n# b", ""),
        ("print('x = -2.0')", "x = 2.0"),
        ("x = 2", "2"),
    ],
)
def test_a_page_that_shows_something_else_fails(source, block, capsys):
    with pytest.raises(AssertionError, match="but prints"):
        check_example(source, block, "page", {}, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
