"""Layers that take a graph with several relations, against DGL's."""

import copy
import pickle
from types import MappingProxyType

import pytest
import torch
import torch.nn.functional as F

import minidgl
from minidgl import DGLError, nn
from minidgl.nn import batched_relations
from tests.nn.cases import assert_one_seed_gives_one_model, saved_numbers

SIZES = {"a": 6, "b": 40, "c": 0}
RELATIONS = [(u, f"{u}{v}{i}", v) for u in SIZES for v in SIZES for i in range(2)]
LAYERS = {
    **{norm: lambda nn, norm=norm: nn.GraphConv(4, 6, norm) for norm in batched_relations.POWERS},
    "activated": lambda nn: nn.GraphConv(4, 6, activation=F.elu),
    "activated in place": lambda nn: nn.GraphConv(4, 6, activation=torch.nn.ReLU(inplace=True)),
    "no bias": lambda nn: nn.GraphConv(4, 3, bias=False, activation=torch.sigmoid),
    "sage": lambda nn: nn.SAGEConv(4, 6, "mean"),
    "gat": lambda nn: nn.GATConv(4, 3, 2),
    "gat pair": lambda nn: nn.GATConv((4, 4), 3, 2, negative_slope=0.4, activation=F.elu),
}
ALONE = {  # these cannot run together
    "softmax": lambda nn: nn.GraphConv(4, 6, activation=lambda h: h.softmax(0)),
    "no weight": lambda nn: nn.GraphConv(4, 4, weight=False),
    "dropout": lambda nn: nn.SAGEConv(4, 6, "mean", feat_drop=0.3),
    "sage activated": lambda nn: nn.SAGEConv(4, 6, "mean", activation=F.relu),
    "gcn": lambda nn: nn.SAGEConv(4, 6, "gcn"),
    "residual": lambda nn: nn.GATConv(4, 3, 2, residual=True),
}


