"""Call every structural name that we share with DGL in both libraries, and compare."""

# ruff: noqa: E501, F401 (the calls are lines of text, which use the imports)

import copy
import inspect
import pickle
import re
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch

import minidgl

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPES = [(9, 24), (40, 150), (6, 3)]  # nodes and edges


def ends(seed, num_src, num_dst, num_edges):
    """With an isolated node at each side, a loop and a repeated edge."""
    rng = torch.Generator().manual_seed(seed)
    src = torch.randint(num_src - 1, (num_edges,), generator=rng)
    dst = torch.randint(num_dst - 1, (num_edges,), generator=rng)
    if num_edges:
        src[0], dst[0], src[-1], dst[-1] = 1, 1, src[1], dst[1]
    return src, dst


def with_fields(g, seed):
    rng = torch.Generator().manual_seed(seed)
    for data, rows in (g.srcdata, g.num_src_nodes()), (g.dstdata, g.num_dst_nodes()):
        data["x"], data["n"] = torch.randn(rows, 3, generator=rng), torch.arange(rows)
    g.edata["x"] = torch.randn(g.num_edges(), 3, generator=rng)
    g.edata["w"] = torch.rand(g.num_edges(), 1, generator=rng)
    return g


def make(lib, kind, seed, n, m, idtype):
    src, dst = ends(seed, n, n if kind in ("graph", "batch") else n - 1, m)
    if kind == "bipartite":
        g = lib.heterograph({("z", "to", "a"): (src, dst)}, {"z": n, "a": n - 1}).astype(idtype)
    elif kind == "block":
        g = lib.create_block((src.to(idtype), dst.to(idtype)), n, n - 1)
    elif kind == "batch":
        sizes = [(n, m), (5, 0), (n + 2, m + 1), (4, 6)]
        return lib.batch([make(lib, "graph", seed + i, *s, idtype) for i, s in enumerate(sizes)])
    else:
        g = lib.graph((src, dst), num_nodes=n).astype(idtype)
    return with_fields(g, seed)


def plain(x):
    """A result as nested dicts and lists of tensors, whichever library made it."""
    if hasattr(x, "srcdata"):
        return {
            "edges": x.edges("all"),
            "sizes": [x.num_src_nodes(), x.num_dst_nodes(), x.is_block],
            "types": plain(repr((x.canonical_etypes, x.ntypes, x.idtype))),
            "fields": [dict(x.srcdata), dict(x.dstdata), dict(x.edata)],
        }
    if isinstance(x, nx.Graph):
        edges = [[u, v, data] for u, v, data in x.edges(data=True)]
        return plain([type(x).__name__, list(x.nodes(data=True)), edges])
    if scipy.sparse.issparse(x):
        coo = x.tocoo()
        return plain([type(x).__name__, x.shape, coo.row, coo.col, coo.data])
    if isinstance(x, torch.Tensor) and x.is_sparse:
        return [x._indices(), x._values(), list(x.shape)]
    if isinstance(x, str | torch.dtype | torch.device):
        return {str(x): None}
    if isinstance(x, list | tuple):
        return [plain(item) for item in x]
    if hasattr(x, "items"):
        return {key: plain(value) for key, value in x.items()}
    return float(x) if isinstance(x, np.floating) else x


def after(g, call):
    call(g)
    return g


def sizes(g):
    return g, g.batch_size, g.batch_num_nodes(), g.batch_num_edges()


def message(edges):
    return {"m": edges.src["x"] * edges.data["w"] - edges.dst["x"]}


def reduce(nodes):
    mail = nodes.mailbox["m"]
    return {"x": mail.max(1).values + 3 * nodes.data["x"], "new": mail.mean(1)}


def update(nodes):
    return {"x": 2 * nodes.data["x"], "other": nodes.data["n"] + 1}


def sevens(shape, dtype, device, ids):
    return torch.full(shape, 7, dtype=dtype)


