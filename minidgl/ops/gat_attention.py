"""GAT's attention, as a gSDDMM, a softmax and a gSpMM."""

import torch
import torch.nn.functional as F
from torch import Tensor

from minidgl.base import DGLError
from minidgl.core.builtins import Reduce
from minidgl.core.reference import aligned
from minidgl.core.udf import EdgeBatch, Fields
from minidgl.ops.definition import Definition, defined_by, selection
from minidgl.ops.general import gsddmm, gspmm
from minidgl.ops.operands import Edges, as_float, check_operand, topology_of
from minidgl.ops.softmax import edge_softmax, softmax_of


def _definition(
    graph: Edges,
    src_score: Tensor,
    dst_score: Tensor,
    value: Tensor,
    slope: float,
    dropout: float,
    edge_weight: Tensor | None,
) -> Definition:
    fields = [("u", "src_score", src_score), ("v", "dst_score", dst_score), ("u", "value", value)]
    fields += [] if edge_weight is None else [("e", "w", edge_weight)]
    on, rank = selection(graph, fields), max(x.dim() for _, _, x in fields)

    def attend(edges: EdgeBatch) -> Fields:
        score = aligned(edges.src["src_score"], rank) + aligned(edges.dst["dst_score"], rank)
        weight = F.dropout(softmax_of(on.topology, edges, F.leaky_relu(score, slope)), dropout)
        if edge_weight is not None:
            weight = weight * aligned(edges.data["w"], rank)
        return {"weight": weight, "m": weight * aligned(edges.src["value"], rank)}

    return Definition("ops.attention", on, attend, Reduce("sum", "m", "out"))


@defined_by(_definition)
def attention(
    graph: Edges,
    src_score: Tensor,
    dst_score: Tensor,
    value: Tensor,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """GAT's attention in one call. It stores scores and weights on the edges, but no messages.

    An edge u → v scores `leaky_relu(src_score[u] + dst_score[v])`. The softmax of the scores
    over v's in-edges, after `dropout` and times `edge_weight`, weighs the sum of `value[u]`.

    Scores are `(nodes, heads, 1)`, `value` is `(num_src, heads, width)`, `edge_weight` is
    `(num_edges,)`, and the result is `(num_dst, heads, width)`; other shapes work if they
    broadcast. Dropout always applies: pass 0 when evaluating.

    >>> import minidgl, torch
    >>> g, zeros = minidgl.graph(([0, 1], [2, 2])), torch.zeros(3)
    >>> attention(g, zeros, zeros, torch.tensor([2.0, 4.0, 9.0]))
    tensor([0., 0., 3.])
    """
    topology = topology_of(graph)
    check_operand(topology, src_score, "u", "src_score")
    check_operand(topology, dst_score, "v", "dst_score")
    check_operand(topology, value, "u", "value")
    if not 0 <= dropout <= 1:
        raise DGLError(f"dropout is a probability, from 0 to 1, but is {dropout}.")
    dtype = torch.promote_types(src_score.dtype, dst_score.dtype)
    exact = torch.promote_types(dtype, torch.float32)  # half precision would blur close scores
    dtype = as_float(torch.promote_types(dtype, value.dtype))

    scores = gsddmm(topology, "add", src_score.to(exact), dst_score.to(exact))
    weights = F.dropout(edge_softmax(topology, F.leaky_relu(scores, negative_slope)), dropout)
    if edge_weight is not None:
        check_operand(topology, edge_weight, "e", "edge_weight")
        dtype = torch.promote_types(dtype, edge_weight.dtype)
        weights = gsddmm(topology, "mul", weights, edge_weight, "e", "e")
    return gspmm(topology, "mul", "sum", value, weights).to(dtype)
