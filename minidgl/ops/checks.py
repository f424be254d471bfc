"""What the kernels take on trust: rows, devices, dtypes and shapes that broadcast."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.formula import Shape
from minidgl.core.topology import Topology

PLACES = {"u": "source nodes", "v": "destination nodes", "e": "edges"}
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
DTYPES = (*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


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
        if shape != result:
            rank = max(len(shape), len(result))
            pairs = list(
                zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + tuple(shape))
            )
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                raise DGLError(
                    f"Features of shapes {result} and {tuple(shape)} (per row) do not "
                    "broadcast. They "
                    "align from the right, so a weight per head needs a last axis of 1: "
                    "unsqueeze(-1)."
                )
            result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def as_float(dtype: torch.dtype) -> torch.dtype:
    """The dtype of a quotient."""
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def as_total(dtype: torch.dtype) -> torch.dtype:
    """The dtype of a sum."""
    return dtype if dtype.is_floating_point else torch.int64


def joint_shape(op: str, shapes: Sequence[Shape]) -> Shape:
    """What the rows of a built-in's operands broadcast to."""
    if op == "dot":
        widths = [shape[-1] if shape else 1 for shape in shapes]
        if widths[0] != widths[1]:
            raise DGLError(f"dot needs last axes of one size, but got {widths[0]} and {widths[1]}.")
    return broadcast(shapes)


def reduced_dtype(reduce: str, dtype: torch.dtype) -> torch.dtype:
    """The dtype that a reducer makes of messages of `dtype`."""
    return as_total(dtype) if reduce == "sum" else as_float(dtype) if reduce == "mean" else dtype
