"""Making graphs, from good input and bad."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch

import minidgl
from minidgl import DGLError


def pairs(g):
    return list(zip(*[ids.tolist() for ids in g.edges()]))


@pytest.mark.parametrize(
    "data",
    [
        ([2, 0, 2], [1, 3, 1]),
        [(2, 1), (0, 3), (2, 1)],
        ([2.0, 0.0, 2.0], np.array([1.0, 3.0, 1.0])),
        (np.array([2, 0, 2], np.uint8)[::-1], torch.tensor([1, 3, 1], dtype=torch.int16)),
        ("coo", ([2, 0, 2], [1, 3, 1])),
        ("csr", ([0, 1, 1, 3], [3, 1, 1], [1, 0, 2])),
        ("csc", ([0, 0, 2, 2, 3], [2, 2, 0], [0, 2, 1])),
    ],
)
def test_edges_keep_their_order_and_repeats(data):
    g = minidgl.graph(data, row_sorted=True)
    assert (pairs(g), g.num_nodes()) == ([(2, 1), (0, 3), (2, 1)], 4)


def test_a_tuple_is_ends_and_a_list_is_pairs():
    assert pairs(minidgl.graph(([0, 1], [2, 3]))) == [(0, 2), (1, 3)]
    assert pairs(minidgl.graph([[0, 1], [2, 3]])) == [(0, 1), (2, 3)]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (([0, -1], [1, 1]), {}, "-1"),
        (([0], [5]), {"num_nodes": 5}, "id 5"),
        (([0.5], [1]), {}, "0.5"),
        (([float("nan")], [1]), {}, "nan"),
        (([2**32 + 1], [1]), {"idtype": torch.int32}, "4294967297"),
        (([2**70], [1]), {}, str(2**70)),
        (([10**12], [1]), {}, "relabel"),
        ((["a"], ["b"]), {}, "'a'"),
        (([0, 1], [1]), {}, "2 sources but 1"),
        (([True], [False]), {}, "mask"),
        (torch.zeros(2, 3), {}, r"tuple\(edge_index\)"),
        ([[0, 1, 2], [1, 2, 3]], {}, "use a tuple"),
        (("csr", ([0, 2], [0], [])), {}, "indptr"),
        (([0], [1]), {"num_nodes": -1}, "num_nodes"),
        (([0], [1]), {"idtype": torch.float32}, "idtype"),
    ],
)
def test_bad_edges_are_named(data, options, message):
    with pytest.raises(DGLError, match=message):
        minidgl.graph(data, **options)


def test_networkx_nodes_are_numbered_by_sorted_label():
    source = nx.Graph([("c", "a", {"w": 1.0}), ("b", "b", {"w": 2.0}), ("a", "b", {"w": 3.0})])
    nx.set_node_attributes(source, {"a": [1, 2], "b": [3, 4], "c": [5, 6]}, "x")
    g = minidgl.from_networkx(source, ["x"], ["w"])
    weights = sorted(zip(pairs(g), g.edata["w"].tolist()))
    assert weights == [((0, 1), 3), ((0, 2), 1), ((1, 0), 3), ((1, 1), 2), ((2, 0), 1)]
    assert g.ndata["x"].tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(DGLError, match="Node 'a' has no attribute 'y'"):
        minidgl.from_networkx(source, ["y"])


def test_networkx_labels_need_not_be_sortable():
    g = minidgl.from_networkx(nx.MultiDiGraph([("a", 1), ((2, 3), "a"), ("a", 1)]))
    assert pairs(g) == [(0, 1), (0, 1), (2, 0)]
    assert minidgl.from_networkx(nx.empty_graph(3)).num_nodes() == 3


def test_networkx_round_trip():
    g = minidgl.graph(([2, 0, 2, 1], [0, 1, 0, 1]), num_nodes=4)
    g.ndata["x"], g.edata["w"] = torch.randn(4, 2), torch.randn(4)
    back = minidgl.from_networkx(g.to_networkx(["x"], ["w"]), ["x"], ["w"], "id")
    assert pairs(back) == pairs(g)
    assert back.ndata["x"].equal(g.ndata["x"]) and back.edata["w"].equal(g.edata["w"])


@pytest.mark.parametrize("kind", [sp.coo_array, sp.csr_array, sp.csc_matrix, sp.lil_matrix])
def test_scipy_formats(kind):
    g = minidgl.from_scipy(kind(np.array([[0, 2.0, 0], [3, 0, 0], [0, 0, 0]])), "w")
    assert sorted(zip(pairs(g), g.edata["w"].tolist())) == [((0, 1), 2), ((1, 0), 3)]
    assert g.num_nodes() == 3


def test_scipy_repeated_entries_stay_separate():
    g = minidgl.from_scipy(sp.coo_array(([1, 2], ([0, 0], [1, 1])), (2, 2)), "w")
    assert (pairs(g), g.edata["w"].tolist()) == ([(0, 1), (0, 1)], [1, 2])
    with pytest.raises(DGLError, match="square"):
        minidgl.from_scipy(sp.eye(2, 3))


@pytest.mark.parametrize("seed", [minidgl.seed, torch.manual_seed])
def test_random_graphs_repeat_after_a_seed(seed, monkeypatch):
    monkeypatch.setattr(minidgl.random, "_own", None)
    runs = []
    for _ in range(2):
        seed(3)
        runs.append([pairs(minidgl.rand_graph(6, 20)) for _ in range(2)])
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1] and len(set(runs[0][0])) == 20


def test_seed_leaves_torchs_generator_alone(monkeypatch):
    monkeypatch.setattr(minidgl.random, "_own", None)
    before = torch.get_rng_state()
    minidgl.seed(1)
    minidgl.rand_bipartite("a", "to", "b", 3, 4, 5)
    assert torch.get_rng_state().equal(before)
    with pytest.raises(DGLError, match="only 4 distinct"):
        minidgl.rand_graph(2, 5)


def test_ends_given_as_two_arguments_are_explained():
    with pytest.raises(TypeError, match=r"graph\(\(src, dst\)"):
        minidgl.graph([0, 1], [1, 2])
