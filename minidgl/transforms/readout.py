"""From the nodes or edges of a batch to a row for each of its graphs, and back.

A readout is message passing too: each row sends itself to the graph that it belongs to.
"""

import torch
from torch import Tensor

from minidgl.base import DGLError, check_count, check_option
from minidgl.core.formula import REDUCERS
from minidgl.core.frame import Frame
from minidgl.core.reference import aligned
from minidgl.core.spmm import joint_shape
from minidgl.core.topology import Topology
from minidgl.graph import Graph, typed_state
from minidgl.ops import edge_softmax, gsddmm, gspmm, ranks, traced
from minidgl.ops.operands import check_operand, check_tensor
from minidgl.runtime.imports import export_definitions
from minidgl.structure.members import segments
from minidgl.structure.typed_state import check_divided
from minidgl.typing import EType, NType

Rows = tuple[Topology, Frame]  # an edge from each row into its graph, and the rows' fields
Top = tuple[Tensor, Tensor]  # values, and their positions


def readout_nodes(
    graph: Graph,
    feat: str,
    weight: str | None = None,
    *,
    op: str = "sum",
    ntype: NType | None = None,
) -> Tensor:
    """The `sum`, `mean`, `max` or `min` of `ndata[feat]`, times `ndata[weight]`, in each graph.

    `op` is which of them, and `ntype` names the node type if there are several. Returns
    `(batch_size, ...)`, with zeros for a graph without nodes.

    >>> import minidgl
    >>> g = minidgl.batch([minidgl.graph(([0], [1])), minidgl.graph(([0], [2]))])
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    >>> readout_nodes(g, "h", op="max")
    tensor([2., 5.])
    """
    return _reduce(_nodes(graph, ntype), feat, weight, op)


def readout_edges(
    graph: Graph,
    feat: str,
    weight: str | None = None,
    *,
    op: str = "sum",
    etype: EType | None = None,
) -> Tensor:
    """`readout_nodes`, for `edata`."""
    return _reduce(_edges(graph, etype), feat, weight, op)


def sum_nodes(
    graph: Graph, feat: str, weight: str | None = None, *, ntype: NType | None = None
) -> Tensor:
    """The sum of `ndata[feat]` in each graph of the batch `graph`, `(batch_size, ...)`.

    Each row is first multiplied by `ndata[weight]`, if that is given. `ntype` names the node type,
    if there are several.

    >>> import minidgl
    >>> g = minidgl.batch([minidgl.graph(([0], [1])), minidgl.graph(([0], [2]))])
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    >>> sum_nodes(g, "h")
    tensor([ 3., 12.])
    """
    return _reduce(_nodes(graph, ntype), feat, weight, "sum")


def sum_edges(
    graph: Graph, feat: str, weight: str | None = None, *, etype: EType | None = None
) -> Tensor:
    """The sum of `edata[feat]` in each graph, `(batch_size, ...)`: see `readout_nodes`."""
    return _reduce(_edges(graph, etype), feat, weight, "sum")


def mean_nodes(
    graph: Graph, feat: str, weight: str | None = None, *, ntype: NType | None = None
) -> Tensor:
    """The mean of `ndata[feat]` in each graph of the batch `graph`, `(batch_size, ...)`.

    Each row is first multiplied by `ndata[weight]`, if that is given. `ntype` names the node type,
    if there are several. A graph without nodes gets zeros.

    >>> import minidgl
    >>> g = minidgl.batch([minidgl.graph(([0], [1])), minidgl.graph(([0], [2]))])
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    >>> mean_nodes(g, "h")
    tensor([1.5000, 4.0000])
    """
    return _reduce(_nodes(graph, ntype), feat, weight, "mean")


def mean_edges(
    graph: Graph, feat: str, weight: str | None = None, *, etype: EType | None = None
) -> Tensor:
    """The mean of `edata[feat]` in each graph, `(batch_size, ...)`: see `readout_nodes`."""
    return _reduce(_edges(graph, etype), feat, weight, "mean")


def max_nodes(
    graph: Graph, feat: str, weight: str | None = None, *, ntype: NType | None = None
) -> Tensor:
    """The maximum of `ndata[feat]` in each graph, `(batch_size, ...)`: see `readout_nodes`."""
    return _reduce(_nodes(graph, ntype), feat, weight, "max")


def max_edges(
    graph: Graph, feat: str, weight: str | None = None, *, etype: EType | None = None
) -> Tensor:
    """The maximum of `edata[feat]` in each graph, `(batch_size, ...)`: see `readout_nodes`."""
    return _reduce(_edges(graph, etype), feat, weight, "max")


