"""The layers beyond GCN, SGC, GraphSAGE and GAT, against DGL's and against their formulas."""

import copy
import pickle
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch.nn import Linear

import minidgl
from minidgl import DGLError, nn
from tests.reference import assert_same, awkward_graph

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


@pytest.mark.parametrize("name", CASES)
def test_one_seed_gives_dgls_parameters(name, dgl):
    assert_one_seed_gives_one_model(CASES[name].make, dgl)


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
BENT = ["Linear", "TypedLinear", "LeakyReLU", "SiLU", "Dropout", "Sequential"]


@pytest.mark.filterwarnings("ignore:lambda_max is not provided")
@pytest.mark.parametrize("name", [*CASES, *CORE])
def test_a_layer_calls_its_parts_so_that_hooks_and_weight_norms_work(name, dgl, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64 if "pna" in name else torch.float32)
    case = (CASES | CORE)[name]
    kind, args = case.graphs[0], arguments(case, case.graphs[0])
    for bent in BENT:
        ours, theirs = case.make(nn).eval(), case.make(dgl.nn).eval()
        ours.load_state_dict(theirs.state_dict())
        # Tools such as `quantize_dynamic` go by the exact type.
        parts = [[m for m in x.modules() if type(m).__name__ == bent] for x in (ours, theirs)]
        assert all(type(m) is Linear for m in ours.modules() if isinstance(m, Linear))
        assert bent != "Linear" or len(parts[0]) == len(parts[1])
        for part in parts[0] + parts[1]:
            part.register_forward_hook(
                lambda _, args, out: out.tanh() * 2 if torch.is_tensor(out) else out
            )
        found = results(ours, build(minidgl, kind), args), results(theirs, build(dgl, kind), args)
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4, msg=f"{bent}: {{}}".format)


@pytest.mark.filterwarnings("ignore:lambda_max is not provided")
@pytest.mark.parametrize(("name", "kind"), [(n, k) for n in CASES for k in CASES[n].graphs])
def test_outputs_and_gradients_are_dgls(name, kind, dgl, request):
    case = CASES[name]
    if "pna" in name:  # a bias before a batch norm has a gradient of 0, plus float32's rounding
        request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
        torch.set_default_dtype(torch.float64)
    ours, theirs, args = case.make(nn), case.make(dgl.nn), arguments(case, kind)
    with torch.no_grad():
        for parameter in theirs.parameters():  # zero biases would hide mistakes
            parameter.add_(0.3 * torch.randn_like(parameter))
    ours.load_state_dict(theirs.state_dict())
    g, their_g = build(minidgl, kind), build(dgl, kind)
    for training in True, False:
        torch.testing.assert_close(
            results(ours.train(training), g, args),
            results(theirs.train(training), their_g, args),
            rtol=1e-4,
            atol=1e-5,
        )
    assert not (g.srcdata or g.dstdata or g.edata)


@pytest.mark.parametrize("name", EVERY)
def test_survives_pickling_and_runs_in_other_dtypes(name):
    case = EVERY[name]
    layer, g, args = case.make(nn), build(minidgl, case.graphs[0]), arguments(case, case.graphs[0])
    expected = leaves(layer.eval()(g, *args))[0]
    for dtype in torch.float64, torch.bfloat16:
        cast = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda x, to=dtype: x.to(to) if x.is_floating_point() else x, args
        )
        out = leaves(pickle.loads(pickle.dumps(layer)).to(dtype)(g, *cast))[0]
        assert out.dtype == dtype
        assert torch.dist(out.float(), expected) < 0.05 * expected.norm()


@pytest.mark.parametrize("name", [n for n in EVERY if EVERY[n].graphs[0] in ("ordinary", "simple")])
def test_runs_on_a_graph_without_edges(name):
    case, g = EVERY[name], minidgl.graph(([], []), num_nodes=7)
    feat = torch.randn(7, WIDTH, requires_grad=True)
    outs, grads = results(case.make(nn).eval(), g, (feat, *case.extra(g)))
    assert len(outs[0]) in (1, 7)
    assert all(x.isfinite().all() for x in [*outs, *grads])


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in EVERY if n != "set2set"])  # torch's LSTM does not
def test_compiles_as_one_graph(name):
    case = EVERY[name]
    kind = case.graphs[-1]
    layer, g, args = case.make(nn).eval(), build(minidgl, kind), arguments(case, kind)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(results(compiled, g, args), results(layer, g, args))


