import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.files.libraries import from_pyg, from_torch_sparse, to_pyg, to_scipy, to_torch_sparse

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS")
DENSE = [[0, 6, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


@pytest.fixture
def g():
    g = minidgl.graph(([2, 0, 0], [0, 1, 1]), num_nodes=4)
    g.ndata["x"], g.edata["w"] = torch.randn(4, 2), torch.tensor([1.0, 2, 4], requires_grad=True)
    return g


def shop():
    g = minidgl.heterograph({("user", "buys", "item"): ([1], [2])}, {"user": 2, "item": 4})
    g.srcdata["x"], g.dstdata["x"], g.edata["x"] = torch.ones(2), torch.ones(4, 3), torch.ones(1)
    return g


def test_pyg_round_trip(pyg, g, contents):
    data = to_pyg(g)
    assert data.validate() and data.num_nodes == 4 and data.x is g.ndata["x"]
    assert data.edge_index.tolist() == [[2, 0, 0], [0, 1, 1]]
    assert contents(from_pyg(data)) == contents(g)
    assert to_pyg(shop()).validate()
    assert contents(from_pyg(to_pyg(shop()))) == contents(shop())


def test_messages_flow_the_same_way(pyg, g):
    fn = minidgl.function
    g.update_all(fn.copy_u("x", "m"), fn.sum("m", "y"))
    data = to_pyg(g)
    torch.testing.assert_close(pyg.nn.SimpleConv()(data.x, data.edge_index), g.ndata["y"])


def test_pyg_batch_and_graph_labels(pyg, g):
    data = to_pyg(g)
    data.y = torch.tensor([1])
    batch = from_pyg(pyg.data.Batch.from_data_list([data, data]))
    assert (batch.batch_num_nodes().tolist(), batch.batch_num_edges().tolist()) == ([4, 4], [3, 3])
    assert (list(batch.ndata), list(batch.edata)) == (["x"], ["w"])


def test_as_many_edges_as_nodes(pyg, contents):
    ring = minidgl.graph(([0, 1], [1, 0]))
    ring.ndata["x"], ring.edata["w"] = torch.randn(2), torch.randn(2)
    assert contents(from_pyg(to_pyg(ring), edge_attrs="w")) == contents(ring)


def test_pyg_without_edges_or_with_an_edge_index_object(pyg):
    assert from_pyg(pyg.data.Data(x=torch.ones(3, 1))).num_nodes() == 3
    g = from_pyg(pyg.data.Data(edge_index=pyg.EdgeIndex([[0], [1]]), num_nodes=2))
    assert [(type(ids), ids.tolist()) for ids in g.edges()] == [(torch.Tensor, [i]) for i in (0, 1)]


def test_pyg_errors(pyg, g):
    with pytest.raises(DGLError, match="no attribute 'z'"):
        from_pyg(to_pyg(g), node_attrs=["z"])
    with pytest.raises(DGLError, match="node id 5"):
        from_pyg(pyg.data.Data(edge_index=torch.tensor([[0], [5]]), num_nodes=2))
    with pytest.raises(DGLError, match="must be PyG's Data"):
        from_pyg(g)
    g.edata["x"] = torch.ones(3)
    with pytest.raises(DGLError, match="'x' is taken"):
        to_pyg(g)


@pytest.mark.parametrize("fmt", ["coo", "csr", "csc"])
def test_matrices(g, fmt):
    assert to_scipy(g, "w", fmt).format == fmt and to_scipy(g, "w", fmt).toarray().tolist() == DENSE
    assert to_scipy(shop(), fmt=fmt).toarray().tolist() == [[0, 0, 0, 0], [0, 0, 1, 0]]
    matrix = to_torch_sparse(g, "w", fmt)
    assert str(matrix.layout).endswith(fmt) and matrix.to_dense().tolist() == DENSE
    back = from_torch_sparse(matrix, "w")
    assert [ids.tolist() for ids in (*back.edges(), back.edata["w"])] == [[0, 2], [1, 0], [6, 1]]
    assert back.num_nodes() == 4
    wide = from_torch_sparse(to_torch_sparse(shop(), fmt=fmt))
    assert (wide.num_src_nodes(), wide.num_dst_nodes()) == (2, 4)


def test_scipy_round_trip_keeps_order_and_repeats(g, contents):
    del g.ndata["x"]
    assert contents(minidgl.from_scipy(to_scipy(g, "w"), "w")) == contents(g)


def test_gradients_cross_torch_sparse(g):
    from_torch_sparse(to_torch_sparse(g, "w"), "w").edata["w"].square().sum().backward()
    assert g.edata["w"].grad.tolist() == [2, 12, 12]


def test_matrix_errors(g):
    g.edata["wide"] = torch.ones(3, 2)
    assert to_torch_sparse(g, "wide").shape == (4, 4, 2)
    for call, message in [
        (lambda: to_scipy(g, "wide"), "one number an edge"),
        (lambda: to_scipy(g, fmt="dense"), "fmt='dense'"),
        (lambda: from_torch_sparse(torch.eye(2)), "to_sparse"),
        (lambda: from_torch_sparse(torch.ones(2, 2, 2).to_sparse()), "two sparse dimensions"),
    ]:
        with pytest.raises(DGLError, match=message):
            call()


def test_hetero_data_both_ways(pyg, contents, typed_graph):
    graphs = typed_graph(minidgl), typed_graph(minidgl, 4)
    data = to_pyg(graphs[0])
    assert data["user", "likes", "item"].edge_index.tolist() == [[1, 0], [2, 0]]
    assert data["item"].x is graphs[0].nodes["item"].data["x"] and data["a/b"].num_nodes == 1
    assert contents(from_pyg(data)) == contents(graphs[0])
    batch = pyg.data.Batch.from_data_list(list(map(to_pyg, graphs)))
    assert contents(from_pyg(batch)) == contents(minidgl.batch(graphs))
    data["user"].age = torch.ones(3)
    g = from_pyg(data, "age", [])
    assert [list(g.nodes[t].data) for t in ("user", "item")] == [["age"], []]
    assert not g.edges["user", "likes", "item"].data
    with pytest.raises(DGLError, match="one relation"):
        to_scipy(g)


def test_hetero_data_without_fields_and_blocks(pyg, typed_graph):
    data = pyg.data.HeteroData()
    data["a", "to", "b"].edge_index = torch.tensor([[0], [2]])
    data["b", "to", "a"].edge_index = torch.tensor([[4], [1]])
    g = from_pyg(data)
    assert (g.num_nodes("a"), g.num_nodes("b"), data.node_types) == (2, 5, [])
    block = to_pyg(minidgl.to_block(typed_graph(minidgl), {"user": [1], "item": [0, 2]}))
    assert (block["user_src"].num_nodes, block["user_dst"].num_nodes) == (2, 1)
    assert block["user_src", "likes", "item_dst"].num_edges == 2