# Each is an expression in `L`, the library, and `g`. `ids` makes a tensor of the graph's idtype.
ANY_GRAPH = """
g.num_nodes(), g.num_edges(), g.num_src_nodes(), g.num_dst_nodes(), g.is_block, g.idtype, g.device
g.number_of_nodes(), g.number_of_edges(), g.number_of_src_nodes(), g.number_of_dst_nodes()
g.ntypes, g.etypes, g.canonical_etypes, g.srctypes, g.dsttypes, g.to_canonical_etype(None)
g.is_homogeneous, g.is_unibipartite, g.is_multigraph, g.batch_size
g.srcnodes(), g.dstnodes(), g.edges(), g.edges("eid"), g.all_edges("all")
g.edges("uv", "srcdst")
g.in_degrees(), g.out_degrees(), g.in_degrees(1), g.out_degrees([3, 1, 3]), g.in_degrees([])
g.in_edges([3, 1, 3], "all"), g.in_edges(1), g.in_edges([], "eid"), g.in_edges(ids(2, 1), "eid")
g.out_edges([3, 1, 3], "all"), g.out_edges(1), g.out_edges([], "eid")
g.find_edges([2, 0, 2]), g.find_edges(1), g.find_edges([])
g.predecessors(1), g.successors(1), g.successors(g.num_src_nodes() - 1)
g.edge_ids(*g.edges()), g.edge_ids(1, 1), g.edge_ids([1], 1)
g.edge_ids(*g.edges(), return_uv=True), g.edge_ids(1, [0, 1, 2, 3], return_uv=True)
g.has_edges_between(1, 1), g.has_edges_between([0, 1, 2, 3], 1), g.has_edges_between(*g.edges())
g.has_edges_between(g.srcnodes().repeat(4), ids(0, 1, 2, 3).repeat_interleave(g.num_src_nodes()))
g.has_nodes(1, g.srctypes[0]), g.has_nodes([0, 500], g.srctypes[0]), g.has_nodes(500, g.srctypes[0])
g.adj_external(), g.adj_external(True)
g.adj_external(scipy_fmt="coo"), g.adj_external(True, scipy_fmt="coo")
g.adj_external(scipy_fmt="csr"), g.adj_external(True, scipy_fmt="csr")
g.adj_tensors("coo"), [x.long() for fmt in ("csr", "csc") for x in g.adj_tensors(fmt)[:2]]
g.edge_attr_schemes(), g.edges[[2, 0]].data["x"], g.edges[1, 1].data["x"]
g.cpu(), g.to("cpu"), copy.deepcopy(g), pickle.loads(pickle.dumps(g))
g.int().edges(), g.long().edges(), g.astype(torch.int32).idtype
L.to_half(g), L.to_bfloat16(g), L.to_double(g), L.to_float(L.to_double(g))
g.filter_edges(lambda e: e.src["x"][:, 0] > e.data["x"][:, 0]).long()
g.filter_edges(lambda e: e.data["x"][:, 0] > 0, [2, 0, 1, 2])
after(g, lambda g: g.update_all(message, reduce))
after(g, lambda g: g.update_all(message, reduce, update))
after(g, lambda g: g.update_all(message, L.function.mean("m", "y"), apply_node_func=update))
after(g, lambda g: g.update_all(L.function.u_mul_e("x", "w", "m"), reduce))
after(g, lambda g: g.apply_edges(message))
after(g, lambda g: g.apply_edges(message, [2, 0]))
after(g, lambda g: g.apply_edges(L.function.u_dot_v("x", "x", "w"), ([1], [1])))
g.formats()["created"][0], g.formats(["coo", "csr"]).num_edges(), g.create_formats_()
L.utils.expand_as_pair(g.srcdata["x"], g)
"""
# On a block, DGL's selections read the sources' fields for the destinations, and `clone` fails.
NO_BLOCK = """
g.clone(), g.local_var()
after(g, lambda g: g.pull([3, 1], message, reduce, update))
after(g, lambda g: g.pull([3, 1], L.function.copy_u("x", "m"), L.function.sum("m", "y")))
after(g, lambda g: g.send_and_recv([2, 0], message, reduce, update))
after(g, lambda g: g.send_and_recv([2, 2], L.function.copy_e("x", "m"), L.function.sum("m", "x")))
after(g, lambda g: g.prop_nodes([[1], [3, 1]], message, reduce))
after(g, lambda g: g.prop_edges([[0], [2, 1]], message, reduce, update))
after(g, lambda g: g.push([3, 1], message, reduce, update))
L.edge_subgraph(g, [2, 0, 2]), g.edge_subgraph([]), g.edge_subgraph(g.edata["x"][:, 0] > 0)
g.edge_subgraph([2, 0], relabel_nodes=False), g.edge_subgraph([1], store_ids=False)
L.remove_edges(g, [2, 0, 2]), L.remove_edges(g, 1, store_ids=True), L.remove_edges(g, []), g
after(g, lambda g: g.remove_edges(g.edges("eid")))
L.remove_nodes(g, [2, 0], g.dsttypes[0]), L.remove_nodes(g, 1, g.srctypes[0], store_ids=True), g
L.remove_nodes(g, [], g.dsttypes[0]), after(g, lambda g: g.remove_nodes(3, g.srctypes[0]))
L.add_nodes(g, 2, {"x": torch.ones(2, 3), "y": torch.ones(2)}, g.dsttypes[0]), g
L.add_edges(g, [0, 50], [1, 52], {"w": torch.ones(2, 1)}), L.add_edges(g, 0, [1, 2]), g
L.reverse(g), g.reverse(False, True), L.reverse(g, share_edata=True)
L.to_simple(g), g.to_simple(None, True, False), L.to_simple(g, "c", copy_edata=True)
L.to_simple(g, copy_edata=True, aggregator="sum"), L.ToSimple(aggregator="mean")(g)
L.compact_graphs(g), L.compact_graphs(g, {g.dsttypes[0]: ids(4, 0)}, False, False)
L.compact_graphs([g.edge_subgraph(e, relabel_nodes=False) for e in ([2], [1, 0])])
L.AddSelfLoop()(g), L.AddSelfLoop(True, False, ["w"], 2.0)(g), L.RemoveSelfLoop()(g)
L.DropEdge()(g), L.DropNode(0.3)(g), L.DropEdge(0)(g), L.DropNode(0)(g), g
L.FeatMask(0.5, ["x"], ["x"])(g), g
L.RowFeatNormalizer(False, ["x"], ["x"])(g), g
L.RowFeatNormalizer(True, ["x"])(g)
L.GCNNorm()(g), g
L.GCNNorm("unweighted")(g)
L.batch([g, g]), L.batch([g, g], ["x"], None), L.unbatch(L.batch([g, L.remove_edges(g, 0)]))
L.sum_nodes(L.batch([g, g]), "x", ntype=g.dsttypes[0]), L.mean_edges(L.batch([g, g]), "x")
"""
BIPARTITE = """
g.subgraph({"z": [3, 1, 0], "a": [1, 2]}), L.node_subgraph(g, {"a": [1]})
g.in_subgraph({"a": [3, 1]}), g.in_subgraph({"a": [3, 1]}, relabel_nodes=True)
g.out_subgraph({"z": [3, 1]}), g.out_subgraph({"z": [3, 1]}, relabel_nodes=True)
[g.khop_in_subgraph({"a": [3, 1], "z": [0]}, k) for k in range(3)]
[g.khop_out_subgraph({"z": [3, 1]}, k) for k in range(3)]
g.ndata["x"], g.nodes("a"), g.nodes["z"].data["x"], g.node_attr_schemes("a"), g.num_nodes("a")
after(g, lambda g: g.apply_nodes(update, [2, 0], "a"))
L.add_reverse_edges(g, ignore_bipartite=True)
"""
ORDINARY = """
g.nodes(), g.nodes[[2, 0]].data["x"], g.node_attr_schemes(), dict(g.ndata), sizes(g)
L.node_subgraph(g, [3, 1, 0]), g.subgraph([]), g.subgraph(g.ndata["x"][:, 0] > 0)
g.subgraph(g.nodes().flip(0), store_ids=False), g.subgraph([3, 1], relabel_nodes=False)
L.in_subgraph(g, [3, 1]), g.in_subgraph([3, 1, 3], relabel_nodes=True, store_ids=False)
L.out_subgraph(g, [3, 1]), g.out_subgraph([3, 1], relabel_nodes=True)
g.sample_neighbors([3, 1], -1, "out").edata[L.EID].sort()[0], g.sample_neighbors(nodes=[2], fanout=-1).in_degrees()
[L.khop_in_subgraph(g, [3, 1, 3], k) for k in range(4)], g.khop_in_subgraph(1, 1, relabel_nodes=False)
[L.khop_out_subgraph(g, [3, 1], k) for k in range(4)], g.khop_out_subgraph(1, 2, store_ids=False)
g.filter_nodes(lambda n: n.data["x"][:, 0] > 0), g.filter_nodes(lambda n: n.data["n"] > 1, [3, 0, 2])
after(g, lambda g: g.apply_nodes(update)), after(g.clone(), lambda g: g.apply_nodes(update, [2, 0]))
after(g, lambda g: [g.set_n_initializer(sevens, "x"), g.set_e_initializer(sevens), g.add_edges(0, 200)])
after(g, lambda g: [g.set_n_initializer(sevens), g.update_all(message, reduce), g.add_nodes(2)])
L.add_self_loop(g), g.add_self_loop(["w"], "max"), g.add_self_loop(fill_data="mean")
L.remove_self_loop(g), g.remove_self_loop()
L.add_reverse_edges(g), L.add_reverse_edges(g, None, False, True, exclude_self=False)
L.add_reverse_edges(g, copy_edata=True), L.to_bidirected(g), L.to_bidirected(g, True)
L.line_graph(g), g.line_graph(False, True)
[L.khop_graph(g, k) for k in range(4)], L.khop_graph(g, 2, False)
L.AddReverse()(g), L.AddReverse(True)(g), L.ToSimple()(g)
L.Compose([L.AddReverse(), L.ToSimple()])(g), repr(L.Compose([L.AddReverse(), L.ToSimple()]))
L.bfs_nodes_generator(g, 1), L.bfs_nodes_generator(g, [3, 0], True), L.bfs_nodes_generator(g, [])
L.topological_nodes_generator(dag), L.topological_nodes_generator(dag, True)
after(dag, lambda g: L.prop_nodes_topo(g, message, reduce, apply_node_func=update))
after(dag, lambda g: L.prop_nodes_topo(g, L.function.copy_u("x", "m"), L.function.sum("m", "x"), True))
after(g, lambda g: L.prop_nodes(g, L.bfs_nodes_generator(g, 1), message, reduce, update))
after(g, lambda g: L.prop_edges(g, [[0, 1], [2]], message, reduce, update))
L.to_networkx(g), g.to_networkx(["x"], ["w"])
L.from_networkx(g.to_networkx(["x"], ["w"]), ["x"], ["w"], "id"), L.from_networkx(g.to_networkx())
L.from_networkx(nx.Graph(g.to_networkx())), L.DGLGraph(nx.DiGraph(g.to_networkx()))
L.from_scipy(g.adj_external(scipy_fmt="coo").astype("f"), "w"), L.from_scipy(g.adj_external(scipy_fmt="csr"))
L.graph(g.edges()), L.graph(tuple(x.tolist() for x in g.edges()), idtype=torch.int32, num_nodes=200)
L.graph(("csr", (*g.adj_tensors("csr")[:2], [])), idtype=g.idtype)
[f(g, "x") for f in (L.sum_nodes, L.mean_nodes, L.max_nodes, L.softmax_nodes, L.readout_nodes)]
[f(g, "x") for f in (L.sum_edges, L.mean_edges, L.softmax_edges, L.readout_edges)]
L.readout_nodes(g, "x", "x", op="min"), L.mean_edges(g, "x", "w"), L.max_edges(L.batch([dag] * 2), "x")
L.broadcast_nodes(g, L.sum_nodes(g, "x")), L.broadcast_edges(g, L.sum_nodes(g, "x"))
L.topk_nodes(g, "x", 3), L.topk_nodes(g, "x", 4, descending=False, sortby=-1)
L.topk_nodes(g, "x", 7, sortby=0)[0], L.topk_edges(L.batch([L.unbatch(g)[0]] * 2), "x", 5)[0]
L.topk_edges(L.batch([L.unbatch(g)[0]] * 2), "x", 2, sortby=1)
L.unbatch(g), sizes(L.batch([g, g])), sizes(L.remove_nodes(g, [1, 3])), sizes(L.remove_edges(g, [0, 2]))
sizes(after(L.graph(g.edges(), num_nodes=g.num_nodes()), lambda h: [h.set_batch_num_nodes(g.batch_num_nodes()), h.set_batch_num_edges(g.batch_num_edges())]))
L.unbatch(L.batch([g, g]), torch.tensor([g.num_nodes()] * 2), torch.tensor([g.num_edges()] * 2))
"""
ALONE = """
L.DGLGraph(), after(L.DGLGraph(), lambda g: [g.add_nodes(3), g.add_edges([0, 1], 2)])
L.graph([(0, 1), (2, 3)]), L.graph([[0, 1], [2, 3]]), L.graph(([0, 1], [2, 3])), L.graph(([], []))
L.heterograph({("a", "to", "a"): ([0], [2])}), L.heterograph({("b", "to", "a"): ([0], [2])})
L.rand_graph(9, 20).num_edges(), L.rand_bipartite("u", "e", "v", 3, 4, 12).in_degrees()
L.NID, L.EID, L.init.zero_initializer((2, 3), torch.int8, torch.device("cpu"), slice(0, 2))
L.knn_graph(points[0], 4), L.knn_graph(points[0], 3, exclude_self=True), L.knn_graph(points[0], 50)
sizes(L.knn_graph(points, 4)), sizes(L.knn_graph(points, 4, exclude_self=True))
L.knn_graph(points[0], 4, dist="cosine"), L.knn_graph(points, 4, "kd-tree")
L.laplacian_lambda_max(L.batch([L.from_networkx(nx.gnm_random_graph(n, 3 * n, 1)) for n in (9, 150, 9, 30)]))
L.laplacian_lambda_max(L.batch([L.from_networkx(nx.cycle_graph(n, nx.DiGraph)) for n in (5, 8)]))
"""
CASES = [
    (kind, line)
    for lines, kinds in [
        (ANY_GRAPH, "graph bipartite block"),
        (NO_BLOCK, "graph bipartite"),
        (BIPARTITE, "bipartite"),
        (ORDINARY, "graph batch"),
    ]
    for line in lines.strip().splitlines()
    for kind in kinds.split()
]


