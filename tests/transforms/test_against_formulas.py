"""Transforms that compute numbers, against dense formulas."""

import networkx as nx
import pytest
import torch

import minidgl
from minidgl import DGLError
from tests.reference import assert_same, awkward_graph


@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize("shape", [(1, 4, 2), (3, 30, 5), (2, 1100, 3), (1, 1100, 9), (12, 300, 9)])
def test_knn_graph_finds_the_nearest_far_from_the_origin(shape, exclude_self):
    x = torch.randn(shape) + 1000
    x[:, 1:3] = x[:, :1]  # points that coincide
    sets, n, _ = shape
    src, dst = minidgl.knn_graph(x, 5, exclude_self=exclude_self).edges()
    distances = torch.cdist(x.double(), x.double(), compute_mode="donot_use_mm_for_euclid_dist")
    expected = distances.sort().values[..., int(exclude_self) : 5 + exclude_self]
    found = (x.flatten(0, 1)[src] - x.flatten(0, 1)[dst]).norm(dim=1)
    torch.testing.assert_close(found, expected.flatten().float())
    assert (src == dst).sum() == (0 if exclude_self else sets * n) and (src // n).equal(dst // n)


def test_lambda_max_matches_dense_eigenvalues():
    shapes = [nx.path_graph(2), nx.empty_graph(1), nx.gnm_random_graph(140, 400, 0)]
    shapes += [nx.gnm_random_graph(n, 5 * n, 1, directed=True) for n in (8, 140)]
    graphs = [minidgl.from_networkx(shape) for shape in shapes]
    expected = []
    for g in (g.add_self_loop() for g in graphs):
        norm = g.in_degrees().double().rsqrt()
        scaled = norm[:, None] * g.adj().to_dense() * norm
        values = torch.linalg.eigvals(torch.eye(len(norm)) - scaled)
        expected.append(values[values.abs().argmax()].real.item())
    found = minidgl.laplacian_lambda_max(minidgl.batch(graphs).add_self_loop())
    assert found == pytest.approx(expected, abs=1e-6)


def test_gcn_norm_has_a_finite_gradient_beside_nodes_without_in_edges():
    g = awkward_graph(0)
    (src, dst), w = g.edges(), torch.rand(20, dtype=torch.float64, requires_grad=True)
    g.edata["w"] = w
    degrees = torch.zeros(7, dtype=torch.float64).index_add(0, dst, w)
    norm = torch.stack([d**-0.5 if d > 0 else 0 * d for d in degrees])
    assert_same(minidgl.GCNNorm()(g).edata["w"], norm[src] * w * norm[dst], [w])


@pytest.mark.parametrize(
    ("transform", "value"),
    [(minidgl.FeatMask(1.0, ["x"]), 0), (minidgl.RowFeatNormalizer(False, ["x"]), 0.25)],
)
def test_feature_transforms_leave_the_tensors_that_clones_share(transform, value):
    g = awkward_graph(0)
    g.ndata["x"] = torch.ones(7, 4)
    assert (transform(g.clone()).ndata["x"] == value).all() and (g.ndata["x"] == 1).all()


def test_dropping_follows_its_probability():
    g = minidgl.rand_graph(2000, 4000)
    assert 2850 < minidgl.DropEdge(0.25)(g).num_edges() < 3150
    assert 1400 < minidgl.DropNode(0.25)(g).num_nodes() < 1600
    assert minidgl.DropNode(1)(g).num_nodes() == 0 and g.num_edges() == 4000


FAILURES = {
    "probability": lambda: minidgl.DropEdge(1.5),
    "no field 'x'": lambda: minidgl.FeatMask(0.5, ["x"])(awkward_graph(0)),
    "nan or inf": lambda: minidgl.knn_graph(torch.full((3, 2), torch.nan), 1),
    "dist='l2'": lambda: minidgl.knn_graph(torch.ones(3, 2), 1, dist="l2"),
    r"shape \(0, 2\)": lambda: minidgl.knn_graph(torch.ones(0, 2), 1),
    "k must be an integer from 1": lambda: minidgl.knn_graph(torch.ones(3, 2), 0),
    "same nodes": lambda: minidgl.compact_graphs([awkward_graph(0), awkward_graph(0, 9)]),
    "Expected a minidgl graph": lambda: minidgl.to_half(nx.Graph()),
}


@pytest.mark.parametrize("message", FAILURES)
def test_bad_input(message):
    with pytest.raises(DGLError, match=message):
        FAILURES[message]()
