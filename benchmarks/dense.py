"""Custom messages with dense layers: against DGL, PyG, compiled PyG, and lowering off.

Times are medians of forward plus backward. "large" is one graph of 14,000 nodes and 252,000 edges.
"molecules" is a new graph at each step, of 2,900 nodes and 5,800 edges, whose making is timed.
"""

import argparse
import itertools
import statistics
import sys
from functools import partial

import dgl
import dgl.function
import torch
from torch_geometric.utils import scatter

import minidgl
import minidgl.function
from benchmarks import harness
from benchmarks.harness import Runner, forward_backward
from benchmarks.messages import BASIS, KINDS, MESSAGES

OF_MAILBOX = {"sum": lambda m: m.sum(1), "mean": lambda m: m.mean(1)}
OF_MAILBOX |= {"max": lambda m: m.max(1).values, "min": lambda m: m.min(1).values}


def molecules(count=116, atoms=25):
    """Random trees, each with one ring; a bond is two edges."""
    atom = torch.arange(count * atoms)
    first, place = atom - atom % atoms, atom % atoms
    earlier = (place - torch.randint(1, 4, atom.shape)).clamp(min=0)
    other = first + torch.where(place == 0, atoms - 1, earlier)
    return torch.cat([atom, other]), torch.cat([other, atom])


def large(nodes, edges):
    src, dst = torch.randint(nodes, (2, edges))
    return src, torch.where(src == dst, (dst + 1) % nodes, dst)


def fields(model, nodes, edges, width):
    """The nodes' fields and the edges', as far as the model reads them."""

    def learnt(*shape):
        return lambda: torch.randn(*shape, requires_grad=True)

    of_nodes = {"h": learnt(nodes, width), "x": learnt(nodes, 3), "vec": learnt(nodes, 3, width)}
    of_edges = {
        "e": learnt(edges, width),
        "a": lambda: torch.randn(edges, BASIS),
        "kind": lambda: torch.randint(KINDS, (edges,)),
        "norm": lambda: torch.rand(edges, 1),
        "time": lambda: torch.rand(edges, 1),
    }
    wanted = model.reads.split()
    return [{k: make() for k, make in x.items() if k in wanted} for x in (of_nodes, of_edges)]


def on_graph(lib, model, g, ndata, edata, stored=False):
    """With DGL's API. One result gets a built-in reducer. So do several, if they are `stored`."""
    fn, names = lib.function, [f"{name}_{how}" for name, how in model.reducers]

    def message(edges):
        return model.message(edges.src, edges.dst, edges.data)

    def reduce(nodes):
        pairs = zip(names, model.reducers)
        return {out: OF_MAILBOX[how](nodes.mailbox[name]) for out, (name, how) in pairs}

    with g.local_scope():
        g.ndata.update(ndata)
        g.edata.update(edata)
        if stored:
            g.apply_edges(message)
            for out, (name, how) in zip(names, model.reducers):
                g.update_all(fn.copy_e(name, "m"), getattr(fn, how)("m", out))
        elif len(names) == 1:
            g.update_all(message, getattr(fn, model.reducers[0][1])(model.reducers[0][0], names[0]))
        else:
            g.update_all(message, reduce)
        return joined([g.ndata[out] for out in names])


class Gathered:
    """What PyG's `propagate` gives a message as `x_j` or `x_i`."""

    def __init__(self, data, ids):
        self.data, self.ids, self.read = data, ids, {}

    def __getitem__(self, name):
        if name not in self.read:
            self.read[name] = self.data[name].index_select(0, self.ids)
        return self.read[name]


def on_pyg(model, src, dst, ndata, edata):
    sent, count = model.message(Gathered(ndata, src), Gathered(ndata, dst), edata), len(ndata["h"])
    return joined([scatter(sent[name], dst, 0, count, how) for name, how in model.reducers])


def joined(outs):
    return outs[0] if len(outs) == 1 else torch.cat([out.flatten(1) for out in outs], 1)


