"""A part gives one process's values and derivatives, or refuses."""

import copy
import pickle
import re
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

import minidgl
import minidgl.function as fn
from minidgl import EID, NID, DGLError, distributed, nn, ops
from tests.distributed.one_process import NODES, compare, noise, owners, small_graph

LAYOUTS = [(1, "scattered"), (2, "scattered"), (3, "no edges"), (3, "no nodes")]
layouts = pytest.mark.parametrize(("count", "layout"), LAYOUTS)


def split(layout, g=None):
    g = g or small_graph()
    return g, distributed.partition(g, owners(layout))


def each(cases, check):
    for name, case in cases.items():
        try:
            check(case)
        except Exception as error:
            error.add_note(f"In the case {name!r}")
            raise


def passing(message, reduce=None, update=None):
    def function(g, x, w):
        g.ndata["h"], g.ndata["k"], g.edata["w"] = x, x.cos(), w
        for _ in range(2):  # so that one exchange depends on another
            if reduce is None:
                g.apply_edges(message)
                g.ndata["h"] = ops.copy_e_sum(g, g.edata["m"]).tanh()
            else:
                g.update_all(message, reduce, update)
        return g.ndata["h"] if reduce else g.edata["m"]

    return function


def product(edges):
    return {"m": (edges.src["h"] * edges.dst["k"] + edges.data["w"]).sin()}


def in_order(nodes):
    m = nodes.mailbox["m"]
    return {"h": (m * torch.arange(1, m.shape[1] + 1)[:, None]).sum(1).tanh() + nodes.data["k"]}


def by_degree(nodes):
    m = nodes.mailbox["m"]
    return {"h": m.prod(1) * nodes.data["k"] if m.shape[1] > 9 else torch.ones_like(m[:, 0])}


def with_ids(edges):
    src, dst, eids = edges.edges()
    return {"m": edges.src["h"] * (src - 2 * dst + 3 * eids).double().cos()[:, None]}


def writes_to_edges(edges):
    edges.data["w"] = edges.data["w"] * edges.src["k"]
    return {"m": edges.src["h"] * edges.data["w"]}


def first_look_without_grad(edges):
    with torch.no_grad():
        scale = edges.src["h"].abs()
    return {"m": edges.src["h"] * scale}


ON_NODES = {
    **{
        op: passing(fn.u_mul_e("h", "w", "m"), getattr(fn, op)("m", "h"))
        for op in ("sum", "mean", "max", "min")
    },
    "custom message": passing(product, fn.sum("m", "h")),
    "mailbox order": passing(product, in_order),
    "built-in message": passing(fn.copy_u("h", "m"), in_order),
    "by degree": passing(product, by_degree),
    "fails when empty": passing(
        product,
        lambda n: {"s": n.mailbox["m"].sum(1).view(len(n), -1)},
        lambda n: {"h": n.data["s"] * n.data["h"] + n.nodes()[:, None] / 9},
    ),
    "ids": passing(with_ids, fn.max("m", "h")),
    "writes to edges": passing(writes_to_edges, fn.sum("m", "h")),
    "first look": passing(first_look_without_grad, fn.mean("m", "h")),
    "attention": lambda g, x, w: ops.attention(g, x[:, :1], x[:, 1:2], x, edge_weight=w[:, 0]),
    "in place": lambda g, x, w: passing(product, fn.sum("m", "h"))(g, x, w).relu_(),
    **{
        f"reversed {op}": lambda g, x, w, op=op: ops.gspmm(g, "mul", op, x, w, reverse=True)
        for op in ("sum", "mean", "max")
    },
}
ON_EDGES = {
    "built-in": passing(fn.u_sub_v("h", "k", "m")),
    "custom": passing(product),
    "dot": lambda g, x, w: ops.u_dot_v(g, x, x.sin()),
    "softmax": lambda g, x, w: ops.edge_softmax(g, ops.u_add_e(g, x, w)),
    "softmax by source": lambda g, x, w: ops.edge_softmax(g, ops.v_mul_e(g, x, w), norm_by="src"),
}