def run(lib, line, g=None):
    names = {"L": lib, "g": g, "ids": lambda *ids: torch.tensor(ids, dtype=g.idtype)}
    if "dag" in line:
        src, dst = g.edges()
        names["dag"] = lib.remove_edges(g, g.edges("eid")[src >= dst])
    torch.manual_seed(0)
    names["points"] = torch.randn(3, 20, 5)
    return plain(eval(line, globals() | names))


@pytest.mark.parametrize(("kind", "line"), CASES)
def test_same_result(dgl, kind, line):
    for seed, (n, m) in enumerate(SHAPES):
        idtype = torch.int32 if seed == 1 else torch.int64
        ours, theirs = (run(L, line, make(L, kind, seed, n, m, idtype)) for L in (minidgl, dgl))
        # With int32 ids, DGL returns a few results as int64 all the same.
        torch.testing.assert_close(ours, theirs, check_dtype=seed != 1)


@pytest.mark.parametrize("line", ALONE.strip().splitlines())
def test_same_result_without_a_graph(dgl, line):
    torch.testing.assert_close(run(minidgl, line), run(dgl, line))


def shared_callables(dgl):
    modules = [
        "batching",
        "convert",
        "graph",
        "graphs",
        "random",
        "readout",
        "transforms",
        "traversal",
    ]
    for ours, theirs in (minidgl, dgl), (minidgl.Graph, dgl.DGLGraph):
        for name in dir(ours):
            x = getattr(ours, name)
            owner = (getattr(x, "__module__", None) or "").partition(".")[2].partition(".")[0]
            if name[0] != "_" and callable(x) and owner in modules and hasattr(theirs, name):
                yield name, x, getattr(theirs, name), ours is minidgl.Graph


