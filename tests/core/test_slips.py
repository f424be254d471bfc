"""A beginner's slips explain themselves where they happen."""

import re
import warnings
from functools import partial

import pytest
import torch

import minidgl
import minidgl.function as fn
from minidgl import nn


@pytest.fixture(params=["on", "off"])
def g(request):
    g = minidgl.graph(([0, 1, 2, 3, 4, 0, 1, 2], [1, 2, 3, 4, 0, 2, 3, 4]))
    g.ndata.update(h=torch.ones(5, 3), one=torch.ones(5, 1), unread=torch.ones(5, 7))
    g.edata["w"] = torch.ones(8)
    with minidgl.config.using(lowering=request.param):
        yield g


def note_of(call, kind=RuntimeError):
    with pytest.raises(kind) as caught:
        call()
    assert type(caught.value) is kind
    [note] = caught.value.__notes__
    return str(caught.value), note


def test_a_weight_without_unsqueeze(g):
    def message(edges):
        return {"m": edges.src["h"] * edges.data["w"]}

    with pytest.raises(RuntimeError) as plain:
        torch.ones(8, 3) * torch.ones(8)
    for call in lambda: g.update_all(message, fn.sum("m", "o")), lambda: g.apply_edges(message):
        text, note = note_of(call)
        assert text == str(plain.value)
        assert "edges.src['h']: (8, 3)" in note and "edges.data['w']: (8,)" in note
        assert "unsqueeze(-1)" in note and "unread" not in note


def test_errors_in_reducers_and_updates_show_shapes(g):
    def reduce(nodes):
        return {"o": nodes.mailbox["m"] @ torch.ones(4, 2)}

    _, note = note_of(lambda: g.update_all(fn.copy_u("h", "m"), reduce))
    assert "nodes.mailbox['m']: (2, 1, 3)" in note
    _, note = note_of(lambda: g.apply_nodes(lambda n: {"o": n.data["h"][:, 9]}), IndexError)
    assert "nodes.data['h']: (5, 3)" in note


def test_edges_by_edges_at_width_one(g):
    with pytest.warns(UserWarning, match=r"\(8, 1\) \* \(8,\).*unsqueeze") as seen:
        g.update_all(lambda e: {"m": e.src["one"] * e.data["w"]}, fn.sum("m", "o"))
    assert seen[0].filename == __file__


