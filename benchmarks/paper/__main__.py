"""python -m benchmarks.paper: runs the experiments and fills in docs/paper.md and its figures."""

import argparse
from pathlib import Path

from benchmarks.paper import low_rank, recovery, tables, trajectories
from benchmarks.paper.common import Results

ROOT = Path(__file__).resolve().parents[2]
PARTS = {
    "tables": tables.run,
    "trajectories": trajectories.run,
    "recovery": recovery.run,
    "low-rank": low_rank.run,
}


def filled(page: str, name: str, text: str) -> str:
    """The page with `text` between the comments `<!-- name -->` and `<!-- end -->`."""
    opening = f"<!-- {name} -->\n"
    before, rest = page.split(opening)
    return f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->') :]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--results",
        type=Path,
        default=ROOT / "build" / "paper",
        help="where each finished run is kept; delete a file there to repeat its runs",
    )
    options = parser.parse_args()
    page, figures = ROOT / "docs" / "paper.md", ROOT / "docs" / "figures"
    figures.mkdir(exist_ok=True)
    for part in options.only:
        blocks = PARTS[part](Results(options.results / f"{part}.json"), figures)
        for name, text in blocks.items():
            print(text, end="\n\n")
            page.write_text(filled(page.read_text("utf-8"), name, text), "utf-8")


if __name__ == "__main__":
    main()