def functions(layout, routes):
    g, part = split(layout)
    with minidgl.config.using(**routes[dist.get_rank() % len(routes)]):
        each(ON_NODES, lambda function: compare(g, part, function))
        each(ON_EDGES, lambda function: compare(g, part, function, "edges"))


@layouts
def test_functions_and_operators(ranks, count, layout):
    ranks(count, functions, layout, [{}])


def test_each_rank_may_take_its_own_route(ranks):
    ranks(3, functions, "scattered", [{}, {"backend": "reference"}, {"lowering": "off"}])


def recomputed():
    g, part = split("scattered")
    for function in ON_NODES["sum"], ON_NODES["custom message"], ON_NODES["mailbox order"]:

        def scoped(graph, x, w, function=function):
            return function(graph.local_var(), x, w)

        compare(g, part, partial(checkpoint, scoped, use_reentrant=False), order=1)


@pytest.mark.slow
def test_activation_checkpoints(ranks):
    ranks(2, recomputed)


def reads_more(edges):
    if dist.get_rank() == 1:
        edges.src["k"]
    return {"m": edges.src["h"]}


def extra_read():
    compare(*split("scattered"), passing(reads_more, in_order))


def test_a_field_that_only_one_rank_reads_is_served(ranks):
    ranks(3, extra_read)


def unread_fields_stay():
    _, part = split("scattered")
    part.ndata["h"], part.ndata[f"only on {dist.get_rank()}"] = torch.ones(2, part.num_nodes())
    part.ndata["stale"] = torch.ones(part.num_nodes(), requires_grad=True).exp()
    part.ndata["stale"].sum().backward()
    x = part.ndata["h"] = torch.ones(part.num_nodes(), requires_grad=True)
    part.update_all(lambda e: {"m": e.src["h"], "n": e.dst[NID]}, fn.sum("m", "out"))
    part.ndata["out"].relu_().sum().backward()
    assert torch.equal(x.grad, part.out_degrees().float())


def test_unread_fields_take_no_part(ranks):
    ranks(2, unread_fields_stay)


def dtypes():
    g, part = split("scattered")
    for dtype in torch.bool, torch.int16, torch.int64, torch.bfloat16, torch.complex64:
        g.ndata["x"] = noise(NODES, 3, 2).mul(2).to(dtype).mT
        part.ndata["x"] = g.ndata["x"][part.ndata[NID]].mT.contiguous().mT
        for graph in g, part:
            graph.apply_edges(lambda edges: {"x": edges.src["x"]})
        assert torch.equal(part.edata["x"], g.edata["x"][part.edata[EID]])
    x = torch.arange(NODES)
    for reverse in False, True:
        found = ops.gspmm(part, "copy_lhs", "mean", x[part.ndata[NID]], None, reverse=reverse)
        expected = ops.gspmm(g, "copy_lhs", "mean", x, None, reverse=reverse)
        torch.testing.assert_close(found, expected[part.ndata[NID]])


def test_any_dtype_and_strides(ranks):
    ranks(2, dtypes)


def readouts(layout):
    def of(name):
        def function(g, x, w):
            g.ndata["x"], g.edata["x"] = x + (x.round() - x).detach() - 9, w  # ties, all below 0
            return getattr(minidgl, name)(g, "x")

        return function

    def centred(g, x, w):
        g.ndata["x"] = x
        return x * minidgl.broadcast_nodes(g, minidgl.mean_nodes(g, "x"))

    sizes = torch.tensor([9, 0, 15])
    batch = minidgl.batch([minidgl.rand_graph(n, 3 * n) for n in sizes.tolist()])
    for g, part in split(layout), split(layout, batch):
        assert torch.equal(part.batch_num_nodes(), g.batch_num_nodes())
        assert torch.equal(part.batch_num_edges(), g.batch_num_edges())
        for place in "nodes", "edges":
            for op in "sum", "mean", "max":
                compare(g, part, of(f"{op}_{place}"), "graphs")
            compare(g, part, of(f"softmax_{place}"), place)
        compare(g, part, centred)
        g.ndata["i"] = torch.arange(NODES) - 50
        part.ndata["i"] = g.ndata["i"][part.ndata[NID]]
        for op in "sum", "mean", "max", "min":
            found = minidgl.readout_nodes(part, "i", op=op)
            torch.testing.assert_close(found, minidgl.readout_nodes(g, "i", op=op))


