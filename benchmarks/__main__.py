"""Checks that minidgl, DGL and PyG agree, then times them, warm, forward plus backward.

Real graphs are read from the folder in MINIDGL_DATA. For a chart, save the results with --json
and run `python -m benchmarks.chart FILE.json FILE.png`.
"""

import argparse
import json
import platform
import sys
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch

import minidgl
from benchmarks import custom, graphs, harness, layers, ops, report, scaling

MORE = [
    "structure",
    "library",
    "scripts",
    "files",
    "sampling",
    "algorithms",
    "typed",
    "relations",
    "reducers",
]  # each a module with its own targets
SUITES = {
    "ops": ops.cases,
    "layers": layers.cases,
    "build": ops.build_cases,
    "scaling": scaling.cases,
    "custom": custom.cases,
    **{name: lambda name=name: import_module(f"benchmarks.{name}").cases() for name in MORE},
}
DEFAULT = ["ops", "layers", "build", "scaling"]


def parse(argv):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: the first four)")
    add("--graphs", nargs="+", choices=[*graphs.REAL, *graphs.GENERATED], help="run on these")
    add("--widths", nargs="+", type=int, help="run at these widths (for softmax, heads)")
    add("--only", default="", help="keep cases with this in 'family: name graph:width'")
    add("--memory", action="store_true", help="measure peak memory in every case (Linux)")
    add("--json", type=Path, help="save the results here")
    add("--backend", choices=["auto", "torch", "numba"], default="auto")
    add("--avx2", action="store_true", help="hold every library to AVX2, as on most laptops")
    add("--seconds", type=float, default=0.2, help="time budget of each library in each case")
    args = parser.parse_args(argv)
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no suite {min(unknown)!r}: choose from {', '.join(SUITES)}")
    return args


def select(suite, args):
    """The suite's cases, moved to the graphs and widths asked for, one graph after another."""
    chosen = {}
    for case in SUITES[suite]():
        for graph in args.graphs or [case.graph]:
            for width in args.widths or [case.width]:
                moved = (graph, width) != (case.graph, case.width)
                label = f"{case.family}: {case.name} {graph}:{width}"
                if args.only in label and not (moved and case.fixed):
                    chosen[label] = replace(case, graph=graph, width=width)
    order = ["tiny", *graphs.REAL, *graphs.GENERATED]
    return sorted(chosen.values(), key=lambda case: order.index(case.graph))


def main(argv=None):
    args = parse(argv)
    if args.avx2:
        harness.hold_to_avx2("benchmarks")
    plan = {suite: select(suite, args) for suite in args.suites or DEFAULT}
    versions = [
        f"{name} {version(name)}" for name in ("minidgl", "dgl", "torch_geometric", "torch")
    ]
    setup = (
        f"{', '.join(versions)}; {platform.machine()}, {torch.get_num_threads()} threads; "
        f"back end {args.backend}. Medians, forward plus backward."
    )
    minidgl.config.backend = args.backend
    if args.avx2:
        setup += " Every library is held to AVX2."
    print(setup)
    for name in sorted({case.graph for cases in plan.values() for case in cases}):
        if not graphs.available(name):
            print(f"Skipping {name}: no {graphs.REAL[name]} in the folder that MINIDGL_DATA names.")

    rows, failures = [], 0
    results = {"setup": setup, "bandwidth": None, "rows": rows}
    for suite, cases in plan.items():
        if cases := [case for case in cases if graphs.available(case.graph)]:
            print(f"\n## {suite}\n\n{report.HEADER}")
        for case in cases:
            try:
                rows.append(harness.measure(case, args.seconds, args.memory))
            except harness.Disagreement as error:
                failures += 1
                print(f"| {case.name} | {case.graph} | {case.width} |||||| **WRONG**: {error} |")
                continue
            print(report.line(rows[-1]), flush=True)
            if suite == "ops" and rows[-1]["edges"] >= report.LARGE and not results["bandwidth"]:
                results["bandwidth"] = harness.bandwidth()
            if args.json:  # after each row, so that an interrupted run keeps what it has
                args.json.write_text(json.dumps(results, indent=1))
    more = [import_module(f"benchmarks.{suite}").targets for suite in plan if suite in MORE]
    print(f"\n## Summary\n\n{report.summary(rows, results['bandwidth'], more)}")
    if failures:
        return f"{failures} cases gave different results and were not timed."
    return 0 if rows else "No case was run: see --only, --graphs and MINIDGL_DATA."


if __name__ == "__main__":
    sys.exit(main())