def build(lib, seed, block=False):
    """Relations of 0 to 30 edges, some repeated, and a type without nodes."""
    rng, edges = torch.Generator().manual_seed(seed), {}
    into = {ntype: n // 2 if block else n for ntype, n in SIZES.items()}
    for i, (u, name, v) in enumerate(RELATIONS):
        count = [0, 2, 30, 5][(i + seed) % 4] * (SIZES[u] * SIZES[v] > 0) // (1 + 9 * (seed == 2))
        ends = [torch.randint(max(n, 1), (count,), generator=rng) for n in (SIZES[u], into[v])]
        edges[u, name, v] = tuple(ends)
    return lib.create_block(edges, SIZES, into) if block else lib.heterograph(edges, SIZES)


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def results(layer, g, inputs, more=(), **kwargs):
    torch.manual_seed(1)
    out = layer(g, inputs, **kwargs)
    torch.manual_seed(2)
    loss = sum((x * torch.randn_like(x.contiguous())).sum() for x in out.values())
    leaves = [*inputs.values(), *more, *layer.parameters()]
    return list(out), out, torch.autograd.grad(loss, leaves, materialize_grads=True)


def both(make, dgl, aggregate="sum"):
    def whole(nn):
        return nn.HeteroGraphConv({r[1]: make(nn) for r in RELATIONS}, aggregate)

    ours, theirs = whole(nn).double(), whole(dgl.nn).double()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.fixture
def alone(monkeypatch):
    """The relations whose module was really called."""
    found, run = [], batched_relations.Call.run
    monkeypatch.setattr(
        batched_relations.Call, "run", lambda c, g: found.append(c.etype) or run(c, g)
    )
    return found


@pytest.mark.parametrize("name", LAYERS | ALONE)
@pytest.mark.parametrize("seed", range(3))
def test_values_and_gradients_are_dgls(name, seed, dgl, alone):
    ours, theirs = both((LAYERS | ALONE)[name], dgl, ["sum", "mean", "sum"][seed])
    inputs = {t: rows(n, 4) for t, n in SIZES.items()}
    if name in ("gat", "gat pair", "residual"):  # DGL's cannot shape a type without nodes
        del inputs["c"]
    graphs = [build(lib, seed, block=seed == 1) for lib in (minidgl, dgl)]
    if "c" not in inputs:
        kept = [r for r in RELATIONS if "c" not in r]
        graphs = [g if seed == 1 else g.edge_type_subgraph(kept) for g in graphs]
    torch.testing.assert_close(
        results(ours, graphs[0], inputs)[1:], results(theirs, graphs[1], inputs)[1:]
    )
    assert bool(alone) == (name in ALONE)


@pytest.mark.parametrize("name", ["both", "none", "sage", "activated"])
def test_relations_that_reach_most_nodes(name, dgl, alone):
    edges = {r: tuple(torch.randint(6, (2, 25))) for r in RELATIONS if "c" not in r}
    graphs = [lib.heterograph(edges, {"a": 6, "b": 7}) for lib in (minidgl, dgl)]
    inputs = {"a": rows(6, 4), "b": rows(7, 4)}
    found = [results(layer, g, inputs) for layer, g in zip(both(LAYERS[name], dgl), graphs)]
    torch.testing.assert_close(found[0][1:], found[1][1:])
    assert not alone


@pytest.mark.parametrize(
    "aggregate", ["max", "min", "stack", lambda found, ntype: found[0] * len(ntype) - found[-1]]
)
def test_other_aggregates_are_dgls(aggregate, dgl):
    ours, theirs = both(LAYERS["both"], dgl, aggregate)
    inputs = {t: rows(n, 4) for t, n in SIZES.items()}
    found, expected = (
        results(ours, build(minidgl, 0), inputs),
        results(theirs, build(dgl, 0), inputs),
    )
    assert found[0] == expected[0]
    torch.testing.assert_close(found[1:], expected[1:])


@pytest.mark.parametrize("name", ["no weight", "sage", "gat"])
def test_further_arguments_reach_each_layer_as_in_dgl(name, dgl, alone):
    ours, theirs = both((LAYERS | ALONE)[name], dgl)
    kept = [r for r in RELATIONS if "c" not in r]
    graphs = [build(lib, 0).edge_type_subgraph(kept) for lib in (minidgl, dgl)]
    inputs = {t: rows(SIZES[t], 4) for t in "ab"}
    kwargs = {r[1]: {"edge_weight": rows(graphs[0].num_edges(r))} for r in kept}
    for options in kwargs.values() if name == "no weight" else ():
        options["weight"] = rows(4, 4)
    more = [x for options in kwargs.values() for x in options.values()]
    expected = results(theirs, graphs[1], inputs, more, mod_kwargs=kwargs)[1:]
    by_triple = {r: kwargs[r[1]] for r in kept}
    found = results(ours, graphs[0], inputs, more, mod_kwargs=by_triple)[1:]
    torch.testing.assert_close(found, expected)
    assert not alone
    args = {key: tuple(reversed(options.values())) for key, options in kwargs.items()}
    torch.testing.assert_close(results(ours, graphs[0], inputs, more, mod_args=args)[1:], expected)


def convolution(make=LAYERS["sage"]):
    return nn.HeteroGraphConv({r: make(nn) for r in RELATIONS})


def features():
    return {t: torch.randn(n, 4) for t, n in SIZES.items()}


def test_hooks_and_edits_are_seen():
    g, layer, x = build(minidgl, 0), convolution(), features()
    plain, part = layer(g, x), layer.mod_dict["a", "ab0", "b"].fc_self
    handle = part.register_forward_hook(lambda module, args, out: out + 1)
    torch.testing.assert_close(layer(g, x)["b"], plain["b"] + 1)
    handle.remove()
    g.add_edges([0, 1], [2, 2], etype="ab1")
    fresh = minidgl.heterograph({r: g.edges(etype=r) for r in RELATIONS}, SIZES)
    torch.testing.assert_close(layer(g, x), layer(fresh, x))
    assert not torch.allclose(layer(g, x)["b"], plain["b"])


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("feat_drop", torch.nn.ReLU()),
        ("fc_neigh", torch.nn.Linear(4, 6)),
        ("fc_self", torch.nn.Sequential(torch.nn.Linear(4, 6))),
    ],
)
def test_a_part_that_was_replaced_is_used(name, part):
    g, layer, x = build(minidgl, 0), convolution(), features()
    for module in layer.mods.values():
        setattr(module, name, part)
    stacked = nn.HeteroGraphConv(layer.mod_dict, "stack")
    torch.testing.assert_close(layer(g, x)["b"], stacked(g, x)["b"].sum(1))


