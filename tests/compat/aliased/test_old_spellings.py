"""The spellings of DGL 0.4 to 0.9, against values worked out by hand."""

import pickle

import dgl
import dgl.function as fn
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch

SRC, DST = [0, 1, 0, 2, 0], [2, 2, 1, 3, 2]


@pytest.fixture
def g():
    g = dgl.DGLGraph()
    g.add_nodes(4)
    for u, v in zip(SRC, DST):
        g.add_edge(u, v)
    g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0, 8.0])
    g.edata["w"] = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    return g


def edges(g, **kwargs):
    return [x.tolist() for x in g.all_edges(order="eid", **kwargs)]


def test_singular_queries(g):
    assert edges(g) == [SRC, DST]
    assert (g.in_degree(2), g.out_degree(0), g.edge_id(2, 3)) == (3, 3, 3)
    assert g.edge_id(0, 2, return_array=True).tolist() == [0, 4]
    assert g.has_node(3) and not g.has_node(4)
    assert g.has_edge_between(0, 1) and not g.has_edge_between(1, 0)
    assert [x.tolist() for x in g.edge_ids(0, 2, force_multi=True)] == [[0, 0], [2, 2], [0, 4]]
    g.readonly()


@pytest.mark.parametrize("fmt", ["csr", "coo"])
@pytest.mark.parametrize("transpose", [False, True])
def test_scipy_matrix(g, fmt, transpose):
    for ids, values in (False, 1), (True, np.arange(5)):
        dense = np.zeros((4, 4))
        np.add.at(dense, (SRC, DST), values)
        found = g.adjacency_matrix_scipy(transpose, fmt, return_edge_ids=ids)
        assert found.format == fmt and (found.toarray() == (dense.T if transpose else dense)).all()


def test_the_adjacency_matrix_reads_like_a_torch_tensor(g):
    matrix = g.adjacency_matrix(transpose=True)
    assert matrix._indices().tolist() == [DST, SRC] and matrix._nnz() == len(matrix._values()) == 5
    assert g.adjacency_matrix().coalesce().values().tolist() == [1, 2, 1, 1]


def test_a_graph_is_refilled_in_place(g):
    source = nx.DiGraph()
    source.add_edge("b", "a", id=1, w=0.5)
    source.add_edge("a", "b", id=0, w=1.5)
    g.from_networkx(source, edge_attrs=["w"])
    assert edges(g) == [[0, 1], [1, 0]] and g.edata["w"].tolist() == [1.5, 0.5]
    assert "h" not in g.ndata
    g.from_networkx(nx.path_graph(3))
    assert edges(g) == [[0, 1, 1, 2], [1, 0, 2, 1]]
    g.from_scipy_sparse_matrix(scipy.sparse.coo_matrix(([1], ([1], [0])), (3, 3)))
    assert edges(g) == [[1], [0]] and g.number_of_nodes() == 3


def register(g):
    g.register_message_func(lambda edges: {"m": edges.src["h"] * edges.data["w"]})
    g.register_reduce_func(lambda nodes: {"sum": nodes.mailbox["m"].sum(1)})


def test_registered_functions_are_the_defaults(g):
    register(g)
    g.register_apply_node_func(lambda nodes: {"out": nodes.data["sum"] + 1})
    g.register_apply_edge_func(lambda edges: {"double": edges.data["w"] * 2})
    copy = g.local_var()
    g.update_all()
    assert g.ndata["sum"].tolist() == [0, 3, 10, 16] and g.ndata["out"].tolist() == [1, 4, 11, 17]
    g.update_all(fn.copy_src("h", "m"))
    assert g.ndata["sum"].tolist() == [0, 1, 4, 4]
    g.update_all(reduce_func=fn.max("m", "sum"))
    assert g.ndata["sum"].tolist() == [0, 3, 5, 16]
    g.apply_edges()
    assert g.edata["double"].tolist() == [2, 4, 6, 8, 10]
    copy.pull([3], inplace=False)
    assert copy.ndata["out"].tolist() == [0, 0, 0, 17]


def test_a_traversal_uses_the_registered_functions():
    chain = dgl.DGLGraph(([0, 1], [1, 2]))
    chain.ndata["h"] = torch.ones(3)
    chain.register_message_func(fn.copy_src("h", "m"))
    chain.register_reduce_func(lambda nodes: {"h": nodes.mailbox["m"].sum(1) + nodes.data["h"]})
    dgl.prop_nodes_topo(chain)
    assert chain.ndata["h"].tolist() == [1, 2, 3]
    dgl.prop_nodes(chain, [[1], [2]])
    assert chain.ndata["h"].tolist() == [1, 3, 6]


