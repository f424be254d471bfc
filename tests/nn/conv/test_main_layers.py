"""GraphConv, SGConv, SAGEConv, GATConv and EdgeWeightNorm, against formulas and real DGL."""

import copy
import itertools
import pickle

import pytest
import torch

import minidgl
from minidgl import DGLError, nn
from tests.reference import assert_same, awkward_graph


def looped(seed=0):
    return minidgl.add_self_loop(awkward_graph(seed))


def adjacency(g):
    dense = torch.zeros(g.num_dst_nodes(), g.num_src_nodes()).double()
    return dense.index_put_(g.edges()[::-1], torch.ones(g.num_edges()).double(), accumulate=True)


@pytest.mark.parametrize("out", [2, 6])
def test_graphconv_is_the_papers_formula(out):
    g, layer, x = (
        looped(),
        nn.GraphConv(4, out).double(),
        torch.randn(7, 4).double().requires_grad_(),
    )
    torch.nn.init.normal_(layer.bias)
    a = adjacency(g)
    s = a / (a.sum(1, keepdim=True) * a.sum(0)).sqrt()
    assert_same(layer(g, x), s @ x @ layer.weight + layer.bias, [x, *layer.parameters()])
    assert not g.ndata and not g.edata


def test_sgconv_is_the_papers_formula():
    g, layer, x = (
        looped(),
        nn.SGConv(4, 2, k=3).double(),
        torch.randn(7, 4).double().requires_grad_(),
    )
    a = adjacency(g)
    s = a / (a.sum(1, keepdim=True) * a.sum(1)).sqrt()
    assert_same(layer(g, x), layer.fc(s @ s @ s @ x), [x, *layer.parameters()])


def options(**choices):
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


LENIENT = {"allow_zero_in_degree": [True]}
CASES = [
    *(
        ("GraphConv", 4, o)
        for o in options(out_feats=[2, 6], norm=["both", "left", "right", "none"], **LENIENT)
    ),
    (
        "GraphConv",
        4,
        {
            "out_feats": 4,
            "weight": False,
            "bias": False,
            "activation": torch.tanh,
            "allow_zero_in_degree": True,
        },
    ),
    *(
        ("SGConv", 4, o)
        for o in options(out_feats=[2], k=[0, 2], norm=[None, torch.tanh], **LENIENT)
    ),
    *(
        ("SAGEConv", sizes, o)
        for sizes in (4, (4, 4))
        for o in options(
            out_feats=[2, 6], aggregator_type=["mean", "gcn", "pool", "lstm"], bias=[True, False]
        )
    ),
    (
        "SAGEConv",
        (4, 5),
        {"out_feats": 3, "aggregator_type": "mean", "norm": torch.tanh, "activation": torch.relu},
    ),
    *(
        ("GATConv", sizes, o)
        for sizes in (4, (4, 5))
        for o in options(
            out_feats=[2, 3], num_heads=[2], residual=[True, False], bias=[True, False], **LENIENT
        )
    ),
]


def twin(dgl, g):
    if g.num_nodes() == g.num_src_nodes():
        return dgl.graph(g.edges(), num_nodes=g.num_nodes())
    return dgl.heterograph(
        {("a", "to", "b"): g.edges()}, {"a": g.num_src_nodes(), "b": g.num_dst_nodes()}
    )


@pytest.mark.parametrize(("name", "sizes", "arguments"), CASES)
def test_same_as_dgl(dgl, name, sizes, arguments):
    import dgl.nn

    layers = []
    for library in nn, dgl.nn:
        torch.manual_seed(3)
        layers.append(getattr(library, name)(sizes, **arguments).double())
    ours, theirs = layers
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())

    bipartite = isinstance(sizes, tuple)
    g = awkward_graph(1, 7, 5 if bipartite else None)
    xs = [
        torch.randn(n, width).double().requires_grad_()
        for n, width in zip((7, 5), sizes if bipartite else [4])
    ]
    weight = (torch.rand(20).double() + 0.5).requires_grad_()
    for extra in {}, {"edge_weight": weight}:
        results = []
        for layer, graph in (ours, g), (theirs, twin(dgl, g)):
            out = layer(graph, tuple(xs) if bipartite else xs[0], **extra)
            inputs = [*xs, weight, *layer.parameters()]
            results.append(
                (out, torch.autograd.grad(out.sin().sum(), inputs, materialize_grads=True))
            )
        torch.testing.assert_close(*results)