@layouts
def test_readouts(ranks, count, layout):
    ranks(count, readouts, layout)


def linear(*sizes):
    return torch.nn.Linear(*sizes)


def plain(layer, g, x, w):
    return layer(g, x)


def with_edges(layer, g, x, w):
    return layer(g, x, w)


def weighted(layer, g, x, w):
    return layer(g, x, edge_weight=w[:, 0].exp())


def typed(layer, g, x, w):
    return layer(g, x, g.edata["kind"])


def both(layer, g, x, w):
    nodes, edges = layer(g, x, w)
    return nodes.flatten(1) + ops.copy_e_sum(g, edges.flatten(1))


ANY = {"allow_zero_in_degree": True}
AGGREGATORS = ["mean", "max", "std", "moment3"], ["identity", "amplification"]
LAYERS = [
    ("AGNNConv", (), ANY, plain),
    ("APPNPConv", (2, 0.3), {}, plain),
    ("APPNPConv", (2, 0.3), {}, weighted),
    (
        "AtomicConv",
        (*torch.ones(3, 2).double(),),
        {},
        lambda layer, g, x, w: layer(g, x[:, :1], w[:, :1].sigmoid()),
    ),
    ("CFConv", (4, 4, 3, 2), {}, with_edges),
    ("ChebConv", (4, 2, 3), {}, lambda layer, g, x, w: layer(g, x, [1.5])),
    ("DotGatConv", (4, 3, 2), ANY, plain),
    ("EGATConv", (4, 4, 3, 3, 2), ANY, both),
    ("EGNNConv", (4, 3, 2, 4), {}, lambda layer, g, x, w: torch.cat(layer(g, x, x[:, :3], w), 1)),
    ("EdgeConv", (4, 2), ANY, plain),
    ("EdgeConv", (4, 2, True), ANY, plain),
    ("EdgeGATConv", (4, 4, 3, 2), ANY, with_edges),
    ("EdgeWeightNorm", (), {}, lambda layer, g, x, w: ops.copy_e_sum(g, layer(g, w[:, 0].exp()))),
    ("GATConv", (4, 3, 2), ANY, plain),
    ("GATv2Conv", (4, 3, 2), ANY, plain),
    ("GCN2Conv", (4, 1), ANY, lambda layer, g, x, w: layer(g, x, x.sin())),
    ("GINConv", (linear(4, 2), "max"), {}, plain),
    ("GINEConv", (linear(4, 2),), {}, with_edges),
    ("GMMConv", (4, 2, 4, 3), ANY, with_edges),
    ("GatedGCNConv", (4, 4, 4), {}, both),
    ("GatedGraphConv", (4, 5, 2, 3), {}, typed),
    ("GraphConv", (4, 2), ANY, plain),
    ("GraphConv", (4, 6), ANY, weighted),
    (
        "HGTConv",
        (4, 3, 2, 3, 3, 0.0),
        {},
        lambda layer, g, x, w: layer(g, x, g.ndata["kind"], g.edata["kind"]),
    ),
    ("LightGCN", (), {}, plain),
    ("NNConv", (4, 2, linear(4, 8)), {}, with_edges),
    ("PNAConv", (4, 4, *AGGREGATORS, 2.0), {"edge_feat_size": 4}, with_edges),
    ("RelGraphConv", (4, 2, 3), {}, typed),
    ("RelGraphConv", (4, 2, 3, "basis", 2), {}, typed),
    ("RelGraphConv", (4, 2, 3, "bdd", 2), {}, typed),
    *[("SAGEConv", (4, 2, kind), {}, plain) for kind in ("mean", "gcn", "pool", "lstm")],
    ("SGConv", (4, 2, 2), ANY, plain),
    ("SGConv", (4, 2, 2), ANY, weighted),
    ("TAGConv", (4, 2), {}, plain),
    ("TAGConv", (4, 2), {}, weighted),
]
POOLING = [
    *[(name, (), {}, plain) for name in ("AvgPooling", "MaxPooling", "SumPooling")],
    ("GlobalAttentionPooling", (linear(4, 1),), {}, plain),
    ("WeightAndSum", (4,), {}, plain),
]


