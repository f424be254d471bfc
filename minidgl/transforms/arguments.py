"""Checks for the functions that take points, or a graph with one set of nodes."""

import math
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.graph import Graph, checked_graph


def ordinary(g: Any, action: str) -> Graph:
    """`g`, if it has one set of nodes and one relation."""
    if not isinstance(g, Graph):
        checked_graph(g)
    if g.is_block or not g.is_homogeneous:
        found = "a block" if g.is_block else f"a graph with the relations {g.canonical_etypes}"
        raise DGLError(
            f"{action} needs one set of nodes and one relation, but got {found}. "
            "minidgl.to_homogeneous(g) merges the types."
        )
    return g


def checked_points(x: Any, name: str, axes: tuple[str, ...]) -> Tensor:
    """The finite coordinates `x`, without their gradient and in at least single precision."""
    if not isinstance(x, Tensor) or x.dim() != len(axes) or 0 in x.shape[:-1] or x.is_complex():
        found = (
            f"is {x.dtype} of shape {tuple(x.shape)}"
            if isinstance(x, Tensor)
            else f"is a {type(x).__name__}"
        )
        raise DGLError(f"{name} must be a tensor of some points, ({', '.join(axes)}), but {found}.")
    points = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    if not math.isfinite(points.sum()):
        raise DGLError(f"{name} holds nan or inf, whose distances have no order.")
    return points