def runners(cls, small, scale, wanted):
    torch.manual_seed(0)
    width = cls.widths[small]
    nodes, batches = (2900, [molecules() for _ in range(8)]) if small else (14_000, None)
    batches = batches or [large(nodes, int(252_000 * scale))]
    model, (ndata, edata) = cls(width), fields(cls, nodes, len(batches[0][0]), width)

    def runner(forward):
        turns = itertools.cycle(batches)
        return Runner(forward_backward(lambda: forward(next(turns)), ndata | edata, model))

    def dgl_style(lib, lowering="on", stored=False):
        fixed = None if small else lib.graph(batches[0], num_nodes=nodes)

        def forward(ends):
            with minidgl.config.using(lowering=lowering):
                g = lib.graph(ends, num_nodes=nodes) if small else fixed
                return on_graph(lib, model, g, ndata, edata, stored)

        return runner(forward)

    def pyg(call):
        return runner(lambda ends: call(*ends, ndata, edata))

    torch.compiler.reset()
    makers = {
        "minidgl": lambda: dgl_style(minidgl),
        "off": lambda: dgl_style(minidgl, "off"),
        "dgl": lambda: dgl_style(dgl, stored=len(cls.reducers) > 1),
        "pyg": lambda: pyg(partial(on_pyg, model)),
        "pyg compiled": lambda: pyg(torch.compile(partial(on_pyg, model))),
    }
    return {name: make() for name, make in makers.items() if name == "minidgl" or name in wanted}


def measure(found, small, seconds):
    """Each runner's median in ms, and on the large graph its peak in MB."""
    ours, samples = found["minidgl"].step(), {name: [] for name in found}
    for name, runner in found.items():
        if name != "minidgl":
            harness.compare(ours, runner.step(), name, kinked=True)
        for _ in range(40 * small):  # until the kernels have been compiled
            runner.step()
    del ours
    harness.interleave(found, samples, seconds)
    mb = {
        name: harness.watched(x.step)[2] for name, x in found.items() if name != "off" and not small
    }
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}, mb


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.dense", description=__doc__)
    others = ["off", "dgl", "pyg", "pyg compiled"]
    parser.add_argument("graph", choices=["large", "molecules"])
    parser.add_argument("--only", nargs="+", choices=MESSAGES, default=list(MESSAGES))
    parser.add_argument("--beside", nargs="*", choices=others, default=others)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the large graph's edges")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each library and message")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    args = parser.parse_args(argv)
    if args.avx2:
        harness.hold_to_avx2("benchmarks.dense")
    small, columns, ratios = args.graph == "molecules", ["minidgl", *args.beside], {}
    print("| message |", " | ".join(f"{name}, ms" for name in columns), "| MB | ratios |")
    print("| --- |" + " --: |" * (len(columns) + 1) + " --- |")
    for name in args.only:
        harness.suit_libxsmm(name)
        ms, mb = measure(
            runners(MESSAGES[name], small, args.scale, args.beside), small, args.seconds
        )
        row, eager = {}, [peer for peer in ("dgl", "pyg") if peer in ms]
        if eager:
            row["faster peer"] = min(ms[peer] for peer in eager) / ms["minidgl"]
        row |= {
            other: ms[other] / ms["minidgl"] for other in ("pyg compiled", "off") if other in ms
        }
        if eager and mb:
            row["leaner peer's memory"] = min(mb[peer] for peer in eager) / mb["minidgl"]
        for key, ratio in row.items():
            ratios.setdefault(key, []).append(ratio)
        cells = [f"{ms[column]:.1f}" for column in columns] + [f"{mb.get('minidgl', 0):.0f}"]
        said = ", ".join(f"{key} {ratio:.2f}x" for key, ratio in row.items())
        print(f"| {name} |", " | ".join(cells), f"| {said} |", flush=True)
    for key, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{key}: geometric mean {mean:.2f}x, least {min(found):.2f}x")


if __name__ == "__main__":
    sys.exit(main())
