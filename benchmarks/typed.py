"""Layers for graphs with several relations, beside DGL's and PyG's.

A few relations hold most of the edges, as in knowledge graphs. PyG's `HGTConv` is another model,
with biases and a GELU, so it is timed but not compared. A peer that would not fit is left out.
"""

from functools import lru_cache, partial

import dgl
import dgl.nn
import torch
import torch_geometric.nn as pyg

import minidgl
from benchmarks import HEADS, graphs, report
from benchmarks.harness import Case, Runner, forward_backward
from benchmarks.ops import features

FAMILY, WIDTH, BASES, BLOCKS, NODE_TYPES = "typed layers", 32, 4, 4, 2
SIZES = [("50k", 4), ("50k", 500), ("200k", 32), ("1M", 4), ("1M", 100)]  # graph, relations
LIBS = {"minidgl": minidgl, "dgl": dgl}
graphs.GENERATED.update({"50k": (8_000, 50_000), "200k": (20_000, 200_000)})


class Labelled:
    """A graph's nodes and edges with types, sorted by them, as `to_homogeneous` leaves them."""

    def __init__(self, graph, relations):
        torch.manual_seed(0)
        self.n, self.m, self.half = graph.n, graph.m, graph.n // NODE_TYPES
        # Each relation joins one pair of the node types.
        pair = graph.src // self.half * NODE_TYPES + graph.dst // self.half
        shares = 1 / torch.arange(1.0, relations // NODE_TYPES**2 + 1)
        kinds = torch.multinomial(shares, self.m, True) * NODE_TYPES**2 + pair
        self.etype, order = kinds.sort(stable=True)
        self.src, self.dst = graph.src[order], graph.dst[order]
        self.ntype, self.count = torch.arange(self.n) // self.half, len(shares) * NODE_TYPES**2

    def merged(self, lib):
        g = lib.graph((self.src, self.dst), num_nodes=self.n)
        g.create_formats_()
        return g

    def by_relation(self):
        sizes = self.etype.bincount(minlength=self.count).tolist()
        ends = torch.stack([self.src, self.dst]).remainder(self.half).split(sizes, 1)
        names = [(f"n{r // 2 % 2}", f"r{r}", f"n{r % 2}") for r in range(self.count)]
        return {name: edges.contiguous() for name, edges in zip(names, ends)}

    def by_type(self, x):
        return dict(zip(["n0", "n1"], x.split(self.half)))


labelled = lru_cache(maxsize=1)(Labelled)


def without_parameters(results):
    return {name: x for name, x in results.items() if name != "parameters"}


def relational(regularizer, bases, relations, graph, width):
    t, x, found = labelled(graph, relations), features(graph.n, width), {}
    keys = t.etype * t.n + t.dst
    norm = 1 / keys.bincount()[keys, None]
    for who, lib in LIBS.items():
        torch.manual_seed(0)
        layer = lib.nn.RelGraphConv(width, width, t.count, regularizer, bases)
        call = partial(layer, t.merged(lib), x, t.etype, norm, presorted=True)
        copies = who == "dgl" and regularizer == "bdd"  # a weight for each edge
        floats = t.m * width * (3 * width // bases if copies else 6)
        found[who] = Runner(forward_backward(call, {"x": x}, layer), floats=floats)
    options = {"basis": {"num_bases": bases}, "bdd": {"num_blocks": bases}}.get(regularizer, {})
    peer = pyg.RGCNConv(width, width, t.count, is_sorted=True, **options)
    weights = {"weight": layer.linear_r.W.view_as(peer.weight), "root": layer.loop_weight}
    weights |= {"comp": layer.linear_r.coeff} if regularizer == "basis" else {}
    peer.load_state_dict(weights | {"bias": layer.h_bias})
    step = forward_backward(partial(peer, x, torch.stack([t.src, t.dst]), t.etype), {"x": x}, peer)
    found["pyg"] = Runner(step, restore=without_parameters, floats=2 * t.count * t.n * width)
    return found


def transformer(relations, graph, width):
    t, x, found = labelled(graph, relations), features(graph.n, width), {}
    for who, lib in LIBS.items():
        torch.manual_seed(0)
        layer = lib.nn.HGTConv(width, width // HEADS, HEADS, NODE_TYPES, t.count, dropout=0)
        call = partial(layer, t.merged(lib), x, t.ntype, t.etype, presorted=True)
        found[who] = Runner(forward_backward(call, {"x": x}, layer), floats=12 * t.m * width)
    edges = t.by_relation()
    if t.count <= 32:  # beyond, it takes minutes: its time grows with the relations' square
        peer = pyg.HGTConv(width, width, (["n0", "n1"], list(edges)), HEADS)
        step = forward_backward(lambda: joined(peer(t.by_type(x), edges)), {"x": x}, peer)
        found["pyg"] = Runner(step, restore=lambda results: {})
    return found


def joined(by_type):
    return torch.cat([by_type["n0"], by_type["n1"]]).flatten(1)


def by_relation(make, make_peer, relations, graph, width):
    t, x, found = labelled(graph, relations), features(graph.n, width), {}
    edges = t.by_relation()
    for who, lib in LIBS.items():
        torch.manual_seed(0)
        g = lib.heterograph({r: tuple(e) for r, e in edges.items()}, {"n0": t.half, "n1": t.half})
        g.create_formats_()
        layer = lib.nn.HeteroGraphConv({r[1]: make(lib.nn, width) for r in edges})
        call = partial(lambda layer, g: joined(layer(g, t.by_type(x))), layer, g)
        found[who] = Runner(forward_backward(call, {"x": x}, layer))
    peer = pyg.HeteroConv({r: make_peer(layer.mods[r[1]], width) for r in edges})
    step = forward_backward(lambda: joined(peer(t.by_type(x), edges)), {"x": x}, peer)
    found["pyg"] = Runner(step, restore=without_parameters)
    return found


def pyg_mean(ours, width):
    """PyG has no GCN between two sets of nodes, but this is `GraphConv(norm="right")`."""
    peer = pyg.SAGEConv(width, width, root_weight=False)
    peer.lin_l.load_state_dict({"weight": ours.weight.T, "bias": ours.bias})
    return peer


def pyg_sage(ours, width):
    peer = pyg.SAGEConv(width, width)
    peer.lin_l.load_state_dict({"weight": ours.fc_neigh.weight, "bias": ours.fc_self.bias})
    peer.lin_r.load_state_dict({"weight": ours.fc_self.weight})
    return peer


def pyg_gat(ours, width):
    peer = pyg.GATConv(width, width // HEADS, HEADS, add_self_loops=False)
    weights = {"att_src": ours.attn_l, "att_dst": ours.attn_r, "lin.weight": ours.fc.weight}
    peer.load_state_dict(weights | {"bias": ours.bias})
    return peer


LAYERS = {
    "R-GCN": partial(relational, None, None),
    "R-GCN, bases": partial(relational, "basis", BASES),
    "R-GCN, blocks": partial(relational, "bdd", BLOCKS),
    "HGT": transformer,
    "HeteroGraphConv of GraphConv": partial(
        by_relation, lambda nn, w: nn.GraphConv(w, w, "right"), pyg_mean
    ),
    "HeteroGraphConv of SAGEConv": partial(
        by_relation, lambda nn, w: nn.SAGEConv(w, w, "mean"), pyg_sage
    ),
    "HeteroGraphConv of GATConv": partial(
        by_relation, lambda nn, w: nn.GATConv(w, w // HEADS, HEADS), pyg_gat
    ),
}


def cases():
    for graph, relations in SIZES:
        for name, runners in LAYERS.items():
            label = f"{name}, {relations} relations"
            yield Case(FAMILY, label, graph, WIDTH, partial(runners, relations), "GAT" in name)


def targets(rows):
    rows = [row for row in rows if row["family"] == FAMILY]
    yield FAMILY, "≥ 5, each ≥ 1", rows, report.vs_peer, min
