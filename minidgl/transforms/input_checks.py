"""Checks for the functions that take points, or a graph with one set of nodes."""

import math
from typing import Any

from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph, checked_graph
from minidgl.structure.nearest import widest
from minidgl.structure.traced_topology import refuse_export


def ordinary(g: Any, action: str) -> Graph:
    """`g`, if it has one set of nodes and one relation."""
    checked_graph(g)._require_ordinary(action)
    return g


def checked_points(x: Any, name: str, *shapes: tuple[str, ...]) -> Tensor:
    """`x` without its gradient, if it holds finite coordinates on the axes of one of `shapes`."""
    if not isinstance(x, Tensor) or x.dim() not in map(len, shapes) or 0 in x.shape[:-1]:
        wanted = " or ".join(f"({', '.join(axes)})" for axes in shapes)
        found = (
            f"has shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"is a {type(x).__name__}"
        )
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