def test_signatures_accept_what_dgls_do(dgl):
    renamed = {
        "message_fn": "message_func",
        "reduce_fn": "reduce_func",
        "update_fn": "apply_node_func",
    }
    for name, ours, theirs, is_method in shared_callables(dgl):
        if name == "sample_neighbors":  # DGL has a private argument before the last two
            continue
        if ours is minidgl.Graph:  # DGL's other arguments are its internals
            continue
        ours, theirs = (
            list(inspect.signature(f).parameters.values())[is_method:] for f in (ours, theirs)
        )
        ours = [a for a in ours if a.name != "_"]  # it only explains a slip
        assert len(ours) >= len(theirs), name
        for a, b in zip(ours, theirs):
            assert (renamed.get(a.name, a.name), a.kind) == (b.name, b.kind), name
            needed = b.default in (b.empty, "default")  # that string stands in for a function
            assert needed or str(a.default) == str(b.default), (name, a.name)
        assert all(a.default is not a.empty or a.kind is a.VAR_KEYWORD for a in ours[len(theirs) :])


def test_every_shared_name_is_compared(dgl):
    source = ANY_GRAPH + NO_BLOCK + BIPARTITE + ORDINARY + ALONE + inspect.getsource(sizes)
    for path in Path(__file__).parents[1].glob("*/test_*.py"):  # the other subjects' own tests
        text = path.read_text("utf-8")
        source += text if "dgl" in text.replace("minidgl", "") and path != Path(__file__) else ""
    missing = {name for name, *_ in shared_callables(dgl) if not re.search(rf"\b{name}\b", source)}
    # These fail in DGL without its sparse library, are abstract, or have no result to compare.
    assert missing <= {
        "adj",
        "adjacency_matrix",
        "BaseTransform",
        "seed",
        "local_scope",
        "DGLHeteroGraph",
        "laplacian_pe",  # older names of two that are compared
        "LaplacianPE",
    }


