"""Modules that make a graph from points."""

from collections.abc import Sequence

from torch import Tensor

from minidgl.graph import Graph
from minidgl.nn.layer import Layer
from minidgl.transforms import knn_graph, radius_graph, segmented_knn_graph

__all__ = ["KNNGraph", "RadiusGraph", "SegmentedKNNGraph"]


class _Nearest(Layer):
    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k


class KNNGraph(_Nearest):
    """`minidgl.knn_graph`, with a fixed `k`."""

    def forward(
        self,
        x: Tensor,
        algorithm: str = "bruteforce-blas",
        dist: str = "euclidean",
        exclude_self: bool = False,
    ) -> Graph:
        """`(points, D)` to a graph, or `(sets, points, D)` to a batch."""
        return knn_graph(x, self.k, algorithm, dist, exclude_self)


class SegmentedKNNGraph(_Nearest):
    """`minidgl.segmented_knn_graph`, with a fixed `k`."""

    def forward(
        self,
        x: Tensor,
        segs: Sequence[int],
        algorithm: str = "bruteforce-blas",
        dist: str = "euclidean",
        exclude_self: bool = False,
    ) -> Graph:
        """`(points, D)` to a batch, with a graph for each run of `segs[i]` points."""
        return segmented_knn_graph(x, self.k, segs, algorithm, dist, exclude_self)


class RadiusGraph(Layer):
    """`minidgl.radius_graph`, with fixed settings."""

    def __init__(
        self,
        r: float,
        p: float = 2,
        self_loop: bool = False,
        compute_mode: str = "donot_use_mm_for_euclid_dist",
    ) -> None:
        super().__init__()
        self.r, self.p, self.self_loop, self.compute_mode = r, p, self_loop, compute_mode

    def forward(self, x: Tensor, get_distances: bool = False) -> Graph | tuple[Graph, Tensor]:
        """`(points, D)` to a graph; with `get_distances`, its edges' lengths as well."""
        return radius_graph(x, self.r, self.p, self.self_loop, self.compute_mode, get_distances)
