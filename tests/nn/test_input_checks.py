"""Mistakes in the arguments of layers explain themselves."""

import re

import pytest
import torch
from torch.nn import Linear

import minidgl
from minidgl import DGLError, nn
from tests.nn.cases import (
    CORE,
    EVERY,
    SCALERS,
    WIDTH,
    ZERO,
    E,
    G,
    X,
    arguments,
    build,
    types,
)
from tests.reference import awkward_graph

RECTANGLE = awkward_graph(0, 7, 4)

MISTAKES = {
    "0-in-degree.*AGNNConv": lambda: nn.AGNNConv()(G, X),
    "0-in-degree.*EdgeConv": lambda: nn.EdgeConv(WIDTH, 2)(G, X),
    "0-in-degree.*GATv2Conv": lambda: nn.GATv2Conv(WIDTH, 2, 2)(G, X),
    "0-in-degree.*GMMConv": lambda: nn.GMMConv(WIDTH, 2, 2, 2)(G, X, E),
    "0-in-degree.*DotGatConv": lambda: nn.DotGatConv(WIDTH, 2, 2)(G, X),
    "0-in-degree.*EGATConv": lambda: nn.EGATConv(WIDTH, 2, 2, 2, 2)(G, X, E),
    "0-in-degree.*GCN2Conv": lambda: nn.GCN2Conv(WIDTH, 1)(G, X, X),
    "layer must be.*least 1": lambda: nn.GCN2Conv(WIDTH, 0),
    "edge_feat must be a tensor": lambda: nn.EGNNConv(WIDTH, 2, 2, 2)(G, X, X),
    "aggregators='median'": lambda: nn.PNAConv(2, 2, ["median"], SCALERS, 1),
    "num_towers=2 must divide": lambda: nn.PNAConv(3, 2, ["sum"], SCALERS, 1, num_towers=2),
    "list of 2, but there are 1": lambda: nn.Sequential(nn.GINConv())([G, G], X),
    "a row for each pair": lambda: nn.EdgePredictor("dot")(X, X[:3]),
    "k must be.*-1": lambda: nn.APPNPConv(-1, 0.1),
    "k must be.*0.1": lambda: nn.APPNPConv(0.1, 10),
    "k must be.*least 1": lambda: nn.ChebConv(2, 2, 0),
    "TAGConv needs one set of nodes": lambda: nn.TAGConv(WIDTH, 2)(RECTANGLE, X),
    "takes one tensor": lambda: nn.APPNPConv(1, 0.1)(G, (X, X)),
    r"\(7, 5\).*need \(7, 4\)": lambda: nn.TAGConv(4, 2)(G, X),
    r"\(7, 5\).*need \(4, ": lambda: nn.GINConv()(RECTANGLE, X),
    r"\(3, 5\).*need \(7, ": lambda: nn.SumPooling()(G, X[:3]),
    "must match": lambda: nn.GINConv()(RECTANGLE, (X, torch.ones(4, 2))),
    "Expected a minidgl graph": lambda: nn.MaxPooling()(X, G),
    "lambda_max holds 2": lambda: nn.ChebConv(WIDTH, 2, 2)(G, X, [2, 2]),
    "aggregator_type='add'": lambda: nn.GINConv(None, "add"),
    "aggregator_type='min'": lambda: nn.NNConv(2, 2, Linear(2, 4), "min"),
    "aggregator_type='avg'": lambda: nn.GMMConv(2, 2, 2, 2, "avg"),
    "edge_weight has shape": lambda: nn.GINConv()(G, X, torch.ones(3)),
    "Embed both": lambda: nn.GINEConv()(G, X, E),
    r"pseudo.*\(20, 3\)": lambda: nn.GMMConv(WIDTH, 2, 3, 2, **ZERO)(G, X, E),
    r"edge_func\(efeat\).*\(20, 10\)": lambda: nn.NNConv(WIDTH, 2, Linear(2, 5))(G, X, E),
    r"edge_feat.*\(20, 3\)": lambda: nn.GatedGCNConv(WIDTH, 3, 3)(G, X, E),
    "out_feats.*least 5": lambda: nn.GatedGraphConv(5, 3, 1, 1),
    "needs etypes": lambda: nn.GatedGraphConv(WIDTH, WIDTH, 1, 2)(G, X),
    "etypes holds 2, but.*0 to 1": lambda: nn.GatedGraphConv(WIDTH, WIDTH, 1, 2)(
        G, X, *types(3)(G)
    ),
    "one score": lambda: nn.GlobalAttentionPooling(Linear(WIDTH, 2))(G, X),
    r"\(num_nodes, width\)": lambda: nn.SortPooling(2)(G, X[:, 0]),
    "mode='sum'": lambda: nn.JumpingKnowledge("sum"),
    "in_feats must be": lambda: nn.JumpingKnowledge("lstm"),
    "cannot combine": lambda: nn.JumpingKnowledge("max")([X, X[:, :2]]),
    "norm_type='col'": lambda: nn.LabelPropagation(1, 0.5, "col"),
    "least value of -1": lambda: nn.LabelPropagation(1, 0.5)(G, torch.arange(7) - 1),
    "mask must hold": lambda: nn.LabelPropagation(1, 0.5)(G, X, torch.ones(3, dtype=torch.bool)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(DGLError, match=message):
        MISTAKES[message]()


ALL = EVERY | CORE


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
@pytest.mark.parametrize("name", ALL)
def test_another_dtype_gives_the_right_result_or_says_how_to_convert(name, dtype):
    case = ALL[name]
    kind = case.graphs[0]
    layer, g, args = case.make(nn).eval(), build(minidgl, kind), arguments(case, kind)
    for i, x in enumerate(args):
        if not (torch.is_tensor(x) and x.is_floating_point()):
            continue
        whole = (2 * x.detach()).round()
        try:
            found = layer(g, *args[:i], whole.to(dtype), *args[i + 1 :])
        except DGLError as error:
            assert str(dtype) in str(error) and ".float()" in str(error)
        else:
            expected = layer(g, *args[:i], whole, *args[i + 1 :])
            torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["cheb", "tag widening", "gcn2", "egnn", "pna edges"])
def test_integers_work_where_they_do_in_dgl(name):
    case = ALL[name]
    kind = case.graphs[0]
    layer, g, (_, *args) = case.make(nn).eval(), build(minidgl, kind), arguments(case, kind)
    counts = torch.randint(5, (g.num_nodes(), WIDTH))
    torch.testing.assert_close(layer(g, counts, *args), layer(g, counts.float(), *args))


@pytest.mark.parametrize("name", ["sage", "gat", "gatv2", "sgc", "rgcn", "hgt", "cheb", "edge"])
def test_a_wrong_width_is_blamed_on_the_input_size(name):
    case = ALL[name]
    kind = case.graphs[0]
    x, *args = arguments(case, kind)
    with pytest.raises(DGLError, match=r"shape \(7, 3\).*need \(7, 5\).*in_feats") as error:
        case.make(nn)(build(minidgl, kind), x[:, :3], *args)
    assert "pair" not in str(error.value)


def test_the_advice_on_self_loops_can_be_pasted():
    layer = nn.GATConv(WIDTH, 2, 1)
    with pytest.raises(DGLError) as error:
        layer(G, X)
    names = {"g": G, "minidgl": minidgl}
    exec(re.search(r"g = \S+\)", str(error.value))[0], names)
    assert layer(names["g"], X).shape == (7, 1, 2)
