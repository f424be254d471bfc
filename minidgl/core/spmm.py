"""A built-in as one pass over the edges: a gSpMM if it is reduced, and else a gSDDMM."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core import hooks
from minidgl.core.autograd import run
from minidgl.core.formula import MESSAGES, Plan, Shape
from minidgl.core.reference import aligned
from minidgl.core.topology import Topology

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
DTYPES = (*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def send(
    topology: Topology,
    op: str,
    places: str,
    operands: Sequence[Tensor],
    reduce: str | None = None,
    to: str = "v",
) -> Tensor:
    """A built-in message on every edge, reduced into the end `to` if `reduce` is given."""
    if op == "dot" and reduce in ("max", "min"):  # the products are summed before they compete
        op, places, operands = "copy", "e", [send(topology, op, places, operands)]
    rows = [(x.shape[1:], x.dtype) for x in operands]
    planner = _plan if hooks.tracing() else _cached_plan  # symbolic sizes cannot be hashed
    plan = planner(op, places, reduce, to, torch.get_default_dtype(), *rows)
    out = run(plan, topology, operands)
    if reduce == "mean" and op != "div" and not (rows[0][1] in FLOATS or rows[-1][1] in FLOATS):
        # Integers stay exact until the division. `out` only tells how often their sum wrapped.
        degrees = aligned(hooks.degrees(topology, to).clamp(min=1), out.dim())
        total = send(topology, op, places, operands, "sum", to)
        return (total + 2.0**64 * ((out * degrees - total) / 2.0**64).round()) / degrees
    return out


def _plan(op: str, places: str, reduce: str | None, to: str, _: torch.dtype, *rows: Any) -> Plan:
    """The plan of a built-in, given the default dtype and each operand's row shape and dtype."""
    shapes, dtypes = zip(*rows)
    shape = out_shape = joint_shape(op, shapes)
    dtype = torch.promote_types(dtypes[0], dtypes[-1])
    dtype = reduced_dtype("mean", dtype) if op == "div" else dtype
    if op == "dot":
        out_shape, dtype = (*shape[:-1], 1) if shape else (), reduced_dtype("sum", dtype)
    if reduce is None:
        return Plan(MESSAGES[op], places, "e", "sum", shape, out_shape, dtype)
    return Plan(MESSAGES[op], places, to, reduce, shape, out_shape, reduced_dtype(reduce, dtype))


_cached_plan = lru_cache(maxsize=1024)(_plan)


def joint_shape(op: str, shapes: Sequence[Shape]) -> Shape:
    """What the rows of a built-in's one or two operands broadcast to, aligned from the right."""
    rank = max([len(shape) for shape in shapes])
    a, b = [(1,) * (rank - len(shape)) + tuple(shape) for shape in (shapes[0], shapes[-1])]
    if op == "dot" and a[-1:] != b[-1:]:
        raise DGLError(f"dot needs last axes of one size, but got {a[-1]} and {b[-1]}.")
    if any([m != n and m != 1 and n != 1 for m, n in zip(a, b)]):
        raise DGLError(
            f"Features of shapes {tuple(shapes[0])} and {tuple(shapes[1])} (per row) do not "
            "broadcast. They align from the right, so a weight per head needs unsqueeze(-1)."
        )
    return tuple([n if m == 1 else m for m, n in zip(a, b)])


def reduced_dtype(reduce: str, dtype: torch.dtype) -> torch.dtype:
    """The dtype that a reducer makes of messages of `dtype`."""
    if dtype.is_floating_point or reduce in ("max", "min"):
        return dtype
    return torch.int64 if reduce == "sum" else torch.get_default_dtype()