def test_attention_weights_and_leading_axes_as_in_dgl(dgl):
    import dgl.nn

    g, theirs, ours = looped(), dgl.nn.GATConv(4, 3, 2), nn.GATConv(4, 3, 2)
    ours.load_state_dict(theirs.state_dict())
    for x in torch.randn(7, 4), torch.randn(7, 5, 4):
        expected = theirs(twin(dgl, g), x, get_attention=True)
        torch.testing.assert_close(ours(g, x, get_attention=True), expected)
        torch.testing.assert_close(ours(g, x), expected[0])


@pytest.mark.parametrize("norm", ["both", "right", "none"])
def test_edge_weight_norm_as_in_dgl(dgl, norm):
    import dgl.nn

    g, weight = awkward_graph(2), (torch.rand(20).double() + 0.1).requires_grad_()
    expected = dgl.nn.EdgeWeightNorm(norm, 0.1)(twin(dgl, g), weight)
    assert_same(nn.EdgeWeightNorm(norm, 0.1)(g, weight), expected, [weight])


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("out", [2, 9])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_graphconv_takes_sparse_features(layout, out):
    g, layer, x = looped(), nn.GraphConv(6, out), torch.randn(7, 6).relu()
    assert_same(layer(g, x.to_sparse(layout=layout)), layer(g, x), list(layer.parameters()))


def test_sparse_features_get_gradients():
    g, layer, x = looped(), nn.GraphConv(6, 2), torch.randn(7, 6, requires_grad=True)
    assert_same(layer(g, x.relu().to_sparse()), layer(g, x.relu()), [x])


def test_sgconv_cache_is_reused_only_while_it_is_right():
    cached, g, x, weight = (
        nn.SGConv(4, 2, k=2, cached=True),
        looped(),
        torch.randn(7, 4),
        torch.rand(27) + 1,
    )
    plain = nn.SGConv(4, 2, k=2)
    plain.load_state_dict(cached.state_dict())

    def propagates(*args):
        with minidgl.record.calls() as calls:
            out = cached(*args)
        torch.testing.assert_close(out, plain(*args))
        out.sum().backward()
        return bool(calls)

    assert propagates(g, x) and not propagates(g, x) and not propagates(g.clone(), x)
    assert propagates(g, x.mul_(2)) and propagates(g, x + 1) and propagates(looped(1), x)
    assert (
        propagates(g, x, weight)
        and not propagates(g, x, weight)
        and propagates(g, x, weight.sqrt_())
    )
    assert propagates(g, x)
    g.add_edges([0], [3])
    assert propagates(g, x)
    for other in copy.deepcopy(cached), pickle.loads(pickle.dumps(cached)):
        torch.testing.assert_close(other(g, x), plain(g, x))
    assert propagates(g, x.requires_grad_()) and propagates(g, x)


@pytest.mark.parametrize("layer", [nn.GraphConv(4, 2), nn.SGConv(4, 2), nn.GATConv(4, 2, 1)])
def test_nodes_without_in_edges(layer):
    with pytest.raises(DGLError, match="add_self_loop"):
        layer(awkward_graph(0), torch.ones(7, 4))
    layer.set_allow_zero_in_degree(True)
    for edges in 20, 0:
        assert layer(awkward_graph(0, num_edges=edges), torch.ones(7, 4)).isfinite().all()


