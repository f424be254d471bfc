import numpy as np
import pytest
import torch

import minidgl


def cities(n, width, apart, dtype=torch.float32):
    centres = apart * torch.randn(3, width, dtype=torch.float64)
    return (centres[torch.arange(n) % 3] + torch.randn(n, width)).to(dtype)


POINTS = {
    "few": lambda: cities(30, 2, 1e4),
    "plane": lambda: cities(250, 2, 1e4),
    "tree": lambda: cities(1100, 3, 1e4),
    "wide": lambda: cities(300, 40, 1e3),
    "barely apart": lambda: cities(400, 8, 30),
    "several blocks": lambda: cities(1100, 8, 1e3),
    "doubles": lambda: cities(300, 8, 1e12, torch.float64),
    "times": lambda: cities(250, 2, 1e4).mul(30).long() + 1_700_000_000_000,
    "halves": lambda: cities(300, 4, 30, torch.float16),
    "huge": lambda: cities(300, 8, 10) * 1e30,
    "tiny": lambda: cities(300, 8, 10) * 1e-30,
    "outlier": lambda: torch.cat([torch.randn(299, 8), torch.full((1, 8), 1e9)]),
    "repeats": lambda: cities(100, 8, 1e3).repeat(3, 1),
    "one bad set": lambda: torch.stack([cities(150, 8, a) for a in (0, 1e4, 0, 100)]),
}


def check(x, exact, k=4, **options):
    """`exact` is `x` in float64, as it should be measured."""
    n, exclude_self = x.shape[-2], options.get("exclude_self", False)
    found = minidgl.knn_graph(x, k, **options).edges()[0].view(-1, n, k).numpy() % n
    for points, neighbours in zip(exact.view(-1, *x.shape[-2:]).numpy(), found, strict=True):
        distances = np.linalg.norm(points[:, None] - points, axis=2)
        np.fill_diagonal(distances, np.inf if exclude_self else -1)
        expected = np.sort(distances)[:, :k]
        np.testing.assert_allclose(np.take_along_axis(distances, neighbours, 1), expected, 2e-5)
        assert all(len(set(row)) == k for row in neighbours)


@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize("name", POINTS)
def test_neighbours_are_the_nearest_wherever_the_points_lie(name, exclude_self):
    x = POINTS[name]()
    check(x, x.double(), exclude_self=exclude_self)


def test_small_angles():
    x = cities(300, 8, 1e5)
    check(x, x.double() / x.double().norm(dim=1, keepdim=True), dist="cosine")


def test_rough_matrix_products_are_not_used():
    x = cities(300, 64, 3)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            check(x, x.double())
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("shape", [(5, 0), (1, 2), (90, 9)])
def test_every_point_can_be_asked_for(shape):
    g = minidgl.knn_graph(torch.randn(shape), 100, exclude_self=True)
    assert sorted(zip(*(ids.tolist() for ids in g.edges()))) == [
        (u, v) for u in range(shape[0]) for v in range(shape[0]) if u != v
    ]


def test_float64_points_are_ranked_to_their_own_precision():
    x = torch.randn(300, 16, dtype=torch.float64) + 5
    x[:3] = 0
    x[1, 0], x[2, 1] = 1 + 1e-9, 1
    assert minidgl.knn_graph(x, 3).edges()[0][:3].tolist() == [0, 2, 1]
    x[1, 0] = 1 - 1e-9
    assert minidgl.knn_graph(x, 3).edges()[0][:3].tolist() == [0, 1, 2]