@pytest.mark.parametrize("edge_feats", [WIDTH, 2])
def test_gated_gcn_is_its_formula(edge_feats):
    g, layer = awkward_graph(0), nn.GatedGCNConv(WIDTH, edge_feats, WIDTH).double()
    h, e = (torch.randn(*s).double().requires_grad_() for s in [(7, WIDTH), (20, edge_feats)])
    src, dst = g.edges()
    new_e = layer.D(h[src]) + layer.E(h[dst]) + layer.C(e)
    into, gate = F.one_hot(dst, 7).T.double(), new_e.sigmoid()
    new_h = layer.A(h) + into @ (gate * layer.B(h[src])) / (into @ gate + 1e-6)
    new_h, new_e = layer.bn_node(new_h).relu(), layer.bn_edge(new_e).relu()
    expected = (new_h + h, new_e + e) if edge_feats == WIDTH else (new_h, new_e)
    assert_same(torch.cat(layer(g, h, e)), torch.cat(expected), [h, e, *layer.parameters()])
    assert [name for name, _ in layer.named_children()][1:6] == list("ABDEC")


def test_atomic_convolution_tells_kinds_of_atom_apart_as_dgl_does(dgl):
    filters, kinds = torch.rand(3, 4) + 0.5, torch.tensor([1.0, 6.0, 8.0])
    ours, theirs = (lib.nn.AtomicConv(*filters, kinds) for lib in (minidgl, dgl))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    atoms = torch.tensor([1.0, 6, 6, 8, 7, 1, 8])[:, None]
    distances = torch.rand(20, 1).mul(2).requires_grad_()
    assert_same(
        ours(build(minidgl, "ordinary"), atoms, distances),
        theirs(build(dgl, "ordinary"), atoms, distances),
        [distances],
    )


@pytest.mark.parametrize("edge_feats", [0, 2])
def test_pna_moments_are_dgls(edge_feats, dgl):
    names = ["std", "moment3", "moment4", "moment5"]
    ours, theirs = (
        lib.nn.PNAConv(4, 4, names, SCALERS, 2.0, edge_feat_size=edge_feats).double()
        for lib in (minidgl, dgl)
    )
    ours.load_state_dict(theirs.state_dict())
    g = minidgl.rand_graph(8, 50)  # on degrees of 2, DGL's odd moments are roots of rounding errors
    x, e = (torch.randn(*shape).double().requires_grad_() for shape in [(8, 4), (50, 2)])
    assert g.in_degrees().min() > 2
    assert_same(ours(g, x, e), theirs(dgl.graph(g.edges()), x, e), [x, e])


def test_pna_finds_no_spread_in_one_message_and_no_skew_in_two():
    g, x = minidgl.graph(([0, 0, 1], [1, 2, 2])), (torch.randn(3, 4) + 100).requires_grad_()
    layer = nn.PNAConv(4, 4, ["moment3", "moment5"], ["identity"], 1.0).eval()
    assert_same(layer(g, x), layer(minidgl.graph(([], []), num_nodes=3), x), [x])
    layer = nn.PNAConv(4, 4, ["std"], ["identity"], 1.0).eval()
    assert_same(layer(g, x)[:2], layer(minidgl.graph(([], []), num_nodes=3), x)[:2], [x])


def test_egnn_turns_with_its_points_and_has_finite_gradients_on_loops():
    g, layer = build(minidgl, "loops"), nn.EGNNConv(WIDTH, 8, 3)
    h, x = torch.randn(7, WIDTH), torch.randn(7, 3, requires_grad=True)
    turn = torch.linalg.qr(torch.randn(3, 3)).Q
    (plain, moved), turned = layer(g, h, x), layer(g, h, x @ turn + 1)
    torch.testing.assert_close(turned, (plain, moved @ turn + 1))
    [force] = torch.autograd.grad(plain.sum() + moved.sum(), x, create_graph=True)
    assert (
        force.isfinite().all() and torch.autograd.grad(force.square().sum(), x)[0].isfinite().all()
    )