def test_messages_are_computed_by_send_and_taken_once_by_recv(g):
    register(g)
    h = g.ndata["h"] = g.ndata["h"].requires_grad_()
    g.send([0, 3])
    g.ndata["h"] = h * 10
    g.send(([1], [2]))
    g.recv([2])
    assert g.ndata["sum"].tolist() == [0, 0, 1 + 40, 0]
    g.ndata["sum"].sum().backward()
    assert h.grad.tolist() == [1, 20, 0, 0]
    g.recv(3)
    assert g.ndata["sum"].tolist() == [0, 0, 41, 16] and list(g.edata) == ["w"]
    g.recv(g.nodes(), apply_node_func=lambda nodes: {"sum": -nodes.data["sum"]})
    assert g.ndata["sum"].tolist() == [0, 0, -41, -16]
    g.send(g.edges("eid"), fn.copy_edge("w", "m"))
    g.recv(g.nodes(), fn.sum("m", "sum"))
    assert g.ndata["sum"].tolist() == [0, 3, 8, 4]


def test_send_needs_a_function(g):
    with pytest.raises(dgl.DGLError, match="register_message_func"):
        g.send()


@pytest.mark.parametrize(
    ("group_by", "selection", "totals"),
    [
        ("src", {}, [9, 2, 9, 4, 9]),
        ("dst", {}, [8, 8, 3, 4, 8]),
        ("dst", {"edges": [4, 2, 1]}, [0, 7, 3, 0, 7]),
    ],
)
def test_group_apply_edges(g, group_by, selection, totals):
    def total(edges):
        w = edges.data["w"]
        return {"total": w.sum(1, keepdim=True).expand_as(w), "h": edges.src["h"]}

    g.group_apply_edges(group_by, total, **selection)
    assert g.edata["total"].tolist() == totals
    assert g.edata["h"].tolist() == [2**u * bool(x) for u, x in zip(SRC, totals)]


def test_a_subgraph_knows_its_parent(g):
    part = g.subgraph([2, 0])
    g.ndata["h"] = -g.ndata["h"]
    part.copy_from_parent()
    assert part.ndata["h"].tolist() == [-4, -1] and part.parent_nid.tolist() == [2, 0]
    assert part.edata["w"].tolist() == [1, 5] and part.parent_eid.tolist() == [0, 4]
    for keep, count in (True, 4), (False, 2):
        assert g.edge_subgraph([3], preserve_nodes=keep).number_of_nodes() == count
        assert dgl.edge_subgraph(g, [3], preserve_nodes=keep).number_of_nodes() == count


def test_typed_graphs():
    knows = dgl.graph([(0, 1)], "user", "knows", card=3)
    buys = dgl.bipartite([(0, 1), (2, 0)], "user", "buys", "item", card=(3, 4))
    buys.edata["w"], buys.nodes["item"].data["h"] = torch.tensor([5, 6]), torch.arange(4)
    g = dgl.hetero_from_relations([knows, buys])
    assert (g.number_of_nodes("user"), g.number_of_nodes("item")) == (3, 4)
    assert edges(g, etype="buys") == [[0, 2], [1, 0]] and edges(g, etype="knows") == [[0], [1]]
    assert g.edges["buys"].data["w"].tolist() == [5, 6] and len(g.nodes["item"].data["h"]) == 4
    assert dgl.to_homo(g).number_of_nodes() == 7
    assert len(dgl.unbatch_hetero(dgl.batch_hetero([g, g]))) == 2
    assert not dgl.batch_hetero([g, g], edge_attrs=None).edges["buys"].data
    wide = dgl.bipartite(scipy.sparse.coo_matrix(([1], ([1], [0])), (2, 5)))
    assert edges(wide) == [[1], [0]] and wide.number_of_nodes("_V") == 5


def test_batches(g):
    both = dgl.BatchedDGLGraph([g, g], ["h"], None)
    assert isinstance(both, dgl.BatchedDGLGraph) and not isinstance(g, dgl.BatchedDGLGraph)
    assert (both.batch_size, list(both.ndata), list(both.edata)) == (2, ["h"], [])
    assert list(dgl.batch([g], node_attrs=None).ndata) == []
    assert pickle.loads(pickle.dumps(dgl.batch)) is dgl.batch  # as a worker's collate_fn


