"""python -m benchmarks.csid DATA: measures the figures of docs/csid.md."""

import argparse
from pathlib import Path

from benchmarks.csid import grades, speed, tables

PARTS = {"tables": tables.run, "grades": grades.run, "speed": speed.run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the CSV files")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--results",
        type=Path,
        default=Path("build/csid"),
        help="where each finished run is kept; delete a file there to repeat its runs",
    )
    options = parser.parse_args()
    for part in options.only:
        print(PARTS[part](options.data, options.results), end="\n\n")


if __name__ == "__main__":
    main()
