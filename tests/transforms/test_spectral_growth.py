"""The iterative forms of the spectral transforms, against dense matrices, and what they refuse."""

import networkx as nx
import numpy as np
import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.transforms import encodings


def chain(n):
    return minidgl.graph((torch.arange(n - 1), torch.arange(1, n)))


def ring(n):
    return minidgl.graph((torch.arange(n), torch.arange(n).roll(1)))


def dense(g, weights=1.0):
    matrix = np.zeros((g.num_nodes(),) * 2)
    np.add.at(matrix, tuple(x.numpy() for x in g.edges()), weights)
    return matrix


def laplacian(g):
    scale = dense(g).sum(0).clip(1) ** -0.5
    return np.eye(g.num_nodes()) - scale[:, None] * dense(g) * scale


SHAPES = {
    "chain with loops": lambda: minidgl.add_self_loop(minidgl.to_bidirected(chain(400))),
    "mesh": lambda: minidgl.from_networkx(nx.triangular_lattice_graph(20, 30)),
    "star": lambda: minidgl.from_networkx(nx.star_graph(200)),
    "only loops": lambda: minidgl.add_self_loop(minidgl.rand_graph(200, 0)),
    "random": lambda: minidgl.to_bidirected(minidgl.rand_graph(300, 1500)),
    "directed": lambda: minidgl.rand_graph(300, 900),
    "directed chain": lambda: chain(300),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_lambda_max_is_the_dense_one(shape):
    torch.manual_seed(0)
    values = np.linalg.eigvals(laplacian(g := SHAPES[shape]()))
    expected = values[abs(values).argmax()].real
    assert minidgl.laplacian_lambda_max(g) == pytest.approx([expected], abs=1e-7)


def test_lambda_max_of_long_chains_and_cycles():
    long = minidgl.to_bidirected(chain(10_000))
    assert minidgl.laplacian_lambda_max(long) == pytest.approx([2], abs=1e-6)
    assert minidgl.laplacian_lambda_max(ring(3000)) == pytest.approx([2], abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_arnoldi_gives_lapacks_directed_encodings(seed, monkeypatch):
    torch.manual_seed(seed)
    g = minidgl.rand_graph(450, 4000)
    vectors, values = minidgl.lap_pe(g, 6, return_eigval=True)
    monkeypatch.setattr(encodings, "QUICK", 0)
    monkeypatch.setattr(encodings, "SLOW", 0)
    found, found_values = minidgl.lap_pe(g, 6, return_eigval=True)
    torch.testing.assert_close(found_values, values)
    torch.testing.assert_close(found.abs(), vectors.abs())


def test_arnoldi_finds_each_copy_of_an_eigenvalue(monkeypatch):
    torch.manual_seed(0)
    g = minidgl.batch([minidgl.rand_graph(450, 4000), *[ring(3)] * 4])
    expected = np.sort(np.linalg.eigvals(laplacian(g)).real)[1:7]
    monkeypatch.setattr(encodings, "QUICK", 0)
    monkeypatch.setattr(encodings, "SLOW", 0)
    assert minidgl.lap_pe(g, 6, return_eigval=True)[1].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("make", [lambda: chain(4000), lambda: minidgl.rand_graph(19_000, 190_000)])
def test_a_large_directed_graph_is_refused(make):
    with pytest.raises(DGLError, match="to_bidirected"):
        minidgl.lap_pe(make(), 4)


def test_a_chain_on_a_well_connected_part_is_factored_unless_that_is_too_large(monkeypatch):
    torch.manual_seed(0)
    g = minidgl.rand_graph(500, 2500)
    g.add_edges(torch.arange(499, 1499), torch.arange(500, 1500))
    g, leading = minidgl.to_bidirected(g), encodings._leading
    monkeypatch.setattr(encodings, "_leading", lambda *a, restarts: leading(*a, restarts and 2))
    found = minidgl.lap_pe(g, 3, return_eigval=True)[1]
    np.testing.assert_allclose(found, np.linalg.eigvalsh(laplacian(g))[1:4], rtol=1e-4)
    monkeypatch.setattr(encodings, "CORE", 100)
    with pytest.raises(DGLError, match="long chains"):
        minidgl.lap_pe(g, 3)


def test_return_chances_through_hubs():
    torch.manual_seed(0)
    g, every = minidgl.rand_graph(300, 500), torch.arange(300)
    for hub in 0, 7:
        g.add_edges(hub, every)
        g.add_edges(every[::2], hub)
    g.edata["w"] = torch.rand(g.num_edges())
    step = dense(g, g.edata["w"].numpy())
    step /= step.sum(1, keepdims=True).clip(1e-30)
    expected = np.stack([np.linalg.matrix_power(step, i).diagonal() for i in range(1, 8)], 1)
    np.testing.assert_allclose(minidgl.random_walk_pe(g, 7, "w"), expected, atol=1e-7, rtol=1e-6)


def test_return_chances_of_a_large_star():
    g = minidgl.graph((torch.zeros(200_000).long(), torch.arange(1, 200_001)))
    found = minidgl.random_walk_pe(minidgl.to_bidirected(g), 4)
    torch.testing.assert_close(found[0], torch.tensor([0.0, 1, 0, 1]))
    torch.testing.assert_close(found[-1] * 200_000, torch.tensor([0.0, 1, 0, 1]))


def test_walks_that_reach_all_of_a_large_graph_are_refused():
    with pytest.raises(DGLError, match="Lower k"):
        minidgl.random_walk_pe(minidgl.rand_graph(200_000, 10**6), 24)


@pytest.mark.parametrize("weight", [-1.0, float("nan"), float("inf")])
def test_a_walks_weights_are_checked(weight):
    g = ring(3)
    g.edata["w"] = torch.tensor([1, weight, 1])
    with pytest.raises(DGLError, match=r"'w' is .* on edge 1"):
        minidgl.random_walk_pe(g, 2, "w")
