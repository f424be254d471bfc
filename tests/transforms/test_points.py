"""Graphs of points, against DGL's."""

import pytest
import torch

import minidgl
from minidgl import DGLError
from minidgl.transforms import points
from tests.reference import assert_same


@pytest.mark.parametrize("p", [1, 2, 0.5, float("inf")])
@pytest.mark.parametrize(("count", "width", "r"), [(1, 2, 1), (30, 12, 1.2), (400, 3, 0.12)])
def test_radius_graph_is_dgls(count, width, r, p, dgl, monkeypatch):
    monkeypatch.setattr(points, "BLOCK", 200)
    x = torch.rand(count, width, requires_grad=True)
    for loops in False, True:
        ours, lengths = minidgl.nn.RadiusGraph(r, p, loops)(x, get_distances=True)
        theirs = dgl.radius_graph(x.detach(), r, p, loops)
        torch.testing.assert_close(ours.edges(), theirs.edges())
        assert ours.num_nodes() == count
        if p >= 1:
            assert_same(lengths, torch.cdist(x, x, p, points.MODES[0])[ours.edges()][:, None], [x])


@pytest.mark.parametrize("spacing", [1, 0.1])
def test_points_exactly_at_the_radius_count_as_in_dgl(spacing, dgl):
    axis = torch.arange(25.0) * spacing
    x = torch.cartesian_prod(axis, axis)
    x = torch.cat([x, x[:5]])  # some coincide
    assert points._near_pairs(x, spacing, 2) < len(x) ** 2 / 16  # so the tree is used
    torch.testing.assert_close(*(lib.radius_graph(x, spacing).edges() for lib in (minidgl, dgl)))


@pytest.mark.filterwarnings("ignore:'k' should be")
@pytest.mark.parametrize("dist", ["euclidean", "cosine"])
@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize("k", [3, 7])
def test_nearest_neighbours_are_dgls(k, dist, exclude_self, dgl):
    x, options = torch.randn(32, 4), {"dist": dist, "exclude_self": exclude_self}
    for make in (
        lambda nn: nn.SegmentedKNNGraph(k)(x, [8, 16, 8], **options),
        lambda nn: nn.KNNGraph(k)(x.view(2, 16, 4), **options),
    ):
        ours, theirs = make(minidgl.nn), make(dgl.nn)
        torch.testing.assert_close(ours.edges(), theirs.edges())
        torch.testing.assert_close(ours.batch_num_nodes(), theirs.batch_num_nodes())
        torch.testing.assert_close(ours.batch_num_edges(), theirs.batch_num_edges())


@pytest.mark.parametrize("exclude_self", [False, True])
def test_a_tiny_set_does_not_lower_k_for_the_others(exclude_self):
    x, sizes = torch.randn(34, 3), [9, 1, 0, 3, 12, 9]
    g = minidgl.segmented_knn_graph(x, 4, sizes, exclude_self=exclude_self)
    for part, cloud in zip(minidgl.unbatch(g), x.split(sizes), strict=True):
        nearest = torch.cdist(cloud, cloud).argsort(1)[:, exclude_self:][:, :4]
        assert part.edges()[0].tolist() == nearest.flatten().tolist()
        assert part.in_degrees().tolist() == [nearest.shape[1]] * len(cloud)


def test_an_empty_set_takes_no_edges_from_the_others():
    g = minidgl.segmented_knn_graph(torch.rand(5, 2), 2, torch.tensor([2, 0, 3]))
    assert g.batch_num_edges().tolist() == [4, 0, 6]


X = torch.rand(5, 2)
MISTAKES = {
    "r must be positive": lambda: minidgl.radius_graph(X, 0),
    "compute_mode='mm'": lambda: minidgl.radius_graph(X, 1, compute_mode="mm"),
    r"\(points, D\).*\(0, 2\)": lambda: minidgl.radius_graph(X[:0], 1),
    "nan or inf": lambda: minidgl.radius_graph(X / 0, 1),
    "add up to the 5 rows": lambda: minidgl.segmented_knn_graph(X, 1, [2, 2]),
    "k must be an integer from 1": lambda: minidgl.segmented_knn_graph(X, 0, [5]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(DGLError, match=message):
        MISTAKES[message]()
