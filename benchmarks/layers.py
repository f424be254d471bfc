"""The library layers, alone and in two-layer models trained on Cora."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import dgl.nn
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg

import minidgl.nn
from benchmarks import HEADS, graphs
from benchmarks.harness import Runner, forward_backward
from benchmarks.ops import LIBS, features, rows


@dataclass
class Layer:
    make: Callable  # (nn, n_in, n_out) -> the layer of minidgl or DGL
    make_pyg: Callable  # (n_in, n_out) -> PyG's
    weights: Callable  # DGL's layer -> the state_dict of PyG's
    floor: Callable  # (linear, layer, x) -> its matrix products and bias, with no propagation
    prenormalised: bool = False  # PyG is handed the edge weights, as `cached=True` would keep them


def gat(dropout):
    def heads(n_out):
        return HEADS if n_out % HEADS == 0 else 1

    return Layer(
        lambda nn, i, o: nn.GATConv(i, o // heads(o), heads(o), attn_drop=dropout),
        lambda i, o: pyg.GATConv(i, o // heads(o), heads(o), dropout=dropout, add_self_loops=False),
        lambda c: {
            "lin.weight": c.fc.weight,
            "att_src": c.attn_l,
            "att_dst": c.attn_r,
            "bias": c.bias,
        },
        lambda linear, c, x: linear(x, c.fc.weight, c.bias),
    )


LAYERS = {
    "GraphConv": Layer(
        lambda nn, i, o: nn.GraphConv(i, o),
        lambda i, o: pyg.GCNConv(i, o, normalize=False),
        lambda c: {"lin.weight": c.weight.T, "bias": c.bias},
        lambda linear, c, x: linear(x, c.weight.T, c.bias),
        prenormalised=True,
    ),
    "SGConv": Layer(
        lambda nn, i, o: nn.SGConv(i, o, k=2),
        lambda i, o: pyg.SGConv(i, o, K=2, add_self_loops=False),
        lambda c: {"lin.weight": c.fc.weight, "lin.bias": c.fc.bias},
        lambda linear, c, x: linear(x, c.fc.weight, c.fc.bias),
    ),
    "SAGEConv": Layer(
        lambda nn, i, o: nn.SAGEConv(i, o, "mean"),
        pyg.SAGEConv,
        lambda c: {
            "lin_l.weight": c.fc_neigh.weight,
            "lin_l.bias": c.fc_self.bias,
            "lin_r.weight": c.fc_self.weight,
        },
        lambda linear, c, x: (
            linear(x, c.fc_self.weight, c.fc_self.bias) + linear(x, c.fc_neigh.weight)
        ),
    ),
    "GATConv": gat(0.0),
    "GATConv, dropout": gat(0.6),
}
# With fixed features, SGC propagates once and every later epoch is the floor.
CACHED_SGC = replace(
    LAYERS["SGConv"],
    make=lambda nn, i, o: nn.SGConv(i, o, k=2, cached=True),
    make_pyg=lambda i, o: pyg.SGConv(i, o, K=2, cached=True, add_self_loops=False),
)


class Model(torch.nn.Module):
    """Layers with ReLU and dropout between them; `call(layer, x)` runs one."""

    def __init__(self, layers, call):
        super().__init__()
        self.layers, self.call = torch.nn.ModuleList(layers), call

    def forward(self, x):
        for i, layer in enumerate(self.layers):
            x = self.call(layer, F.dropout(x.relu(), 0.5, self.training) if i else x).flatten(1)
        return x


def models(kind, graph, sizes):
    """The same model, with the same weights, for each runner."""
    shapes = list(pairwise(sizes))
    originals = [kind.make(dgl.nn, *shape) for shape in shapes]

    def model(make, call, weights=lambda layer: layer.state_dict()):
        layers = [make(*shape) for shape in shapes]
        for layer, original in zip(layers, originals):
            layer.load_state_dict(weights(original))
        return Model(layers, call)

    edge_list, csr = [graph.edge_index], graph.csr
    if kind.prenormalised:
        weight = (graph.src.bincount()[graph.src] * graph.dst.bincount()[graph.dst]).rsqrt()
        edge_list, csr = [graph.edge_index, weight], graph.weighted_csr(weight)
    ours, theirs = (graph.of(lib) for lib in LIBS.values())
    return {
        "minidgl": model(partial(kind.make, minidgl.nn), lambda layer, x: layer(ours, x)),
        "dgl": model(partial(kind.make, dgl.nn), lambda layer, x: layer(theirs, x)),
        "pyg": model(kind.make_pyg, lambda layer, x: layer(x, *edge_list), kind.weights),
        "pyg sparse": model(kind.make_pyg, lambda layer, x: layer(x, csr), kind.weights),
        "floor": model(partial(kind.make, dgl.nn), partial(kind.floor, F.linear)),
        "floor of minidgl": model(
            partial(kind.make, minidgl.nn), partial(kind.floor, minidgl.ops.linear)
        ),
    }


def one_pass(who, model, x):
    """Forward and backward, by the input and all the parameters."""
    if who.startswith("floor"):  # which uses no attention vectors
        for key, parameter in model.named_parameters():
            parameter.requires_grad_("attn" not in key)
    return forward_backward(partial(model, x), {"x": x}, model)


def outputs_and_inputs(results):
    """PyG lays its parameters out differently, so their gradients are not compared."""
    return {name: x for name, x in results.items() if name != "parameters"}


def without_dropout(model, step):
    def check():
        model.eval()
        results = step()
        model.train()
        return results

    return check


def layer(name, graph, width):
    x, runners = features(graph.n, width), {}
    for who, model in models(LAYERS[name], graph, [width, width]).items():
        step = one_pass(who, model, x)
        runners[who] = Runner(step, without_dropout(model, step) if "dropout" in name else None)
        if who.startswith("pyg"):
            runners[who].restore = outputs_and_inputs
        if who == "pyg" or (who == "pyg sparse" and "GAT" in name):
            runners[who].floats = 5 * graph.m * width
    return runners


def epoch(kind, graph, hidden):
    """One step of Adam on Cora. SGC is one layer, whose width is the number of classes."""
    data = graphs.cora().ndata
    x, train = data["feat"], data["train_mask"].nonzero()[:, 0]
    labels, classes = data["label"][train], int(data["label"].max()) + 1
    sizes = [x.shape[1], classes] if hidden == classes else [x.shape[1], hidden, classes]

    def runner(who, model):
        check = without_dropout(model, one_pass(who, model, x))
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

        def step():
            optimiser.zero_grad()
            F.cross_entropy(model(x)[train], labels).backward()
            optimiser.step()

        return Runner(step, check, outputs_and_inputs if who.startswith("pyg") else dict)

    return {who: runner(who, model) for who, model in models(kind, graph, sizes).items()}


def cases():
    table = {
        "GraphConv": "cora:16 cora:128 gowalla:64 sparse:128 dense:33",
        "SGConv": "cora:64 tolokers:64 sparse:32 dense:16",
        "SAGEConv": "cora:64 tolokers:128 sparse:64 dense:48",
        "GATConv": "cora:64 tolokers:64 sparse:48",
        "GATConv, dropout": "cora:64 gowalla:32",
    }
    found = []
    for name, where in table.items():
        family = name.split(",")[0]
        found += rows(family, name, partial(layer, name), where, kinked=True, memory="GAT" in name)
    for name, kind, where in [
        ("GCN", LAYERS["GraphConv"], "cora:16"),
        ("SGC", LAYERS["SGConv"], "cora:7"),
        ("SGC, cached", CACHED_SGC, "cora:7"),
        ("GraphSAGE", LAYERS["SAGEConv"], "cora:16"),
        ("GAT", LAYERS["GATConv, dropout"], "cora:64"),
    ]:
        options = {"kinked": True, "effort": 4, "fixed": True}
        found += rows("epoch", f"{name} epoch", partial(epoch, kind), where, **options)
    return found
