"""Sums and products of graphs, against DGL's and against dense matrices."""

import pytest
import torch

import minidgl


def weighted(types, rows, columns, edges, library=minidgl, simple=False):
    torch.manual_seed(rows * columns + edges)
    pairs = torch.randint(rows * columns, (edges,))
    pairs = pairs.unique().flip(0) if simple else pairs
    u, v = types
    g = library.heterograph(
        {(u, "r", v): (pairs // columns, pairs % columns)}, {u: rows, v: columns}
    )
    g.edata["w"] = torch.randn(len(pairs), dtype=torch.float64)
    return g


def dense(g):
    matrix = g.edata["w"].new_zeros(g.num_src_nodes(), g.num_dst_nodes())
    return matrix.index_put(g.edges(), g.edata["w"], accumulate=True)


@pytest.mark.parametrize("edges", [0, 1, 9])
def test_values_and_two_derivatives_are_those_of_dense_matrices(edges):
    a, b, c = weighted("xy", 3, 4, edges), weighted("xy", 3, 4, 5), weighted("yz", 4, 5, edges)

    def combined(*weights):
        for g, w in zip((a, b, c), weights):
            g.edata["w"] = w
        return minidgl.adj_product_graph(minidgl.adj_sum_graph([a, b], "w"), c, "w", "path")

    weights = [g.edata["w"].requires_grad_() for g in (a, b, c)]
    found = combined(*weights)
    assert found.canonical_etypes == [("x", "path", "z")] and not found.is_multigraph
    torch.testing.assert_close(dense(found), (dense(a) + dense(b)) @ dense(c))
    for check in torch.autograd.gradcheck, torch.autograd.gradgradcheck:
        assert check(lambda *weights: dense(combined(*weights)), weights)


def test_an_edge_whose_weight_cancels_stays_and_has_a_gradient():
    a, b = minidgl.graph(([0, 0], [1, 2]), num_nodes=4), minidgl.graph(([1, 2], [3, 3]))
    a.edata["w"] = w = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    b.edata["w"] = torch.tensor([2, -2], dtype=torch.bfloat16)
    found = minidgl.adj_product_graph(a, b, "w").edata["w"]
    assert found.tolist() == [0] and found.dtype == torch.bfloat16
    assert torch.autograd.grad(found, w)[0].tolist() == [2, -2]


@pytest.mark.parametrize(("last", "size"), [("x", 6), ("a", 4)])
def test_the_same_graphs_as_dgl(last, size, dgl):
    found, gradients = [], []
    for library in minidgl, dgl:
        a, b = (weighted("xy", 6, 5, edges, library, simple=True) for edges in (7, 9))
        a.edata["w"].requires_grad_()
        total = library.adj_sum_graph([a, b], "w")
        c = weighted("y" + last, 5, size, 8, library, simple=True)
        found.append([total, library.adj_product_graph(total, c, "w")])
        gradients.append(torch.autograd.grad(dense(found[-1][1]).square().sum(), a.edata["w"]))
    torch.testing.assert_close(*gradients)
    for ours, theirs in zip(*found):
        assert ours.canonical_etypes == theirs.canonical_etypes
        assert ours.num_edges() == theirs.num_edges()
        torch.testing.assert_close(dense(ours), dense(theirs))


def test_bad_input_is_named():
    a, b = weighted("xy", 3, 4, 5), weighted("yx", 4, 2, 5)
    with pytest.raises(minidgl.DGLError, match="4 destination nodes and B has 3"):
        minidgl.adj_product_graph(a, a, "w")
    with pytest.raises(minidgl.DGLError, match="type 'x', but they have 3 and 2"):
        minidgl.adj_product_graph(a, b, "w")
    for graphs in [], [a, b]:
        with pytest.raises(minidgl.DGLError, match="one or more with the same nodes"):
            minidgl.adj_sum_graph(graphs, "w")
    a.edata["w"] = torch.ones(5, 2)
    with pytest.raises(minidgl.DGLError, match=r"must have shape \(5,\)"):
        minidgl.adj_sum_graph([a], "w")


def test_a_products_edges_are_sorted_by_their_ends():
    a, b = minidgl.graph(([0, 0], [1, 2])), minidgl.graph(([1, 2], [2, 0]))
    a.edata["w"], b.edata["w"] = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 5.0])
    product = minidgl.adj_product_graph(a, b, "w")
    assert product.edges()[1].tolist() == [0, 2] and product.edata["w"].tolist() == [10, 3]
