"""Queries, subgraphs, edits and traversals against plain loops and networkx, on both back ends."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
import torch
from torch import tensor

import minidgl
from minidgl import EID, NID, DGLError
from minidgl.structure import edge_lookup as sorted_pairs
from tests.reference import awkward_graph, skewed_graph

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(params=[(7, 0), (7, 20), (60, 90), (30, 1500)], ids=str)
def g(request):
    n, m = request.param
    return skewed_graph(n, m) if m > 1000 else awkward_graph(n, n, num_edges=m)


def rows(ids):
    return list(zip(*[x.tolist() for x in ids]))


def in_parent(part):
    """Each edge's source, destination and id in the graph that `part` was taken from."""
    return rows([*[part.ndata[NID][ids] for ids in part.edges()], part.edata[EID]])


def test_queries(g):
    edges, nodes = rows(g.edges("all")), [5, 1, 5, 0]
    assert rows(g.in_edges(nodes, "all")) == [e for v in nodes for e in edges if e[1] == v]
    assert rows(g.out_edges(nodes, "all")) == [e for u in nodes for e in edges if e[0] == u]
    assert g.successors(1).tolist() == [v for u, v, _ in edges if u == 1]
    assert rows(g.edges("all", "srcdst")) == sorted(edges)
    u, v = torch.cartesian_prod(g.nodes(), g.nodes()).T
    assert rows(g.edge_ids(u, v, return_uv=True)) == sorted(edges)
    lowest = {e[:2]: e[2] for e in reversed(edges)}
    assert g.has_edges_between(u, v).tolist() == [pair in lowest for pair in rows([u, v])]
    assert g.edge_ids(*g.edges()).tolist() == [lowest[e[:2]] for e in edges]
    assert g.is_multigraph == (len(lowest) < len(edges))


def test_adjacency(g):
    g.edata["w"] = torch.rand(g.num_edges(), dtype=torch.float64, requires_grad=True)
    dense = torch.zeros(g.num_nodes(), g.num_nodes(), dtype=torch.float64)
    counts = dense.float().index_put(g.edges(), tensor(1.0), accumulate=True)
    weights = dense.index_put(g.edges(), g.edata["w"], accumulate=True)
    assert g.adj().to_dense().equal(counts) and g.adjacency_matrix(True).to_dense().equal(counts.T)
    torch.testing.assert_close(g.adj(eweight_name="w").to_dense(), weights)
    found = g.adj(eweight_name="w", transpose=True, scipy_fmt="csr").toarray()
    np.testing.assert_allclose(found, weights.detach().T)


def test_subgraphs(g):
    edges, nodes = rows(g.edges("all")), [5, 1, 0, 3]
    among = [e for u in nodes for e in edges if e[0] == u and e[1] in nodes]
    assert in_parent(g.subgraph(nodes)) == among and g.subgraph([]).num_nodes() == 0
    part = g.edge_subgraph(np.arange(len(edges)) % 3 == 0)
    assert in_parent(part) == edges[::3]
    appearing = dict.fromkeys(e[end] for end in (0, 1) for e in edges[::3])
    assert part.ndata[NID].tolist() == list(appearing)
    for k in range(4):
        near, seed = g.khop_out_subgraph(1, k)
        assert near.ndata[NID].tolist() == sorted(nx.ego_graph(g.to_networkx(), 1, k))
        assert near.ndata[NID][seed].tolist() == [1]
    rest = minidgl.remove_nodes(g, nodes, store_ids=True)
    assert sorted(in_parent(rest)) == sorted(e for e in edges if not set(e[:2]) & set(nodes))


def test_merging_and_paths(g):
    edges = rows(g.edges())
    simple, mapping = g.to_simple(writeback_mapping=True)
    counted = list(zip(rows(simple.edges()), simple.edata["count"].tolist()))
    assert counted == sorted(Counter(edges).items()) and rows(simple.find_edges(mapping)) == edges
    assert rows(g.to_bidirected().edges()) == sorted({*edges, *[e[::-1] for e in edges]})
    edges = rows(simple.edges())
    steps = [(i, j) for i, a in enumerate(edges) for j, b in enumerate(edges) if a[1] == b[0]]
    assert rows(simple.line_graph().edges()) == [(i, j) for i, j in steps if i != j]
    two = sorted((edges[i][0], edges[j][1]) for i, j in steps)
    assert sorted(rows(minidgl.khop_graph(simple, 2).edges())) == two


def test_traversals(g):
    levels = minidgl.bfs_nodes_generator(g, [1, 4])
    assert [x.tolist() for x in levels] == list(nx.bfs_layers(g.to_networkx(), [1, 4]))
    src, dst = g.edges()
    dag = g.edge_subgraph(src < dst, relabel_nodes=False)
    levels = minidgl.topological_nodes_generator(dag, reverse=True)
    expected = nx.topological_generations(dag.reverse().to_networkx())
    assert [sorted(x.tolist()) for x in levels] == [sorted(x) for x in expected]
    with pytest.raises(DGLError, match="cycle"):
        minidgl.topological_nodes_generator(dag.add_self_loop())


def test_degrees_after_edits(g):
    for edited in g.add_self_loop(), minidgl.add_nodes(g, 2), minidgl.add_edges(g, 70, [0, 80]):
        degrees = edited.edges()[1].bincount(minlength=edited.num_nodes())
        assert edited.in_degrees().equal(degrees)
        assert edited.has_zero_in_degree == (0 in degrees)


def test_ids_too_long_to_pack_are_sorted_all_the_same():
    big = 2**31 - 2
    g = minidgl.graph(([big, 5, big, big], [big, big, 0, big]), num_nodes=big + 1)
    assert sorted_pairs.by_ends(g.topology).eids.tolist() == [1, 2, 0, 3]
    assert g.edge_ids(big, big) == 0 and g.to_simple().edata["count"].tolist() == [1, 1, 2]


