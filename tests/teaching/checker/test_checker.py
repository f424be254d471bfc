import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import minidgl
import minidgl.function as fn
from minidgl import DGLError, check_layer
from minidgl import nn as gnn


def send(edges):
    return {"m": edges.src["h"]}


def total(nodes):
    return {"out": nodes.mailbox["m"].sum(1)}


def passed(g, x, message=send, reduce=total, field="out"):
    with g.local_scope():
        g.ndata["h"] = x
        g.update_all(message, reduce)
        return g.ndata[field]


def reducing(function):
    return lambda g, x: passed(g, x, reduce=lambda nodes: {"out": function(nodes.mailbox["m"])})


def sending(function):
    return lambda g, x: passed(g, x, lambda e: {"m": function(e.src["h"], e.dst["h"])})


def dense(g):
    """A[u, v] counts the edges u -> v."""
    zeros = torch.zeros(g.num_nodes(), g.num_nodes())
    return zeros.index_put(g.edges(), torch.ones(()), accumulate=True)


def column(degrees):
    return degrees.clamp(min=1).float()[:, None]


def summed(g, x):
    return dense(g).T @ x


def gcn(g, x):
    return summed(g, x / column(g.out_degrees()).sqrt()) / column(g.in_degrees()).sqrt()


class Layer(nn.Module):
    """A linear layer, and a `body(self, g, x)` to use it."""

    def __init__(self, body, **parts):
        super().__init__()
        self.fc, self.body = nn.Linear(3, 2), body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, g, x):
        return self.body(self, g, x)


def unscoped(g, x):
    g.ndata["h"] = x
    g.update_all(send, total)
    return g.ndata["out"]


def overwritten(g, x):
    h = passed(g, x).sigmoid()
    h += x
    return h


def mistake(name, layer, check, cause, size, reference=None):
    return pytest.param(layer, reference, check, cause, size, id=name)


