"""Exact nearest neighbours, without a matrix of all distances."""

import numpy as np
import torch
from torch import Tensor

BLOCK = 2**20  # distances held at once on the CPU, where they should stay in cache


def nearest(points: Tensor, k: int, exclude_self: bool) -> Tensor:
    """For `(sets, n, D)` points, the `k` nearest of the same set, nearest first: `(sets, n, k)`."""
    sets, n, width = points.shape
    if points.is_cpu and 0 < width <= 6 and n >= max(1024, 16 * k) and k > 0:
        return torch.from_numpy(np.stack([_by_tree(x, k, exclude_self) for x in points.numpy()]))
    points = points - points.mean(1, keepdim=True)  # far from 0, the expansion below cancels
    squares = (points * points).sum(2)[:, None]

    def among(x: Tensor, y: Tensor, squares: Tensor, row: int) -> Tensor:
        # |x - y|² less |x|², which is the same along a row. "out" keeps autocast away.
        distances = torch.baddbmm(squares, x, y.mT, alpha=-2, out=x.new_empty(0))
        distances.diagonal(row, 1, 2).fill_(torch.inf if exclude_self else -torch.inf)
        return distances.topk(k, largest=False).indices

    if sets * n * n <= BLOCK:
        return among(points, points, squares, 0)
    found = torch.empty(sets, n, k, dtype=torch.int64, device=points.device)
    rows = max((BLOCK if points.is_cpu else 256 * BLOCK) // n, 64)
    step = max(rows // n, 1)
    for some in (slice(i, i + step) for i in range(0, sets, step)):
        for row in range(0, n, rows):
            block = some, slice(row, row + rows)
            found[block] = among(points[block], points[some], squares[some], row)
    return found


def _by_tree(points: np.ndarray, k: int, exclude_self: bool) -> np.ndarray:
    from scipy.spatial import KDTree

    own, wanted = np.arange(len(points)), k - (not exclude_self)
    tree = KDTree(points, balanced_tree=False)
    found = np.empty((len(points), wanted + 1), np.int64)
    order = tree.indices  # asking leaf by leaf keeps the tree in cache
    answer = tree.query(points[order], wanted + 1, workers=torch.get_num_threads())[1]
    found[order] = answer.reshape(found.shape)
    # Among points that coincide, a point itself may come at any place, or not at all.
    other = found != own[:, None]
    other[other.all(1), -1] = False
    found = found[other].reshape(len(points), wanted)
    return found if exclude_self else np.column_stack([own, found])
