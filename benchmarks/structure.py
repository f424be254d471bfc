"""Queries, subgraphs, transforms, traversals, batches and readouts, beside DGL's.

Indices are built beforehand in both libraries. Both gather a derived graph's fields only when
they are read, so each case reads them. Batches are of 25-atom molecules, with about as many
edges in all as the graph that the row names.
"""

import gc
from functools import cached_property, lru_cache

import dgl
import numpy as np
import scipy.sparse
import torch

import minidgl
from benchmarks import report
from benchmarks.harness import Case, Runner

WIDTH = 16
SMALL, LARGE, MOLECULES = "structure, small", "structure, large", "256 molecules"


class Inputs:
    """What the cases work on, in one library. Selections are a tenth of the graph, or 8 ids."""

    def __init__(self, lib, graph):
        self.lib, self.graph, rng = lib, graph, np.random.default_rng(0)
        self.nodes = torch.from_numpy(rng.permutation(graph.n)[: max(graph.n // 10, 3)])
        self.eids = torch.from_numpy(rng.permutation(graph.m)[: max(graph.m // 10, 3)])
        self.few, self.u, self.v = self.nodes[:8], graph.src[self.eids], graph.dst[self.eids]
        self.others, self.node = self.v.flip(0), int(self.nodes[0])

    def make(self, src, dst, n):
        g, rng = self.lib.graph((src, dst), num_nodes=n), torch.Generator().manual_seed(n)
        g.ndata["x"] = torch.rand(n, WIDTH, generator=rng)
        g.edata["w"] = torch.rand(len(src), 1, generator=rng)
        return g

    @cached_property
    def g(self):
        g = self.make(self.graph.src, self.graph.dst, self.graph.n)
        g.create_formats_()
        return g

    @cached_property
    def tree(self):
        """Edges point to the root."""
        n = self.graph.n
        parents = (np.random.default_rng(0).random(n - 1) * np.arange(1, n)).astype(int)
        return self.make(torch.arange(1, n), torch.from_numpy(parents), n)

    @cached_property
    def molecules(self):
        """256 trees with two more bonds each, in both directions."""
        found, rng = [], np.random.default_rng(0)
        for n in rng.integers(12, 39, 256).tolist():
            u = torch.tensor([*range(1, n), n - 1, n - 2])
            v = torch.tensor([*(rng.random(n - 1) * np.arange(1, n)).astype(int), 0, 1])
            found.append(self.make(torch.cat([u, v]), torch.cat([v, u]), n))
        return found

    @cached_property
    def many(self):
        return [self.molecules[i % 256] for i in range(max(self.graph.m // 52, 2))]

    @cached_property
    def bg(self):
        return self.lib.batch(self.many)

    @cached_property
    def rows(self):
        return torch.ones(len(self.many), WIDTH)

    def points(self, width):
        rng = torch.Generator().manual_seed(0)
        return torch.randn(self.graph.n, width, generator=rng, dtype=torch.float64)

    near, far = cached_property(lambda s: s.points(3)), cached_property(lambda s: s.points(64))


inputs = lru_cache(maxsize=2)(Inputs)


def propagated(L, i):
    g = i.tree.clone()
    L.prop_nodes_topo(g, L.function.copy_u("x", "m"), L.function.sum("m", "y"))
    return g


def propagated_along_edges(L, i):
    g = i.g.clone()
    L.prop_edges(g, i.eids.chunk(4), L.function.copy_u("x", "m"), L.function.sum("m", "y"), None)
    return g


def unbatched(L, i):
    """In both libraries every third call sets off a full collection, of the whole process."""
    gc.disable()
    graphs = L.unbatch(i.bg)
    gc.enable()
    return graphs


def own(i):
    """DGL's feature transforms write into the tensor, which other cases read."""
    g = i.g.clone()
    g.ndata["x"] = g.ndata["x"].clone()
    return g


CALLS = {
    "in_edges": lambda L, i: i.g.in_edges(i.nodes, "all"),
    "out_edges, 8 nodes": lambda L, i: i.g.out_edges(i.few),
    "successors": lambda L, i: i.g.successors(i.node),
    "find_edges": lambda L, i: i.g.find_edges(i.eids),
    "edge_ids": lambda L, i: i.g.edge_ids(i.u, i.v),
    "edge_ids, return_uv": lambda L, i: i.g.edge_ids(i.u, i.v, return_uv=True),
    "has_edges_between": lambda L, i: i.g.has_edges_between(i.u, i.others),
    "has_nodes": lambda L, i: i.g.has_nodes(i.u),
    "filter_nodes": lambda L, i: i.g.filter_nodes(lambda n: n.data["x"][:, 0] > 0.5),
    "filter_edges": lambda L, i: i.g.filter_edges(lambda e: e.data["w"][:, 0] > 0.5),
    "adj_external": lambda L, i: i.g.adj_external(),
    "adj_external, csr": lambda L, i: i.g.adj_external(scipy_fmt="csr"),
    "node_subgraph": lambda L, i: L.node_subgraph(i.g, i.nodes),
    "node_subgraph, 8 nodes": lambda L, i: L.node_subgraph(i.g, i.few),
    "edge_subgraph": lambda L, i: L.edge_subgraph(i.g, i.eids),
    "in_subgraph": lambda L, i: L.in_subgraph(i.g, i.nodes),
    "out_subgraph, relabelled": lambda L, i: L.out_subgraph(i.g, i.nodes, relabel_nodes=True),
    "khop_in_subgraph": lambda L, i: L.khop_in_subgraph(i.g, i.few, 2),
    "add_nodes": lambda L, i: L.add_nodes(i.g, len(i.nodes)),
    "add_edges": lambda L, i: L.add_edges(i.g, i.u, i.v),
    "remove_nodes": lambda L, i: L.remove_nodes(i.g, i.nodes),
    "remove_edges": lambda L, i: L.remove_edges(i.g, i.eids),
    "to_simple": lambda L, i: L.to_simple(i.g),
    "to_bidirected": lambda L, i: L.to_bidirected(i.g),
    "compact_graphs": lambda L, i: L.compact_graphs(i.g),
    "to_half": lambda L, i: L.to_half(i.g),
    "AddSelfLoop": lambda L, i: L.AddSelfLoop()(i.g),
    "RemoveSelfLoop": lambda L, i: L.RemoveSelfLoop()(i.g),
    "AddReverse": lambda L, i: L.AddReverse()(i.g),
    "ToSimple, sum": lambda L, i: L.ToSimple(aggregator="sum")(i.g),
    "GCNNorm": lambda L, i: L.GCNNorm()(i.g.clone()),
    "RowFeatNormalizer": lambda L, i: L.RowFeatNormalizer(node_feat_names=["x"])(own(i)),
    "FeatMask": lambda L, i: L.FeatMask(node_feat_names=["x"])(own(i)),
    "DropEdge": lambda L, i: L.DropEdge()(i.g),
    "DropNode": lambda L, i: L.DropNode()(i.g),
    "bfs_nodes_generator": lambda L, i: L.bfs_nodes_generator(i.g, i.few),
    "topological_nodes_generator": lambda L, i: L.topological_nodes_generator(i.tree),
    "prop_nodes_topo": propagated,
    "prop_edges": propagated_along_edges,
    "sum_nodes": lambda L, i: L.sum_nodes(i.bg, "x"),
    "max_nodes": lambda L, i: L.max_nodes(i.bg, "x"),
    "mean_edges": lambda L, i: L.mean_edges(i.bg, "w"),
    "softmax_nodes": lambda L, i: L.softmax_nodes(i.bg, "x"),
    "broadcast_nodes": lambda L, i: L.broadcast_nodes(i.bg, i.rows),
    "topk_nodes": lambda L, i: L.topk_nodes(i.bg, "x", 5)[0],
    "topk_nodes, sortby": lambda L, i: L.topk_nodes(i.bg, "x", 5, sortby=0),
}
SLOWER = {  # their large input is the graph of 100k edges
    "khop_graph": lambda L, i: L.khop_graph(i.g, 2),
    "knn_graph, 3 columns": lambda L, i: L.knn_graph(i.near, 8),
    "knn_graph, 64 columns": lambda L, i: L.knn_graph(i.far, 8),
    "laplacian_lambda_max": lambda L, i: torch.tensor(L.laplacian_lambda_max(i.bg)),
    "batch": lambda L, i: L.batch(i.many),
    "unbatch": unbatched,
}


def tensors(result, structure):
    """Every field in a result, which gathers it; with `structure`, its ids too."""
    if isinstance(result, list | tuple):
        return [x for item in result for x in tensors(item, structure)]
    if hasattr(result, "ndata"):
        fields = [data[name] for data in (result.ndata, result.edata) for name in sorted(data)]
        return [*fields, *result.edges()] if structure else fields
    if structure and scipy.sparse.issparse(result):
        return [torch.tensor(result.indptr), torch.tensor(result.indices)]
    return [result._indices()] if structure and result.is_sparse else [result]


def runners(call):
    def runner(lib, graph):
        def step():
            result = call(lib, inputs(lib, graph))
            return result, tensors(result, False)

        def check():
            torch.manual_seed(0)
            found = tensors(step()[0], True)
            if len(found) > 100:
                found = [torch.cat([x.flatten().double() for x in found])]
            return {f"result {i}": x.double() + 1 for i, x in enumerate(found)}

        return Runner(step, check)

    return lambda graph, width: {lib.__name__: runner(lib, graph) for lib in (minidgl, dgl)}


def cases():
    for calls, large in (CALLS, "1M"), (SLOWER, "100k"):
        for name, call in calls.items():
            for graph in "tiny", "cora", large:
                family = LARGE if graph == large else SMALL
                yield Case(family, name, graph, WIDTH, runners(call))
    for graph in "tiny", "cora":  # DGL's takes time by the square of the edges
        yield Case(SMALL, "line_graph", graph, WIDTH, runners(lambda L, i: L.line_graph(i.g)))
    pooled = runners(lambda L, i: L.mean_nodes(L.batch(i.molecules), "x"))
    yield Case(MOLECULES, "batch 256 molecules + mean_nodes", "tiny", WIDTH, pooled, fixed=True)


def targets(rows):
    for family, goal in (LARGE, "≥ 2, each ≥ 1"), (SMALL, "each ≥ 1"), (MOLECULES, "≥ 2"):
        chosen = [row for row in rows if row["family"] == family]
        yield f"{family}, vs DGL", goal, chosen, report.vs_dgl, min
