"""gSpMM and gSDDMM: the two fused operators that built-in functions run on."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from minidgl.base import DGLError, check_option
from minidgl.kernels.formula import MESSAGES, REDUCERS, Plan, Shape
from minidgl.ops.autograd import run
from minidgl.ops.checks import PLACES, as_float, as_total, broadcast, check_operand, topology_of
from minidgl.record import watched
from minidgl.runtime import private
from minidgl.structure.topology import Topology

_OPS = ("add", "sub", "mul", "div", "dot", "copy_lhs", "copy_rhs")


@watched
def gspmm(
    g: Any,
    op: str,
    reduce_op: str,
    lhs_data: Tensor | None,
    rhs_data: Tensor | None,
    *,
    reverse: bool = False,
) -> Tensor:
    """Reduce `op(lhs_data[u], rhs_data[e])` over the edges `e = u → v` into each node `v`.

    `op` is `add`, `sub`, `mul`, `div`, `dot`, `copy_lhs` or `copy_rhs`, and `reduce_op` is
    `sum`, `mean`, `max` or `min`. Takes `(num_src, ...)` and `(num_edges, ...)`, and returns
    `(num_dst, ...)`, with zeros for nodes without in-edges. No message is ever stored.
    With `reverse`, messages go against the edges, from destinations to sources.

    >>> import minidgl
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> gspmm(g, "mul", "sum", torch.tensor([1.0, 2.0, 3.0]), torch.tensor([10.0, 100.0]))
    tensor([  0.,   0., 210.])
    """
    check_option("reduce_op", reduce_op, REDUCERS)
    topology = topology_of(g)
    start, to = "vu" if reverse else "uv"
    return send(topology, *_operands(topology, op, lhs_data, rhs_data, start + "e"), reduce_op, to)


@watched
def gsddmm(
    g: Any,
    op: str,
    lhs_data: Tensor | None,
    rhs_data: Tensor | None,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """Compute `op(lhs_data, rhs_data)` on each edge; returns `(num_edges, ...)`.

    A target says whose row an edge reads: its source's (`u`), its destination's (`v`) or
    its own (`e`). `op` is as for `gspmm`; `dot` keeps a last axis of 1.

    >>> import minidgl
    >>> x = torch.tensor([1.0, 2.0, 4.0])
    >>> gsddmm(minidgl.graph(([0, 1], [2, 2])), "sub", x, x)
    tensor([-3., -2.])
    """
    check_option("lhs_target", lhs_target, PLACES)
    check_option("rhs_target", rhs_target, PLACES)
    topology = topology_of(g)
    return send(topology, *_operands(topology, op, lhs_data, rhs_data, lhs_target + rhs_target))


def _operands(
    topology: Topology, op: str, lhs: Any, rhs: Any, places: str
) -> tuple[str, str, list[Tensor]]:
    check_option("op", op, _OPS)
    if op != "copy_rhs":
        check_operand(topology, lhs, places[0], "lhs_data")
    if op != "copy_lhs":
        check_operand(topology, rhs, places[1], "rhs_data")
    if op.startswith("copy"):
        return ("copy", places[0], [lhs]) if op == "copy_lhs" else ("copy", places[1], [rhs])
    return op, places, [lhs, rhs]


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
    planner = _plan if private.tracing() else _cached_plan  # sizes may be symbols
    return run(
        planner(op, places, reduce, to, torch.get_default_dtype(), *rows), topology, operands
    )


def _plan(op: str, places: str, reduce: str | None, to: str, _: torch.dtype, *rows: Any) -> Plan:
    """The plan of a built-in, given the default dtype and each operand's row shape and dtype."""
    shapes, dtypes = zip(*rows)
    shape = out_shape = _joint_shape(op, shapes)
    dtype = torch.promote_types(dtypes[0], dtypes[-1])
    if op == "div":
        dtype = as_float(dtype)
    if op == "dot":
        out_shape, dtype = (*shape[:-1], 1) if shape else (), as_total(dtype)
    if reduce is None:
        return Plan(MESSAGES[op], places, "e", "sum", shape, out_shape, dtype)
    return Plan(MESSAGES[op], places, to, reduce, shape, out_shape, reduced_dtype(reduce, dtype))


_cached_plan = lru_cache(maxsize=1024)(_plan)


def message_shape(op: str, operands: Sequence[Tensor]) -> Shape:
    """What the rows of a built-in's operands broadcast to."""
    return _joint_shape(op, [x.shape[1:] for x in operands])


def _joint_shape(op: str, shapes: Sequence[Shape]) -> Shape:
    if op == "dot":
        widths = [shape[-1] if shape else 1 for shape in shapes]
        if widths[0] != widths[1]:
            raise DGLError(f"dot needs last axes of one size, but got {widths[0]} and {widths[1]}.")
    return broadcast(shapes)


def reduced_dtype(reduce: str, dtype: torch.dtype) -> torch.dtype:
    """The dtype that a reducer makes of messages of `dtype`."""
    return as_total(dtype) if reduce == "sum" else as_float(dtype) if reduce == "mean" else dtype
