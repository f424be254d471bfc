"""What the kernels take on trust: rows, devices, dtypes and shapes that broadcast."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.formula import Shape
from minidgl.core.graph import Graph
from minidgl.core.spmm import DTYPES as DTYPES
from minidgl.core.spmm import FLOATS as FLOATS
from minidgl.core.spmm import joint_shape as joint_shape
from minidgl.core.spmm import reduced_dtype as reduced_dtype
from minidgl.core.topology import Topology

Edges = Graph | Topology  # what an operator runs on
PLACES = {"u": "source nodes", "v": "destination nodes", "e": "edges"}


def topology_of(graph: Any) -> Topology:
    """The edges of `graph`, which may be a `Topology` already."""
    topology = graph if isinstance(graph, Topology) else getattr(graph, "topology", None)
    if not isinstance(topology, Topology):
        kind = type(graph)
        raise DGLError(
            f"Expected a minidgl graph, but got a {kind.__module__}.{kind.__name__}. "
            "The graph comes first, as in layer(g, x). "
            "Make one with minidgl.graph((src, dst)), or take dataset[0] or blocks[i]."
        )
    return topology


def check_operand(topology: Topology, x: Any, place: str, name: str) -> None:
    """Raise unless `x` is a dense tensor with a row for each of the nodes or edges at `place`."""
    if not isinstance(x, Tensor):
        raise DGLError(f"{name} must be a tensor, but is a {type(x).__name__}.")
    if x.dim() == 0 or x.shape[0] != topology.count(place):
        raise DGLError(
            f"{name} has shape {tuple(x.shape)}, but needs a row for each of the graph's "
            f"{topology.count(place)} {PLACES[place]}."
        )
    if x.device != topology.device:
        raise DGLError(
            f"{name} is on {x.device}, but the graph is on {topology.device}. Move one with .to()."
        )
    if x.dtype not in DTYPES or x.layout is not torch.strided:
        raise DGLError(
            f"{name} is a {x.layout} tensor of {x.dtype}, but built-ins take dense tensors of real "
            "numbers. Convert it, with .to_dense(), .float() or torch.view_as_real()."
        )


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The shape that these shapes of one row broadcast to, aligned from the right."""
    result = tuple(shapes[0])
    for shape in shapes[1:]:
        result = result if shape == result else joint_shape("add", [result, shape])
    return result


def as_float(dtype: torch.dtype) -> torch.dtype:
    """The dtype of a quotient."""
    return reduced_dtype("mean", dtype)
