"""Fields of whole graphs, and the transforms through which a batch stays one."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import minidgl
from minidgl import DGLError

HERE = Path(__file__).parent


def member(i, typed=False):
    n = 3 + i
    ring = list(range(n)), [*range(1, n), 0]
    if typed:
        g = minidgl.heterograph({("a", "r", "a"): ring, ("a", "s", "b"): ([0], [i])})
    else:
        g = minidgl.graph(ring)
        g.ndata["of"], g.edata["w"] = torch.full((n,), float(i)), torch.full((n,), float(i))
    g.gdata["y"], g.gdata["cell"] = torch.tensor([10 + i]), torch.full((1, 3, 3), float(i))
    return g


def three(typed=False):
    return minidgl.batch([member(i, typed) for i in range(3)])


def saved(g):
    torch.save(g, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


ANY_GRAPH = {
    "clone": lambda g: g.clone(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda g: pickle.loads(pickle.dumps(g)),
    "torch.save": saved,
    "int": lambda g: g.int(),
    "to_double": minidgl.to_double,
    "reverse": minidgl.reverse,
    "AddSelfLoop": minidgl.AddSelfLoop(),
    "RemoveSelfLoop": minidgl.RemoveSelfLoop(),
    "AddReverse": minidgl.AddReverse(copy_edata=True),
    "DropEdge": minidgl.DropEdge(),
    "to_simple": minidgl.to_simple,
    "add_edges": lambda g: minidgl.add_edges(g, 0, 1, etype=g.etypes[0]),
    "remove_edges": lambda g: minidgl.remove_edges(g, [0], g.etypes[0]),
    "remove_nodes": lambda g: minidgl.remove_nodes(g, [0, 5], g.ntypes[0]),
    "metapath": lambda g: minidgl.metapath_reachable_graph(g, g.etypes[:1] * 2),
    "edge_type_subgraph": lambda g: g.edge_type_subgraph(g.etypes[:1]),
    "in_subgraph": lambda g: g.in_subgraph({g.ntypes[0]: [0, 4]}),
    "sample_neighbors": lambda g: g.sample_neighbors({g.ntypes[0]: [0, 4]}, 1),
    "mask": lambda g: g.subgraph({t: g.nodes(t) % 4 != 1 for t in g.ntypes}),
    "merge": lambda g: minidgl.merge([g, g]),
    "again": lambda g: minidgl.batch(minidgl.unbatch(g)),
    "slices": lambda g: minidgl.batch([minidgl.slice_batch(g, i) for i in (0, 1, -1)]),
    "view": lambda g: g[g.etypes[0]].clone(),
}
ONE_RELATION = {
    "khop_graph": lambda g: minidgl.khop_graph(g, 2),
    "to_bidirected": lambda g: g.to_bidirected(copy_ndata=True),
    "add_reverse_edges": minidgl.add_reverse_edges,
    "reorder": lambda g: minidgl.reorder_graph(g.add_self_loop()),
    "rcmk": lambda g: minidgl.reorder_graph(g, "rcmk"),
    "to_homogeneous": lambda g: minidgl.to_homogeneous(g, ndata=["of"]),
    "adj_sum": lambda g: minidgl.adj_sum_graph([g, g], "w"),
    "adj_product": lambda g: minidgl.adj_product_graph(g, g, "w"),
    "edges only": lambda g: g.edge_subgraph([0, 5], relabel_nodes=False),
}


@pytest.mark.parametrize(
    ("name", "typed"),
    [(name, False) for name in ANY_GRAPH | ONE_RELATION] + [(name, True) for name in ANY_GRAPH],
)
def test_a_batch_and_its_gdata_survive(name, typed):
    g = (ANY_GRAPH | ONE_RELATION)[name](three(typed))
    assert g.batch_size == 3 and g.gdata["y"].tolist() == [10, 11, 12]
    for i, part in enumerate(minidgl.unbatch(g)):
        assert part.gdata["y"].tolist() == [10 + i]
        assert part.gdata["cell"].shape == (1, 3, 3) and (part.gdata["cell"] == i).all()
        if "of" in part.ndata:
            assert part.num_nodes() and (part.ndata["of"] == i).all()


def test_the_line_graph_of_a_batch_is_the_batch_of_line_graphs():
    lines = three().line_graph(shared=True)
    assert minidgl.sum_nodes(lines, "w").tolist() == [0, 4, 10]
    assert lines.gdata["y"].tolist() == [10, 11, 12]
    for i, part in enumerate(minidgl.unbatch(lines)):
        torch.testing.assert_close(part.edges(), member(i).line_graph().edges())


def test_to_heterogeneous_keeps_a_batch():
    g = three()
    g.ndata[minidgl.NTYPE], g.edata[minidgl.ETYPE] = g.nodes() % 2, torch.zeros(12).long()
    g = minidgl.to_heterogeneous(g, ["a", "b"], ["r"])
    assert g.batch_num_nodes("a").tolist() == [2, 2, 2] and g.gdata["y"].tolist() == [10, 11, 12]


@pytest.mark.parametrize(
    "mix",
    [
        lambda g: g.add_self_loop().line_graph(),
        lambda g: minidgl.reorder_graph(g, "custom", "src", True, {"nodes_perm": range(12)[::-1]}),
        lambda g: minidgl.to_homogeneous(minidgl.batch([member(0, True)] * 3, gdata=None)),
    ],
)
def test_no_readout_mixes_the_graphs_of_a_former_batch(mix):
    g = mix(minidgl.batch(minidgl.unbatch(three()), gdata=None))
    g.ndata["h"] = torch.ones(g.num_nodes())
    with pytest.raises(DGLError, match="batch of 3"):
        minidgl.sum_nodes(g, "h")
    g.set_batch_num_nodes([g.num_nodes()])
    assert minidgl.sum_nodes(g, "h").tolist() == [g.num_nodes()]


def test_gdata_waits_for_a_batch_to_be_divided_again():
    g = three()
    g.add_nodes(1)
    with pytest.raises(DGLError, match="set_batch_num_nodes"):
        g.gdata["y"]
    with pytest.raises(DGLError, match="3 rows"):
        g.set_batch_num_nodes([6, 7])
    g.set_batch_num_nodes([3, 4, 6])
    assert g.gdata["y"].tolist() == [10, 11, 12]


@pytest.mark.parametrize("typed", [False, True])
def test_writes_stay_in_their_scope_and_their_clone(typed):
    g = member(0, typed)
    clone, view = g.clone(), g.gdata
    with g.local_scope():
        view["y"] = torch.tensor([0])
        del g.gdata["cell"]
        assert dict(g.gdata) == {"y": 0}
    g[g.etypes[0]].gdata["z"] = torch.ones(1)
    assert list(g.gdata) == ["y", "cell", "z"] and g.gdata["y"] == 10 and "z" not in clone.gdata


def test_mistakes():
    g = member(0)
    with pytest.raises(DGLError, match="needs 1 rows, one per graph"):
        g.gdata["cell"] = torch.eye(3)
    with pytest.raises(KeyError, match="gdata"):
        g.gdata["label"]
    del g.gdata["cell"]
    with pytest.raises(DGLError, match="'cell' graph 0 has no such field in gdata"):
        minidgl.batch([g, member(1)])
    assert list(minidgl.batch([g, member(1)], gdata=["y"]).gdata) == ["y"]


def test_gradients_reach_the_members():
    graphs = [member(0), member(1)]
    for g in graphs:
        g.gdata["cell"].requires_grad_()
    minidgl.slice_batch(minidgl.batch(graphs), 1).gdata["cell"].sum().backward()
    assert [g.gdata["cell"].grad.sum() for g in graphs] == [0, 9]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("picked", [None, [5, 1, 3, 2]])
def test_files(tmp_path, picked, mmap):
    graphs = [member(0), member(1), three(), three(True), minidgl.graph(([0], [1])), three()]
    minidgl.save_graphs(tmp_path / "g", graphs)
    found, _ = minidgl.load_graphs(tmp_path / "g", picked, mmap=mmap)
    for i, g in zip(picked or range(6), found, strict=True):
        torch.testing.assert_close(dict(g.gdata), dict(graphs[i].gdata))


def test_version_2_opens():
    pickled = pickle.loads((HERE / "version-2.pickle").read_bytes())
    for g in pickled, minidgl.load_graphs(HERE / "version-2.graphs")[0][0]:
        assert g.batch_num_nodes("u").tolist() == [2, 2] and not g.gdata
        assert g.edges["buys"].data["w"].tolist() == [0.5, 2, 0.5, 2]
        assert minidgl.categories(g.nodes["u"].data["kind"]) == ["home", "work"]


@pytest.mark.slow
def test_pyg():
    pyg = pytest.importorskip("torch_geometric.data")
    for g in member(0), three(), member(1, True), three(True):
        # With as many edges as nodes, PyG takes a field for the nodes' unless it is listed.
        back = minidgl.from_pyg(minidgl.to_pyg(g), edge_attrs=list(g.edata))
        assert set(back.edata) == set(g.edata)
        assert back.batch_size == g.batch_size and set(back.ndata) == set(g.ndata)
        torch.testing.assert_close(dict(back.gdata), dict(g.gdata))

    def data(n, y, **more):
        ends = torch.tensor([[0], [n - 1]])
        return pyg.Data(torch.ones(n, 2), ends, y=y, face=torch.zeros(3, n + 5).long(), **more)

    molecules = [data(n, torch.tensor([n]), cell=torch.eye(3)) for n in (1, 3, 4)]
    joined = minidgl.from_pyg(pyg.Batch.from_data_list(molecules), graph_attrs=["y", "cell"])
    each = minidgl.batch([minidgl.from_pyg(x, graph_attrs=["y", "cell"]) for x in molecules])
    for g in joined, each:
        assert g.gdata["y"].tolist() == [1, 3, 4] and g.gdata["cell"].shape == (3, 3, 3)
    assert [list(minidgl.from_pyg(x).gdata) for x in molecules] == [["y"]] * 3
    assert minidgl.from_pyg(data(3, torch.ones(12))).gdata["y"].shape == (1, 12)
    by_node = minidgl.from_pyg(data(3, torch.ones(3)))
    assert "y" in by_node.ndata and not by_node.gdata


@pytest.mark.parametrize("typed", [False, True])
def test_the_repr_names_a_batch_and_its_gdata(typed):
    assert "batch_size=3" in repr(three(typed)) and "'cell'" in repr(three(typed))
    assert "batch" not in repr(member(0, typed))


def test_a_notebook_shows_the_fields(monkeypatch):
    assert "<table" in member(0)._repr_html_()
    monkeypatch.setattr("minidgl.methods.copies.optional", lambda path: None)
    assert member(0)._repr_html_() is None


@pytest.mark.parametrize("y", [2, 0.5, True])
def test_a_pyg_label_may_be_a_number(y):
    pyg = pytest.importorskip("torch_geometric.data")
    g = minidgl.from_pyg(pyg.Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2, y=y))
    assert list(g.gdata) == ["y"] and g.gdata["y"].tolist() == [y]


@pytest.mark.parametrize("y", [np.array([1.0, 0.0]), [1.0, 0.0], torch.tensor([1.0, 0.0])])
def test_pyg_gives_the_same_fields_before_and_after_batching(y):
    pyg = pytest.importorskip("torch_geometric.data")
    more = {"energy": 1.5, "surface": torch.ones(1), "hedges": torch.tensor([7]), "smiles": "CO"}
    ends = torch.tensor([[0, 1, 2], [1, 2, 0]])
    data = pyg.Data(edge_index=ends, pair_index=ends, num_nodes=5, y=y, **more)
    expected = {"y": [[1, 0]] * 2, "energy": [1.5] * 2, "surface": [1] * 2, "hedges": [7] * 2}
    together = minidgl.from_pyg(pyg.Batch.from_data_list([data, data]))
    for g in together, minidgl.batch([minidgl.from_pyg(data)] * 2):
        assert {name: x.tolist() for name, x in g.gdata.items()} == expected


def test_a_graph_that_mixes_its_members_is_saved_as_it_is(tmp_path):
    mixed = minidgl.batch([minidgl.graph(([0], [1]))] * 2).add_self_loop().line_graph()
    mixed.ndata["h"] = torch.ones(6)
    minidgl.save_graphs(tmp_path / "g.bin", [mixed, three().subgraph([0, 3, 7])])
    mixed, part = minidgl.load_graphs(tmp_path / "g.bin")[0]
    with pytest.raises(DGLError, match="made from a batch of 2"):
        minidgl.sum_nodes(mixed, "h")
    part.set_batch_num_nodes([1, 1, 1])
    assert part.gdata["y"].tolist() == [10, 11, 12]


@pytest.mark.parametrize("sizes", [(10, 15), (10, 14), (5, 7), (2, 4)])
def test_a_pyg_batch_whose_totals_coincide(sizes):
    pyg = pytest.importorskip("torch_geometric.data")
    own = {"y": torch.arange(12.0), "cell": torch.eye(3)}
    graphs = [pyg.Data(torch.ones(n, 1), torch.zeros(2, 2 * n).long(), **own) for n in sizes]
    g = minidgl.from_pyg(pyg.Batch.from_data_list(graphs))
    assert (list(g.ndata), list(g.edata)) == (["x"], [])
    assert all(g.gdata[name].equal(torch.stack([x, x])) for name, x in own.items())


def test_no_field_takes_the_place_of_pygs_own():
    pytest.importorskip("torch_geometric")
    part = minidgl.to_pyg(minidgl.graph(([0, 1], [1, 2])).subgraph([1, 2]))
    assert (part[minidgl.NID].tolist(), part.e_id.tolist()) == ([1, 2], [1])
    g = minidgl.batch([minidgl.graph(([0], [1]))] * 2)
    g.ndata["batch"] = torch.zeros(4)
    with pytest.raises(DGLError, match="'batch' is taken"):
        minidgl.to_pyg(g)
