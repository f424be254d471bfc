"""Layers that take one graph with labelled types, against DGL's."""

import pytest
import torch

import minidgl
from minidgl import DGLError, nn
from minidgl.nn import typed_linear
from tests.nn.cases import assert_one_seed_gives_one_model, results, saved_numbers
from tests.reference import awkward_graph

KINDS = 5  # of which the last is never used
R_GCNS = {
    "plain": {},
    "bare": {"bias": False, "self_loop": False},
    "all options": {"activation": torch.tanh, "dropout": 0.3, "layer_norm": True},
    "few bases": {"regularizer": "basis", "num_bases": 2},
    "default bases": {"regularizer": "basis"},
    "one block": {"regularizer": "bdd", "num_bases": 1},
    "blocks": {"regularizer": "bdd", "num_bases": 4},
}


def graphs(dgl, block, num_edges):
    edges = awkward_graph(num_edges, 9, 6 if block else None, num_edges).edges()
    if block:
        return [lib.create_block(edges, num_src_nodes=9, num_dst_nodes=6) for lib in (minidgl, dgl)]
    return [lib.graph(edges, num_nodes=9) for lib in (minidgl, dgl)]


def assert_as_in_dgl(make, dgl, both, args):
    assert_one_seed_gives_one_model(make, dgl)
    ours, theirs = make(nn).double(), make(dgl.nn).double()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(results(ours, both[0], args), results(theirs, both[1], args))


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@pytest.fixture(params=[64, 6, 1])
def wide(request, monkeypatch):
    """Blocks are joined into one, into pairs, or not at all."""
    monkeypatch.setattr(typed_linear, "WIDE", request.param)


@pytest.mark.parametrize("name", R_GCNS)
@pytest.mark.parametrize(("block", "num_edges"), [(False, 12), (False, 300), (True, 30)])
def test_relational_convolution_is_dgls(name, block, num_edges, dgl):
    args = rows(9, 8), torch.randint(KINDS - 1, (num_edges,))
    for norm in (), (rows(num_edges, 1),):
        assert_as_in_dgl(
            lambda nn: nn.RelGraphConv(8, 12, KINDS, **R_GCNS[name]),
            dgl,
            graphs(dgl, block, num_edges),
            args + norm,
        )


def test_a_subclass_has_its_own_message_used(dgl):
    def make(nn):
        class Squashed(nn.RelGraphConv):
            def message(self, edges):
                return {"m": super().message(edges)["m"].tanh()}

        return Squashed(8, 3, KINDS)

    args = rows(9, 8), torch.randint(KINDS, (30,)), rows(30, 1)
    assert_as_in_dgl(make, dgl, graphs(dgl, False, 30), args)

    def transformer(nn):
        class Sharper(nn.HGTConv):
            def message(self, edges):
                sent = super().message(edges)
                return {"a": sent["a"] * self.sqrt_d, "m": sent["m"].tanh()}

        return Sharper(8, 4, 2, 2, KINDS)

    args = rows(9, 8), torch.randint(2, (9,)), args[1]
    assert_as_in_dgl(transformer, dgl, graphs(dgl, False, 30), args)


def test_many_bases_are_mixed_before_the_messages(dgl):
    args = rows(9, 8), torch.randint(2, (30,)), rows(30, 1)
    assert_as_in_dgl(
        lambda nn: nn.RelGraphConv(8, 3, 2, "basis", 40), dgl, graphs(dgl, False, 30), args
    )


@pytest.mark.parametrize("options", [(8, 3, 4, 3, KINDS, 0.3, True), (8, 2, 4, 3, KINDS)])
@pytest.mark.parametrize(("block", "num_edges"), [(False, 300), (True, 30)])
def test_transformer_is_dgls(options, block, num_edges, wide, dgl):
    args = rows(9, 8), torch.randint(3, (9,)), torch.randint(KINDS - 1, (num_edges,))
    assert_as_in_dgl(lambda nn: nn.HGTConv(*options), dgl, graphs(dgl, block, num_edges), args)


@pytest.mark.parametrize("options", [(), ("basis", 2), ("bdd", 4)])
def test_typed_linear_is_dgls(options, wide, dgl):
    x, kinds = rows(20, 8), torch.randint(KINDS - 1, (20,))
    for args in (kinds,), (kinds.sort().values.int(), True):
        assert_as_in_dgl(lambda nn: nn.TypedLinear(8, 12, KINDS, *options), dgl, (x, x), args)
    layer = nn.TypedLinear(8, 12, KINDS, *options).double()
    assert torch.equal(layer(x, kinds, sorted_by_type=True), layer(x, kinds))  # a false promise
    assert torch.autograd.gradgradcheck(lambda x: layer(x, kinds[:3]).tanh(), rows(3, 8))