def test_a_width_that_happens_to_be_the_number_of_edges(g):
    linear = torch.nn.Linear(1, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        g.apply_edges(lambda e: {"m": linear(e.src["one"])})
        g.apply_edges(lambda e: {"m": linear(e.src["one"] * e.data["w"].unsqueeze(1))})


def test_batches_print_their_fields(g, capsys):
    g.update_all(
        lambda edges: print(edges) or {"m": edges.src["h"]},
        lambda nodes: print(nodes) or {"o": nodes.mailbox["m"].prod(1)},
    )
    edges, nodes, *_ = capsys.readouterr().out.splitlines()
    assert edges.startswith("EdgeBatch(8 edges, src={'h': (8, 3)") and "data={'w': (8,)}" in edges
    assert nodes.startswith("NodeBatch(2 nodes") and "mailbox={'m': (2, 1, 3)}" in nodes


@pytest.mark.parametrize("layer", [nn.GraphConv, nn.SGConv])
@pytest.mark.parametrize("out_feats", [1, 4])
def test_integer_features_count_as_floats(layer, out_feats):
    g, x = minidgl.graph(([0, 1, 1], [1, 0, 1])), torch.tensor([[1, 2], [3, 5]])
    layer = layer(2, out_feats)
    torch.testing.assert_close(layer(g, x), layer(g, x.float()))


def test_layers_show_their_options():
    text = repr(nn.GraphConv(3, 2, "right", bias=False, activation=torch.relu))
    assert "in=3, out=2, normalization=right, activation=relu, bias=False" in text
    text = repr(nn.SGConv(3, 2, k=7, cached=True, allow_zero_in_degree=True))
    assert "k=7, cached=True, allow_zero_in_degree=True" in text


def test_advice_on_unsqueeze_is_given_only_where_it_would_help(g):
    for message in lambda e: e.src["h"] @ e.dst["h"], lambda e: e.src["h"] * torch.ones(5, 3):
        assert "unsqueeze" not in note_of(partial(send, g, message))[1]


def send(g, message):
    g.update_all(lambda edges: {"m": message(edges)}, SUM)


def reduce(g, function):
    g.update_all(COPY, lambda nodes: {"o": function(nodes)})


def store(data, value):
    data["x"] = value


COPY, SUM, X = fn.copy_u("h", "m"), fn.sum("m", "o"), torch.ones(5, 3)
# Each slip, and words that its error, with its notes, must hold.
SLIPS = [
    # Making a graph, and storing fields
    (lambda g: minidgl.graph(([0, 1, 2], [1, 2])), "3 sources but 2 destinations"),
    (lambda g: minidgl.graph(([0.0, 1.5], [1.0, 2.0])), "1.5, but ids are integers"),
    (lambda g: minidgl.graph((["a", "b"], ["b", "c"])), "Number the nodes from 0"),
    (lambda g: minidgl.graph(([1, 2], [2, 3]), num_nodes=3), "Ids start at 0"),
    (lambda g: minidgl.graph(torch.eye(4)), "Give a tuple of two, (src, dst)"),
    (lambda g: store(g.ndata, X.numpy()), "use torch.as_tensor()"),
    (lambda g: store(g.ndata, X.T), "needs 5 rows"),
    (lambda g: store(g.edata, X), "needs 8 rows"),
    (lambda g: g.ndata["feat"], "no field 'feat' in ndata, which has ['h', 'one'"),
    (lambda g: g.x, "g.ndata['x']"),
    (lambda g: g.ndata.h, "g.ndata['h']"),
    (lambda g: setattr(g.ndata, "z", X), "has no attribute 'z'"),
    (lambda g: g.edge_index, "the edges are g.edges()"),
    (lambda g: g.in_degrees(5), "there are only 5 nodes"),
    (lambda g: minidgl.batch(g, g), "must be a list of graphs"),
    # Built-ins
    (lambda g: g.update_all(SUM, COPY), "The order is message, reduce, update"),
    (lambda g: g.update_all(fn.copy_u, fn.sum), "fn.copy_u('h', 'm')"),
    (lambda g: g.update_all(COPY, "sum"), "fn.sum('m', 'h')"),
    (lambda g: g.update_all(COPY, fn.sum("o", "m")), "Use one name in both"),
    (lambda g: fn.copy_u(X, "m"), "takes names of fields"),
    (lambda g: g.update_all(fn.copy_u("w", "m"), SUM), "no field 'w' in ndata"),
    (lambda g: g.apply_edges(SUM), "apply_edges takes a message"),
    (lambda g: minidgl.ops.edge_softmax(g, X), "a row for each of the graph's 8 edges"),
    # Message functions
    (lambda g: g.update_all(lambda e: e.src["h"], SUM), "must return a dict of tensors"),
    (lambda g: g.update_all(lambda e: {"msg": e.src["h"]}, SUM), "which has ['msg']"),
    (lambda g: g.update_all(lambda src, dst: {"m": src}, SUM), "gets one argument"),
    (lambda g: g.update_all(lambda n: {"o": n.mailbox["m"]}, SUM), "a batch of edges"),
    (lambda g: send(g, lambda e: X), "shape (5, 3) for a batch of 8 edges"),
    (lambda g: send(g, lambda e: e.src["h"] * e.data["w"]), ".unsqueeze(-1)"),
    (lambda g: send(g, lambda e: e.src["h"] / g.in_degrees()[:, None]), "Store it in g.ndata"),
    (lambda g: send(g, lambda e: e["h"]), "Its tensors are edges.src['h']"),
    (lambda g: send(g, lambda e: e.src["w"]), "edges.data['w']"),
    (lambda g: send(g, lambda e: torch.cat([e.src["h"], e.dst["h"]])), "shape (16, 3)"),
    (lambda g: send(g, lambda e: e.src["h"] @ e.dst["h"]), "(a * b).sum(-1)"),
    (lambda g: send(g, lambda e: e.src["h"] if e.data["w"] > 0 else 0), "torch.where"),
    (lambda g: send(g, lambda e: torch.nn.Linear(4, 2)(e.src["h"])), "in_features"),
    (lambda g: send(g, lambda e: torch.nn.Linear(3, 2)(e.src["h"].double())), ".float()"),
    # Reduce and update functions
    (lambda g: g.update_all(COPY, torch.sum), "nodes.mailbox['m']"),
    (lambda g: reduce(g, lambda n: n.mailbox.sum(1)), "nodes.mailbox['m']"),
    (lambda g: reduce(g, lambda n: n.mailbox["h"].sum(1)), "which has ['m']"),
    (lambda g: reduce(g, lambda n: n.mailbox["m"].sum(0)), "reduce over dim=1"),
    (lambda g: reduce(g, lambda n: n.mailbox["m"].sum(-1)), "must not depend on the degree"),
    (lambda g: reduce(g, lambda n: n.mailbox["m"].max(1)), "take .values"),
    (lambda g: reduce(g, lambda n: n.mailbox["m"].long().mean(1)), ".float()"),
    (
        lambda g: reduce(g, lambda n: n.mailbox["m"].topk(2, 1)[0].sum(1)),
        "min(k, mailbox.shape[1])",
    ),
    (
        lambda g: reduce(g, lambda n: torch.cat([n.mailbox["m"], n.data["h"]], 1)),
        "(nodes, messages",
    ),
    (lambda g: g.update_all(COPY, SUM, lambda n: n.mailbox["m"]), "outside a reduce function"),
    (lambda g: g.apply_nodes(torch.nn.Linear(3, 2)), "Its tensors are nodes.data['h']"),
    # Layers
    (lambda g: nn.GraphConv(3, 2)(X, g), "The graph comes first"),
    (lambda g: nn.GraphConv(3, 2)(g, "h"), "feat must be a tensor"),
    (lambda g: nn.GraphConv(3, 2)(g, X.T), "a row per node"),
    (lambda g: nn.GraphConv(4, 2)(g, X), "such as in_feats, must be the width of feat"),
    (lambda g: nn.SGConv(3, 2)(g, X.double()), "feat = feat.float()"),
    (lambda g: nn.SAGEConv(3, 2, "mean")(g, X.long()), "feat = feat.float()"),
    (lambda g: nn.GraphConv(3, 2)(g, X, g.edata["w"]), "edge_weight=w"),
    (lambda g: nn.GraphConv(3, 2)(minidgl.graph(([0], [4])), X), "g = minidgl.add_self_loop(g)"),
    (lambda g: nn.GraphConv(8, 16 / 2), "out_feats must be a whole number"),
    (lambda g: nn.GraphConv(3, 2, activation=torch.nn.ReLU)(g, X), "nn.ReLU()"),
    (lambda g: nn.GraphConv(3, 2, norm="sym"), "use one of 'both'"),
]


@pytest.mark.parametrize(("slip", "words"), SLIPS, ids=[words for _, words in SLIPS])
def test_a_slip_explains_itself(g, slip, words):
    before = list(g.ndata), list(g.edata)
    with pytest.raises(Exception, match=re.escape(words)):  # this matches notes too
        slip(g)
    assert (list(g.ndata), list(g.edata)) == before


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda g: g.update_all(fn.copy_u, fn.sum), "built-ins are called with names"),
        (lambda g: g.apply_edges(fn.copy_u("h", "m"), fn.sum("m", "o")), "use update_all"),
        (lambda g: nn.GATConv(8, 2, 1)(g, nn.GATConv(3, 4, 2)(g, g.ndata["h"])), r"flatten\(1\)"),
        (lambda g: minidgl.mean_nodes(g, g.ndata["h"]), "must name a field"),
    ],
)
def test_one_thing_in_the_place_of_another(g, slip, advice):
    with pytest.raises(minidgl.DGLError, match=advice):
        slip(g)
