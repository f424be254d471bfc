"""The layers with their arguments, and how to compare two of them."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.nn import Linear

import minidgl
from tests.reference import awkward_graph

WIDTH = 5


class Case(NamedTuple):
    """`make(nn)` builds the layer, and `extra(g)` the arguments that follow the features."""

    make: Callable
    extra: Callable = lambda g: ()
    graphs: tuple = ("ordinary",)


def on_edges(*shape):
    return lambda g: (torch.rand(g.num_edges(), *shape).add(0.5).requires_grad_(),)


def on_nodes(*shape):
    return lambda g: (torch.randn(g.num_nodes(), *shape, requires_grad=True),)


def types(count):
    return lambda g: (torch.arange(g.num_edges()) % count,)


ANY = ("ordinary", "block", "bipartite")
BATCH = ("ordinary", "batch")
ZERO = {"allow_zero_in_degree": True}
SCALERS = ["identity", "amplification", "attenuation"]
CASES = {
    "agnn": Case(lambda nn: nn.AGNNConv(0.7, **ZERO), graphs=ANY),
    "agnn fixed": Case(lambda nn: nn.AGNNConv(2, learn_beta=False, **ZERO)),
    "appnp": Case(lambda nn: nn.APPNPConv(3, 0.2)),
    "appnp k=0": Case(lambda nn: nn.APPNPConv(0, 0.2)),
    "appnp drop": Case(lambda nn: nn.APPNPConv(3, 0.2, edge_drop=0.4)),
    "appnp weights": Case(lambda nn: nn.APPNPConv(2, 0.1, edge_drop=0.4), on_edges()),
    "atomic": Case(lambda nn: nn.AtomicConv(*torch.rand(3, 4).add(0.5)), on_edges(1)),
    "cf": Case(lambda nn: nn.CFConv(WIDTH, 2, 4, 3), on_edges(2), ANY),
    "cheb": Case(lambda nn: nn.ChebConv(WIDTH, 3, 4), graphs=BATCH),
    "cheb k=1": Case(lambda nn: nn.ChebConv(WIDTH, 7, 1, None, bias=False)),
    "cheb list": Case(lambda nn: nn.ChebConv(WIDTH, 7, 4), lambda g: ([1.7],)),
    "cheb tensor": Case(
        lambda nn: nn.ChebConv(WIDTH, 3, 3), lambda g: (torch.tensor([1.2, 1.5, 1.9]),), ("batch",)
    ),
    "dot": Case(lambda nn: nn.DotGatConv(WIDTH, 3, 2, **ZERO), lambda g: (True,), ANY[:2]),
    "dot pair": Case(lambda nn: nn.DotGatConv((WIDTH, 2), 3, 2, **ZERO), graphs=("two widths",)),
    "edge gat": Case(lambda nn: nn.EdgeGATConv(WIDTH, 2, 3, 2, 0.2, 0.3, **ZERO), on_edges(2), ANY),
    "edge gat pair": Case(
        lambda nn: nn.EdgeGATConv((WIDTH, 2), 3, 3, 2, 0, 0, 0.1, False, F.elu, True, False),
        lambda g: (*on_edges(3)(g), True),
        ("two widths",),
    ),
    "egat": Case(lambda nn: nn.EGATConv(WIDTH, 2, 3, 4, 2), on_edges(2), ("loops",)),
    "egat pair": Case(
        lambda nn: nn.EGATConv((WIDTH, WIDTH), 2, 3, 4, 2),
        lambda g: (*on_edges(2)(g), *on_edges()(g), True),
        ("loops",),
    ),
    "egnn": Case(lambda nn: nn.EGNNConv(WIDTH, 4, 3), on_nodes(3), ("simple",)),
    "egnn edges": Case(
        lambda nn: nn.EGNNConv(WIDTH, 4, 3, 2),
        lambda g: (*on_nodes(2)(g), *on_edges(2)(g)),
        ("simple",),
    ),
    "gcn2": Case(lambda nn: nn.GCN2Conv(WIDTH, 2, 0.3, activation=F.elu, **ZERO), on_nodes(WIDTH)),
    "gcn2 weights": Case(
        lambda nn: nn.GCN2Conv(WIDTH, 1, 0.2, 0.5, False, True, False),
        lambda g: (*on_nodes(WIDTH)(g), *on_edges()(g)),
    ),
    "pna": Case(
        lambda nn: nn.PNAConv(WIDTH, WIDTH, ["mean", "max", "var"], SCALERS, 1.5, 0.2), graphs=BATCH
    ),
    "pna edges": Case(
        lambda nn: nn.PNAConv(WIDTH, 10, ["min", "sum", "var"], SCALERS[1:], 2, 0, WIDTH, 2),
        on_edges(2),
        BATCH,
    ),
    "sequential": Case(lambda nn: nn.Sequential(nn.TAGConv(WIDTH, 3), nn.GINConv())),
    "sequential pairs": Case(
        lambda nn: nn.Sequential(nn.EGNNConv(WIDTH, 4, 3), nn.EGNNConv(3, 4, 2)),
        on_nodes(3),
        ("simple",),
    ),
    "edge": Case(lambda nn: nn.EdgeConv(WIDTH, 3, **ZERO), graphs=ANY),
    "edge norm": Case(lambda nn: nn.EdgeConv(WIDTH, 3, batch_norm=True, **ZERO), graphs=ANY),
    "gatv2": Case(lambda nn: nn.GATv2Conv(WIDTH, 3, 2, residual=True, **ZERO), graphs=ANY),
    "gatv2 drop": Case(lambda nn: nn.GATv2Conv(WIDTH, 3, 2, 0.3, 0.3, 0.1, **ZERO), graphs=ANY),
    "gatv2 shared": Case(
        lambda nn: nn.GATv2Conv(
            WIDTH, WIDTH, 1, residual=True, activation=F.elu, bias=False, share_weights=True, **ZERO
        ),
        lambda g: (True,),
        ANY,
    ),
    "gatv2 pair": Case(
        lambda nn: nn.GATv2Conv((WIDTH, 2), 3, 2, residual=True, share_weights=True, **ZERO),
        graphs=("two widths",),
    ),
    "gin": Case(lambda nn: nn.GINConv(), graphs=ANY),
    "gin max": Case(lambda nn: nn.GINConv(Linear(WIDTH, 3), "max", 0.3, True, F.elu), graphs=ANY),
    "gin weights": Case(lambda nn: nn.GINConv(None, "mean", 1), on_edges(), ANY),
    "gine": Case(lambda nn: nn.GINEConv(Linear(WIDTH, 3), 0.3, True), on_edges(WIDTH), ANY),
    "gmm": Case(lambda nn: nn.GMMConv(WIDTH, 3, 2, 4, **ZERO), on_edges(2), ANY),
    "gmm max": Case(
        lambda nn: nn.GMMConv(WIDTH, WIDTH, 1, 2, "max", True, False, **ZERO), on_edges(1), ANY
    ),
    "gmm pair": Case(
        lambda nn: nn.GMMConv((WIDTH, 2), 3, 3, 2, "mean", True, **ZERO),
        on_edges(3),
        ("two widths",),
    ),
    "gated": Case(lambda nn: nn.GatedGraphConv(WIDTH, 6, 2, 1, bias=False)),
    "gated types": Case(lambda nn: nn.GatedGraphConv(WIDTH, 6, 2, 3), types(3)),
    "gated unused type": Case(lambda nn: nn.GatedGraphConv(WIDTH, WIDTH, 1, 3), types(2)),
    "nn": Case(lambda nn: nn.NNConv(WIDTH, 3, Linear(2, 3 * WIDTH)), on_edges(2), ANY),
    "nn max": Case(
        lambda nn: nn.NNConv(WIDTH, WIDTH, Linear(2, WIDTH**2), "max", True, False),
        on_edges(2),
        ANY,
    ),
    "nn pair": Case(
        lambda nn: nn.NNConv((WIDTH, 2), 3, Linear(2, 3 * WIDTH), "sum", True),
        on_edges(2),
        ("two widths",),
    ),
    "tag narrowing": Case(lambda nn: nn.TAGConv(WIDTH, 3, k=3, activation=F.elu)),
    "tag widening": Case(lambda nn: nn.TAGConv(WIDTH, 7, bias=False)),
    "tag k=0": Case(lambda nn: nn.TAGConv(WIDTH, 3, k=0)),
    "tag weights": Case(lambda nn: nn.TAGConv(WIDTH, 3), on_edges()),
    "sum": Case(lambda nn: nn.SumPooling(), graphs=BATCH),
    "avg": Case(lambda nn: nn.AvgPooling(), graphs=BATCH),
    "max": Case(lambda nn: nn.MaxPooling(), graphs=BATCH),
    "weighted": Case(lambda nn: nn.WeightAndSum(WIDTH), graphs=BATCH),
    "sort": Case(lambda nn: nn.SortPooling(4), graphs=BATCH),
    "set2set": Case(lambda nn: nn.Set2Set(WIDTH, 3, 2), graphs=BATCH),
    "attention": Case(lambda nn: nn.GlobalAttentionPooling(Linear(WIDTH, 1)), graphs=BATCH),
    "attention, both": Case(
        lambda nn: nn.GlobalAttentionPooling(Linear(WIDTH, 1), Linear(WIDTH, 3)),
        lambda g: (True,),
        BATCH,
    ),
}
GATED_GCN = Case(lambda nn: nn.GatedGCNConv(WIDTH, WIDTH, WIDTH), on_edges(WIDTH))  # DGL 2's
EVERY = {**CASES, "gated gcn": GATED_GCN}


def build(lib, kind):
    """A directed graph of `lib`, with repeated edges and isolated nodes."""
    if kind == "batch":
        parts = [awkward_graph(n, n, num_edges=2 * n) for n in (6, 3, 9)]
        return lib.batch([lib.graph(g.edges(), num_nodes=g.num_nodes()) for g in parts])
    if kind == "ordinary":
        return lib.graph(awkward_graph(0).edges(), num_nodes=7, idtype=torch.int32)
    if kind in ("loops", "simple"):  # a loop on every node, or on none
        g = build(lib, "ordinary")
        return g.add_self_loop() if kind == "loops" else g.remove_self_loop()
    edges = awkward_graph(1, 7, 4).edges()
    if kind == "block":
        return lib.create_block(edges, num_src_nodes=7, num_dst_nodes=4)
    return lib.heterograph({("a", "to", "b"): edges}, {"a": 7, "b": 4})


def arguments(case, kind):
    g = build(minidgl, kind)
    feat = torch.randn(g.num_src_nodes(), WIDTH, requires_grad=True)
    if kind in ("bipartite", "two widths"):
        feat = feat, torch.randn(4, WIDTH if kind == "bipartite" else 2, requires_grad=True)
    return feat, *case.extra(g)


def leaves(value):
    if isinstance(value, tuple | list):
        return [x for item in value for x in leaves(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def results(layer, g, args):
    """The outputs, and the gradients by arguments and parameters, under one seed."""
    torch.manual_seed(1)
    outs = leaves(layer(g, *args))
    torch.manual_seed(2)
    loss = sum((out * torch.randn(out.shape)).sum() for out in outs)
    inputs = [x for x in leaves(args) if x.requires_grad] + list(layer.parameters())
    return outs, torch.autograd.grad(loss, inputs, materialize_grads=True)


def assert_one_seed_gives_one_model(make, dgl):
    models, draws = [], []
    for lib in minidgl, dgl:
        torch.manual_seed(0)
        models.append(make(lib.nn))
        draws.append(torch.rand(1))
        if hasattr(models[-1], "reset_parameters"):
            models.append(copy.deepcopy(models[-1]))
            models[-1].reset_parameters()
    assert draws[0] == draws[1]
    for ours, theirs in zip(models[: len(models) // 2], models[len(models) // 2 :], strict=True):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
        # An optimiser's saved state goes by this order.
        assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))


CORE = {
    "sgc": Case(lambda nn: nn.SGConv(WIDTH, 3, 2, **ZERO)),
    "sage": Case(lambda nn: nn.SAGEConv(WIDTH, 3, "mean")),
    "sage pool": Case(lambda nn: nn.SAGEConv(WIDTH, 7, "pool")),
    "gat": Case(lambda nn: nn.GATConv(WIDTH, 3, 2, residual=True, **ZERO)),
    "rgcn": Case(lambda nn: nn.RelGraphConv(WIDTH, 3, 3, "basis", 2), types(3), ("loops",)),
    "hgt": Case(
        lambda nn: nn.HGTConv(WIDTH, 3, 2, 2, 3),
        lambda g: (torch.arange(g.num_nodes()) % 2, *types(3)(g)),
        ("loops",),
    ),
}

G, X, E = awkward_graph(0), torch.ones(7, WIDTH), torch.ones(20, 2)


def saved_numbers(run):
    """How many floats the backward pass of `run()` holds."""
    sizes = {}

    def note(x):
        sizes[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes() // 4
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        run()
    return sum(sizes.values())
