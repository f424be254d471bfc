"""What the kernels take on trust: rows, devices, dtypes and shapes that broadcast."""

from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.graph import Graph
from minidgl.core.spmm import DTYPES, reduced_dtype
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


def check_tensor(x: Any, name: str, device: torch.device | None, of: str = "the graph") -> None:
    """Raise unless `x` is a tensor, on the `device` of `of` if one is given."""
    if not isinstance(x, Tensor):
        raise DGLError(f"{name} must be a tensor, but is a {type(x).__name__}.")
    if device is not None and x.device != device:
        raise DGLError(f"{name} is on {x.device}, but {of} is on {device}. Move one with .to().")


def check_operand(topology: Topology, x: Any, place: str, name: str) -> None:
    """Raise unless `x` is a dense tensor with a row for each of the nodes or edges at `place`."""
    check_tensor(x, name, topology.device)
    if x.dim() == 0 or x.shape[0] != topology.count(place):
        raise DGLError(
            f"{name} has shape {tuple(x.shape)}, but needs a row for each of the graph's "
            f"{topology.count(place)} {PLACES[place]}."
        )
    if x.dtype not in DTYPES or x.layout is not torch.strided:
        raise DGLError(
            f"{name} is a {x.layout} tensor of {x.dtype}, but built-ins take dense tensors of real "
            "numbers. Convert it, with .to_dense(), .float() or torch.view_as_real()."
        )


def as_float(dtype: torch.dtype) -> torch.dtype:
    """The dtype of a quotient."""
    return reduced_dtype("mean", dtype)
