"""Graphs that join points to those near them."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.core.state import State
from minidgl.core.topology import Topology
from minidgl.graph import Graph
from minidgl.structure import numpy_view
from minidgl.structure.ids import as_ids, checked_count
from minidgl.structure.nearest import nearest, widest
from minidgl.structure.traced_topology import refuse_export
from minidgl.structure.typed_state import Members
from minidgl.typing import ManyIds

ALGORITHMS = ("bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")
MODES = [f"{way}_mm_for_euclid_dist" for way in ("donot_use", "use")]
MODES += ["use_mm_for_euclid_dist_if_necessary"]
BLOCK = 2**22  # distances held at once
FEW = 300  # points below which all pairs are simply compared


def knn_graph(
    x: Tensor,
    k: int,
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> Graph:
    """An edge into each point from its `k` nearest, nearest first; itself, unless `exclude_self`.

    `x` is `(points, D)`, or `(sets, points, D)` for a batch. `dist` is `euclidean` or `cosine`.
    The search is exact, and picks its own method whatever `algorithm` is named.

    >>> knn_graph(torch.tensor([[0.0], [1.0], [5.0]]), 1, exclude_self=True).edges()
    (tensor([1, 0, 1]), tensor([0, 1, 2]))
    """
    points = checked_points(x, "x", ("points", "D"), ("sets", "points", "D"))
    points = _compared(points[None] if x.dim() == 2 else points, k, algorithm, dist)
    sets, n, _ = points.shape
    k = min(int(k), n - exclude_self)
    numpy_view.check_size(sets * n * k, "knn_graph")
    src = nearest(points, k, exclude_self)
    src += torch.arange(0, sets * n, n, device=x.device)[:, None, None]
    sizes = np.full(sets, n) if x.dim() == 3 else None
    return _graph_into(src.flatten(), np.full(sets * n, k), sizes)


def segmented_knn_graph(
    x: Tensor,
    k: int,
    segs: ManyIds,
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> Graph:
    """A batch with the `knn_graph` of each run of `segs[i]` rows of `x`, `(points, D)`.

    In a run too short for `k` neighbours, a point has an edge from each that there is.

    >>> x = torch.tensor([[0.0], [1.0], [0.0], [5.0], [7.0]])
    >>> segmented_knn_graph(x, 1, [2, 3], exclude_self=True).edges()
    (tensor([1, 0, 3, 4, 3]), tensor([0, 1, 2, 3, 4]))
    """
    points = _compared(checked_points(x, "x", ("points", "D")), k, algorithm, dist)
    sizes = numpy_view.array(as_ids(segs, "segs")).astype(np.int64)
    if sizes.sum() != len(points) or sizes.min() < 0:
        raise DGLError(f"segs must add up to the {len(points)} rows of x, but is {segs}.")
    counts = np.minimum(int(k), sizes - exclude_self).repeat(sizes)  # of each point's neighbours
    numpy_view.check_size(counts.sum(), "segmented_knn_graph")
    starts, first_edges = numpy_view.offsets(sizes)[:-1], numpy_view.offsets(counts)
    src = np.empty(first_edges[-1], np.int32)
    for length in set(sizes.tolist()) - {0}:  # sets of one size are searched together
        rows = starts[sizes == length, None] + np.arange(length)
        some = points.index_select(0, numpy_view.tensor(rows.ravel(), x.device))
        found = nearest(some.unflatten(0, rows.shape), int(counts[rows[0, 0]]), exclude_self)
        eids = first_edges[rows][..., None] + np.arange(found.shape[2])
        src[eids] = numpy_view.array(found) + rows[:, :1, None]
    return _graph_into(torch.from_numpy(src).to(x.device), counts, sizes)


def _compared(points: Tensor, k: int, algorithm: str, dist: str) -> Tensor:
    """Points whose Euclidean distances are in the order that `dist` asks for."""
    check_option("algorithm", algorithm, ALGORITHMS)
    check_option("dist", dist, ("euclidean", "cosine"))
    checked_count(k, "k", 1)
    return F.normalize(points.to(widest(points)), dim=-1, eps=1e-37) if dist == "cosine" else points


def _graph_into(src: Tensor, counts: np.ndarray, sizes: np.ndarray | None) -> Graph:
    """Edges into node `i` from the next `counts[i]` of `src`. With `sizes`, it is a batch."""
    n, device = len(counts), src.device
    dst = numpy_view.tensor(np.arange(n, dtype=np.int32).repeat(counts), device, torch.int32)
    state = State.bare(Topology(src, dst, n, n), torch.int64)
    if sizes is not None:
        state.batch = Members({"_N": numpy_view.tensor(sizes, device)})
    return Graph(state)


def radius_graph(
    x: Tensor,
    r: float,
    p: float = 2,
    self_loop: bool = False,
    compute_mode: str = "donot_use_mm_for_euclid_dist",
    get_distances: bool = False,
) -> Any:
    """An edge each way between rows of `x`, `(points, D)`, at most `r` apart by the `p`-norm.

    Edges are sorted by source and destination. `get_distances` also returns their lengths,
    `(num_edges, 1)`, with a gradient. `compute_mode` is that of `torch.cdist`.

    >>> radius_graph(torch.tensor([[0.0], [1.0], [5.0]]), 2).edges()
    (tensor([0, 1]), tensor([1, 0]))
    """
    check_option("compute_mode", compute_mode, MODES)
    points = measurable(checked_points(x, "x", ("points", "D")))
    if not (r > 0 and p >= 0):
        raise DGLError(f"r must be positive and p not negative, but r={r!r} and p={p!r}.")
    r, p = float(r), float(p)
    n, near = len(points), _near_pairs(points, r, p)
    numpy_view.check_size(near, "radius_graph")
    if points.is_cpu and near < n * n / 16 and n >= FEW and 0 < points.shape[1] <= 8 and p >= 1:
        src, dst = _by_tree(points, r, p, self_loop)
    else:
        src, dst = _by_blocks(points, r, p, self_loop, compute_mode)
    g = Graph(State.bare(Topology(src, dst, n, n), torch.int64))
    if not get_distances:
        return g
    return g, _lengths(x if x.is_floating_point() else points, src, dst, p)[:, None]


def _lengths(x: Tensor, src: Tensor, dst: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(x.index_select(0, src) - x.index_select(0, dst), p, dim=1)


def _near_pairs(points: Tensor, r: float, p: float) -> float:
    """About how many pairs are within `r`, by a sample. A tree helps if they and axes are few."""
    if len(points) < FEW:
        return 0
    some = points[:: len(points) // 16]
    return int((torch.cdist(some, points, p) <= r).sum()) / len(some) * len(points)


def _by_tree(points: Tensor, r: float, p: float, loops: bool) -> tuple[Tensor, Tensor]:
    from scipy.spatial import KDTree

    # The tree works in double precision. The points' own decides about those at exactly r.
    tree = KDTree(numpy_view.array(points), balanced_tree=False)
    pairs = torch.from_numpy(tree.query_pairs(r * (1 + 1e-5), p, output_type="ndarray")).long()
    low, high = pairs[_lengths(points, pairs[:, 0], pairs[:, 1], p) <= r].numpy().T
    own = np.arange(len(points) if loops else 0, dtype=np.int64)
    keys = np.concatenate([low << 32 | high, high << 32 | low, own << 32 | own])
    keys.sort()
    return torch.from_numpy(keys >> 32), torch.from_numpy(keys & 2**32 - 1)


def _by_blocks(points: Tensor, r: float, p: float, loops: bool, mode: str) -> tuple[Tensor, Tensor]:
    found, count, step = [], 0, max(BLOCK // len(points), 1)
    for start in range(0, len(points), step):
        near = torch.cdist(points[start : start + step], points, p, mode) <= r
        near.diagonal(start).fill_(loops)
        found.append(near.nonzero())
        numpy_view.check_size(count := count + len(found[-1]), "So far, radius_graph", 48)
        found[-1][:, 0] += start
    pairs = torch.cat(found)
    return pairs[:, 0], pairs[:, 1]


def checked_points(x: Any, name: str, *shapes: tuple[str, ...]) -> Tensor:
    """`x` without its gradient, if it holds finite coordinates on the axes of one of `shapes`."""
    if not isinstance(x, Tensor) or x.dim() not in map(len, shapes) or 0 in x.shape[:-1]:
        wanted = " or ".join(f"({', '.join(axes)})" for axes in shapes)
        shape = tuple(getattr(x, "shape", ()))
        found = f"has shape {shape}" if isinstance(x, Tensor) else f"is a {type(x).__name__}"
        raise DGLError(f"{name} must be a tensor, {wanted}, but {found}.")
    refuse_export()
    points = x.detach()
    if points.numel() and not all(map(math.isfinite, points.aminmax())):
        raise DGLError(f"{name} holds nan or inf, whose distances have no order.")
    return points


def measurable(points: Tensor) -> Tensor:
    """`points` as floats of at least single precision, that hold them exactly if any can."""
    if points.itemsize < 4:
        return points.float()
    return points if points.is_floating_point() else points.to(widest(points))
