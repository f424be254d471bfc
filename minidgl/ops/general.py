"""`gspmm` and `gsddmm`: any built-in, on plain tensors in place of fields."""

from typing import Any

from torch import Tensor

from minidgl.base import check_option
from minidgl.core.builtins import Message, Reduce
from minidgl.core.formula import REDUCERS
from minidgl.core.spmm import send
from minidgl.core.topology import Topology
from minidgl.core.udf import Selection
from minidgl.ops.definition import Definition, defined_by, selection
from minidgl.ops.operands import PLACES, Edges, check_operand, topology_of

Operand = Tensor | None  # None for the one that a copy ignores
_OPS = ("add", "sub", "mul", "div", "dot", "copy_lhs", "copy_rhs")


def _built_in(
    g: Edges, op: str, lhs: Any, rhs: Any, at: str, out: str
) -> tuple[Selection, Message]:
    fields = ("rhs",) if op == "copy_rhs" else ("lhs",) if op == "copy_lhs" else ("lhs", "rhs")
    op, places, operands = _operands(topology_of(g), op, lhs, rhs, at)
    return selection(g, list(zip(places, fields, operands))), Message(op, places, fields, out)


def _gspmm(g: Edges, op: str, reduce: str, lhs: Any, rhs: Any, *, reverse: bool) -> Definition:
    on, message = _built_in(topology_of(g).reverse() if reverse else g, op, lhs, rhs, "ue", "m")
    name = f"ops.{message.name}_{reduce}{', against the edges' * reverse}"
    return Definition(name, on, message, Reduce(reduce, "m", "out"))


def _gsddmm(g: Edges, op: str, lhs: Any, rhs: Any, left: str, right: str) -> Definition:
    on, message = _built_in(g, op, lhs, rhs, left + right, "out")
    return Definition(f"ops.{message.name}", on, message)


@defined_by(_gspmm)
def gspmm(
    g: Edges,
    op: str,
    reduce_op: str,
    lhs_data: Operand,
    rhs_data: Operand,
    *,
    reverse: bool = False,
) -> Tensor:
    """Reduce `op(lhs_data[u], rhs_data[e])` over the edges `e = u → v` into each node `v`.

    `op` is `add`, `sub`, `mul`, `div`, `dot`, `copy_lhs` or `copy_rhs`, and `reduce_op` is
    `sum`, `mean`, `max` or `min`. Takes `(num_src, ...)` and `(num_edges, ...)`, and returns
    `(num_dst, ...)`, with zeros for nodes without in-edges. No message is ever stored.
    With `reverse`, messages go against the edges, from destinations to sources.

    >>> import minidgl, torch
    >>> g = minidgl.graph(([0, 1], [2, 2]))
    >>> gspmm(g, "mul", "sum", torch.tensor([1.0, 2.0, 3.0]), torch.tensor([10.0, 100.0]))
    tensor([  0.,   0., 210.])
    """
    check_option("reduce_op", reduce_op, REDUCERS)
    topology = topology_of(g)
    start, to = "vu" if reverse else "uv"
    return send(topology, *_operands(topology, op, lhs_data, rhs_data, start + "e"), reduce_op, to)


@defined_by(_gsddmm)
def gsddmm(
    g: Edges,
    op: str,
    lhs_data: Operand,
    rhs_data: Operand,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """Compute `op(lhs_data, rhs_data)` on each edge; returns `(num_edges, ...)`.

    A target says whose row an edge reads: its source's (`u`), its destination's (`v`) or
    its own (`e`). `op` is as for `gspmm`; `dot` keeps a last axis of 1.

    >>> import minidgl, torch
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