@pytest.mark.parametrize("name", ["both", "sage", "gat"])
def test_copies_other_dtypes_and_function_transforms(name):
    g, layer, x = build(minidgl, 0), convolution(LAYERS[name]), features()
    with torch.inference_mode():
        layer(g, x)  # what the graph keeps from this call must serve the others
    expected = layer(g, x)["b"]
    half = {t: h.bfloat16() for t, h in x.items()}
    out = pickle.loads(pickle.dumps(copy.deepcopy(layer))).bfloat16()(g, half)["b"]
    assert out.dtype == torch.bfloat16 and torch.dist(out, expected) < 0.03 * expected.norm()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.dist(layer(g, x)["b"], expected) < 0.03 * expected.norm()

    def total(a):
        return layer(build(minidgl, 0), x | {"a": a})["b"].square().sum()

    leaf = x["a"].clone().requires_grad_()
    torch.testing.assert_close(
        torch.func.grad(total)(x["a"]), *torch.autograd.grad(total(leaf), leaf)
    )


@pytest.mark.slow
def test_compiles_as_one_graph():
    g = build(minidgl, 0).edge_type_subgraph(["ab0", "bb0", "bb1"])
    layer, x = convolution(), features()
    del x["c"]
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(g, x), layer(g, x))


@pytest.mark.parametrize("name", ["both", "activated", "sage", "gat"])
def test_memory_does_not_grow_with_relations_times_nodes(name):
    g = minidgl.heterograph(
        {("n", f"r{i}", "n"): tuple(torch.randint(2000, (2, 10))) for i in range(50)}, {"n": 2000}
    )
    layer = nn.HeteroGraphConv({etype: LAYERS[name](nn) for etype in g.etypes})
    x = torch.randn(2000, 4, requires_grad=True)
    assert saved_numbers(lambda: layer(g, {"n": x})) < 50 * 2000 / 2


def summing():
    return nn.GraphConv(1, 1, "none", weight=False, bias=False)


LIKES = {("user", "likes", "film"): ([0], [0]), ("user", "likes", "book"): ([0, 1], [0, 0])}
RATINGS = {"user": torch.tensor([[-2.0], [5]]), "film": torch.ones(1, 1), "book": torch.ones(1, 1)}


def test_a_relation_without_messages_competes_with_its_zero():
    edges = {("user", "sees", "film"): ([0], [0]), ("user", "rates", "film"): ([], [])}
    g = minidgl.heterograph(edges, {"user": 2, "film": 1})
    for how, expected in ("max", 0), ("min", -2), ("mean", -1):
        layer = nn.HeteroGraphConv({"sees": summing(), "rates": summing()}, how)
        assert layer(g, {t: RATINGS[t] for t in g.ntypes})["film"].item() == expected


def test_a_bare_name_serves_both_relations_and_a_triple_overrules_it():
    g, layer = minidgl.heterograph(LIKES), nn.HeteroGraphConv({"likes": summing()})
    assert {t: h.item() for t, h in layer(g, RATINGS).items()} == {"book": 3, "film": -2}
    mean = nn.GraphConv(1, 1, "right", weight=False, bias=False)
    layer = nn.HeteroGraphConv({"likes": summing(), ("user", "likes", "book"): mean})
    kwargs = {("user", "likes", "film"): {"edge_weight": torch.tensor([4.0])}}
    out = layer(g, RATINGS, mod_kwargs=kwargs)
    assert {t: h.item() for t, h in out.items()} == {"book": 1.5, "film": -8}


def test_a_type_without_input_is_skipped_and_a_missing_module_is_named():
    g, layer = (
        minidgl.heterograph(LIKES),
        nn.HeteroGraphConv({("user", "likes", "film"): summing()}),
    )
    some = {t: RATINGS[t] for t in ("user", "film")}
    assert list(layer(g, (some, some))) == ["film"]
    with pytest.raises(DGLError, match="no 'book', the destination of"):
        layer(g, some)
    assert layer(g, {"film": RATINGS["film"]}) == {}
    with pytest.raises(DGLError, match=r"no module for the relation \('user', 'likes', 'book'\)"):
        layer(g, RATINGS)


def test_names_that_torch_refuses_work():
    g = minidgl.heterograph({("n", name, "n"): ([0], [1]) for name in ("to", "type", "/film./x")})
    layer = nn.HeteroGraphConv({name: summing() for name in g.etypes})
    assert layer(g, {"n": torch.ones(2, 1)})["n"].tolist() == [[0], [3]]
    assert list(nn.HeteroEmbedding({"items": 2}, 3)({"items": torch.tensor([1])})) == ["items"]


