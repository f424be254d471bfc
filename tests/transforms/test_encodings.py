"""Tables of paths and positional encodings, against DGL's and against dense algebra."""

import networkx as nx
import numpy as np
import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.transforms import encodings
from tests.reference import awkward_graph

SIZES = [(7, 20), (40, 70), (200, 600)]


def pair(dgl, nodes, edges):
    ends = awkward_graph(nodes, nodes, num_edges=edges).edges()
    return [lib.graph(ends, num_nodes=nodes) for lib in (minidgl, dgl)]


@pytest.mark.parametrize("size", SIZES)
def test_path_counts_and_shortest_paths_are_dgls(size, dgl, backend):
    ours, theirs = pair(dgl, *size)
    for k in 0, 1, 3:
        torch.testing.assert_close(minidgl.khop_adj(ours, k), dgl.khop_adj(theirs, k))
    for options in (), (1,), ([1, 3],), (None, True), (1, True):
        torch.testing.assert_close(
            minidgl.shortest_dist(ours, *options), dgl.shortest_dist(theirs, *options)
        )


def test_a_graph_without_edges_has_empty_paths():
    lengths, paths = minidgl.shortest_dist(minidgl.graph(([], []), num_nodes=2), return_paths=True)
    assert lengths.tolist() == [[0, -1], [-1, 0]] and paths.shape == (2, 2, 0)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("block", [2**20, 1500])
def test_return_chances_are_dgls(size, block, dgl, monkeypatch):
    monkeypatch.setattr(encodings, "BLOCK", block)
    ours, theirs = pair(dgl, *size)
    torch.testing.assert_close(minidgl.random_walk_pe(ours, 7), dgl.random_walk_pe(theirs, 7))
    ours = ours.to_bidirected()
    theirs = dgl.graph(ours.edges(), num_nodes=size[0])
    ours.edata["w"] = theirs.edata["w"] = torch.rand(ours.num_edges(), 1)
    torch.testing.assert_close(
        minidgl.RandomWalkPE(6, "p", "w")(ours).ndata["p"],
        dgl.RandomWalkPE(6, "p", "w")(theirs).ndata["p"],
    )


def test_weights_of_one_change_nothing_on_parallel_edges():
    g = awkward_graph(0)
    g.edata["w"] = torch.ones(20)
    torch.testing.assert_close(minidgl.random_walk_pe(g, 4, "w"), minidgl.random_walk_pe(g, 4))


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize(("nodes", "k"), [(12, 3), (4, 6), (450, 4)])
def test_eigenvectors_are_dgls_but_for_their_signs(nodes, k, dgl):
    chain = torch.arange(nodes - 1)
    ends = torch.cat([torch.stack([chain, chain + 1]), torch.randint(nodes, (2, nodes // 2))], 1)
    ends = minidgl.graph(tuple(ends)).add_reverse_edges().edges()
    ours, theirs = (lib.LapPE(k, "v", "l", True)(lib.graph(ends)).ndata for lib in (minidgl, dgl))
    torch.testing.assert_close(ours["l"], theirs["l"], equal_nan=True)
    signs = (ours["v"] * theirs["v"]).sum(0).sign()
    torch.testing.assert_close(ours["v"] * signs, theirs["v"], atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore:Casting complex")
def test_a_directed_graph_gets_dgls_real_parts(dgl):
    edges = minidgl.rand_graph(10, 40).edges()
    ours, theirs = (lib.lap_pe(lib.graph(edges), 3, return_eigval=True) for lib in (minidgl, dgl))
    torch.testing.assert_close((ours[0].abs(), ours[1]), (theirs[0].abs(), theirs[1]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nx.cycle_graph(500),
        lambda: nx.hypercube_graph(9),
        lambda: nx.disjoint_union_all([nx.path_graph(110)] * 4),
        lambda: nx.star_graph(450),
        lambda: nx.disjoint_union_all([nx.gnm_random_graph(n, 3 * n, 0) for n in (450, 9, 9, 3)]),
        lambda: nx.empty_graph(450),
        pytest.param(lambda: nx.lollipop_graph(400, 2500), marks=pytest.mark.slow),
    ],
)
def test_no_copy_of_a_repeated_eigenvalue_is_missed(make):
    g = minidgl.from_networkx(make())
    vectors, values = minidgl.lap_pe(g, 7, return_eigval=True)
    norm = g.in_degrees().clamp(min=1) ** -0.5
    laplacian = torch.eye(len(norm)) - norm[:, None] * minidgl.khop_adj(g, 1) * norm
    expected = np.linalg.eigvalsh(laplacian.double())[1:8]
    np.testing.assert_allclose(values, expected, atol=5e-7)
    torch.testing.assert_close(laplacian @ vectors, vectors * values)
    torch.testing.assert_close(vectors.T @ vectors, torch.eye(7))


def test_signs_are_random_and_follow_the_seed():
    g = minidgl.from_networkx(nx.path_graph(5))
    firsts = [minidgl.lap_pe(g, 1)[0, 0] > 0 for _ in range(20)]
    torch.manual_seed(0)
    assert 0 < sum(firsts) < 20 and firsts == [minidgl.lap_pe(g, 1)[0, 0] > 0 for _ in range(20)]


def test_mistakes_are_named(monkeypatch):
    g = awkward_graph(0)
    g.edata["w"] = torch.ones(20, 2)
    for limit in "QUICK", "SLOW":
        monkeypatch.setattr(encodings, limit, 5)
    for message, call in {
        "to_bidirected": lambda: minidgl.lap_pe(g, 2),
        "one real number for each": lambda: minidgl.random_walk_pe(g, 2, "w"),
        "root holds the id 7": lambda: minidgl.shortest_dist(g, 7),
        "8,000.0 GB": lambda: minidgl.khop_adj(minidgl.graph(([], []), num_nodes=10**6), 1),
        "k must be": lambda: minidgl.khop_adj(g, -1),
        "one set of nodes": lambda: minidgl.khop_adj(awkward_graph(0, 7, 4), 1),
    }.items():
        with pytest.raises(DGLError, match=message):
            call()