def builtins():
    names = [f"{a}_{op}_{b}" for a in "uve" for b in "uve" if a != b for op in OPS]
    return ["copy_u", "copy_e", *names]


OPS = ["add", "sub", "mul", "div", "dot"]


@pytest.mark.parametrize("name", builtins())
@pytest.mark.parametrize("kind", ["graph", "bipartite"])
def test_builtins_agree_in_value_and_gradient(dgl, name, kind):
    places = name[-1] if "copy" in name else name[0] + name[-1]

    def results(lib):
        g = make(lib, kind, 0, 9, 24, torch.int64)
        data = {"u": g.srcdata, "v": g.dstdata, "e": g.edata}
        torch.manual_seed(1)
        shapes = [(2, 3), (1, 3) if "dot" in name else (2, 1)]
        xs = [
            (torch.rand(len(data[p]["x"]), *shape, dtype=torch.float64) + 0.5).requires_grad_()
            for p, shape in zip(places, shapes)
        ]
        for place, x in zip(places, xs):
            data[place][place] = x
        send = getattr(lib.function, name)(*places, "m")
        g.apply_edges(send)
        outs = [g.edata["m"], getattr(lib.ops, name)(g, *xs)]
        for reducer in "sum", "mean", "max", "min":
            g.update_all(send, getattr(lib.function, reducer)("m", "out"))
            outs.append(g.dstdata["out"])
            if hasattr(dgl.ops, f"{name}_{reducer}"):  # in DGL's, empty rows are infinite
                outs.append(getattr(lib.ops, f"{name}_{reducer}")(g, *xs)[g.in_degrees() > 0])
        return [[out, *torch.autograd.grad(out, xs, torch.randn_like(out))] for out in outs]

    torch.testing.assert_close(results(minidgl), results(dgl))


def test_other_ops_agree_in_value_and_gradient(dgl):
    def results(lib):
        g, ops = make(lib, "graph", 0, 9, 24, torch.int64), lib.ops
        x, w = g.ndata["x"].requires_grad_(), g.edata["x"].requires_grad_()
        outs = [
            ops.gspmm(g, "mul", "sum", x, w),
            ops.gsddmm(g, "div", w, x, "e", "v"),
            ops.edge_softmax(g, w),
            ops.edge_softmax(g, w, norm_by="src"),
            ops.edge_softmax(g, w[:3], torch.tensor([23, 1, 4])),
            *[ops.segment_reduce(torch.tensor([4, 5]), x, r) for r in ("sum", "mean", "max")],
        ]
        torch.manual_seed(1)
        return [
            [out, *torch.autograd.grad(out, [x, w], torch.randn_like(out), materialize_grads=True)]
            for out in outs
        ]

    torch.testing.assert_close(results(minidgl), results(dgl))
