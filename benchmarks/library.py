"""The layers beyond those of `layers`, beside DGL's. Batches are of graphs of about 25 nodes."""

from functools import partial

import torch
from torch.nn import Linear

from benchmarks import HEADS
from benchmarks.harness import Runner, forward_backward
from benchmarks.ops import LIBS, features, rows
from benchmarks.report import LARGE, vs_dgl

MOLECULE = 25
SCALERS = ["identity", "amplification", "attenuation"]


def edge_rows(columns=None):
    return lambda graph, width: [features(graph.m, columns or width)]


# For each layer: how to make it at a width, and its arguments after the graph and the features.
CONVOLUTIONS = {
    "AGNNConv": (lambda nn, w: nn.AGNNConv(), None),
    "APPNPConv": (lambda nn, w: nn.APPNPConv(10, 0.1), None),
    "CFConv": (lambda nn, w: nn.CFConv(w, 8, w, w), edge_rows(8)),
    "ChebConv": (lambda nn, w: nn.ChebConv(w, w, 3), lambda graph, w: [[1.8]]),
    "DotGatConv": (lambda nn, w: nn.DotGatConv(w, w // HEADS, HEADS), None),
    "EGATConv": (lambda nn, w: nn.EGATConv(w, 8, w // HEADS, w // HEADS, HEADS), edge_rows(8)),
    "EGNNConv": (lambda nn, w: nn.EGNNConv(w, w, w), lambda graph, w: [torch.randn(graph.n, 3)]),
    "EdgeConv": (lambda nn, w: nn.EdgeConv(w, w), None),
    "GATv2Conv": (lambda nn, w: nn.GATv2Conv(w, w // HEADS, HEADS), None),
    "GCN2Conv": (lambda nn, w: nn.GCN2Conv(w, 2), lambda graph, w: [features(graph.n, w)]),
    "GINConv": (lambda nn, w: nn.GINConv(Linear(w, w), learn_eps=True), None),
    "GINEConv": (lambda nn, w: nn.GINEConv(Linear(w, w)), edge_rows()),
    "GMMConv": (lambda nn, w: nn.GMMConv(w, w, 2, 3), edge_rows(2)),
    "GatedGraphConv": (
        lambda nn, w: nn.GatedGraphConv(w, w, 2, 3),
        lambda graph, w: [torch.randint(3, (graph.m,))],
    ),
    "NNConv": (lambda nn, w: nn.NNConv(w, w, Linear(4, w * w)), edge_rows(4)),
    "PNAConv": (lambda nn, w: nn.PNAConv(w, w, ["mean", "max", "var"], SCALERS, 2.0), None),
    "TAGConv": (lambda nn, w: nn.TAGConv(w, w), None),
}
POOLING = {
    "SumPooling": lambda nn, w: nn.SumPooling(),
    "AvgPooling": lambda nn, w: nn.AvgPooling(),
    "MaxPooling": lambda nn, w: nn.MaxPooling(),
    "WeightAndSum": lambda nn, w: nn.WeightAndSum(w),
    "SortPooling": lambda nn, w: nn.SortPooling(10),
    "Set2Set": lambda nn, w: nn.Set2Set(w, 3, 1),
    "GlobalAttentionPooling": lambda nn, w: nn.GlobalAttentionPooling(Linear(w, 1)),
}


def both(make, width, arguments, inputs):
    """Runners of one layer with one set of weights; `arguments(lib)` is what it is called with."""
    found, weights = {}, make(LIBS["dgl"].nn, width).state_dict()
    for who, lib in LIBS.items():
        layer = make(lib.nn, width)
        layer.load_state_dict(weights)
        call = partial(node_rows, layer, arguments(lib))
        found[who] = Runner(forward_backward(call, inputs, layer))
    return found


def node_rows(layer, arguments):
    """The nodes' features; or for a layer that moves points too, both side by side."""
    out = layer(*arguments)
    if isinstance(out, tuple):
        return torch.cat(out, 1) if len(out[0]) == len(out[1]) else out[0]
    return out


def convolution(make, extra, graph, width):
    args = [features(graph.n, width), *(extra(graph, width) if extra else [])]
    inputs = {f"argument {i}": x for i, x in enumerate(args) if torch.is_tensor(x)}
    return both(make, width, lambda lib: [graph.of(lib), *args], inputs)


def pooling(make, graph, width):
    """Pooling reads no edges, so the batch has the graph's nodes alone."""
    cuts = torch.randperm(graph.n - 1)[: graph.n // MOLECULE].sort().values + 1
    sizes = torch.cat([torch.tensor([0]), cuts, torch.tensor([graph.n])]).diff()
    x = features(graph.n, width)

    def arguments(lib):
        batch = lib.graph(([], []), num_nodes=graph.n)
        batch.set_batch_num_nodes(sizes)
        batch.set_batch_num_edges(torch.zeros_like(sizes))
        return batch, x

    return both(make, width, arguments, {"x": x})


def label_propagation(graph, classes):
    labels, mask = torch.randint(classes, (graph.n,)), torch.rand(graph.n) < 0.1

    def step(lib):
        return {"output": lib.nn.LabelPropagation(10, 0.5)(graph.of(lib), labels, mask)}

    return {who: Runner(partial(step, lib)) for who, lib in LIBS.items()}


def jumping_knowledge(graph, width):
    layers = {f"layer {i}": features(graph.n, width) for i in range(3)}
    return both(
        lambda nn, w: nn.JumpingKnowledge("max"), width, lambda _: [[*layers.values()]], layers
    )


def cases():
    table = {name: partial(convolution, *how) for name, how in CONVOLUTIONS.items()}
    table |= {name: partial(pooling, make) for name, make in POOLING.items()}
    table |= {"LabelPropagation": label_propagation, "JumpingKnowledge": jumping_knowledge}
    found = []
    for name, runners in table.items():
        width = {"NNConv": 8, "LabelPropagation": 7}.get(name, 32)
        found += rows("library", name, runners, f"cora:{width} 1M:{width}", kinked=True)
    return found


def targets(rows):
    rows = [row for row in rows if row["family"] == "library"]
    for large, size, goal in (True, "large", "≥ 2, each ≥ 1"), (False, "small", "each ≥ 1"):
        chosen = [row for row in rows if (row["edges"] >= LARGE) == large]
        yield f"layer library, {size}, vs DGL", goal, chosen, vs_dgl, min
