"""Graphs that join points to those near them."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.convert import graph
from minidgl.graph import Graph
from minidgl.structure import host
from minidgl.structure.ids import as_ids, checked_count
from minidgl.structure.nearest import nearest
from minidgl.transforms.arguments import checked_points

ALGORITHMS = ("bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")
MODES = tuple(
    f"{use}_mm_for_euclid_dist{when}"
    for use, when in [("donot_use", ""), ("use", ""), ("use", "_if_necessary")]
)
BLOCK = 2**22  # distances held at once


def segmented_knn_graph(
    x: Tensor,
    k: int,
    segs: Any,
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> Graph:
    """A batch with the `knn_graph` of each run of `segs[i]` rows of `x`, `(points, D)`.

    All points get equally many edges, so the smallest set limits `k`.

    >>> x = torch.tensor([[0.0], [1.0], [0.0], [5.0], [7.0]])
    >>> segmented_knn_graph(x, 1, [2, 3], exclude_self=True).edges()
    (tensor([1, 0, 3, 4, 3]), tensor([0, 1, 2, 3, 4]))
    """
    check_option("algorithm", algorithm, ALGORITHMS)
    check_option("dist", dist, ("euclidean", "cosine"))
    points, sizes = checked_points(x, "x", ("points", "D")), host.array(as_ids(segs, "segs"))
    if sizes.sum() != len(points) or sizes.min() < 0:
        raise DGLError(f"segs must add up to the {len(points)} rows of x, but is {segs}.")
    if checked_count(k, "k") == 0:
        raise DGLError("k is 0, but each point needs at least one neighbour.")
    if dist == "cosine":
        points = F.normalize(points, dim=1)
    lengths, starts = sorted(set(sizes.tolist()) - {0}), sizes.cumsum() - sizes
    k = min(int(k), lengths[0] - exclude_self)
    checked_count(len(points) * k, "The number of edges")
    src = torch.empty(len(points), k, dtype=torch.int64, device=x.device)
    for length in lengths:  # sets of one size are searched together
        rows = torch.from_numpy(starts[sizes == length, None] + np.arange(length)).to(x.device)
        src[rows] = nearest(points[rows], k, exclude_self) + rows[:, :1, None]
    dst = host.tensor(np.arange(len(points)).repeat(k), x.device)
    g = graph((src.flatten(), dst), num_nodes=len(points))
    g.set_batch_num_nodes(sizes)
    return g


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
    points = checked_points(x, "x", ("points", "D"))
    if not (r > 0 and p >= 0):
        raise DGLError(f"r must be positive and p not negative, but r={r!r} and p={p!r}.")
    r, p = float(r), float(p)
    if _suits_tree(points, r, p):
        src, dst = _by_tree(points, r, p, self_loop)
    else:
        src, dst = _by_blocks(points, r, p, self_loop, compute_mode)
    g = graph((src, dst), num_nodes=len(points))
    if not get_distances:
        return g
    return g, _lengths(x if x.is_floating_point() else points, src, dst, p)[:, None]


def _lengths(x: Tensor, src: Tensor, dst: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(x.index_select(0, src) - x.index_select(0, dst), p, dim=1)


def _suits_tree(points: Tensor, r: float, p: float) -> bool:
    """A tree skips the far pairs if there are few axes, but pays more for each near pair."""
    n, width = points.shape
    if not (points.is_cpu and n >= 300 and 0 < width <= 8 and p >= 1):
        return False
    return int((torch.cdist(points[:: n // 8], points, p) <= r).sum()) < n // 2


def _by_tree(points: Tensor, r: float, p: float, loops: bool) -> tuple[Tensor, Tensor]:
    from scipy.spatial import KDTree

    # The tree works in double precision. The points' own decides about those at exactly r.
    tree = KDTree(host.array(points), balanced_tree=False)
    pairs = torch.from_numpy(tree.query_pairs(r * (1 + 1e-5), p, output_type="ndarray")).long()
    low, high = pairs[_lengths(points, pairs[:, 0], pairs[:, 1], p) <= r].numpy().T
    own = np.arange(len(points) if loops else 0, dtype=np.int64)
    keys = np.concatenate([low << 32 | high, high << 32 | low, own << 32 | own])
    keys.sort()
    return torch.from_numpy(keys >> 32), torch.from_numpy(keys & 2**32 - 1)


def _by_blocks(points: Tensor, r: float, p: float, loops: bool, mode: str) -> tuple[Tensor, Tensor]:
    found, step = [], max(BLOCK // len(points), 1)
    for start in range(0, len(points), step):
        near = torch.cdist(points[start : start + step], points, p, mode) <= r
        near.diagonal(start).fill_(loops)
        found.append(near.nonzero())
        if start:
            found[-1][:, 0] += start
    pairs = torch.cat(found) if len(found) > 1 else found[0]
    return pairs[:, 0], pairs[:, 1]
