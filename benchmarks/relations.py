"""Sampling, batching and other structural calls on graphs with several relations, beside DGL's.

A graph's nodes are dealt to 4 types, and its edges to relations among them.
"""

from functools import cached_property, lru_cache

import dgl
import numpy as np
import torch

import minidgl
from benchmarks import report
from benchmarks.harness import Case, Runner

WIDTH, TYPES, BATCH = 16, ["a", "b", "c", "d"], 1024
GOALS, OTHERS = "typed sampling and batching", "typed structure"


class Inputs:
    """What the cases work on, in one library. `ways` relations join each pair of types."""

    def __init__(self, lib, graph, ways):
        self.lib, self.graph, self.ways = lib, graph, ways
        order = torch.randperm(graph.n // 4, generator=torch.Generator().manual_seed(0))
        self.seeds = {"a": order[: BATCH // 2], "b": order[-BATCH // 2 :]}

    def make(self, src, dst, n):
        """Node i has the type i % 4. With `ways` of 0, only 4 relations are kept, in a ring."""
        edges, way = {}, torch.arange(len(src)) % max(self.ways, 1)
        for i, u in enumerate(TYPES):
            for j, v in enumerate(TYPES):
                for k in range(self.ways or int(j == (i + 1) % 4)):
                    kept = (src % 4 == i) & (way == k) & ((dst % 4 == j) | (self.ways == 0))
                    edges[u, f"{u}{v}{k}", v] = src[kept] // 4, dst[kept] // 4
        g, rng = self.lib.heterograph(edges, dict.fromkeys(TYPES, n // 4 + 1)), torch.Generator()
        for ntype in TYPES:
            g.nodes[ntype].data["x"] = torch.rand(n // 4 + 1, WIDTH, generator=rng.manual_seed(n))
        return g

    @cached_property
    def g(self):
        g = self.make(self.graph.src, self.graph.dst, self.graph.n)
        g.create_formats_()
        return g

    @cached_property
    def small(self):
        sizes = np.random.default_rng(0).integers(20, 80, 16).tolist()
        ends = torch.randint(2**20, (2, 320), generator=torch.Generator().manual_seed(0))
        return [self.make(*ends[:, : 4 * n] % n, n) for n in sizes] * 8

    @cached_property
    def batch(self):
        return self.lib.batch(self.small)


inputs = lru_cache(maxsize=2)(Inputs)


def two_hops(L, i):
    """Samples differ, so the result is what they must have in common."""
    last = L.dataloading.NeighborSampler([5, 10]).sample_blocks(i.g, i.seeds)[2][-1]
    return torch.tensor(last.num_edges())


def edge_batch(L, i):
    negatives, etype = L.dataloading.negative_sampler.Uniform(5), i.g.canonical_etypes[0]
    sampler = L.dataloading.as_edge_prediction_sampler(
        L.dataloading.NeighborSampler([5, 5]), "self", negative_sampler=negatives
    )
    _, true, false, _ = sampler.sample(i.g, {etype: torch.arange(256)})
    return torch.tensor([true.num_edges(), false.num_edges()])


def walks(L, i):
    path = ["ab0", "bc0", "cd0", "da0"] * 5
    return L.sampling.random_walk(i.g, i.g.nodes("a"), metapath=path)[0][:, 0]


def summed(call):
    def result(L, i):
        g, fn = i.g.local_var(), L.function
        call(g, (fn.copy_u("x", "m"), fn.sum("m", "y")))
        return g.nodes["a"].data["y"]

    return result


CALLS = {
    (GOALS, "two hops"): two_hops,
    (GOALS, "a batch of edges"): edge_batch,
    (GOALS, "sample_neighbors"): lambda L, i: torch.tensor(
        i.g.sample_neighbors(i.seeds, 10).num_edges()
    ),
    (GOALS, "metapath walks"): walks,
    (GOALS, "batch 128 + mean_nodes"): lambda L, i: L.mean_nodes(L.batch(i.small), "x", ntype="a"),
    (GOALS, "unbatch 128"): lambda L, i: L.unbatch(i.batch)[-1].nodes["a"].data["x"],
    (OTHERS, "node_subgraph"): lambda L, i: L.node_subgraph(i.g, dict(i.seeds)).ndata["x"]["a"],
    (OTHERS, "to_homogeneous"): lambda L, i: L.to_homogeneous(i.g, ["x"]).ndata["x"],
    (OTHERS, "update_all"): summed(lambda g, pair: g.update_all(*pair)),
    (OTHERS, "multi_update_all"): summed(
        lambda g, pair: g.multi_update_all(dict.fromkeys(g.etypes, pair), "sum")
    ),
}


def runners(call, ways):
    def runner(lib, graph):
        call(lib, inputs(lib, graph, ways))  # or building the inputs could pass for a slow call
        return Runner(lambda: {"output": call(lib, inputs(lib, graph, ways)).float()})

    return lambda graph, width: {lib.__name__: runner(lib, graph) for lib in (minidgl, dgl)}


def cases():
    for ways in 0, 1, 8:
        for (family, name), call in CALLS.items():
            label = f"{name}, {16 * ways or 4} relations"
            yield Case(family, label, "1M", WIDTH, runners(call, ways), fixed=True)


def targets(rows):
    for family, goal in (GOALS, "≥ 2"), (OTHERS, "each ≥ 1"):
        chosen = [row for row in rows if row["family"] == family]
        yield f"{family}, vs DGL", goal, chosen, report.vs_dgl, min
