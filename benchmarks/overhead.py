"""What the compiler adds to a call where it can gain little, and what a first use costs.

Times are medians of forward plus backward, on a new graph at each step.
"""

import argparse
import statistics
import time

import torch
from torch import nn

import minidgl
import minidgl.function as fn
from benchmarks import harness
from minidgl.compiler import tape

WIDTH = 64


def functions():
    """Each works on the edges alone, so it has nothing to move to the nodes."""
    norm = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.SiLU(), nn.Dropout(0.1))
    deep = nn.Sequential(*[x for _ in range(3) for x in (nn.Linear(WIDTH, WIDTH), nn.ReLU())])
    total = fn.sum("m", "out")
    return {
        "three dense layers": (lambda e: {"m": deep(e.src["h"] * e.dst["h"])}, total),
        "BatchNorm and dropout": (lambda e: {"m": norm(e.src["h"] * e.data["e"])}, total),
        "a reducer in buckets": (
            lambda e: {"m": e.src["h"] * e.data["e"]},
            lambda nodes: {"out": nodes.mailbox["m"].cumsum(1).sum(1)},
        ),
    }


def step(message, reduce, edges, lowering):
    nodes = edges // 2
    ends = torch.randint(nodes, (edges,)), torch.arange(edges) * 7 // 5 % nodes
    g = minidgl.graph(ends, num_nodes=nodes)
    g.ndata["h"], g.edata["e"] = (torch.randn(n, WIDTH, requires_grad=True) for n in (nodes, edges))
    with minidgl.config.using(lowering=lowering):
        start = time.perf_counter()
        g.update_all(message, reduce)
        g.ndata["out"].sum().backward()
        return 1e3 * (time.perf_counter() - start)


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args(argv)
    if args.avx2:
        harness.hold_to_avx2("benchmarks.overhead")
    print("| function | edges | lowering off, ms | added, ms | first use, ms |")
    print("| --- | --: | --: | --: | --: |")
    for name, pair in functions().items():
        for edges in 60, 600, 3000:
            runs = [[step(*pair, edges, x) for x in ("off", "on")] for _ in range(args.steps)]
            off, on = map(statistics.median, zip(*runs))
            first = statistics.median(tape.forget() or step(*pair, edges, "on") for _ in range(5))
            print(f"| {name} | {edges:,} | {off:.2f} | {on - off:.2f} | {first - on:.0f} |")


if __name__ == "__main__":
    main()