def layers(layout):
    g = small_graph()
    g.ndata["kind"], g.edata["kind"] = torch.arange(NODES) % 3, torch.arange(100) % 3
    g, part = split(layout, g)

    def check(case):
        name, args, options, call = case
        layer = getattr(nn, name)(*args, **options).double()
        for weight in layer.parameters():
            weight.data = noise(weight.numel(), seed=weight.numel()).view_as(weight) / 2
        parameters = list(layer.parameters())
        synced = distributed.sync_batch_norm(copy.deepcopy(layer, {id(x): x for x in parameters}))
        compare(
            g,
            part,
            lambda graph, x, w: call(layer if graph is g else synced, graph, x, w),
            "graphs" if any(case is other for other in POOLING) else "nodes",
            [weight for weight in parameters if weight.requires_grad],
        )

    each({(i, case[0]): case for i, case in enumerate(LAYERS + POOLING)}, check)
    labels, mask = torch.arange(NODES) % 3, torch.arange(NODES) % 2 == 0
    scores, own = torch.eye(3)[labels], part.ndata[NID]
    found = nn.LabelPropagation(2, 0.5)(part, scores[own], mask[own])
    torch.testing.assert_close(found, nn.LabelPropagation(2, 0.5)(g, scores, mask)[own])


@pytest.mark.parametrize(
    ("count", "layout"),
    [pytest.param(*x, marks=[] if x[1] == "no edges" else pytest.mark.slow) for x in LAYOUTS],
)
def test_layers(ranks, count, layout):
    ranks(count, layers, layout)


def test_no_convolution_is_left_out():
    classes = {name for name, x in vars(nn.conv).items() if isinstance(x, type)}
    assert classes - {case[0] for case in LAYERS} == set()


def cached_sgc():
    counts = []
    g, part = split("scattered")
    layer, x = nn.SGConv(4, 2, 2, cached=True, **ANY).double(), noise(NODES, 4)
    whole = copy.deepcopy(layer)
    for change in 0, 0, 1:
        x[0] += change  # which only one rank can see
        with minidgl.record.calls() as calls:
            found = layer(part, x[part.ndata[NID]])
        torch.testing.assert_close(found, whole(g, x)[part.ndata[NID]])
        counts.append(len(calls))
    return counts


def test_a_cache_is_kept_or_dropped_by_all_ranks(ranks):
    assert ranks(2, cached_sgc) == [[2, 0, 2]] * 2


def structure(layout):
    g, part = split(layout)
    nodes, edges = part.ndata[NID], part.edata[EID]
    assert isinstance(part, minidgl.Graph) and part.num_nodes() == len(nodes)
    assert torch.equal(nodes, (owners(layout) == dist.get_rank()).nonzero().flatten())
    assert torch.equal(edges, g.in_edges(nodes, "eid").sort().values)
    assert torch.equal(torch.stack(part.global_edges()), torch.stack(g.find_edges(edges)))
    assert torch.equal(part.in_degrees(), g.in_degrees(nodes))
    assert torch.equal(part.out_degrees(), g.out_degrees(nodes))
    with pytest.raises(DGLError, match="0-in-degree"):  # on every rank, whoever has the node
        nn.GraphConv(1, 1)(part, torch.ones(len(nodes), 1))
    part.apply_nodes(lambda batch: {"id": batch.data[NID]})
    assert torch.equal(part.clone().cpu().ndata["id"], nodes)
    halo = set(part.global_edges()[0].tolist()) - set(nodes.tolist())
    assert f"num_nodes={len(nodes)}, num_edges={len(edges)}" in repr(part)
    assert f"24 nodes and 100 edges, with a halo of {len(halo)} nodes" in repr(part)


