"""Farthest point sampling, as in PointNet++."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.random import generator
from minidgl.structure import Array, numpy_view
from minidgl.structure.ids import checked_count
from minidgl.structure.numpy_view import PIECE
from minidgl.transforms.points import checked_points, measurable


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
        chosen[:, :1] = generator().integers(count, size=(sets, 1))
    else:
        chosen[:, :1] = numpy_view.checked([start_idx], "start_idx", count, "points")
    axes = np.ascontiguousarray(numpy_view.array(points).swapaxes(1, 2))
    gaps = np.full((sets, count), np.inf, axes.dtype)
    run = numpy_view.loop(_extend, sets * npoints * (4 + count // 100))
    steps = max(1, 32 * PIECE // max(axes.size, 1))  # vector instructions make these cheap
    for first in range(1, npoints, steps):
        share = partial(run, axes, gaps, chosen, first, min(first + steps, npoints))
        numpy_view.in_shares(share, sets, min(steps, npoints) * axes.size // 32)
    return torch.from_numpy(chosen).to(pos.device)


def _extend(axes: Array, gaps: Array, chosen: Array, first: int, stop: int, i: int, j: int) -> None:
    """Choose the points `first:stop` of the sets `i:j` of `axes`, `(sets, D, points)`.

    `gaps` holds each point's squared distance from the nearest of those chosen.
    """
    for cloud in range(i, j):
        for step in range(first, stop):
            squares = np.zeros_like(gaps[cloud])
            for values in axes[cloud]:
                squares += np.square(values - values[chosen[cloud, step - 1]])
            gaps[cloud] = nearest = np.minimum(gaps[cloud], squares)
            chosen[cloud, step] = nearest.argmax()