@pytest.mark.parametrize(
    "layer", [nn.GraphConv(1, 1, "right"), nn.SGConv(1, 1), nn.SAGEConv(1, 1, "gcn")]
)
def test_a_sum_past_the_largest_float16(layer):
    g = minidgl.add_self_loop(minidgl.graph((torch.arange(7000), torch.zeros(7000).long())))
    x = torch.full((7000, 1), 10.0)
    torch.testing.assert_close(layer(g, x).half(), layer.half()(g, x.half()), rtol=3e-3, atol=0)


def test_half_precision_hubs():
    count = 70_000  # past the largest float16
    g = minidgl.graph((torch.arange(count), torch.zeros(count).long()))
    layer = nn.GraphConv(1, 1, "both", weight=False, bias=False, allow_zero_in_degree=True)
    out = layer(g, torch.full((count, 1), 0.5).half())
    assert out[0].item() == pytest.approx(0.5 * count**0.5, rel=2e-3)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g: nn.GraphConv(4, 2, norm="sym"), "norm='sym'"),
        (lambda g: nn.SAGEConv(4, 2, "max"), "aggregator_type='max'"),
        (lambda g: nn.SGConv(4, 2, k=-1), "k must be a whole number"),
        (lambda g: nn.GraphConv(4, 2)(g, torch.ones(6, 4)), r"\(7, 4\)"),
        (lambda g: nn.SGConv(4, 2)(g, torch.ones(7, 3)), r"\(7, 4\)"),
        (lambda g: nn.SAGEConv(4, 2, "mean")(g, torch.ones(7, 3)), r"\(7, 4\)"),
        (lambda g: nn.GATConv(4, 2, 1)(torch.ones(7, 4), g), "minidgl graph"),
        (lambda g: nn.GraphConv(4, 2)(g, torch.ones(7, 4), torch.ones(27)), "weight=False"),
        (lambda g: nn.GraphConv(4, 2)(g, torch.ones(7, 4), edge_weight=torch.ones(3)), "27 rows"),
        (lambda g: nn.EdgeWeightNorm()(g, -torch.ones(27)), "negative"),
        (lambda g: nn.EdgeWeightNorm()(g, torch.ones(27, 1)), "num_edges"),
    ],
)
def test_bad_input(call, words):
    g = looped()
    with pytest.raises(DGLError, match=words):
        call(g)
    assert not g.ndata and not g.edata


@pytest.mark.parametrize("kind", ["mean", "gcn", "pool", "lstm"])
@pytest.mark.parametrize("out", [2, 6])
def test_a_block_is_a_pair_of_all_and_the_first(kind, out):
    block, layer = (
        minidgl.to_block(minidgl.in_subgraph(awkward_graph(0), [3, 1]), [3, 1]),
        nn.SAGEConv(4, out, kind).double(),
    )
    x = torch.randn(block.num_src_nodes(), 4).double().requires_grad_()
    assert_same(layer(block, x), layer(block, (x, x[:2])), [x, *layer.parameters()])
    assert torch.autograd.gradgradcheck(lambda x: layer(block, x), [x], fast_mode=True)


def test_the_cache_sees_a_buffer_that_is_filled_again():
    g, buffer = minidgl.add_self_loop(awkward_graph(0)), torch.ones(7, 4).numpy()
    layer, x = nn.SGConv(4, 2, k=2, cached=True), torch.from_numpy(buffer)
    layer(g, x)
    buffer *= 2
    torch.testing.assert_close(layer(g, x), layer(g, x.clone()))


def test_mistakes_with_several_relations():
    g = minidgl.heterograph({("a", "likes", "a"): ([0], [1]), ("a", "buys", "a"): ([1], [0])})
    layer, x = nn.SAGEConv(2, 2, "mean"), {"a": torch.ones(2, 2)}
    with pytest.raises(DGLError, match="HeteroGraphConv"):
        layer(g, x)
    with pytest.raises(DGLError, match=r"'buy'.*buys"):
        nn.HeteroGraphConv(dict.fromkeys(g.etypes, layer))(g, x, mod_kwargs={"buy": {}})
