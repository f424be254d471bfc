"""Sums and products of graphs, against DGL's and against dense matrices."""

import pytest
import torch

import minidgl
from minidgl import DGLError
from tests.reference import assert_same


def weighted(lib, types, shape, edges, weights):
    g = lib.heterograph({(types[0], "r", types[1]): edges}, dict(zip(types, shape)))
    g.edata["w"] = weights
    return g


def dense(g):
    matrix = g.edata["w"].new_zeros(g.num_src_nodes(), g.num_dst_nodes())
    return matrix.index_put(g.edges(), g.edata["w"], accumulate=True)


@pytest.mark.parametrize("last", ["a", "c"])
def test_sums_and_products_are_dgls(last, dgl):
    parts = []
    for types, shape in ("ab", (5, 7)), ("ab", (5, 7)), ("b" + last, (7, 5)):
        edges = minidgl.rand_bipartite("u", "r", "v", *shape, 12).edges()
        weights = torch.randn(12) * (torch.rand(12) < 0.7)  # an edge of weight 0 is still an edge
        parts.append((types, shape, edges, weights.requires_grad_()))
    found = []
    for lib in minidgl, dgl:
        a, b, c = (weighted(lib, *part) for part in parts)
        found.append(lib.adj_product_graph(lib.adj_sum_graph([a, b], "w"), c, "w", "s"))
    ours, theirs = found
    assert ours.canonical_etypes == theirs.canonical_etypes == [("a", "s", last)]
    assert ours.num_edges() == theirs.num_edges()
    assert_same(dense(ours), dense(theirs), [part[3] for part in parts])


@pytest.mark.parametrize("count", [0, 30])
def test_parallel_edges_add_up(count):
    weights = torch.randn(count, dtype=torch.float64, requires_grad=True)
    g = weighted(minidgl, "aa", (4, 4), tuple(torch.randint(4, (2, count))), weights)
    assert_same(dense(minidgl.adj_product_graph(g, g, "w")), dense(g) @ dense(g), [weights])
    assert_same(dense(minidgl.adj_sum_graph([g, g, g], "w")), 3 * dense(g), [weights])


def test_mistakes_are_named():
    g = weighted(minidgl, "ab", (2, 3), ([0], [1]), torch.ones(1))
    with pytest.raises(DGLError, match="3 nodes of type 'b', but B starts at 2 of type 'a'"):
        minidgl.adj_product_graph(g, g, "w")
    with pytest.raises(DGLError, match="on the same nodes"):
        minidgl.adj_sum_graph([g, g.reverse(copy_edata=True)], "w")
