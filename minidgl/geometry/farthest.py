"""Farthest point sampling, as in PointNet++."""

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.random import next_seed
from minidgl.runtime.compiling import compiled
from minidgl.structure import numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.numpy_view import PIECE, Array
from minidgl.transforms.arguments import checked_points, measurable


def farthest_point_sampler(pos: Tensor, npoints: int, start_idx: int | None = None) -> Tensor:
    """From each set of `pos`, `(sets, points, D)`, `npoints` that lie far apart: `(sets, npoints)`.

    The first is `start_idx`, or a random one. Each later one is the farthest from those before it.

    >>> farthest_point_sampler(torch.tensor([[[0.0], [1.0], [4.0], [9.0]]]), 3, start_idx=0)
    tensor([[0, 3, 2]])
    """
    points = measurable(checked_points(pos, "pos", ("sets", "points", "D")))
    (sets, count, _), npoints = points.shape, checked_count(npoints, "npoints")
    if npoints > count:
        raise DGLError(f"npoints is {npoints}, but each set of pos has only {count} points.")
    chosen = np.empty((sets, npoints), np.int64)
    if start_idx is None:
        chosen[:, :1] = np.random.default_rng(next_seed()).integers(count, size=(sets, 1))
    else:
        chosen[:, :1] = numpy_view.checked(
            checked_count(start_idx, "start_idx"), "start_idx", count, "points"
        )
    run = compiled(_extend, npoints * (points.numel() + 10_000))  # the cost of a step in torch
    if run is None or not points.is_cpu:
        return _by_torch(points, torch.from_numpy(chosen).to(pos.device))
    axes = np.ascontiguousarray(numpy_view.array(points).swapaxes(1, 2))
    gaps = np.full((sets, count), np.inf, axes.dtype)
    steps = max(1, 32 * PIECE // max(axes.size, 1))  # vector instructions make these cheap
    for first in range(1, npoints, steps):
        todo = first, min(first + steps, npoints)
        numpy_view.in_shares(
            lambda i, j, todo=todo: run(axes[i:j], gaps[i:j], chosen[i:j], *todo),  # type: ignore[misc]
            sets,
            (todo[1] - first) * axes.size // 32,
        )
    return torch.from_numpy(chosen)


def _by_torch(points: Tensor, chosen: Tensor) -> Tensor:
    gaps = points.new_full(points.shape[:2], torch.inf)
    for step in range(1, chosen.shape[1]):
        last = points.take_along_dim(chosen[:, step - 1, None, None], 1)
        gaps = gaps.minimum((points - last).square().sum(2))
        chosen[:, step] = gaps.argmax(1)
    return chosen


def _extend(axes: Array, gaps: Array, chosen: Array, first: int, stop: int) -> None:
    """Those steps of `_by_torch`, on `axes`, `(sets, D, points)`, so that the loops vectorise.

    `gaps` holds each point's squared distance from the nearest of those chosen.
    """
    squares = np.zeros(axes.shape[2], axes.dtype)
    for cloud, gap in enumerate(gaps):
        for step in range(first, stop):
            for axis in range(axes.shape[1]):
                values = axes[cloud, axis]
                last = values[chosen[cloud, step - 1]]
                for i in range(len(values)):
                    squares[i] += (values[i] - last) * (values[i] - last)
            for i in range(len(gap)):
                gap[i], squares[i] = min(gap[i], squares[i]), 0
            widest, farthest = gap[0], 0
            for i in range(len(gap)):
                if gap[i] > widest:
                    widest, farthest = gap[i], i
            chosen[cloud, step] = farthest
