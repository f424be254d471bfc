"""Searches that list edges, against DGL's."""

import itertools

import pytest
import torch

import minidgl
from minidgl import DGLError
from tests.reference import awkward_graph


def pair(dgl, seed, idtype=torch.int64):
    edges = awkward_graph(seed, 12, num_edges=6 + 4 * seed).edges()
    return [lib.graph(edges, num_nodes=12, idtype=idtype) for lib in (minidgl, dgl)]


@pytest.mark.parametrize("seed", range(6))
def test_searches_are_dgls(seed, dgl, backend):
    ours, theirs = pair(dgl, seed, [torch.int64, torch.int32][seed % 2])
    for source, reverse in itertools.product([1, [1, 4, 0], [3, 1, 3]], [False, True]):
        calls = [("bfs_edges_generator", ()), ("dfs_edges_generator", ())]
        calls += [
            ("dfs_labeled_edges_generator", flags)
            for flags in itertools.product([False, True], repeat=3)
        ]
        for name, flags in calls:
            expected = getattr(dgl, name)(theirs, source, reverse, *flags)
            torch.testing.assert_close(
                getattr(minidgl, name)(ours, source, reverse, *flags), expected
            )


def test_a_search_that_finds_nothing_is_empty(backend):
    g = minidgl.graph(([0], [1]))
    for source in 1, []:
        assert minidgl.bfs_edges_generator(g, source) == ()
        assert minidgl.dfs_labeled_edges_generator(g, source) == ((), ())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("prop_nodes_bfs", {"reverse": True}),
        ("prop_edges_dfs", {}),
        ("prop_edges_dfs", {"has_reverse_edge": True, "has_nontree_edge": True}),
    ],
)
def test_propagation_is_dgls(name, options, dgl):
    graphs, x = pair(dgl, 4), torch.randn(12, 2)
    for lib, g in zip((minidgl, dgl), graphs):
        g.ndata["h"] = x
        message, reduce = lib.function.copy_u("h", "m"), lib.function.sum("m", "h")
        update = lambda nodes: {"h": nodes.data["h"] / 2 + 1}  # noqa: E731
        getattr(lib, name)(g, 1, message, reduce, apply_node_func=update, **options)
    torch.testing.assert_close(*(g.ndata["h"] for g in graphs))


def test_mistakes_are_named():
    with pytest.raises(DGLError, match="source holds the id 7"):
        minidgl.dfs_edges_generator(awkward_graph(0), 7)
    with pytest.raises(DGLError, match="bfs_edges_generator needs one set of nodes"):
        minidgl.bfs_edges_generator(awkward_graph(0, 7, 4), 0)