def test_weight_basis_is_dgls(dgl):
    assert_one_seed_gives_one_model(lambda nn: nn.WeightBasis((4, 2), 3, 5), dgl)
    ours, theirs = nn.WeightBasis((4, 2), 3, 5), dgl.nn.WeightBasis((4, 2), 3, 5)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(), theirs())


LAYERS = {
    "plain": lambda kinds=KINDS: nn.RelGraphConv(8, 8, kinds),
    "bases": lambda kinds=KINDS: nn.RelGraphConv(8, 8, kinds, "basis", 2),
    "blocks": lambda kinds=KINDS: nn.RelGraphConv(8, 8, kinds, "bdd", 2),
    "transformer": lambda kinds=KINDS: nn.HGTConv(8, 4, 2, 2, kinds, dropout=0),
}


def arguments(name, g, kinds=KINDS):
    ntype = [torch.arange(g.num_nodes()) % 2] if name == "transformer" else []
    etype = torch.arange(g.num_edges()) % kinds
    return torch.randn(g.num_nodes(), 8, requires_grad=True), *ntype, etype


@pytest.mark.parametrize("name", LAYERS)
def test_runs_without_edges_under_autocast_and_on_changed_types(name):
    layer, g, bare = LAYERS[name](), awkward_graph(0), minidgl.graph(([], []), num_nodes=3)
    outs, grads = results(layer, bare, arguments(name, bare))
    assert outs[0].shape == (3, 8) and all(x.isfinite().all() for x in [*outs, *grads])
    args = arguments(name, g)
    expected = layer(g, *args)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.dist(layer(g, *args), expected) < 0.03 * expected.norm()
    args[-1][:10] = 0  # in place, after the graph has grouped its edges by them
    torch.testing.assert_close(layer(g, *args), layer(awkward_graph(0), *args))


@pytest.mark.parametrize("name", LAYERS)
def test_memory_grows_with_the_edges_and_not_with_the_relations(name):
    g = minidgl.rand_graph(1000, 4000)
    layer, args = LAYERS[name](100), arguments(name, g, 100)
    assert saved_numbers(lambda: layer(g, *args)) < 4000 * 8 * 8  # less than a weight on each edge


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_compiles_as_one_graph(name):
    layer, g = LAYERS[name](), awkward_graph(0)
    args = arguments(name, g)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(results(compiled, g, args), results(layer, g, args))


G, X, E = awkward_graph(0), torch.ones(7, 8), torch.arange(20) % KINDS
MISTAKES = {
    "regularizer='block'": lambda: nn.RelGraphConv(8, 8, 2, "block"),
    "num_bases must be.*None": lambda: nn.TypedLinear(8, 8, 2, "basis"),
    "num_bases=3 must divide": lambda: nn.TypedLinear(8, 8, 2, "bdd", 3),
    "etypes holds 5, but.*0 to 4": lambda: LAYERS["bases"]()(G, X, E + 1),
    "etypes must hold 20 types": lambda: LAYERS["plain"]()(G, X, E[:5]),
    "etypes must hold.*float32": lambda: LAYERS["plain"]()(G, X, E.float()),
    r"norm has shape \(20, 2\)": lambda: LAYERS["plain"]()(G, X, E, torch.ones(20, 2)),
    "ntype holds -1": lambda: LAYERS["transformer"]()(G, X, -E[:7].clamp(max=1), E),
    r"needs \(rows, 4\)": lambda: nn.TypedLinear(4, 4, 2)(X, E[:7]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(DGLError, match=message):
        MISTAKES[message]()


def test_attention_with_another_activation_runs_relation_by_relation():
    g = minidgl.heterograph({("a", r, "a"): ([0, 1, 2], [1, 1, 0]) for r in "xy"})
    layers = {r: nn.GATConv(4, 3, 2, allow_zero_in_degree=True) for r in "xy"}
    for layer in layers.values():
        layer.leaky_relu = torch.nn.ELU()
    x = torch.randn(3, 4)
    expected = sum(layer(g[r], x) for r, layer in layers.items())
    torch.testing.assert_close(nn.HeteroGraphConv(layers)(g, {"a": x})["a"], expected)