def test_loaders(g):
    from dgl.dataloading.pytorch import EdgeDataLoader, NodeDataLoader

    sampler = dgl.dataloading.MultiLayerFullNeighborSampler(1, return_eids=True)
    ((inputs, outputs, _),) = NodeDataLoader(g, nids=[1, 3], block_sampler=sampler, batch_size=2)
    assert (sorted(inputs.tolist()), outputs.tolist()) == ([0, 1, 2, 3], [1, 3])

    def seen(**options):
        ((_, pair, *_, blocks),) = EdgeDataLoader(g, [3], sampler, **options)
        assert pair.edata[dgl.EID].tolist() == [3]
        return sorted(blocks[0].edata["w"].tolist())

    assert seen() == [1, 2, 4, 5] and seen(exclude="self") == [1, 2, 5]
    assert seen(g_sampling=g.edge_subgraph([1, 2], preserve_nodes=True)) == [2]
    negatives = dgl.dataloading.negative_sampler.Uniform(3)
    ((_, _, negative, _),) = EdgeDataLoader(g, [3], sampler, negative_sampler=negatives)
    assert negative.number_of_edges() == 3


def test_a_hint_is_dropped_but_a_misspelt_keyword_is_not():
    assert dgl.nn.RelGraphConv(2, 3, 4, low_mem=True)
    with pytest.raises(TypeError, match="lowmem"):
        dgl.nn.RelGraphConv(2, 3, 4, lowmem=True)


def test_the_wrappers_compile_whole(g):
    def layer(h):
        with g.local_scope():
            g.ndata["h"] = h
            g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
            return g.ndata["h"]

    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    assert compiled(g.ndata["h"]).tolist() == [0, 1, 4, 4]


def test_a_list_of_built_ins(g):
    messages = [fn.src_mul_edge("h", "w", "v"), fn.copy_edge("w", "w")]
    g.send_and_recv([0, 1, 2], messages, [fn.sum("v", "wv"), fn.max("w", "z")])
    assert g.ndata["wv"].tolist() == [0, 3, 5, 0] and g.ndata["z"].tolist() == [0, 3, 2, 0]
    g.update_all(fn.copy_src("h", "m"), reduce_func=[fn.sum("m", "a"), fn.min("m", "b")])
    assert g.ndata["a"].tolist() == [0, 1, 4, 4] and g.ndata["b"].tolist() == [0, 1, 1, 4]


def test_send_and_recv_on_one_of_several_relations():
    g = dgl.heterograph({("u", "a", "v"): [(0, 1), (1, 2)], ("v", "b", "u"): [(1, 0)]})
    g.nodes["u"].data["h"] = torch.tensor([3.0, 5.0])
    g.send(g.edges(etype="a"), fn.copy_u("h", "m"), etype="a")
    g.recv(g.nodes("v"), fn.sum("m", "s"), lambda n: {"s": -n.data["s"]}, etype="a")
    assert g.nodes["v"].data["s"].tolist() == [0, -3, -5]


def test_older_values_of_arguments(g):
    from dgl.dataloading.neighbor import MultiLayerNeighborSampler

    assert MultiLayerNeighborSampler([None, 2], return_eids=True).fanouts == [-1, 2]
    options = {"weight": False, "bias": False, "allow_zero_in_degree": True}
    x = g.ndata["h"][:, None]
    assert dgl.nn.GraphConv(1, 1, False, **options)(g, x)[:, 0].tolist() == [0, 1, 4, 4]
    both = dgl.nn.GraphConv(1, 1, **options)(g, x)
    assert dgl.nn.GraphConv(1, 1, norm=True, **options)(g, x).equal(both)
    assert len(dgl.nn.RelGraphConv(2, 2, 3, "basis", -1, low_mem=True).linear_r.W) == 3
    assert dgl.batch(graph_list=[dgl.DGLGraph(graph_data=nx.path_graph(3))]).num_edges() == 4


def test_the_inner_names_of_sparse(g):
    A = g.adj().coalesce()
    assert dgl.sparse.spsp_add(A, dgl.sparse.sp_mul(A, 2)).val.tolist() == [3, 6, 3, 3]
    assert dgl.sparse.is_scalar(torch.tensor(2)) and not dgl.sparse.is_scalar(A.val)


def test_a_pickled_scheme_keeps_its_dtype():
    assert dgl.frame.Scheme._reconstruct_scheme((2,), "float16") == ((2,), torch.float16)
