"""Whole training steps of published models, on DGL, on minidgl, and under `torch.compile`.

A step draws and collates a new batch, runs forward and backward, and updates with Adam. "Inside"
is the time in graph calls (a graph's methods, the operators, readouts and batching, whether the
model or a layer calls them), in the custom functions that they run, and in the backward passes of
all that. Needs `make .venv-packages/.done`.
"""

import argparse
import json
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import geometric_mean

from tests.packages.launch import PROGRAMS, launch

MODELS = {  # each with its batch size
    "molecules": [
        "molecules.GCNPredictor:128",
        "molecules.GATPredictor:128",
        "molecules.GINPredictor:64",
        "molecules.AttentiveFPPredictor:64",
        "molecules.MPNNPredictor:32",
        "molecules.WeavePredictor:32",
        "molecules.SchNetPredictor:32",
        "materials.ALIGNN_forces:2",
        "materials.M3GNet:4",
        "materials.MEGNet:32",
        "materials.TensorNet:4",
        "materials.CHGNet:4",
    ],
    "meshes": ["large.MeshGraphNet:1", "large.DGCNN:2"],
    "large graphs": ["large.GCN:1", "large.GraphSAGE:1", "large.GAT:1"],
}
MODES = ["dgl", "eager", "compiled"]


def run(mode, cases, folder, seconds):
    printed = launch(
        PROGRAMS / "steps.py", folder, str(seconds), mode, *cases, alias=mode != "dgl", timeout=None
    )
    lines = [line for line in printed.splitlines() if line.startswith("RESULT ")]
    return {case: json.loads(line[7:]) for case, line in zip(cases, lines, strict=True)}


def step(result):
    return result.get("step", float("inf"))


def fault(results, mode, case):
    """Why this timing does not count, if it does not."""
    ours, theirs = results[mode][case], results["dgl"][case]
    if error := ours.get("error") or theirs.get("error"):
        return error
    comparable = not (mode == "compiled" and ours["dropout"])  # compiled code draws its own
    if comparable and not abs(ours["loss"] - theirs["loss"]) <= 1e-3 * theirs["loss"]:
        return f"WRONG: the first loss is {ours['loss']}, and on DGL {theirs['loss']}"
    return None


def report(results):
    columns = [("eager", "step"), ("compiled", "step"), ("eager", "inside")]
    print("| model | batch | DGL ms | eager | compiled | DGL inside ms | inside |")
    print("| --- |" + " --: |" * 6)
    ratios, notes = {column: {} for column in columns}, []
    for case, theirs in results["dgl"].items():
        for mode, what in columns:
            if case not in results.get(mode, {}):
                continue
            if note := fault(results, mode, case):
                notes.append(f"{case}, {mode}: {note}")
            else:
                ratios[mode, what][case] = theirs[what] / results[mode][case][what]
        gains = [f"{found[case]:.2f}x" if case in found else "" for found in ratios.values()]
        whole, inside = (f"{theirs.get(what, 0):.0f}" for what in ("step", "inside"))
        cells = [*case.partition(".")[2].split(":"), whole, *gains[:2], inside, gains[2]]
        print("|", " | ".join(cells), "|")
    for group, cases in (MODELS | {"all": results["dgl"]}).items():
        chosen = [[found[case] for case in cases if case in found] for found in ratios.values()]
        a, b, c = (f"{geometric_mean(gains):.2f}x" if gains else "" for gains in chosen)
        print(f"| **{group}**, geometric mean | | | {a} | {b} | | {c} |")
    print("", *dict.fromkeys(notes), sep="\n")
    return notes


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.published", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", default=[""], help="keep the models with one of these in their name")
    add("--modes", nargs="+", choices=MODES, default=MODES, help="compiling takes minutes")
    add("--seconds", type=float, default=2, help="time budget of each model in each mode")
    add("--rounds", type=int, default=1, help="run the modes in turn, and keep each model's best")
    add("--json", type=Path, help="add the results to those here, and report them all")
    add("--weights", help="a folder that keeps the initial weights, for runs that share --json")
    args = parser.parse_args(argv)
    cases = [x for group in MODELS.values() for x in group if any(word in x for word in args.only)]
    results = json.loads(args.json.read_text("utf-8")) if args.json and args.json.exists() else {}
    if "dgl" not in args.modes and not set(cases) <= set(results.get("dgl", ())):
        parser.error("the others are compared with DGL: add it to --modes")
    with tempfile.TemporaryDirectory() as folder:
        for turn, mode in product(range(args.rounds), args.modes):
            found = run(mode, cases, args.weights or folder, args.seconds)
            if turn:
                found = {case: min(x, results[mode][case], key=step) for case, x in found.items()}
            results[mode] = results.get(mode, {}) | found
            if args.json:
                args.json.write_text(json.dumps(results, indent=1), "utf-8")
    return 1 if any("WRONG" in note for note in report(results)) else 0


if __name__ == "__main__":
    sys.exit(main())
