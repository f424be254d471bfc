"""A training step on a graph that is split over ranks of one thread, beside one process's step.

The model is four GCN layers of width 96. Memory is the growth of the largest rank's resident set,
and traffic is what crossed the loopback interface, for each rank; each stands beside the manual's
formula. It needs Linux, and a core for each rank if the times are to mean anything.
"""

import argparse
import ctypes
import os
import statistics
import tempfile
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
import torch.nn.functional as F

import minidgl
from benchmarks import harness
from examples.split_graph import mesh_edges
from minidgl import distributed

LAYERS, WIDTH = 4, 96


def edges(kind, side, rank, ranks):
    """This rank's share of the edges: nine into each node, on average."""
    count = side**2
    if kind == "mesh":
        return mesh_edges(side, torch.arange(count).tensor_split(ranks)[rank])
    random = torch.Generator().manual_seed(0)  # both ends follow a power law
    ends = (torch.rand(2, 8 * count, generator=random) ** 3 * count).long()
    ends = torch.randperm(count, generator=random)[ends]
    ends = torch.cat([ends, torch.arange(count).expand(2, -1)], 1)
    return tuple(ends.tensor_split(ranks, 1)[rank].clone())


def trainer(g, split):
    """A function that takes one step."""
    torch.manual_seed(0)
    layers = [minidgl.nn.GraphConv(WIDTH, WIDTH, activation=F.relu) for _ in range(LAYERS)]
    model, mean = minidgl.nn.Sequential(*layers), distributed.mean if split else torch.mean
    model = distributed.parallel(model) if split else model
    ids = g.ndata[minidgl.NID] if split else g.nodes()
    x, labels = torch.outer(ids.float(), torch.rand(WIDTH)).sin_(), ids % WIDTH
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        loss = mean(F.cross_entropy(model(g, x), labels, reduction="none"))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def measure(rank, ranks, args, folder):
    """One rank's figures. With no `ranks`, it is one process on an ordinary graph."""
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/{ranks}", rank=rank, world_size=ranks or 1)
    make = distributed.graph if ranks else minidgl.graph
    with minidgl.config.using(backend="numba"):  # so that imports and compiling are not counted
        trainer(make(edges("mesh", 20, rank, ranks or 1)), ranks)()
    ctypes.CDLL(None).malloc_trim(0)
    empty, given = harness.resident("VmRSS"), [edges(args.graph, args.side, rank, ranks or 1)]
    g, _, build = harness.watched(lambda: make(given[0]))
    given_edges = len(given.pop()[0])
    step = trainer(g, ranks)
    (loss, _, _), held = harness.watched(step), harness.resident("VmHWM") - empty
    dist.barrier()
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    seconds = statistics.median(harness.timed(step)[1] for _ in range(args.steps))
    dist.barrier()
    sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
    halo = g.topology.halo if ranks else None
    found = {
        "sizes": (g.num_nodes(), max(g.num_edges(), given_edges)),
        "halo": (sum(halo.receives), sum(halo.sends)) if halo else (0, 0),
        "figures": (loss, seconds, build, held, sent / args.steps / (ranks or 1) / 1e6),
    }
    torch.save(found, folder / f"{ranks}-{rank}.pt")
    dist.destroy_process_group()


def formulas(nodes, edges, halo, sent, ranks):
    """The manual's MB for a rank: while it is built, in a step, and on the wire in a step."""
    row, weights = 4 * WIDTH, 4 * LAYERS * WIDTH * (WIDTH + 1)
    build = 64 * edges + 32 * nodes + 64 * halo
    rows = (2 * LAYERS - 1) * nodes + max(5 * nodes, 2 * (halo + sent))
    memory = 32 * edges + 48 * nodes + row * rows
    traffic = row * (LAYERS * sent + (LAYERS - 1) * halo) + 2 * weights * (1 - 1 / ranks)
    return build / 1e6, memory / 1e6, traffic / 1e6


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("--graph", choices=["mesh", "hubs"], default="mesh")
    parser.add_argument("--side", type=int, default=800, help="the graph has side² nodes")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    args = parser.parse_args()
    if args.avx2:
        harness.hold_to_avx2("benchmarks.distributed")
    print(
        "| ranks | largest halo | s a step | speed-up | MB grown (formula) | × ranks / one process "
        "| MB to build (formula) | MB sent (formula) |\n" + "| --: " * 8 + "|"
    )
    with tempfile.TemporaryDirectory() as name:
        for ranks in 0, *args.ranks:
            count, folder = ranks or 1, Path(name)
            torch.multiprocessing.spawn(measure, (ranks, args, folder), count)
            found = [torch.load(folder / f"{ranks}-{rank}.pt") for rank in range(count)]
            loss, seconds, build, held, sent = map(max, zip(*(x["figures"] for x in found)))
            if not ranks:
                alone = loss, seconds, held
                print(f"| one process | | {seconds:.2f} | | {held:,.0f} | | {build:,.0f} | |")
                continue
            if abs(loss - alone[0]) > 1e-4 * alone[0]:
                raise harness.Disagreement(f"the loss is {loss}, but one process's is {alone[0]}")
            builds, memory, traffic = zip(
                *(formulas(*x["sizes"], *x["halo"], ranks) for x in found)
            )
            print(
                f"| {ranks} | {max(x['halo'][0] for x in found):,} | {seconds:.2f} "
                f"| {alone[1] / seconds:.2f} | {held:,.0f} ({max(memory):,.0f}) "
                f"| {held * ranks / alone[2]:.2f} | {build:,.0f} ({max(builds):,.0f}) "
                f"| {sent:,.1f} ({statistics.mean(traffic):,.1f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
