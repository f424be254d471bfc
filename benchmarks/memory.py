"""Peak memory while a large graph is built, sampled and propagated, beside the manual's formula.

Memory is Linux's proportional set size, summed over this process and its workers, so a shared page
counts once. "Needed" leaves out pages of mapped files, which the system drops when it runs short.
"""

import argparse
import ctypes
import re
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import minidgl
from examples.graphsage import SAGE
from minidgl.dataloading import DataLoader, NeighborSampler, open_features, propagate_to_file

FANOUTS, BATCH, WORKERS, COLUMNS, HIDDEN = [10, 10], 1024, 2, 32, 64


def in_use():
    """GB that are needed, and GB in all."""
    children = [
        p for f in Path("/proc/self/task").glob("*/children") for p in f.read_text().split()
    ]
    found = np.zeros(2)
    for pid in "self", *children:
        with suppress(OSError, KeyError):  # a worker has just ended
            kb = dict(re.findall(r"(\w+): +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()))
            found += int(kb["Pss"]) - int(kb["Pss_File"]), int(kb["Pss"])
    return found * 1024 / 1e9


@contextmanager
def stage(name, predicted):
    def watch():
        while not done.wait(0.01):
            with suppress(OSError):  # a thread has just ended
                np.maximum(peak, in_use(), out=peak)

    ctypes.CDLL(None).malloc_trim(0)
    peak, done, start = in_use(), threading.Event(), time.perf_counter()
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    yield
    done.set()
    watcher.join()
    figures = " | ".join(f"{gb:.2f}" for gb in (predicted / 1e9, *peak))
    print(f"| {name} | {figures} | {time.perf_counter() - start:.1f} |", flush=True)


def main(folder, n, m, width):
    rng = np.random.default_rng(0)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (n, width))
    rng.random(dtype=np.float32, out=x)
    del x
    # The baseline is a process that has loaded its compiled loops and its optimiser.
    small = minidgl.rand_graph(10_000, 200_000)
    NeighborSampler(FANOUTS).sample(small, [0])
    propagate_to_file(small, torch.ones(10_000, width), folder / "y.npy", columns=COLUMNS)
    model = SAGE(width, HIDDEN, 10)
    optimizer = torch.optim.Adam(model.parameters())
    del small
    ctypes.CDLL(None).malloc_trim(0)
    base, graph = in_use()[0] * 1e9, 16 * m + 12 * n
    print(
        f"{n:,} nodes, {m:,} edges, {width} features; the idle process needs {base / 1e9:.2f} GB."
    )
    print("\n| stage | formula, GB | needed, GB | with mapped files, GB | seconds |")
    print("| --- | --: | --: | --: | --: |")

    with stage("build from int64 ids", base + graph + 16 * m):
        ends = np.empty((2, m), np.int64)
        for part in np.array_split(ends, 100, axis=1):
            part[:] = n * rng.random(part.shape) ** 2  # a few hubs, and many nodes of low degree
        g = minidgl.graph(tuple(torch.from_numpy(ends)), num_nodes=n)
        g.topology.compressed("v")
        del ends, part
    g.ndata["feat"], labels = open_features(folder / "x.npy"), torch.randint(10, (n,))
    inputs = min(n, BATCH * np.prod(np.add(FANOUTS, 1)))
    batches = (2 * WORKERS + 2) * 4 * inputs * width
    with stage(f"GraphSAGE, 100 batches, {WORKERS} workers", base + graph + batches):
        sampler = NeighborSampler(FANOUTS, prefetch_node_feats=["feat"])
        seeds = torch.randint(n, (100 * BATCH,))
        for _, ids, blocks in DataLoader(g, seeds, sampler, batch_size=BATCH, num_workers=WORKERS):
            optimizer.zero_grad()
            F.cross_entropy(model(blocks, blocks[0].srcdata["feat"]), labels[ids]).backward()
            optimizer.step()
        del blocks
    with stage(f"propagate 2 hops, {COLUMNS} columns", base + graph + 8 * n * min(COLUMNS, width)):
        propagate_to_file(g, g.ndata["feat"], folder / "y.npy", k=2, columns=COLUMNS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--edges", type=int, default=50_000_000)
    parser.add_argument("--features", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), args.nodes, args.edges, args.features)
