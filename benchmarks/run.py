"""Prints the benchmark's tables as Markdown. Fails if two tools disagree on a token total."""

import argparse
import sys

from benchmarks.inputs import Inputs
from benchmarks.matrix import GROUPS
from benchmarks.measure import compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder of .jsonl files; if empty, the installed packages")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    inputs = Inputs(args.corpus)
    tables = (table for group in args.only for table in GROUPS[group](inputs))
    agreed = [compare(title, cases, args.rounds) for title, cases in tables]
    if not all(agreed):
        sys.exit("Some token totals differ.")


if __name__ == "__main__":
    main()
