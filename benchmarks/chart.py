"""Draws a chart of the results that `python -m benchmarks --json FILE` saved."""

import argparse
import json
from pathlib import Path

from benchmarks.report import chart

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("json", nargs="+", type=Path)
    parser.add_argument("png", type=Path)
    args = parser.parse_args()
    chart([row for path in args.json for row in json.loads(path.read_text())["rows"]], args.png)