def softmax_nodes(graph: Graph, feat: str, *, ntype: NType | None = None) -> Tensor:
    """The softmax of `ndata[feat]` over the nodes of each graph, `(num_nodes, ...)`."""
    members, data = _nodes(graph, ntype)
    return edge_softmax(members, data[feat])


def softmax_edges(graph: Graph, feat: str, *, etype: EType | None = None) -> Tensor:
    """`softmax_nodes`, for `edata`."""
    members, data = _edges(graph, etype)
    return edge_softmax(members, data[feat])


def broadcast_nodes(graph: Graph, graph_feat: Tensor, *, ntype: NType | None = None) -> Tensor:
    """Give each node its graph's row: from `(batch_size, ...)` to `(num_nodes, ...)`."""
    return _broadcast(_nodes(graph, ntype)[0], graph_feat)


def broadcast_edges(graph: Graph, graph_feat: Tensor, *, etype: EType | None = None) -> Tensor:
    """`broadcast_nodes`, for edges."""
    return _broadcast(_edges(graph, etype)[0], graph_feat)


def topk_nodes(
    graph: Graph,
    feat: str,
    k: int,
    *,
    descending: bool = True,
    sortby: int | None = None,
    ntype: NType | None = None,
) -> Top:
    """The `k` largest of `ndata[feat]`, `(num_nodes, D)`, in each graph, and their positions in it.

    Each column is ranked alone, and both results are `(batch_size, k, D)`. With `sortby`, whole
    rows are ranked by that column, and positions are `(batch_size, k)`. A graph of fewer than
    `k` nodes is padded with zeros, at positions past its end.
    """
    return _topk(_nodes(graph, ntype), feat, k, descending, sortby)


def topk_edges(
    graph: Graph,
    feat: str,
    k: int,
    *,
    descending: bool = True,
    sortby: int | None = None,
    etype: EType | None = None,
) -> Top:
    """`topk_nodes`, for `edata`."""
    return _topk(_edges(graph, etype), feat, k, descending, sortby)


def _nodes(graph: Graph, ntype: NType | None) -> Rows:
    check_divided(whole := typed_state(graph))
    return segments(whole, key := whole.node_place(ntype)), whole.nodes[key]


def _edges(graph: Graph, etype: EType | None) -> Rows:
    check_divided(whole := typed_state(graph))
    return segments(whole, key := whole.etype(etype)), whole.frame(key)


def _reduce(rows: Rows, feat: str, weight: str | None, op: str) -> Tensor:
    check_option("op", op, REDUCERS)
    if isinstance(feat, Tensor):
        raise DGLError("feat must name a field, but is a tensor. Store it first: g.ndata['h'] = x.")
    members, data = rows
    x = data[feat]
    if weight is not None:
        w = data[weight]  # rows line up with rows, and the rest from the right, as in built-ins
        rank = 1 + len(joint_shape("mul", [x.shape[1:], w.shape[1:]]))
        x, w = aligned(x, rank), aligned(w, rank)
        dtype = torch.promote_types(x.dtype, w.dtype)  # narrow integers would overflow
        x = x.to(torch.promote_types(dtype, torch.int64) if op in ("sum", "mean") else dtype) * w
    return gspmm(members, "copy_rhs", op, None, x)


def _broadcast(members: Topology, x: Tensor) -> Tensor:
    check_tensor(x, "graph_feat", members.device)
    if x.shape[:1] != (members.num_dst,):
        if members.num_dst != 1:
            raise DGLError(
                f"graph_feat has shape {tuple(x.shape)}, but needs a row for each of the "
                f"{members.num_dst} graphs."
            )
        x = x[None]
    check_operand(members, x, "v", "graph_feat")
    return gsddmm(members, "copy_lhs", x, None, "v")


def _topk(ranked: Rows, feat: str, k: int, descending: bool, sortby: int | None) -> Top:
    members, data = ranked
    x = data[feat]
    if x.dim() != 2:
        raise DGLError(f"{feat!r} must be (rows, columns) to rank, but is {tuple(x.shape)}.")
    check_count("k", k, 1)
    if sortby is not None and not -x.shape[1] <= sortby < x.shape[1]:
        raise DGLError(f"sortby is {sortby}, but {feat!r} has {x.shape[1]} columns.")
    positions = ranks.ranked(members, x if sortby is None else x[:, sortby], "e", 0, k, descending)
    top = ranks.pick(members, x, "e", ranks.edge_at(members, positions))
    slots = torch.arange(k, device=x.device)
    missing = slots >= traced.degrees(members, "v")[:, None]
    past_end = slots * missing  # where the positions are 0
    positions += past_end[..., None] if sortby is None else past_end
    return top.masked_fill(missing[..., None], 0), positions


export_definitions(globals())