TAKES_IDS = """in_edges out_edges find_edges in_degrees out_degrees predecessors successors subgraph
edge_subgraph in_subgraph out_subgraph remove_nodes remove_edges""".split()  # noqa: SIM905


@pytest.mark.parametrize("bad", [-1, 20, 1.5, 2**32 + 1])
def test_every_bad_id_is_named(bad):
    g = awkward_graph(0)
    calls = [getattr(g, name) for name in TAKES_IDS] + [
        lambda ids: g.edge_ids(ids, 0),
        lambda ids: g.has_edges_between(0, ids),
        lambda ids: g.khop_in_subgraph(ids, 1),
        lambda ids: g.nodes[ids],
        lambda ids: g.edges[ids],
        lambda ids: minidgl.bfs_nodes_generator(g, ids),
        lambda ids: minidgl.compact_graphs(g, ids),
    ]
    for call in calls + [lambda ids: g.add_edges(ids, 0)] * (bad != 20):
        for ids in bad, [bad], tensor([bad]):
            with pytest.raises(DGLError, match=str(bad)):
                call(ids)
    assert rows(g.edges()) == rows(awkward_graph(0).edges())


FAILURES = {
    "id 1 twice": lambda g: g.subgraph([1, 2, 1]),
    r"needs shape \(7,\)": lambda g: g.subgraph(torch.ones(6, dtype=torch.bool)),
    "form='vu'": lambda g: g.in_edges(0, "vu"),
    "order='src'": lambda g: g.edges(order="src"),
    "aggregator='max'": lambda g: g.to_simple(aggregator="max"),
    "scipy_fmt='csc'": lambda g: g.adj_external(scipy_fmt="csc"),
    "fill_data='total'": lambda g: g.add_self_loop(fill_data="total"),
    "one node": lambda g: g.successors([0, 1]),
    "2 sources but 3": lambda g: g.edge_ids([0, 1], [0, 1, 2]),
    "needs 1 rows": lambda g: g.add_edges(0, 9, {"w": torch.ones(2)}),
    "k must be": lambda g: g.khop_in_subgraph(0, -1),
    "at most 2,147,483,647": lambda g: minidgl.khop_graph(g, 200),
    "one set of nodes": lambda g: awkward_graph(0, 7, 5).add_self_loop(),
    "dict by node type": lambda g: awkward_graph(0, 7, 5).subgraph([0]),
    "cannot take a block": lambda g: minidgl.create_block(([0], [0])).subgraph([0]),
}


@pytest.mark.parametrize("message", FAILURES)
def test_bad_input_leaves_the_graph(message):
    g = awkward_graph(0)
    with pytest.raises(DGLError, match=message):
        FAILURES[message](g)
    assert (g.num_nodes(), g.num_edges(), list(g.edata)) == (7, 20, [])


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_tensors_that_go_in_or_come_out_are_the_callers(idtype):
    def results(spoil):
        src, dst, ids = (tensor(x, dtype=idtype) for x in ([2, 0, 2, 1], [0, 1, 0, 2], [2, 0]))
        g = minidgl.graph((src, dst))
        g.ndata["x"], g.edata["x"] = torch.arange(3), torch.arange(4)
        simple, mapping = g.to_simple(writeback_mapping=True, copy_edata=True)
        made = [g, simple, g.subgraph(ids), g.edge_subgraph(ids), g.in_subgraph(ids)]
        made += [minidgl.add_edges(g, ids, ids), minidgl.remove_edges(g, ids, store_ids=True)]
        handed = [src, dst, ids, mapping, g.in_degrees(), g.successors(2), g.batch_num_edges()]
        handed += [*g.edges("all"), *g.edges("all", "srcdst"), *g.adj_tensors("csr")]
        handed += [h.edata[EID] for h in made if EID in h.edata] + [made[2].ndata[NID]]
        for x in handed if spoil else ():
            x.zero_()
        return [
            [
                h.edges("all", "srcdst"),
                h.in_degrees(),
                h.out_edges(h.nodes()),
                h.batch_num_edges(),
                h.ndata["x"],
                h.edata["x"],
            ]
            for h in made
        ]

    torch.testing.assert_close(results(True), results(False))


def test_ids_past_the_end_and_self_loops():
    g = minidgl.graph(([0], [0]))
    g.add_edges(0, 2.0, {"w": tensor([5.0])})
    assert g.has_nodes([2, 3]).tolist() == [True, False]
    assert g.add_self_loop().edata["w"].tolist() == [0, 5, 1, 1, 1]
    assert rows(minidgl.AddSelfLoop()(g).edges()) == [(0, 2), (0, 0), (1, 1), (2, 2)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_graph_on_a_gpu_gives_the_same_results_there():
    def results(device):
        g = minidgl.batch([awkward_graph(0), awkward_graph(1)])
        g.ndata["x"], g.edata["x"] = torch.arange(28.0).view(14, 2), torch.arange(40.0)
        g = g.to(device).add_self_loop()
        made = [g.subgraph([3, 1]), g.in_subgraph(tensor([1])), minidgl.remove_nodes(g, 2)]
        made += [minidgl.ToSimple(aggregator="sum")(g), minidgl.batch(minidgl.unbatch(g))]
        found = [x for h in made for x in (*h.edges(), h.edata["x"], minidgl.sum_nodes(h, "x"))]
        return [*found, *g.in_edges(1), g.edge_ids([1], [1]), *minidgl.topk_nodes(g, "x", 2)]

    torch.testing.assert_close(results("cuda"), [x.cuda() for x in results("cpu")])
