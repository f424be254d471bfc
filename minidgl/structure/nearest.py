"""Exact nearest neighbours, without a matrix of all distances."""

import numpy as np
import torch
from torch import Tensor

BLOCK = 2**20  # distances held at once on the CPU, where they should stay in cache
TIE = 2**7  # squared distances within this many roundings of the points may come in either order


def nearest(points: Tensor, k: int, exclude_self: bool) -> Tensor:
    """For `(sets, n, D)` points, the `k` nearest of the same set, nearest first: `(sets, n, k)`."""
    sets, n, width = points.shape
    if not points.is_floating_point() or points.itemsize < 4:
        points = points.to(torch.float32 if points.itemsize < 4 else widest(points))
    if k == 0 or width == 0:
        own = torch.arange(n, device=points.device)[:, None] + exclude_self
        return ((own + torch.arange(k, device=points.device)) % n).repeat(sets, 1, 1)
    if points.is_cpu and width <= 6 and n >= max(256 if width <= 3 else 1024, 16 * k):
        return torch.from_numpy(np.stack([_by_tree(x, k, exclude_self) for x in points.numpy()]))
    # Each way is slower and more exact than the last, and gets the rows that it left in doubt.
    settings = torch.backends.mkldnn if points.is_cpu else torch.backends.cuda
    ways: list[torch.dtype | None] = [torch.float32]
    if settings.matmul.fp32_precision not in ("ieee", "none"):  # it would drop bits
        ways = []
    ways += [torch.float64, None] if widest(points) is torch.float64 else [None]
    found, doubtful = _search(points, None, k, exclude_self, ways[0])
    for way in ways[1:]:
        [some] = doubtful.any(1).nonzero(as_tuple=True)
        if not len(some):
            break
        count = int(doubtful.sum(1).max())
        rows = doubtful[some].byte().topk(count, sorted=False).indices
        where = some[:, None], rows
        found[where], doubtful[where] = _search(points[some], rows, k, exclude_self, way)
    return found


def widest(points: Tensor) -> torch.dtype:
    """The most exact float for `points`. On a GPU float64 is slow, and on Apple's it is missing."""
    narrow = points.is_floating_point() and points.itemsize < 8
    return torch.float32 if points.is_mps or (narrow and not points.is_cpu) else torch.float64


def _search(
    points: Tensor, rows: Tensor | None, k: int, exclude_self: bool, dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    """The neighbours of the points `rows` of each set, or of all; and which rows may be wrong.

    With a `dtype`, distances come from a matrix product in it, which is quick but cancels where
    points are close together and far from their mean. Without one, they come from differences.
    """
    (sets, n, width), device = points.shape, points.device
    y = points.to(widest(points) if dtype is None else torch.promote_types(points.dtype, dtype))
    y = y if dtype is None else (y - y.mean(1, keepdim=True)).to(dtype)
    x = y if rows is None else y.gather(1, rows[:, :, None].expand(-1, -1, width))
    own = (torch.arange(n, device=device).expand(sets, n) if rows is None else rows)[:, :, None]
    squares = y if dtype is None else (y * y).sum(2)[:, None]
    shape = sets, x.shape[1], min(k + 1, n)  # one more shows whether the last is in doubt
    values, found = y.new_empty(shape), torch.empty(shape, dtype=torch.int64, device=device)
    height = max((BLOCK if points.is_cpu else 256 * BLOCK) // n, 64)
    step = max(height // shape[1], 1)
    for some in (slice(i, i + step) for i in range(0, sets, step)):
        for block in ((some, slice(i, i + height)) for i in range(0, shape[1], height)):
            if dtype is None:
                far = torch.cdist(x[block], y[some], compute_mode="donot_use_mm_for_euclid_dist")
            else:  # |x - y|² less |x|², which is the same along a row. "out" keeps autocast away.
                far = y.new_empty(0)
                torch.baddbmm(squares[some], x[block], y[some].mT, alpha=-2, out=far)
            far.scatter_(2, own[block], torch.inf if exclude_self else -torch.inf)
            values[block], found[block] = far.topk(shape[2], largest=False)
    if dtype is None:
        return found[:, :, :k], torch.zeros(shape[:2], dtype=torch.bool, device=device)
    # A neighbour at distance d has |y|² ≤ 2|x|² + 2d², which bounds the rounding of its terms.
    lengths, limits = squares[:, 0].gather(1, own[:, :, 0])[:, :, None], torch.finfo(dtype)
    error = lengths * (limits.eps * (16 + 2 * width**0.5)) + limits.tiny / limits.eps
    near = (values[:, :, :-1] + lengths) * (TIE * torch.finfo(points.dtype).eps)
    sure = torch.maximum(values.diff(dim=2) - near.clamp(min=0), near) > error
    return found[:, :, :k], ~sure.all(2)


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