# fmt: off
MISTAKES = [  # with the check that must fail, its cause, and the smallest (nodes, edges) to show it
    mistake("sum over dim 0", reducing(lambda m: m.sum(0)), "runs", "Wrong axis", (1, 2)),
    mistake("max without values", reducing(lambda m: m.max(1)), "runs", ".values", (1, 1)),
    mistake("degree not a column", lambda g, x: passed(g, x) / g.in_degrees(),
            "runs", "unsqueeze", (2, 0)),
    mistake("bare squeeze", lambda g, x: passed(g, x).squeeze(), "runs", "squeeze()", (1, 0)),
    mistake("misspelt field", lambda g, x: passed(g, x, field="o"), "runs", "misspelt", (1, 0)),
    mistake("dropout in eval", lambda g, x: passed(g, x) + F.dropout(x),
            "repeatable", "training=self.training", None),
    mistake("weights made in forward", lambda g, x: nn.Linear(3, 2)(passed(g, x)),
            "repeatable", "__init__", (1, 0)),
    mistake("no local scope", unscoped, "tidy", "local_scope", (1, 0)),
    mistake("input scaled in place", lambda g, x: passed(g, x.mul_(2)), "tidy", "in place", (1, 0)),
    mistake("reshape for transpose", lambda g, x: (x.reshape(3, -1) @ dense(g)).T,
            "renumbering", "transpose", (2, 1)),
    mistake("first message only", reducing(lambda m: m[:, 0]), "edge_order", "order", (2, 2)),
    mistake("returns the sent field", lambda g, x: passed(g, x, field="h"),
            "neighbours", "not the reduced", (2, 2)),
    mistake("sends dst", sending(lambda u, v: v), "reference", "edges.dst where", (2, 1), summed),
    mistake("matrix not transposed", lambda g, x: dense(g) @ x, "locality", "swapped", (2, 1)),
    mistake("softmax over dim 0", reducing(lambda m: (m.softmax(0) * m).sum(1)),
            "locality", "Wrong axis", (2, 2)),
    mistake("two rounds", lambda g, x: passed(g, passed(g, x)), "locality", "more rounds", (3, 2)),
    mistake("division by 0", lambda g, x: passed(g, x) / g.in_degrees()[:, None],
            "finite", "degree of 0", (1, 0)),
    mistake("std of one message", reducing(lambda m: m.std(1)), "finite", "std of one", (1, 1)),
    mistake("distance of 0", sending(lambda u, v: (u - v).square().sum(1, keepdim=True).sqrt()),
            "finite", "square root", (1, 1)),
    mistake("detached message", lambda g, x: x + passed(g, x.detach()),
            "gradients", "detach", (1, 1)),
    mistake("through numpy", lambda g, x: torch.tensor(passed(g, x).numpy()),
            "gradients", "numpy", (1, 0)),
    mistake("overwritten activation", overwritten, "gradients", "in place", (1, 0)),
    mistake("unused weights", Layer(lambda s, g, x: passed(g, x)),
            "gradients", "never uses", (1, 1)),
    mistake("plain list", Layer(lambda s, g, x: s.more[0](s.fc(passed(g, x))),
            more=[nn.Linear(2, 2)]), "gradients", "ModuleList", (1, 1)),
    mistake("no self-loops", gcn, "reference", "No self-loops", (1, 0),
            lambda g, x: gcn(g.add_self_loop(), x)),
    mistake("extra self-loops", lambda g, x: passed(g, x) + x,
            "reference", "Extra self-loops", (1, 0), summed),
    mistake("ends swapped", sending(lambda u, v: v - u), "reference", "exchange edges.src", (2, 1),
            lambda g, x: summed(g, x) - g.in_degrees()[:, None] * x),
    mistake("sum for mean", passed, "reference", "with a mean", None,
            lambda g, x: summed(g, x) / column(g.in_degrees())),
    mistake("in-degree on both sides", lambda g, x: passed(g, x / (d := column(g.in_degrees())
            .sqrt())) / d, "reference", "out-degrees", (2, 2), gcn),
    mistake("wrong power", lambda g, x: passed(g, x / column(g.out_degrees()))
            / column(g.in_degrees()), "reference", "normalisation", None, gcn),
    mistake("bias before the sum", Layer(lambda s, g, x: passed(g, s.fc(x))), "reference", "bias",
            (1, 2), gnn.GraphConv(3, 2, norm="none")),
    mistake("repeats lost", lambda g, x: dense(g).clamp(max=1).T @ x,
            "reference", "repeated edge", (1, 2), summed),
    mistake("cat too wide", Layer(lambda s, g, x: s.fc(torch.cat([x, passed(g, x)], 1))),
            "runs", "twice as wide", (1, 0)),
    mistake("another in_feats", gnn.GraphConv(5, 2), "runs", "in_feats", (1, 0)),
    mistake("no activation", passed, "reference", "ReLU", (1, 1), lambda g, x: summed(g, x).relu()),
]
# fmt: on


@pytest.mark.parametrize(("layer", "reference", "check", "cause", "size"), MISTAKES)
def test_a_mistake_is_caught_with_its_cause_and_a_smallest_graph(
    layer, reference, check, cause, size
):
    report = check_layer(layer, 3, reference)
    assert not report and check in report.failures, report
    failure = report.failures[check]
    assert cause in failure.cause, report
    found = failure.graph.num_nodes(), failure.graph.num_edges()
    assert found == size if size else found <= (2, 2), report


def test_the_graph_of_a_failure_shows_it():
    failure = check_layer(reducing(lambda m: m[:, 0]), 3).failures["edge_order"]
    src, dst = failure.graph.edges()
    flipped = minidgl.graph((src.flip(0), dst.flip(0)), num_nodes=2)
    first = reducing(lambda m: m[:, 0])
    assert not torch.equal(first(failure.graph, failure.x), first(flipped, failure.x))


def test_a_fault_that_needs_a_larger_graph_is_shrunk():
    capped = reducing(lambda m: m[:, :3].sum(1))
    failure = check_layer(capped, 3, summed).failures["reference"]
    assert failure.graph.num_edges() == 4 and failure.graph.in_degrees().max() == 4


