"""Graphs from points, encodings, searches, partitions and subgraph samplers, beside DGL's.

Most run on a molecule, on Cora, and on two graphs a factor of ten apart, which shows their growth.
"""

import contextlib
import io
import os
import tempfile
from functools import cached_property, lru_cache
from importlib import import_module

import dgl
import torch

import minidgl
from benchmarks import graphs, report, structure
from benchmarks.harness import Case, Runner

FAMILY = "algorithms"
SMALL, ALL = ("tiny", "cora"), ("tiny", "cora", "100k", "1M")
CUBIC = "tiny", "3k"  # on Cora, DGL takes up to a minute
graphs.GENERATED["3k"] = 600, 3_000


class Inputs(structure.Inputs):
    """More for the cases to work on."""

    @cached_property
    def weighted(self):
        g = self.g.clone()
        g.edata["p"] = torch.randperm(self.graph.m, generator=torch.manual_seed(0)) + 1.0
        return g

    @cached_property
    def undirected(self):
        return self.lib.to_bidirected(self.lib.graph(self.g.edges()))

    @cached_property
    def cloud(self):
        """One point in each unit of volume."""
        n = self.graph.n
        return torch.rand(n, 3, generator=torch.manual_seed(0), dtype=torch.float64) * n ** (1 / 3)

    @cached_property
    def segments(self):
        return [g.num_nodes() for g in self.many]

    @cached_property
    def atoms(self):
        return torch.rand(sum(self.segments), 3, generator=torch.manual_seed(0)).double()

    @cached_property
    def block(self):
        n = self.graph.n
        block = self.lib.create_block(self.g.edges(), num_src_nodes=n, num_dst_nodes=n)
        block.srcdata["x"] = self.g.ndata["x"]
        return block

    @cached_property
    def matrix(self):
        return self.g.adj_external(scipy_fmt="coo")

    @cached_property
    def traces(self):
        torch.manual_seed(0)
        g = self.graph.of(minidgl)
        return minidgl.sampling.random_walk(g, g.nodes(), length=10, restart_prob=0.1)

    @cached_property
    def samplers(self):
        loading, n = self.lib.dataloading, self.graph.n
        with tempfile.TemporaryDirectory() as folder:
            cluster = loading.ClusterGCNSampler(self.g, n // 200 + 2, os.path.join(folder, "parts"))
        return {
            "shadow": loading.ShaDowKHopSampler([5, 5]),
            "node": loading.SAINTSampler("node", n // 10 + 2),
            "edge": loading.SAINTSampler("edge", n // 20 + 2),
            "walk": loading.SAINTSampler("walk", (n // 40 + 1, 3)),
            "cluster": cluster,
        }


inputs = lru_cache(maxsize=2)(Inputs)


def by_messages(name):
    def call(L, i):
        g = i.tree.clone()
        getattr(L, name)(g, 0, L.function.copy_u("x", "m"), L.function.sum("m", "y"), True)
        return g

    return call


def farthest(L, i):
    sampler = import_module(f"{L.__name__}.geometry").farthest_point_sampler
    return sampler(i.cloud.float().expand(4, -1, -1).contiguous(), min(128, i.graph.n), 0)


def sampled(name):
    def call(L, i):
        seeds = torch.arange(i.graph.n // 2000 + 1) if name == "cluster" else i.nodes[:1000]
        return i.samplers[name].sample(i.g, seeds)

    return call


# Each call, and its graphs. DGL's cost grows with the square or the cube of those that stop early.
CALLS = {
    "radius_graph": (lambda L, i: L.radius_graph(i.cloud, 1.5), ALL[:3]),
    "segmented_knn_graph": (lambda L, i: L.segmented_knn_graph(i.atoms, 4, i.segments), ALL),
    "farthest_point_sampler": (farthest, ALL),
    "merge": (lambda L, i: L.merge([i.g, i.tree]), ALL),
    "slice_batch": (lambda L, i: L.slice_batch(i.bg, 1), ALL),
    "block_to_graph": (lambda L, i: L.block_to_graph(i.block).nodes["_N_src"].data["x"], ALL),
    "bipartite_from_scipy": (
        lambda L, i: L.bipartite_from_scipy(i.matrix, "a", "to", "b", "w").edata["w"],
        ALL,
    ),
    "norm_by_dst": (lambda L, i: L.norm_by_dst(i.g), ALL),
    "khop_adj": (lambda L, i: L.khop_adj(i.g, 2), SMALL),
    "shortest_dist": (lambda L, i: L.shortest_dist(i.g), SMALL),
    "shortest_dist, root": (lambda L, i: L.shortest_dist(i.g, i.node), ALL),
    "shortest_dist, paths": (lambda L, i: L.shortest_dist(i.g, i.node, True), ALL),
    "random_walk_pe": (lambda L, i: L.random_walk_pe(i.g, 8), CUBIC),
    "bfs_edges_generator": (lambda L, i: L.bfs_edges_generator(i.g, i.few), ALL),
    "dfs_edges_generator": (lambda L, i: torch.cat(L.dfs_edges_generator(i.tree, 0, True)), ALL),
    "prop_nodes_bfs": (by_messages("prop_nodes_bfs"), ALL),
    "prop_edges_dfs": (by_messages("prop_edges_dfs"), ("tiny",)),
    "select_topk": (lambda L, i: L.sampling.select_topk(i.weighted, 4, "p"), ALL),
    "pack_traces": (lambda L, i: L.sampling.pack_traces(*i.traces), ALL),
}
UNCOMPARED = {  # results that are random, or one of several right ones; the tests check them
    "adj_sum_graph": (lambda L, i: L.adj_sum_graph([i.weighted] * 2, "p"), ALL),
    "adj_product_graph": (lambda L, i: L.adj_product_graph(i.weighted, i.weighted, "p"), ALL[:3]),
    "lap_pe": (lambda L, i: L.lap_pe(i.undirected, 4), CUBIC),
    "reorder_graph": (lambda L, i: L.reorder_graph(i.g, "rcmk", "dst"), ALL),
    "metis_partition": (lambda L, i: [*L.metis_partition(i.g, 4).values()], ALL),
    "node2vec_random_walk": (
        lambda L, i: L.sampling.node2vec_random_walk(i.g, i.nodes, 0.5, 2, 20),
        ALL,
    ),
    "ShaDowKHopSampler": (sampled("shadow"), ALL),
    **{f"SAINTSampler, {mode}": (sampled(mode), ALL) for mode in ("node", "edge", "walk")},
    "ClusterGCNSampler": (sampled("cluster"), ALL),
}


def runners(call, compared):
    def runner(lib, graph):
        def step():
            with contextlib.redirect_stdout(io.StringIO()):  # DGL prints as it partitions
                result = call(lib, inputs(lib, graph))
            return result, structure.tensors(result, False)

        def check():
            result = step()[0]
            found = structure.tensors(result, True) if compared else []
            return {f"result {i}": x.double() + 2 for i, x in enumerate(found)}

        return Runner(step, check)

    return lambda graph, width: {lib.__name__: runner(lib, graph) for lib in (minidgl, dgl)}


def cases():
    for name, (call, sizes) in (CALLS | UNCOMPARED).items():
        for graph in sizes:
            yield Case(FAMILY, name, graph, structure.WIDTH, runners(call, name in CALLS))


def targets(rows):
    rows = [row for row in rows if row["family"] == FAMILY]
    yield f"{FAMILY}, vs DGL", "each ≥ 1", rows, report.vs_dgl, min
    smaller = {row["name"]: row["ms"]["minidgl"] for row in rows if row["graph"] == "100k"}
    larger = [row for row in rows if row["graph"] == "1M" and row["name"] in smaller]

    def growth(row):
        return row["ms"]["minidgl"] / smaller[row["name"]]

    yield f"{FAMILY}, time at ten times the size", "about 10", larger, growth, max
