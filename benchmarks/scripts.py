"""Whole programs written for DGL, from the start of Python to its exit, imports included.

`python -m benchmarks scripts` checks that the untrained models agree, then takes medians.
`python -m benchmarks.scripts [STYLE [MODEL ...]]` runs each once, and shows its accuracy too.
"""

import sys
import tempfile
from functools import cache, partial

import torch

from benchmarks.harness import Case, Runner, timed
from benchmarks.report import vs_dgl
from tests.compat.launch import PUBLISHED, STYLES, dgl_environment, launch


@cache
def environments():
    """What `launch` needs for each library, and the folder that must outlive the runs."""
    folder = tempfile.TemporaryDirectory()
    found = {"minidgl": None, "dgl": dgl_environment(folder.name)}
    launch("today", "lp", on_dgl=found["dgl"])  # DGL's first run builds its cache of Cora
    return found, folder


def runners(style, model, graph, width):
    def run(on_dgl, *args):
        return {"output": torch.tensor(launch(style, model, *args, on_dgl=on_dgl)[model][1])}

    return {
        who: Runner(partial(run, env), check=partial(run, env, "--epochs", "0"))
        for who, env in environments()[0].items()
    }


def cases():
    return [
        Case("script", f"{model}, {style}", "cora", 7, partial(runners, style, model), fixed=True)
        for style in STYLES
        for model in PUBLISHED
    ]


def targets(rows):
    chosen = [row for row in rows if row["family"] == "script"]
    yield "programs written for DGL, vs DGL", "each ≥ 1", chosen, vs_dgl, min


def main(style=None, *models):
    print("| program | model | published | minidgl | DGL | minidgl s | DGL s |")
    print("| --- | --- |" + " ---: |" * 5)
    for name in [style] if style else STYLES:
        for model in models or PUBLISHED:
            runs = [
                timed(partial(launch, name, model, on_dgl=env))
                for env in environments()[0].values()
            ]
            cells = [PUBLISHED[model], *(r[model][0] for r, _ in runs), *(s for _, s in runs)]
            print(f"| {name} | {model} |", *(f"{x:.1f} |" for x in cells), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
