"""Masks on the edges: weights of exactly 0, integrated gradients, and GNNExplainer."""

import inspect

import pytest
import torch

import minidgl
from minidgl import DGLError, nn
from tests.reference import awkward_graph

G = awkward_graph(0).add_self_loop()
X = torch.randn(7, 4, generator=torch.Generator().manual_seed(0))
# Each layer that takes edge weights, and the arguments that follow the features.
WEIGHTED = {
    "APPNPConv": (lambda: nn.APPNPConv(3, 0.1), ()),
    "EGATConv": (lambda: nn.EGATConv(4, 1, 2, 2, 2), (torch.ones(27, 1),)),
    "GATConv": (lambda: nn.GATConv(4, 3, 2), ()),
    "GCN2Conv": (lambda: nn.GCN2Conv(4, 1), (X,)),
    "GraphConv": (lambda: nn.GraphConv(4, 3), ()),
    "SGConv": (lambda: nn.SGConv(4, 3, k=2), ()),
    "TAGConv": (lambda: nn.TAGConv(4, 3), ()),
    **{f"GINConv {a}": (lambda a=a: nn.GINConv(None, a), ()) for a in ("sum", "mean", "max")},
    **{
        f"SAGEConv {a}": (lambda a=a: nn.SAGEConv(4, 3, a), ())
        for a in ("mean", "gcn", "pool", "lstm")
    },
}


def with_weights(name):
    make, more = WEIGHTED[name]
    layer = make()

    def run(weight):
        out = layer(G, X, *more, edge_weight=weight)
        return out[0] if isinstance(out, tuple) else out

    return layer, run


def test_every_layer_with_edge_weights_is_listed():
    layers = {name: x.forward for name, x in vars(nn.conv).items() if isinstance(x, type)}
    takers = {
        name for name, f in layers.items() if "edge_weight" in inspect.signature(f).parameters
    }
    assert takers - {"EdgeWeightNorm"} == {name.split()[0] for name in WEIGHTED}


@pytest.mark.parametrize("name", WEIGHTED)
def test_weights_of_zero_give_finite_values_and_gradients(name):
    layer, run = with_weights(name)
    into, some = G.edges()[1] != 2, torch.rand(27) < 0.5
    for weight in torch.zeros(27), into.float(), some * torch.rand(27), torch.full((27,), 1e-30):
        out = run(weight.requires_grad_())
        grads = torch.autograd.grad(out.sum(), [weight, *layer.parameters()], allow_unused=True)
        assert grads[0].any() or name == "SGConv"  # whose two hops make it flat at 0
        assert all(x.isfinite().all() for x in [out, *grads] if x is not None)


@pytest.mark.parametrize("norm", ["both", "right"])
def test_an_edge_of_weight_zero_is_as_good_as_absent(norm):
    weight = torch.rand(27) * (G.edges()[1] != 2) * (torch.rand(27) < 0.7)
    kept = weight.nonzero().flatten()
    expected = nn.EdgeWeightNorm(norm)(G.edge_subgraph(kept, relabel_nodes=False), weight[kept])
    torch.testing.assert_close(
        nn.EdgeWeightNorm(norm)(G, weight), torch.zeros(27).index_copy(0, kept, expected)
    )
    with pytest.raises(DGLError, match="negative"):
        nn.EdgeWeightNorm("both")(G, weight - 0.1)


@pytest.mark.parametrize("name", ["GraphConv", "GATConv", "SAGEConv mean", "TAGConv", "APPNPConv"])
def test_integrated_gradients_add_up_to_the_change(name):
    run, masked = with_weights(name)[1], (torch.arange(27) < 20).float()  # the loops stay
    total = torch.zeros(27)
    for step in torch.linspace(0, 1, 65):  # by the trapezoid rule, from exactly 0
        weight = (1 - masked + step * masked).requires_grad_()
        total += torch.autograd.grad(run(weight).sum(), weight)[0] * (0.5 if step in (0, 1) else 1)
    change = run(torch.ones(27)).sum() - run(1 - masked).sum()
    torch.testing.assert_close(total @ masked / 64, change, rtol=0.01, atol=0.01)


class Classifier(torch.nn.Module):
    def __init__(self, lib, pooled):
        super().__init__()
        self.first, self.second = lib.nn.GraphConv(4, 6), lib.nn.SAGEConv(6, 3, "mean")
        self.pool = lib.nn.AvgPooling() if pooled else lambda graph, h: h

    def forward(self, graph, feat, eweight=None, shift=0, scale=None):
        if scale is not None:
            eweight = scale if eweight is None else scale * eweight
        h = self.first(graph, feat + shift, edge_weight=eweight).relu()
        return self.pool(graph, self.second(graph, h, edge_weight=eweight))


@pytest.mark.parametrize("pooled", [False, True])
def test_the_explainer_finds_dgls_masks(pooled, dgl):
    edges = awkward_graph(1, 30, num_edges=60).add_self_loop().edges()
    x, more = torch.randn(30, 4), {"shift": torch.randn(30, 1), "scale": torch.rand(90)}
    found = []
    for lib in minidgl, dgl:
        torch.manual_seed(0)
        explainer = lib.nn.GNNExplainer(Classifier(lib, pooled), 2, 0.05, 20, beta2=0.2, log=False)
        if pooled:
            found.append(explainer.explain_graph(lib.graph(edges), x, **more))
        else:
            center, part, *masks = explainer.explain_node(3, lib.graph(edges), x, **more)
            found.append((center, part.ndata["_ID"], part.edata["_ID"], *masks))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


def test_the_explainer_finds_the_edge_that_decides_and_leaves_the_model_alone():
    class Vote(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.GINConv(learn_eps=True)

        def forward(self, graph, feat, eweight=None):
            return self.conv(graph, feat, eweight)

    g, model = minidgl.graph(([1, 2, 3], [0, 0, 0])), Vote()
    x = torch.tensor([[0.0, 0], [0, 1], [6, 0], [0, 1]])
    with torch.no_grad():
        explainer = nn.GNNExplainer(model, 1, 0.1, alpha2=0.1, beta1=0.1, log=False)
        _, part, columns, edges = explainer.explain_node(0, g, x)
    assert part.edata["_ID"][edges > 0.5].tolist() == [1] and columns[0] > columns[1]
    assert model.conv.eps.grad is None
    with pytest.raises(DGLError, match="one node"):
        explainer.explain_node([0, 1], g, x)