class Called(nn.Module):
    """A layer that takes more than (g, x), or its edge features by keyword."""

    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, g, *args):
        return self.call(self.layer, g, *args)


def weighted(layer):
    return Called(layer, lambda layer, g, x, w: layer(g, x, edge_weight=w[:, 0]))


def zeros(count):
    """One type for all."""
    return torch.zeros(count, dtype=torch.long)


def called(layer, call, **options):
    return [(Called(layer, call), options)]


EDGES = {"edge_feats": 3}
LAYERS = {
    "CFConv": lambda: [(gnn.CFConv(3, 3, 4, 2), EDGES)],
    "DotGatConv": lambda: [(gnn.DotGatConv(3, 2, 2), {})],
    "EGATConv": lambda: [(gnn.EGATConv(3, 3, 2, 2, 2), EDGES)],
    "EdgeGATConv": lambda: [(gnn.EdgeGATConv(3, 3, 2, 2), EDGES)],
    "EGNNConv": lambda: called(gnn.EGNNConv(3, 4, 2), lambda f, g, x: torch.cat(f(g, x, x), 1)),
    "GCN2Conv": lambda: called(gnn.GCN2Conv(3, 1), lambda f, g, x: f(g, x, x)),
    "HGTConv": lambda: called(
        gnn.HGTConv(3, 2, 2, 1, 1), lambda f, g, x: f(g, x, zeros(len(x)), zeros(g.num_edges()))
    ),
    "HeteroGraphConv": lambda: called(
        gnn.HeteroGraphConv({"_E": gnn.GraphConv(3, 2)}), lambda f, g, x: f(g, {"_N": x})["_N"]
    ),
    "PNAConv": lambda: [(gnn.PNAConv(3, 3, ["mean", "max"], ["identity"], 1.0), {})],
    "RelGraphConv": lambda: called(
        gnn.RelGraphConv(3, 2, 1), lambda f, g, x: f(g, x, zeros(g.num_edges()))
    ),
    "AGNNConv": lambda: [(gnn.AGNNConv(), {})],
    "APPNPConv": lambda: [(gnn.APPNPConv(3, 0.1, edge_drop=0.5), {"hops": 3})],
    "ChebConv": lambda: [
        (Called(gnn.ChebConv(3, 2, 3), lambda layer, g, x: layer(g, x, [2.0])), {"hops": 2})
    ],
    "EdgeConv": lambda: [(gnn.EdgeConv(3, 2, batch_norm=norm), {}) for norm in (False, True)],
    "GATConv": lambda: [(gnn.GATConv(3, 2, 2, 0.5, 0.5, residual=True), {})],
    "GATv2Conv": lambda: [(gnn.GATv2Conv(3, 2, 2), {})],
    "GINConv": lambda: [(gnn.GINConv(nn.Linear(3, 2), r, 0, True), {}) for r in ("sum", "max")],
    "GINEConv": lambda: [(gnn.GINEConv(nn.Linear(3, 2)), EDGES)],
    "GMMConv": lambda: [(gnn.GMMConv(3, 2, 3, 2), EDGES)],
    "GatedGCNConv": lambda: [(gnn.GatedGCNConv(3, 3, 3), EDGES)],
    "GatedGraphConv": lambda: [(gnn.GatedGraphConv(3, 4, 2, 1), {"hops": 2})],
    "GraphConv": lambda: [
        *((gnn.GraphConv(3, 2, norm), {}) for norm in ("both", "right", "left", "none")),
        (gnn.GraphConv(3, 5, activation=torch.relu, allow_zero_in_degree=True), {}),
        (weighted(gnn.GraphConv(3, 2)), EDGES),
    ],
    "LabelPropagation": lambda: [
        (gnn.LabelPropagation(2, 0.5, clamp=False), {"hops": 2, "skip": ["gradients"]})
    ],
    "LightGCN": lambda: [(gnn.LightGCN(2), {"hops": 2})],
    "NNConv": lambda: [(gnn.NNConv(3, 2, nn.Linear(3, 6)), EDGES)],
    "SAGEConv": lambda: [
        *((gnn.SAGEConv(3, 2, kind), {}) for kind in ("mean", "gcn", "pool")),
        (gnn.SAGEConv(3, 2, "lstm"), {"skip": ["edge_order"]}),
    ],
    "SGConv": lambda: [(gnn.SGConv(3, 2, 2, cached), {"hops": 2}) for cached in (False, True)],
    "TAGConv": lambda: [(gnn.TAGConv(3, 2, k=2), {"hops": 2})],
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_library_passes(name):
    for layer, options in LAYERS[name]():
        report = check_layer(layer, 3, **options)
        assert report and len(report.passed) == 9 - len(options.get("skip", ())), report


def test_every_convolution_of_the_library_is_tried():
    apart = {"AtomicConv"}  # its features are atomic numbers, which have no gradient to check
    assert {name for name in dir(gnn) if name.endswith("Conv")} - apart <= set(LAYERS)


def test_an_lstm_fails_on_edge_order_alone():
    assert list(check_layer(gnn.SAGEConv(3, 2, "lstm"), 3).failures) == ["edge_order"]


@pytest.mark.parametrize("width", [2, 3], ids=["oblong", "square"])
def test_a_reference_borrows_weights_of_other_names_and_layouts(width):
    layer = Layer(lambda s, g, x: s.fc(gcn(g, x)))
    layer.fc = nn.Linear(3, width)
    report = check_layer(layer, 3, gnn.GraphConv(3, width))
    assert report and "reference" in report.passed, report


def test_undirected_accepts_a_layer_made_for_such_graphs():
    layer = gnn.SGConv(3, 2)
    assert not check_layer(layer, 3, gnn.GraphConv(3, 2))
    check_layer(layer, 3, gnn.GraphConv(3, 2), undirected=True).require()


def test_the_layers_and_the_generator_are_left_as_they_were():
    layer, reference = (gnn.EdgeConv(3, 2, batch_norm=True) for _ in range(2))
    before, state = (
        copy.deepcopy([layer.state_dict(), reference.state_dict()]),
        torch.get_rng_state(),
    )
    assert check_layer(layer, 3, reference)
    torch.testing.assert_close([layer.state_dict(), reference.state_dict()], before, rtol=0, atol=0)
    assert all(module.training for module in layer.modules())
    assert all(p.grad is None for p in layer.parameters())
    assert torch.equal(torch.get_rng_state(), state)


def test_require_raises_the_whole_report():
    with pytest.raises(AssertionError, match=r"(?s)fails locality.*2 nodes, edges 0->1.*swapped"):
        check_layer(lambda g, x: dense(g) @ x, 3).require()


def test_checks_that_could_not_run_do_not_count_as_passed():
    report = check_layer(lambda g, x: None, 3)
    assert report.passed == [] and "no return" in report.failures["runs"].cause


def test_a_reducer_that_fails_only_without_edges_is_checked_on_the_other_graphs():
    report = check_layer(reducing(lambda m: m.sum(1).view(len(m), -1)), 3, summed)
    assert list(report.failures) == ["runs"] and "flatten" in report.failures["runs"].cause
    assert "reference" in report.passed


def test_built_ins_are_diagnosed_too():
    layer = lambda g, x: passed(g, x, fn.copy_u("h", "m"), fn.max("m", "out"))  # noqa: E731
    assert "with a sum" in check_layer(layer, 3, summed).failures["reference"].cause


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": gnn.GraphConv}, "give a layer"),
        ({"reference": 3}, "reference is 3"),
        ({"in_feats": 0}, "in_feats"),
        ({"layer": nn.LazyLinear(2)}, "Call the layer once"),
        ({"hops": -1}, "hops"),
        ({"skip": ["order"]}, "edge_order"),
        ({"reference": gnn.GraphConv(3, 7)}, "cannot be paired"),
        ({"reference": lambda g, x: 1 / 0}, "The reference fails"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(DGLError, match=message):
        check_layer(**{"layer": gnn.GraphConv(3, 2), "in_feats": 3} | arguments)