def test_sequential_gives_each_layer_its_block():
    sampler = minidgl.dataloading.MultiLayerFullNeighborSampler(2)
    inputs, _, blocks = sampler.sample_blocks(G, [1, 2])
    model, x = nn.Sequential(nn.SAGEConv(WIDTH, 3, "mean"), nn.GINConv()), torch.randn(7, WIDTH)
    torch.testing.assert_close(model(blocks, x[inputs]), model(G, x)[1:3])


@pytest.mark.parametrize("op", ["dot", "cos", "ele", "cat"])
@pytest.mark.parametrize("sizes", [(), (WIDTH, 3, True)])
def test_edge_predictor_is_dgls(op, sizes, dgl):
    assert_one_seed_gives_one_model(lambda nn: nn.EdgePredictor(op, *sizes), dgl)
    ours, theirs = nn.EdgePredictor(op, *sizes), dgl.nn.EdgePredictor(op, *sizes)
    ours.load_state_dict(theirs.state_dict())
    ends = [torch.randn(6, WIDTH, requires_grad=True) for _ in range(2)]
    assert_same(ours(*ends), theirs(*ends), ends)


@pytest.mark.parametrize("mode", ["cat", "max", "lstm"])
def test_jumping_knowledge_is_dgls(mode, dgl):
    def make(nn):
        return nn.JumpingKnowledge(mode, WIDTH, 3)

    assert_one_seed_gives_one_model(make, dgl)
    ours, theirs = make(nn), make(dgl.nn)
    ours.load_state_dict(theirs.state_dict())
    layers = [torch.randn(6, WIDTH).relu().requires_grad_() for _ in range(3)]  # with ties
    assert_same(ours(layers), theirs(layers), layers)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"norm_type": "row", "clamp": False},
        {"normalize": True},
        {"reset": True, "clamp": False},
    ],
)
def test_label_propagation_is_dgls(options, dgl):
    ours, theirs = (lib.nn.LabelPropagation(3, 0.8, **options) for lib in (minidgl, dgl))
    g, their_g = build(minidgl, "ordinary"), build(dgl, "ordinary")
    classes, scores = torch.arange(7) % 3, torch.rand(7, 4, requires_grad=True)
    for mask in None, classes > 0, torch.tensor([4, 0, 1]):
        for labels in classes, classes[:, None], scores > 0.5:
            torch.testing.assert_close(ours(g, labels, mask), theirs(their_g, labels, mask))
        assert_same(ours(g, scores, mask), theirs(their_g, scores, mask), [scores])


@pytest.mark.parametrize("out_feats", [3, 7])
def test_tag_treats_further_axes_as_a_batch(out_feats):
    g, layer, x = awkward_graph(0), nn.TAGConv(WIDTH, out_feats), torch.randn(7, 2, WIDTH)
    torch.testing.assert_close(layer(g, x), torch.stack([layer(g, h) for h in x.unbind(1)], 1))


@pytest.mark.parametrize("name", ["gatv2", "gine"])
def test_custom_messages_put_no_features_on_the_edges(name):
    case, g = CASES[name], minidgl.rand_graph(100, 5000)
    with minidgl.record.calls() as calls:
        case.make(nn)(g, torch.randn(100, WIDTH), *case.extra(g))
    assert calls
    assert all(shape[-1] == 1 for call in calls for shape in call.edge_shapes)


def test_half_precision_does_not_overflow_on_a_hub():
    n = 70_000  # more than float16 holds
    star = minidgl.graph((torch.arange(n), torch.zeros(n, dtype=torch.long)))
    out = nn.APPNPConv(1, 0.0)(star, torch.full((n,), 0.125, dtype=torch.float16))
    assert out[0].item() == pytest.approx(0.125 * n**0.5, rel=1e-2)


G, X, E = awkward_graph(0), torch.ones(7, WIDTH), torch.ones(20, 2)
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


def test_a_dense_part_may_be_replaced_by_a_network():
    g, x, layer = build(minidgl, "loops"), torch.randn(7, WIDTH), nn.SGConv(WIDTH, 3)
    expected = layer(g, x).relu()
    layer.fc = torch.nn.Sequential(layer.fc, torch.nn.ReLU())
    torch.testing.assert_close(layer(g, x), expected)
