"""Softmax over each node's edges."""

from collections.abc import Mapping
from typing import Any, overload

import torch
from torch import Tensor

from minidgl.base import ALL, check_option, is_all
from minidgl.core.autograd import run
from minidgl.core.formula import SOFTMAX, Plan
from minidgl.core.topology import Topology
from minidgl.core.udf import EdgeBatch, Fields
from minidgl.ops.definition import Definition, defined_by, selection
from minidgl.ops.operands import Edges, as_float, check_operand, topology_of
from minidgl.structure.numpy_view import checked, tensor
from minidgl.typing import CanonicalEType, Ids


def softmax_derivative(plan: Plan, topology: Topology, y: Tensor, g: Tensor) -> Tensor:
    """y · (g - Σ y g). The Jacobian is symmetric, so this serves both modes."""
    shape, end = plan.shape, SOFTMAX[plan.reduce]
    exact = torch.promote_types(plan.dtype, torch.float32)
    total = run(Plan(("mul", 0, 1), "ee", end, "sum", shape, shape, exact), topology, [y, g])
    scale = Plan(("mul", 0, ("sub", 1, 2)), "ee" + end, "e", "sum", shape, shape, plan.dtype)
    return run(scale, topology, [y, g, total])


def softmax_of(whole: Topology, edges: EdgeBatch, x: Tensor, norm_by: str = "dst") -> Tensor:
    """`edge_softmax` inside a message function, whose batch has some of the edges of `whole`."""
    src, dst, _ = edges.edges()
    return edge_softmax(Topology(src, dst, whole.num_src, whole.num_dst), x, norm_by=norm_by)


def _definition(graph: Edges, logits: Tensor, eids: Ids, norm_by: str) -> Definition:
    topology, ids = _selected(graph, eids)
    on = selection(graph if ids is None else topology, [("e", "logits", logits)])

    def softmax(edges: EdgeBatch) -> Fields:
        return {"out": softmax_of(topology, edges, edges.data["logits"], norm_by)}

    return Definition("ops.edge_softmax", on._replace(eids=ids, graph=graph), softmax)


def _selected(graph: Edges, eids: Ids) -> tuple[Topology, Tensor | None]:
    topology = topology_of(graph)
    if is_all(eids):
        return topology, None
    ids = tensor(checked(eids, "eids", topology.num_edges, "edges"), topology.device)
    return topology.select(ids), ids


@overload
def edge_softmax(graph: Edges, logits: Tensor, eids: Ids = ALL, norm_by: str = "dst") -> Tensor: ...
@overload
def edge_softmax(
    graph: Edges, logits: Mapping[Any, Tensor], eids: Ids = ALL, norm_by: str = "dst"
) -> dict[CanonicalEType, Tensor]: ...
@defined_by(_definition)
def edge_softmax(graph: Any, logits: Any, eids: Ids = ALL, norm_by: str = "dst") -> Any:
    """Softmax of `logits`, `(num_edges, ...)`, over `graph`'s edges that share a destination.

    With `norm_by="src"` it is over those that share a source. With `eids`, only those edges
    take part, and `logits` has a row for each of them. On a graph of several relations, `logits`
    and the result are dicts by relation, and a node's edges of all relations share one softmax.

    >>> import minidgl, torch
    >>> edge_softmax(minidgl.graph(([0, 1, 2], [2, 2, 0])), torch.zeros(3))
    tensor([0.5000, 0.5000, 1.0000])
    """
    check_option("norm_by", norm_by, ("dst", "src"))
    if isinstance(logits, Mapping):  # by relation
        return graph._edge_softmax(logits, eids, norm_by)
    topology, _ = _selected(graph, eids)
    check_operand(topology, logits, "e", "logits")
    shape, end = tuple(logits.shape[1:]), "v" if norm_by == "dst" else "u"
    plan = Plan(0, "e", "e", f"softmax_{end}", shape, shape, as_float(logits.dtype))
    return run(plan, topology, [logits])