@layouts
def test_ids_degrees_and_printing(ranks, count, layout):
    ranks(count, structure, layout)


def refusals(folder):
    _, part = split("scattered")
    x = part.ndata["x"] = torch.ones(part.num_nodes(), 4)
    copy_u = fn.copy_u("x", "m"), fn.sum("m", "x")
    refused = {
        "edges": lambda: part.edges(),
        "nodes": lambda: part.nodes(),
        "reverse": lambda: part.reverse(),
        "is_multigraph": lambda: part.is_multigraph,
        "adj": lambda: part.adj(),
        "pull": lambda: part.pull([0], *copy_u),
        "in_degrees": lambda: part.in_degrees(0),
        "apply_edges": lambda: part.apply_edges(copy_u[0], [0]),
        "apply_nodes": lambda: part.apply_nodes(lambda nodes: {}, [0]),
        "add_self_loop": lambda: minidgl.add_self_loop(part),
        "edge_softmax": lambda: ops.edge_softmax(part, torch.ones(1), eids=[0]),
        "topk_nodes": lambda: minidgl.topk_nodes(part, "x", 2),
        "Set2Set": lambda: nn.Set2Set(4, 1, 1)(part, x),
        "SortPooling": lambda: nn.SortPooling(2)(part, x),
        "batch": lambda: minidgl.batch([part, part]),
        "sample_neighbors": lambda: minidgl.sampling.sample_neighbors(part, [0], 2),
        "laplacian_lambda_max": lambda: minidgl.laplacian_lambda_max(part),
        "save_graphs": lambda: minidgl.save_graphs(folder / "part.bin", [part]),
        "__getstate__": lambda: pickle.dumps(part),
        "propagate_to_file": lambda: minidgl.dataloading.propagate_to_file(part, x, folder / "x"),
        "partition": lambda: distributed.partition(part),
        "FeatMask": lambda: minidgl.FeatMask(0.5, ["x"])(part),
        "RowFeatNormalizer": lambda: minidgl.RowFeatNormalizer(True, ["x"])(part),
        "explain": lambda: minidgl.explain(part, *copy_u),
    }
    for name, call in refused.items():
        with pytest.raises(DGLError, match=rf"{name}.* not available on a part.*global_edges"):
            call()
    with minidgl.config.using(lowering="check"), pytest.raises(DGLError, match='"check" is not av'):
        part.update_all(lambda edges: {"m": edges.src["x"]}, copy_u[1])
    with pytest.raises(DGLError, match=r"torch\.func is not available on a part"):
        torch.func.grad(lambda x: ops.copy_u_sum(part, x).sum())(x)


def test_what_would_see_one_share_is_refused_by_name(ranks, tmp_path):
    ranks(2, refusals, tmp_path)


def results(layout, folder):
    _, part = split(layout)
    before, distributed.part.CHUNK = distributed.part.CHUNK, 20
    last = dist.get_world_size() - 1
    for of, ids, count in ("nodes", part.ndata[NID], NODES), ("edges", part.edata[EID], 100):
        for x in noise(count, 2, 3), noise(count) > 0, noise(count, 2).bfloat16(), noise(count, 0):
            found = part.gather(x[ids], last, of)
            assert torch.equal(found, x) if dist.get_rank() == last else found is None
            part.save(x[ids], folder / "x.npy", of)
            assert np.array_equal(np.load(folder / "x.npy"), x.double().numpy())
    distributed.part.CHUNK = before
    with pytest.raises(DGLError, match=re.escape("x has shape (99,)")):
        part.save(torch.ones(99), folder / "x.npy")
    assert np.load(folder / "x.npy").shape == (100, 0)


@layouts
def test_results_in_global_order(ranks, count, layout, tmp_path):
    ranks(count, results, layout, tmp_path)
