"""Softmax over each node's edges."""

from collections.abc import Mapping
from typing import Any

from minidgl.base import ALL, check_option, is_all
from minidgl.core.autograd import run
from minidgl.core.formula import Plan
from minidgl.ops.checks import as_float, check_operand, topology_of
from minidgl.record import watched
from minidgl.structure.ids import Ids, checked_ids


@watched
def edge_softmax(graph: Any, logits: Any, eids: Ids = ALL, norm_by: str = "dst") -> Any:
    """Softmax of `logits`, `(num_edges, ...)`, over the edges that share a destination.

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
    topology = topology_of(graph)
    if not is_all(eids):
        topology = topology.select(
            checked_ids(eids, "eids", topology.num_edges, "edges", topology.device)
        )
    check_operand(topology, logits, "e", "logits")
    shape, end = tuple(logits.shape[1:]), "v" if norm_by == "dst" else "u"
    return run(
        Plan(0, "e", "e", f"softmax_{end}", shape, shape, as_float(logits.dtype)),
        topology,
        [logits],
    )