def test_layers_by_type_are_dgls(dgl):
    sizes = {"user": 3, ("user", "likes", "film"): 2}
    for make, inputs in [
        (lambda nn: nn.HeteroLinear(sizes, 4), {t: torch.rand(5, n) for t, n in sizes.items()}),
        (lambda nn: nn.HeteroEmbedding(sizes, 4), {"user": torch.tensor([2, 0])}),
    ]:
        assert_one_seed_gives_one_model(make, dgl)
        ours, theirs = make(nn), make(dgl.nn)
        ours.load_state_dict(theirs.state_dict())
        torch.testing.assert_close(ours(inputs), theirs(inputs))
    torch.testing.assert_close(ours.weight, theirs.weight)


MISTAKES = {
    "aggregate='add'": lambda g, x: nn.HeteroGraphConv({}, "add"),
    r"dict of features by node type, of \['a', 'b', 'c'\]": lambda g, x: convolution()(g, x["a"]),
    r"\['A'\], but the node types are \['a'": lambda g, x: convolution()(g, {"A": x["a"]}),
    r"shape \(5, 4\)": lambda g, x: convolution()(g, x | {"a": x["a"][:5]}),
    r"shape \(6, 3\)": lambda g, x: convolution()(g, x | {"a": x["a"][:, :3]}),
    r"of \['a'\], but has \['a', 'b'": lambda g, x: nn.HeteroLinear({"a": 4}, 2)(x),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(DGLError, match=message):
        MISTAKES[message](build(minidgl, 0), features())


def test_any_mapping_is_an_input():
    g, layer, x = build(minidgl, 0), convolution(), features()
    expected = layer(g, x)
    learnt = torch.nn.ParameterDict({t: torch.nn.Parameter(h) for t, h in x.items()})
    g.ndata["x"] = x
    for inputs in learnt, (learnt, learnt), MappingProxyType(x), g.ndata["x"]:
        torch.testing.assert_close(layer(g, inputs), expected)
    layer(g, learnt)["b"].sum().backward()
    assert learnt["a"].grad.any()
    linear = nn.HeteroLinear(MappingProxyType(dict.fromkeys(x, 4)), 2)
    torch.testing.assert_close(linear(learnt), linear(x))
    block = build(minidgl, 1, block=True)
    torch.testing.assert_close(layer(block, learnt), layer(block, x))


def test_an_error_names_the_relation():
    g, x = build(minidgl, 0), features()
    with pytest.raises(DGLError, match=r"relation \('a', 'ab0', 'b'\).*\(40, 3\).*in_feats"):
        convolution()(g, x | {"b": x["b"][:, :3]})
    with pytest.raises(DGLError, match=r"relation \('a', 'aa0', 'a'\).*float64"):
        convolution()(g, x | {"a": x["a"].double()})


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_under_autocast_relations_together_have_the_dtype_of_those_alone(name, dtype):
    g, layer = build(minidgl, 0), convolution(LAYERS[name])
    x = {t: h.to(dtype) for t, h in features().items()}
    with torch.autocast("cpu", torch.bfloat16):
        together = layer(g, x)["b"]
        with minidgl.config.using(backend="reference"):
            expected = layer(g, x)["b"]
    assert together.dtype == expected.dtype
    assert torch.dist(together, expected) < 0.03 * expected.norm()


@pytest.mark.parametrize("name", ["both", "activated", "sage", "gat"])
def test_a_batch_with_empty_relations_is_its_graphs(name):
    empty = minidgl.heterograph(dict.fromkeys(RELATIONS, ([], [])), SIZES)
    parts, layer = [empty, build(minidgl, 2), empty], convolution(LAYERS[name])
    xs = [features() for _ in parts]
    for count in 1, 3:
        joined = {t: torch.cat([x[t] for x in xs[:count]]) for t in SIZES}
        expected = torch.cat([layer(g, x)["b"] for g, x in zip(parts[:count], xs)])
        torch.testing.assert_close(layer(minidgl.batch(parts[:count]), joined)["b"], expected)


def test_relations_run_alone_on_the_reference_path_and_on_a_nan(alone):
    g, layer, x = build(minidgl, 0), convolution(LAYERS["gat"]), features()
    with minidgl.config.using(backend="reference"):
        layer(g, x)
    assert len(alone) == len(RELATIONS)
    x["b"][3] = torch.nan
    layer(g, x)
    assert len(alone) == 2 * len(RELATIONS)
